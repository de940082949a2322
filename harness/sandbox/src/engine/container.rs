//! What an engine is asked to start, and what can be done with a running container.

use std::collections::BTreeMap;
use std::process::ExitStatus;

use anyhow::{Result, bail};
use async_trait::async_trait;
use drydock_bridge::{Defaults, rpc};
use drydock_core::Limits;
use drydock_guest::Configure;
use serde_json::Value;

/// The storage limit of a container that declares none.
pub const DEFAULT_STORAGE_MB: u64 = 32 << 10;

/// A running container. Dropping it removes the container, in the background.
///
/// Commands and files do not pass through this trait. They go to the guest inside the container.
#[async_trait]
pub trait Container: Send + Sync {
    /// Asks the engine why the guest stopped serving. `ended` says that its stream closed;
    /// otherwise it has only gone silent.
    async fn exit_cause(&self, ended: bool) -> ExitCause;

    /// How much the container has written over its image. `None` if the engine does not tell.
    async fn written_bytes(&self) -> Option<u64> {
        None
    }

    /// Connects the container to the network or disconnects it. Only called if the engine has
    /// [`Features::switch_network`](super::Features::switch_network).
    async fn switch_network(&self, _online: bool) -> Result<()> {
        bail!("this engine cannot change a running container's network")
    }

    /// Starts the services that wait for this container to get so far. Once it is healthy, this also
    /// waits until all its services are.
    async fn start_services(&self, _main: MainIs) -> Result<()> {
        Ok(())
    }

    /// Starts a guest that sees the files of one of the services around the container. `None` if
    /// that service cannot be reached.
    async fn visit(&self, _service: &str) -> Result<Option<Visit>> {
        Ok(None)
    }

    /// Fails if one process that runs out of memory would end all the others too.
    fn check_memory_kills(&self) -> Result<()> {
        Ok(())
    }

    /// Says that the container has no more work, so that another may have its resources.
    fn release(&self) {}

    /// Saves the container's files as an image. Only called if the engine has
    /// [`Features::commit`](super::Features::commit).
    async fn commit(&self, _repository: &str, _tag: &str) -> Result<()> {
        bail!("this engine cannot save a container")
    }

    /// Runs an interactive shell on this process's standard streams, with no deadline.
    async fn shell(&self, _shell: Shell<'_>) -> Result<ExitStatus> {
        bail!("this engine cannot open a shell")
    }
}

/// A container to start.
pub struct ContainerSpec {
    /// The [`Image::id`](super::Image::id) of its image.
    pub image: String,
    /// Its CPU, memory and process limits.
    pub limits: Limits,
    /// How much it may write over its image, if not [`DEFAULT_STORAGE_MB`].
    pub storage_mb: Option<u64>,
    /// The size of its `/dev/shm`, if not the engine's default.
    pub shm_mb: Option<u64>,
    /// How many GPUs it gets.
    pub gpus: u32,
    /// It starts with a network.
    pub online: bool,
    /// It may be put online later.
    pub online_later: bool,
    /// The first call to its guest.
    pub configure: Configure,
    /// The services to start around it.
    pub compose: Option<ComposeProject>,
}

/// A Compose file as `docker compose config` gives it, and the image of each service but `main`.
pub struct ComposeProject {
    /// The file's content.
    pub model: Value,
    /// The image ids, by service name.
    pub images: BTreeMap<String, String>,
}

/// How far the service `main` of a Compose project has got.
#[derive(Clone, Copy, PartialEq)]
pub enum MainIs {
    /// Its command runs.
    Started,
    /// It is set up, and passes any health check that it has.
    Healthy,
}

/// A configured guest in one of a Compose project's services.
pub struct Visit {
    /// The engine's handle on it.
    pub container: Box<dyn Container>,
    /// The connection to it.
    pub client: rpc::Client,
    /// The service's user, working directory and variables.
    pub defaults: Defaults,
}

/// An interactive shell to run.
pub struct Shell<'a> {
    /// The user that it runs as.
    pub user: &'a str,
    /// The folder that it starts in.
    pub workdir: &'a str,
    /// Variables to set on top of the image's.
    pub env: BTreeMap<String, String>,
}

/// Why a container stopped serving.
pub enum ExitCause {
    /// The engine, or somebody outside the container, is to blame.
    Infrastructure(anyhow::Error),
    /// The kernel killed it for exceeding its memory limit.
    OutOfMemory,
    /// The engine ended it for writing too much. The text is the engine's own.
    OutOfStorage(String),
    /// Something inside it killed or wedged the guest.
    Broken,
}
