//! What a task or an agent asks of its container: an image, and resources.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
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
    /// The Dockerfile is an entrant's, so its commands run confined and share no cache. The organizer
    /// approved the images that it starts from. If one cannot be pulled, that is a fault of the
    /// infrastructure and not of the Dockerfile's author.
    pub is_untrusted: bool,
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

/// Limits for a task's containers, of which any may be left unsaid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatedLimits {
    /// CPU cores.
    pub cpus: Option<f64>,
    /// Memory, in MiB.
    pub memory_mb: Option<u64>,
    /// How much a container may write over its image, in MiB.
    pub storage_mb: Option<u64>,
    /// Processes and threads together.
    pub processes: Option<u32>,
    /// The size of `/dev/shm`, in MiB.
    pub shm_mb: Option<u64>,
}

impl StatedLimits {
    /// Whether it states no limit.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These limits, with those that they leave unsaid taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.or(other.cpus),
            memory_mb: self.memory_mb.or(other.memory_mb),
            storage_mb: self.storage_mb.or(other.storage_mb),
            processes: self.processes.or(other.processes),
            shm_mb: self.shm_mb.or(other.shm_mb),
        }
    }

    /// Refuses limits under which no container could run.
    pub fn validate(&self) -> Result<()> {
        let is_size = |mb: Option<u64>, least| mb.is_none_or(|mb| (least..1 << 32).contains(&mb));
        let is_enough = self.cpus.is_none_or(|cpus| cpus >= 0.01 && cpus.is_finite());
        ensure!(is_enough, "cpus must be at least 0.01");
        ensure!(
            is_size(self.memory_mb, 16),
            "memory must be at least 16 MB, and under 4 PB; the unit is MB"
        );
        ensure!(is_size(self.storage_mb, 0), "storage must be under 4 PB; the unit is MB");
        ensure!(
            is_size(self.shm_mb, 1),
            "/dev/shm must be at least 1 MB, and under 4 PB; the unit is MB"
        );
        let is_count = self.processes.is_none_or(|count| (16..=1 << 22).contains(&count));
        ensure!(is_count, "processes must be from 16 to 4194304");
        Ok(())
    }
}
