//! How a task or an agent names the image that it needs.

use std::{path::PathBuf, time::Duration};

/// Where an image comes from. With both, the folder is built if the name cannot be had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ImageSource {
    pub name: Option<String>,
    /// A folder with a Dockerfile.
    pub context: Option<PathBuf>,
    pub build_timeout: Duration,
    /// Its build gets no network.
    pub offline: bool,
    /// Its author is not to blame if an image that it starts from cannot be had.
    pub parents_are_vetted: bool,
    /// In place of `Dockerfile`.
    pub dockerfile: Option<PathBuf>,
    /// More arguments for the build command.
    pub flags: Vec<String>,
}

impl ImageSource {
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::default() }
    }
}
