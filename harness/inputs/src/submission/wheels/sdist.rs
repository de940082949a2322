//! A package that has no wheel. Its source is downloaded here and never opened: the caller builds it
//! in a container, and hands the wheel back.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::digest;

use crate::submission::project::Pyproject;
use crate::submission::requirements::{self, Requirement, name_in};
use crate::submission::{LoadError, Scratch};

/// What the launcher calls the archive.
const ARCHIVE: &str = "sdist";
/// What builds a package that names no backend.
const DEFAULT_BACKEND: &str = "setuptools.build_meta:__legacy__";
const DEFAULT_REQUIREMENT: &str = "setuptools>=40.8.0";

/// The source distribution of a package.
#[derive(Debug)]
pub struct Sdist {
    /// The package's name and version, such as `docopt 0.6.2`.
    pub label: String,
    pub(super) folder: Scratch,
}

impl Sdist {
    /// The tarball or ZIP.
    pub fn archive(&self) -> PathBuf {
        self.folder.path().join(ARCHIVE)
    }
}

/// How an sdist says that it is built.
pub struct BuildSettings {
    /// What must be installed first. These have not been checked.
    pub requires: Vec<String>,
    /// The backend, as `module` or `module:object`.
    pub backend: String,
    /// The sdist's own folders from which the backend is imported.
    pub backend_path: Vec<String>,
}

impl BuildSettings {
    /// Reads the text of an sdist's `pyproject.toml`, which is empty if it has none. An error is the
    /// package's fault.
    pub fn parse(text: &str) -> Result<Self, String> {
        let system = Pyproject::build_system_in(text)?;
        let mut requires = system.requires.unwrap_or_default();
        requires.extend(system.build_backend.is_none().then(|| DEFAULT_REQUIREMENT.to_owned()));
        let backend = system.build_backend.unwrap_or(DEFAULT_BACKEND.to_owned());
        Ok(Self { requires, backend, backend_path: system.backend_path })
    }

    /// [`Self::requires`] as the text of a requirements file. They must meet the same rules as a
    /// submission's own.
    pub fn requirements(&self) -> Result<Option<String>, LoadError> {
        const WHAT: &str = "its build's requirements";
        requirements::check_count(WHAT, self.requires.len())?;
        let lines =
            self.requires.iter().map(|line| Ok(Requirement::in_list(WHAT, line)?.to_string()));
        lines.collect::<Result<_, _>>().map(requirements::join)
    }
}

/// `requirements` with the hash of each wheel in `built` allowed for its package. The sdist that the
/// wheel was built from had one of the hashes that were there.
pub(super) fn allow_built(requirements: &str, built: &Path) -> Result<String> {
    let mut hashes = Vec::new();
    for wheel in fs_err::read_dir(built)? {
        let wheel = wheel?;
        let file = wheel.file_name().to_string_lossy().into_owned();
        hashes.push((
            name_in(file.split('-').next().unwrap_or_default()),
            digest::of_file(&wheel.path())?,
        ));
    }
    let mut text = String::new();
    for line in requirements.lines() {
        text += line;
        let own =
            hashes.iter().filter(|(name, _)| line.contains("--hash=") && *name == name_in(line));
        text.extend(own.map(|(_, hash)| format!(" --hash=sha256:{hash}")));
        text.push('\n');
    }
    Ok(text)
}
