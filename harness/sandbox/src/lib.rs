//! Containers for drydock's trials: engines, images and networks.
//!
//! An [`Engine`] starts containers. [`images`] finds, pulls or builds what they run. A
//! [`Sandbox`] is one running container, reached through the guest inside it.

mod background;
mod docker;
pub mod doctor;
pub mod downloads;
mod engine;
#[cfg(feature = "fake")]
pub mod fake;
pub mod gpus;
pub mod images;
mod kubernetes;
mod proxy;
mod retry;
mod sandbox;
mod tls;

use anyhow::{Context, Result};
use drydock_core::{DEFAULT_ENGINE, Placement};

pub use self::engine::*;
pub use self::proxy::{SERVER_PORTS, ServerPorts, open_proxy, open_watched_proxy};
pub use self::sandbox::*;

/// Every engine: its name for `--env`, its line in `--help`, and how to connect to it.
pub static ENGINES: &[(&str, &str, &dyn EngineKind)] = &[
    (DEFAULT_ENGINE, "Docker or Podman", &docker::DockerKind),
    ("kubernetes", "The cluster of your kubeconfig", &kubernetes::KubernetesKind),
];

/// The engine that `placement` names, if its other settings suit that engine.
pub fn engine_kind(placement: &Placement) -> Result<&'static dyn EngineKind> {
    placement.check()?;
    let name = placement.engine();
    let found = ENGINES.iter().find_map(|(known, _, kind)| (*known == name).then_some(*kind));
    found.with_context(|| format!("there is no engine named {name:?}"))
}
