//! Docker, or Podman through the same API. No other module knows bollard.

mod command;
mod compose;
mod container;
mod deadline;
mod discover;
mod engine;
mod exit_cause;
mod models;
mod network_disabled;
mod prewarm;
mod shell;
mod sweep;
mod volume;

use std::sync::Arc;

use anyhow::Result;
use bollard::{Docker, errors::Error as ApiError};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use self::container::Container;
pub use self::engine::DockerKind;
use self::{deadline::api, discover::Endpoint};
use crate::engine::{
    Capabilities, Features, Image, Machine,
    timeout::{GREETING, within},
};

/// A connection to an engine that answered. Clones share it.
#[derive(Clone)]
pub struct Daemon {
    docker: Docker,
    /// Such as "Docker 28.2.2 at unix:///var/run/docker.sock (named by DOCKER_HOST)".
    description: Arc<str>,
    capabilities: Arc<Capabilities>,
    machine: Machine,
    is_podman: bool,
    endpoint: Arc<Endpoint>,
    guest: Arc<volume::Volume>,
    spares: prewarm::Spares,
    /// Starts and removals, which run to their end even if nobody waits for them.
    background: TaskTracker,
}

impl Daemon {
    pub async fn connect() -> Result<Self> {
        let endpoint = discover::endpoint()?;
        let greeting = async {
            let docker = Docker::connect_with_host(&endpoint.host)?.negotiate_version().await?;
            let (version, info) = tokio::try_join!(docker.version(), docker.info())?;
            anyhow::Ok((docker, version, info))
        };
        let (docker, version, info) =
            within(GREETING, greeting).await.map_err(|cause| endpoint.unreachable(&cause))?;
        if version.os.as_deref().is_some_and(|os| os != "linux") {
            anyhow::bail!(
                "the engine at {} runs Windows containers; switch it to Linux",
                endpoint.host
            );
        }

        let podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let limits = [
            ("memory", info.memory_limit),
            ("CPU", info.cpu_cfs_quota),
            ("process", info.pids_limit),
        ];
        let product = if podman { "Podman" } else { "Docker" };
        let description = format!(
            "{product} {} at {} ({})",
            version.version.unwrap_or_default(),
            endpoint.host,
            endpoint.reason
        );
        let machine = Machine {
            cpus: info.ncpu.unwrap_or(1).max(1) as u32,
            memory_mb: (info.mem_total.unwrap_or(0) as u64 >> 20).max(1),
        };
        let capabilities = Capabilities {
            // Podman ignores the option that keeps the host itself off the services' networks.
            features: Features { product, compose: !podman, ..engine::FEATURES },
            architecture: version.arch.unwrap_or_default(),
            machine: Some(machine),
            unenforced_limits: limits
                .iter()
                .filter(|(_, has)| *has == Some(false))
                .map(|(name, _)| *name)
                .collect(),
        };
        let guest = Arc::new(volume::Volume::new(&capabilities.architecture)?);
        Ok(Self {
            docker,
            description: description.into(),
            capabilities: Arc::new(capabilities),
            machine,
            is_podman: podman,
            endpoint: Arc::new(endpoint),
            guest,
            spares: Arc::default(),
            background: TaskTracker::new(),
        })
    }

    /// The local image of this name, if there is one.
    async fn inspect_image(&self, name: &str) -> Result<Option<Image>> {
        let found =
            api("inspecting an image", absent_is_none(self.docker.inspect_image(name))).await?;
        Ok(found.map(|image| {
            let config = image.config.unwrap_or_default();
            Image::new(
                image.id.unwrap_or_else(|| name.to_owned()),
                image.architecture.unwrap_or_default(),
                config.env,
                config.user,
                config.working_dir,
                config.entrypoint,
            )
        }))
    }

    /// Starts work that cannot be dropped between a request and its answer. A container that
    /// nobody waits for any more is let go before the chore ends.
    fn run_in_background<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, outcome) = oneshot::channel();
        let work = Box::pin(work);
        self.background.spawn(async { drop(sender.send(work.await)) });
        outcome
    }
}

async fn absent_is_none<T>(
    call: impl Future<Output = Result<T, ApiError>>,
) -> Result<Option<T>, ApiError> {
    match call.await {
        Err(ApiError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        answer => answer.map(Some),
    }
}
