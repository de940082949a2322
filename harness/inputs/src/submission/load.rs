//! Loads a submission from a folder, a ZIP or a git URL.

use std::path::Path;

use anyhow::{Context, anyhow};
use drydock_core::{Rules, digest, host, text};

use super::entry_point::EntryPoint;
use super::kind::Kind;
use super::python::{self, Class};
use super::refusal::LoadError;
use super::snapshot::Snapshot;
use super::{archive, folder, program};
use crate::git;

/// An agent's code that passed the rules.
#[derive(Debug)]
pub struct Submission {
    /// The name of its folder, ZIP or repository.
    pub name: String,
    /// The hash of its files' paths and contents. It is the same for a folder, a ZIP and a
    /// repository.
    pub hash: String,
    /// How it is started.
    pub kind: Kind,
    snapshot: Snapshot,
}

impl Submission {
    /// Loads a folder, a ZIP or a git URL. `class` is a `module:Class` to start in place of
    /// `agent:Agent`.
    pub fn load(source: &str, rules: &Rules, class: Option<&str>) -> Result<Self, LoadError> {
        let class = class.map(Class::parse).transpose()?;
        let (name, snapshot) = take_snapshot(source, &EntryPoint { rules, class })?;
        let kind = if class.is_none() && snapshot.has(program::MANIFEST) {
            program::inspect(&snapshot, rules)?
        } else {
            python::inspect(&snapshot, class)?
        };
        let hash = digest::of_tree(snapshot.root())?;
        Ok(Self { name: text::printable(&name), hash, kind, snapshot })
    }

    /// The snapshot of its files, which lasts as long as this value.
    pub fn root(&self) -> &Path {
        self.snapshot.root()
    }
}

/// Copies the files that `source` names. Also returns the submission's name.
fn take_snapshot(source: &str, entry_point: &EntryPoint) -> Result<(String, Snapshot), LoadError> {
    let path = Path::new(source);
    if !path.exists() && git::is_url(source) {
        let checkout = tempfile::tempdir()?;
        git::checkout(source, checkout.path())?;
        let name = git::name(source).unwrap_or_default();
        return Ok((name.to_owned(), folder::copy(checkout.path(), entry_point)?));
    }
    let shown = host::hosts_only(source);
    let metadata =
        path.metadata().with_context(|| format!("{shown} is not a folder, a ZIP or a git URL"))?;
    let (name, snapshot) = if metadata.is_dir() {
        let real = fs_err::canonicalize(path)?;
        (path.file_name().or(real.file_name()).map(Into::into), folder::copy(path, entry_point)?)
    } else if path.extension().is_some_and(|ending| ending == "py" || ending == "toml") {
        let error = anyhow!("{shown} is one file of an agent; name the folder that holds it");
        return Err(error.into());
    } else if metadata.is_file() {
        (path.file_stem().map(ToOwned::to_owned), archive::unpack(path, entry_point)?)
    } else {
        return Err(anyhow!("{shown} is neither a folder nor a regular file").into());
    };
    Ok((name.unwrap_or_default().to_string_lossy().into_owned(), snapshot))
}
