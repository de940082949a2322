//! The interface that every container engine implements.

mod builder;
mod container;
mod error;
pub(crate) mod guest;
mod health;
mod layer;
pub(crate) mod owner;
mod registry;
pub(crate) mod timeout;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
pub use builder::{Build, Builder, Image};
pub(crate) use builder::{ImageDescription, PARENTS_LABEL};
pub use container::{
    ComposeProject, Container, ContainerSpec, DEFAULT_STORAGE_MB, ExitCause, MainIs, Shell, Visit,
};
use drydock_bridge::rpc;
use drydock_core::{Events, Placement};
pub use error::NoEngine;
use futures_util::future::BoxFuture;
pub use health::HealthCheck;
pub use layer::Layer;
pub use registry::Registry;
pub use timeout::{configured_timeout, engine_timeout};

/// A connection to an engine, which many trials use at once.
pub type SharedEngine = Arc<dyn Engine>;

/// A kind of engine that `--env` can name. [`crate::ENGINES`] lists them all.
#[async_trait]
pub trait EngineKind: Sync {
    /// Checks its settings without connecting, and returns the most that it may support.
    fn check(&self, placement: &Placement) -> Result<Features>;
    /// Connects, and fails if the engine does not answer.
    async fn connect(&self, placement: &Placement) -> Result<SharedEngine>;
    /// Removes what killed jobs left, and says how much: "2 containers". A failure to connect is a
    /// [`NoEngine`].
    async fn clean(&self, placement: &Placement) -> Result<Vec<String>>;
}

/// A connection to an engine that answered.
#[async_trait]
pub trait Engine: Send + Sync {
    /// What it can do.
    fn capabilities(&self) -> &Capabilities;

    /// Starts a container with the guest as PID 1. Returns once the guest has been configured,
    /// with a client for it.
    async fn start(&self, spec: ContainerSpec) -> Result<(Box<dyn Container>, rpc::Client)>;

    /// This engine, for the containers of one trial.
    ///
    /// The engine may end a container that gets older than `lifetime`. It may also start the
    /// containers of `prewarm` now, so that they are ready when the trial asks for them.
    fn for_trial(&self, lifetime: Duration, prewarm: Vec<ContainerSpec>) -> SharedEngine;

    /// Waits for a turn to start containers that are of no use apart. See [`start_together`].
    /// An engine that always has room for what was admitted returns `None`.
    async fn begin_group<'a>(&'a self, _events: &'a Events) -> Option<StartGroup<'a>> {
        None
    }

    /// Within a group, waits until there is room for a container that the trial needs later.
    async fn wait_for_room(&self, _spec: ContainerSpec) -> Result<()> {
        Ok(())
    }

    /// Where its images are built.
    async fn builder(&self) -> Result<&dyn Builder>;

    /// An engine that runs containers where its images are built, and can save them.
    async fn engine_for_builds(&self) -> Result<SharedEngine> {
        Ok(self.for_trial(Duration::MAX, Vec::new()))
    }

    /// The registry that images must be pushed to before they can run, if it needs one.
    fn registry(&self) -> Option<&Registry> {
        None
    }

    /// Whether it answers a request now.
    async fn is_answering(&self) -> bool;

    /// Starts to remove, in the background, what killed drydock processes left.
    fn sweep_in_background(&self);

    /// Waits for the background work that has begun so far, which includes removing every container
    /// that was dropped. Other jobs may go on using the engine, and this still returns.
    async fn wait_for_background(&self);

    /// What `drydock doctor` says about it. The first line names the engine.
    async fn describe(&self) -> Vec<Diagnosis>;

    /// What killed drydock processes left, such as "2 containers". `None` if they left nothing.
    async fn abandoned(&self) -> Result<Option<String>>;
}

/// What a connected engine can do. Callers ask this, and never which engine they have.
pub struct Capabilities {
    /// Its optional features.
    pub features: Features,
    /// The architecture of its containers, as images spell it: `amd64`, `arm64`.
    pub architecture: String,
    /// The one machine that all its containers share. `None` if it schedules them itself.
    pub machine: Option<Machine>,
    /// The limits that it cannot enforce: "memory", "CPU", "process" or "storage".
    pub unenforced_limits: Vec<&'static str>,
}

/// The features that not every engine has.
#[derive(Clone, Copy)]
pub struct Features {
    /// The engine's name in a message about a feature that it lacks, such as "Podman".
    pub product: &'static str,
    /// It runs Docker Compose projects, with their services kept off the host's network.
    pub compose: bool,
    /// It saves a container as an image, which `--keep` needs.
    pub commit: bool,
    /// It connects a running container to the network, and disconnects it.
    pub switch_network: bool,
    /// It gives a container a network of its own. Otherwise one that is online gets a proxy.
    pub network: bool,
    /// It passes a request for GPUs on to its machines. Whether they have any is another question.
    pub gpus: bool,
    /// Each container has a kernel of its own, as in gVisor.
    pub own_kernel: bool,
}

/// The size of a machine.
#[derive(Clone, Copy)]
pub struct Machine {
    /// Its CPU cores.
    pub cpus: u32,
    /// Its memory, in MiB.
    pub memory_mb: u64,
}

/// One try at starting a group of containers.
pub struct StartGroup<'a> {
    /// The engine that starts the group's containers.
    pub engine: SharedEngine,
    /// Completes if the group should give its containers up, so that other trials can start.
    pub give_up: BoxFuture<'a, ()>,
}

/// Runs `start`, which starts containers that are of no use apart, such as a task's and its
/// agent's. If the engine has room for only some of them, `start` is dropped and run again.
pub async fn start_together<F: Future>(
    engine: &SharedEngine,
    events: &Events,
    start: impl Fn(SharedEngine) -> F,
) -> F::Output {
    while let Some(group) = engine.begin_group(events).await {
        tokio::select! {
            biased;
            started = start(group.engine) => return started,
            () = group.give_up => tracing::debug!("giving up the first containers, to ask again"),
        }
    }
    start(engine.clone()).await
}

/// One line of `drydock doctor`: how well something is, what it is, and what was found.
pub type Diagnosis = (Health, &'static str, String);

/// How well something is that drydock needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    /// It works.
    Good,
    /// Only some uses of drydock suffer.
    Limited,
    /// No job can run.
    Broken,
}
