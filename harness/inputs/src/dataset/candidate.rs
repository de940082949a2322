//! A task that a source lists, before it has been picked or fetched.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use drydock_core::{TaskOrigin, host};

use super::folder::name_of;
use crate::git;

pub struct Candidate {
    pub name: String,
    /// Its `ORG/NAME` in a `dataset.toml`. Filters match that too.
    pub package: Option<String>,
    pub place: Place,
}

pub enum Place {
    /// On this machine.
    Folder {
        path: PathBuf,
        origin: Option<TaskOrigin>,
        /// The hash that a `dataset.toml` gives for its files.
        digest: Option<String>,
    },
    /// In a repository, and perhaps not yet in the cache.
    Git(GitFolder),
    /// Out of reach, for this reason.
    Missing(String),
}

/// A folder in a repository.
#[derive(PartialEq)]
pub struct GitFolder {
    pub url: String,
    /// A branch, a tag or a commit.
    pub reference: String,
    /// As [`git::inner_path`] returns it.
    pub path: String,
    /// The dataset that lists it, as `NAME@VERSION`.
    pub dataset: Option<String>,
}

impl Candidate {
    pub fn local(path: PathBuf, origin: Option<TaskOrigin>) -> Result<Self> {
        let name = name_of(&path)?;
        Ok(Self { name, package: None, place: Place::Folder { path, origin, digest: None } })
    }

    pub fn in_git(folder: GitFolder) -> Self {
        let name = git::folder_name(&folder.url, &folder.path).to_owned();
        Self { name, package: None, place: Place::Git(folder) }
    }
}

impl Place {
    /// Whether the two are one task, which was named twice.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder { path: a, .. }, Self::Folder { path: b, .. }) => {
                a.canonicalize().ok() == b.canonicalize().ok()
            }
            (Self::Git(a), Self::Git(b)) => {
                (&a.url, &a.reference, &a.path) == (&b.url, &b.reference, &b.path)
            }
            (Self::Missing(a), Self::Missing(b)) => a == b,
            _ => false,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder { path, .. } => path.display().fmt(f),
            Self::Git(GitFolder { url, reference, path, .. }) => {
                write!(f, "{path} at {reference} of {}", host::hosts_only(url))
            }
            Self::Missing(_) => f.write_str("one that is missing"),
        }
    }
}
