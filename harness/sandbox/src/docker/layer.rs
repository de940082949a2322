//! Adds a layer to an image with `docker load`, which only unpacks it. A builder first copies the files
//! twice, and on some storage drivers compares the whole image after each step.

use std::io::{BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use ring::digest::{self, SHA256};
use serde_json::{Value, json};

use crate::engine::Layer;

/// Writes the archive for `docker load` to `file`. `parent` is what Docker says of the layer's parent.
///
/// The parent's layers are left out, since Docker's classic store does not read one that it has.
pub fn write_archive(layer: &Layer, parent: &Value, file: &Path) -> Result<()> {
    let mut files = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
    // Every file then belongs to root.
    files.mode(tar::HeaderMode::Deterministic);
    files.follow_symlinks(false);
    files.append_dir_all("", &layer.root)?;
    let mut files = files.into_inner()?.into_inner()?;

    let mut layers = parent["RootFS"]["Layers"].as_array().context("it has no layers")?.clone();
    let mut paths = vec!["absent"; layers.len()];
    paths.push("layer.tar");
    layers.push(digest_of(&mut files)?.into());
    let config = json!({
        "os": "linux",
        "architecture": parent["Architecture"],
        "created": jiff::Timestamp::now(),
        "config": settings(layer, parent["Config"].clone()),
        "rootfs": {"type": "layers", "diff_ids": layers},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [layer.tag], "Layers": paths}]);

    let mut archive = tar::Builder::new(BufWriter::new(fs_err::File::create(file)?));
    for (name, content) in
        [("config.json", config), ("manifest.json", manifest), ("absent", json!({}))]
    {
        let content = content.to_string();
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, content.as_bytes())?;
    }
    archive.append_file("layer.tar", &mut files)?;
    Ok(archive.into_inner()?.flush()?)
}

/// The parent's `settings`, with the layer's variables and labels.
fn settings(layer: &Layer, mut settings: Value) -> Value {
    let inherited = settings["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_kept = |pair: &&str| !layer.env.contains_key(pair.split('=').next().unwrap_or(pair));
    let added = layer.env.iter().map(|(name, value)| format!("{name}={value}"));
    settings["Env"] = inherited.filter(is_kept).map(String::from).chain(added).collect();
    for (name, value) in &layer.labels {
        settings["Labels"][name] = value.as_str().into();
    }
    settings
}

/// The digest of a whole file, which is left at its start.
fn digest_of(file: &mut std::fs::File) -> Result<String> {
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
