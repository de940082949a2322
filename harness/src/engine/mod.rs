//! Where containers run.

mod docker;
mod guest;
mod owner;
mod patience;

use std::{collections::BTreeMap, time::Duration};

pub use docker::{Build, Composition, Container, Daemon as Engine, Shell, compose_command};
use drydock_guest::Configure;
pub use patience::{chosen_patience, patience};
use serde::{Deserialize, Serialize};

/// The deadline of one call to an engine's API, unless [`patience`] is set shorter.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct About {
    /// Such as "Docker 28.2.2".
    pub product: String,
    /// Its address, and why that one.
    pub place: String,
    /// As images spell it: `amd64`, `arm64`.
    pub architecture: String,
    pub cpus: u32,
    pub memory_mb: u64,
    /// The limits that this engine cannot enforce.
    pub unenforced: Vec<&'static str>,
}

/// An image that the engine can run, and the parts of its configuration that commands inherit.
#[derive(Clone, Debug)]
pub struct Image {
    pub id: String,
    pub architecture: String,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub entrypoint: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub cpus: f64,
    pub memory_mb: u64,
    pub processes: u32,
}

pub struct ContainerSpec {
    pub image: String,
    pub limits: Limits,
    pub online: bool,
    pub configure: Configure,
    pub compose: Option<Composition>,
}

/// Why a container stopped serving.
pub enum Fate {
    /// The engine, or somebody outside the container, is to blame.
    Infrastructure(anyhow::Error),
    OutOfMemory,
    /// Something inside it killed or wedged the guest.
    Wrecked,
}
