//! Loads a submission from a folder, a ZIP, a tarball or a git URL.

use std::path::Path;

use anyhow::{Context, anyhow};
use drydock_core::{Rules, digest, host, text};

use super::entry_point::EntryPoint;
use super::folder::Origin;
use super::kind::Kind;
use super::left_out::LeftOut;
use super::project::Project;
use super::python::{self, Class};
use super::refusal::{LoadError, refuse};
use super::runtime::Runtime;
use super::scratch::Scratch;
use super::snapshot::Snapshot;
use super::{archive, folder, pointer, program, tarball};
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
    /// What it runs on, if it is in Python.
    pub runtime: Runtime,
    snapshot: Snapshot,
}

impl Submission {
    /// Loads a folder, a ZIP or a git URL. `class` is a `module:Class` to start in place of
    /// `agent:Agent`.
    ///
    /// Tasks, jobs and the files that git ignores are left out of a folder. The exception is a copy
    /// of a snapshot at `HASH` or `HASH/NAME`, which loads as it is wherever that lies.
    pub fn load(source: &str, rules: &Rules, class: Option<&str>) -> Result<Self, LoadError> {
        let entry_point = EntryPoint { rules, class: class.map(Class::parse).transpose()? };
        if let Some(hash) = hash_in_name(Path::new(source)) {
            match Self::load_from(source, &entry_point, Origin::Chosen) {
                Ok(copy) if copy.hash == hash => return Ok(copy),
                Err(error @ LoadError::Failed(_)) => return Err(error),
                Ok(_) | Err(LoadError::Refused(_)) => {}
            }
        }
        Self::load_from(source, &entry_point, Origin::Own)
    }

    /// Loads what a participant handed in to a challenge, which may also be a file with a git URL.
    /// Whatever is wrong with its form is a refusal, so [`LoadError::Failed`] is no evidence against the participant.
    pub fn load_handed_in(path: &Path, rules: &Rules) -> Result<Self, LoadError> {
        let metadata = fs_err::metadata(path)?;
        // In a folder of ZIPs, the participant names the folder too.
        if path.ancestors().take(2).any(has_garbled_name) {
            refuse!(UnsafePath, "its name is not UTF-8");
        } else if !metadata.is_dir() && !metadata.is_file() {
            refuse!(SpecialFile, "it is a pipe, a socket or a device");
        } else if metadata.is_file() && is_lone_file(path) {
            refuse!(MissingEntrypoint, "it is one file of an agent; hand in a folder or a ZIP");
        }
        let url = pointer::git_url_in(path);
        url.as_deref().map(pointer::check).transpose()?;
        let source = url.as_deref().or(path.to_str());
        let source = source.context("the submissions folder's path is not UTF-8")?;
        Self::load_from(source, &EntryPoint { rules, class: None }, Origin::HandedIn)
    }

    pub(super) fn load_from(
        source: &str,
        entry_point: &EntryPoint,
        origin: Origin,
    ) -> Result<Self, LoadError> {
        let EntryPoint { rules, class } = *entry_point;
        let (name, snapshot) = take_snapshot(source, entry_point, origin)?;
        let (kind, mut runtime) = if class.is_none() && snapshot.has(program::MANIFEST) {
            (program::inspect(&snapshot, rules)?, Runtime::default())
        } else {
            python::inspect(&snapshot, class)?
        };
        if origin == Origin::Own
            && matches!(kind, Kind::Python { .. })
            && Path::new(source).is_dir()
        {
            runtime.warnings.extend(Project::warning_about_parent(Path::new(source)));
        }
        let hash = digest::of_tree(snapshot.root())?;
        Ok(Self { name: text::printable(&name), hash, kind, runtime, snapshot })
    }

    pub(super) fn renamed(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// The snapshot of its files, which lasts as long as this value.
    pub fn root(&self) -> &Path {
        self.snapshot.root()
    }

    /// What was left out of its folder. The list is empty for a ZIP.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.snapshot.left_out
    }
}

/// The name of the folder at `path`, or else of its parent, if that looks like a hash.
fn hash_in_name(path: &Path) -> Option<&str> {
    let mut names = path.iter().rev().take(2).filter_map(|name| name.to_str());
    let hash = names.find(|name| name.len() == 64 && name.chars().all(|c| c.is_ascii_hexdigit()));
    hash.filter(|_| path.is_dir())
}

fn has_garbled_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_str().is_none())
}

fn is_lone_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "py" || ending == "toml")
}

/// Copies the files that `source` names. Also returns the submission's name.
fn take_snapshot(
    source: &str,
    entry_point: &EntryPoint,
    origin: Origin,
) -> Result<(String, Snapshot), LoadError> {
    let path = Path::new(source);
    if !path.exists() && git::is_url(source) {
        let checkout = Scratch::new()?;
        git::checkout(source, checkout.path())?;
        let name = git::name(source).unwrap_or_default();
        return Ok((name.to_owned(), folder::copy(checkout.path(), entry_point, Origin::Chosen)?));
    }
    let shown = host::hosts_only(source);
    let metadata =
        path.metadata().with_context(|| format!("{shown} is not a folder, a ZIP or a git URL"))?;
    let (name, snapshot) = if metadata.is_dir() {
        let real = fs_err::canonicalize(path)?;
        (
            path.file_name().or(real.file_name()).map(Into::into),
            folder::copy(path, entry_point, origin)?,
        )
    } else if is_lone_file(path) {
        let error = anyhow!("{shown} is one file of an agent; name the folder that holds it");
        return Err(error.into());
    } else if let Some(stem) = tarball::stem(path).filter(|_| metadata.is_file()) {
        (Some(stem.into()), tarball::unpack(path, entry_point)?)
    } else if metadata.is_file() {
        (path.file_stem().map(ToOwned::to_owned), archive::unpack(path, entry_point)?)
    } else {
        return Err(anyhow!("{shown} is neither a folder nor a regular file").into());
    };
    Ok((name.unwrap_or_default().to_string_lossy().into_owned(), snapshot))
}
