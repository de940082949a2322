//! An image that only adds files and settings to another, and so can be made without a builder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Read, Seek};
use std::path::PathBuf;

use anyhow::Result;
use ring::digest::{self, SHA256};
use serde_json::Value;

/// An image that only adds files and settings to another.
#[derive(Clone)]
pub struct Layer {
    /// The name of that other image.
    pub parent: String,
    /// Its [`id`](super::Image::id).
    pub parent_id: String,
    /// A folder of the build's context that stands for the image's `/`.
    pub root: PathBuf,
    /// Variables to set.
    pub env: BTreeMap<String, String>,
    /// Labels to set.
    pub labels: BTreeMap<String, String>,
    /// The name that the image gets.
    pub tag: String,
}

impl Layer {
    /// A Dockerfile for the same image. Its context is the folder above [`Self::root`].
    pub fn dockerfile(&self) -> String {
        let env = self.env.iter().map(|(name, value)| format!("ENV {name}={value:?}\n"));
        let labels = self.labels.iter().map(|(name, value)| format!("LABEL {name}={value:?}\n"));
        let root = self.root.file_name().unwrap_or_default().display();
        format!("FROM {}\n{}COPY {root} /\n", self.parent, String::from_iter(env.chain(labels)))
    }

    /// Its files as a tar archive in a temporary file, which is left at its start, and that archive's digest.
    pub(crate) fn archive(&self) -> Result<(File, String)> {
        let mut files = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
        // Every file then belongs to root.
        files.mode(tar::HeaderMode::Deterministic);
        files.follow_symlinks(false);
        files.append_dir_all("", &self.root)?;
        let mut files = files.into_inner()?.into_inner()?;
        let digest = digest_of(&mut files)?;
        Ok((files, digest))
    }

    /// The parent's `settings`, with its own variables and labels.
    pub(crate) fn added_to(&self, mut settings: Value) -> Value {
        let inherited = settings["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let is_kept = |pair: &&str| !self.env.contains_key(pair.split('=').next().unwrap_or(pair));
        let added = self.env.iter().map(|(name, value)| format!("{name}={value}"));
        settings["Env"] = inherited.filter(is_kept).map(String::from).chain(added).collect();
        for (name, value) in &self.labels {
            settings["Labels"][name] = value.as_str().into();
        }
        settings
    }
}

/// The digest of a whole file, which is left at its start.
fn digest_of(file: &mut File) -> Result<String> {
    let mut digest = digest::Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 20];
    file.rewind()?;
    while let length @ 1.. = file.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    file.rewind()?;
    let bytes = digest.finish();
    Ok(format!("sha256:{}", String::from_iter(bytes.as_ref().iter().map(|it| format!("{it:02x}")))))
}
