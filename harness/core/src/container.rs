//! What a task or an agent asks of its container: an image, and resources.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Where an image comes from: a name to pull, a folder to build, or both. With both, the folder is
/// built only if the named image is unavailable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ImageSource {
    /// The image's name, such as `python:3.13`.
    pub name: Option<String>,
    /// A folder with a Dockerfile.
    pub context: Option<PathBuf>,
    /// How long the build may take.
    pub build_timeout: Duration,
    /// The build gets no network.
    pub offline: bool,
    /// The organizer approved the images that the Dockerfile starts from. If one cannot be pulled,
    /// that is a fault of the infrastructure and not of the Dockerfile's author.
    pub parents_are_vetted: bool,
    /// The file to build, if it is not `Dockerfile`.
    pub dockerfile: Option<PathBuf>,
    /// More arguments for the build command.
    pub flags: Vec<String>,
}

impl ImageSource {
    /// An image that is pulled by its name and never built.
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::default() }
    }
}

/// The most that one container may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// CPU cores. 0.5 is half of one core's time.
    pub cpus: f64,
    /// Memory, in MiB.
    pub memory_mb: u64,
    /// Processes and threads together.
    pub processes: u32,
}
