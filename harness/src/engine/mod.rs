//! Where containers run.

mod dispatch;
mod docker;
mod guest;
mod kubernetes;
mod owner;
mod patience;
mod placement;

use std::{collections::BTreeMap, time::Duration};

pub use dispatch::{Container, Engine};
pub use docker::{Build, Composition, Daemon, Shell, compose_command};
use drydock_guest::Configure;
pub use kubernetes::{Api, Cluster, Registry};
pub use patience::{chosen_patience, patience};
pub use placement::Placement;
use serde::{Deserialize, Serialize};

/// The deadline of one call to an engine's API, unless [`patience`] is set shorter.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a container that declares no storage may write.
pub const DEFAULT_STORAGE_MB: u64 = 32 << 10;

/// A failure that no image's author can be blamed for.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Unavailable(pub anyhow::Error);

/// A Docker or Podman engine.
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

impl Image {
    /// From the fields of an image's configuration, in which empty is the same as absent.
    fn new(
        id: String,
        architecture: String,
        env: Option<Vec<String>>,
        user: Option<String>,
        workdir: Option<String>,
        entrypoint: Option<Vec<String>>,
    ) -> Self {
        let variables = env.iter().flatten().filter_map(|pair| pair.split_once('='));
        Self {
            id,
            architecture,
            env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            user: user.filter(|user| !user.is_empty()),
            workdir: workdir.filter(|workdir| !workdir.is_empty()),
            entrypoint: entrypoint.unwrap_or_default(),
        }
    }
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
    pub storage_mb: Option<u64>,
    pub online: bool,
    /// It may be put online later.
    pub online_later: bool,
    pub configure: Configure,
    pub compose: Option<Composition>,
}

/// Why a container stopped serving.
pub enum Fate {
    /// The engine, or somebody outside the container, is to blame.
    Infrastructure(anyhow::Error),
    OutOfMemory,
    /// The engine ended it for what it had written, in these words.
    OutOfStorage(String),
    /// Something inside it killed or wedged the guest.
    Wrecked,
}
