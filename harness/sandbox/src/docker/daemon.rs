//! The connection to Docker or Podman, and the API calls that several modules make.

use std::iter;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bollard::errors::Error as ApiError;
use bollard::models::{Network, NetworkConnectRequest, NetworkDisconnectRequest, Volume};
use bollard::{ClientVersion, Docker, query_parameters as query};
use futures_util::TryFutureExt;
use tokio::time::Instant;

use super::discover::Endpoint;
use super::models::{ContainerDetails, ContainerSummary, parse_as};
use super::runtime::Runtime;
use super::subnets::Subnets;
use super::{labels, limits};
use crate::background::Background;
use crate::engine::guest::Program;
use crate::engine::timeout::{CONNECT_TIMEOUT, engine_timeout, within};
use crate::engine::{Capabilities, Features, Machine};
use crate::retry::retry;

/// The most that Docker or Podman may support.
pub const FEATURES: Features = Features {
    product: "Docker",
    compose: true,
    commit: true,
    switch_network: true,
    network: true,
    gpus: true,
    own_kernel: false,
};
/// The first version of the API in which a container can have annotations.
const ANNOTATIONS_API: ClientVersion = ClientVersion { major_version: 1, minor_version: 43 };

/// A connection to Docker or Podman.
pub struct Daemon {
    pub(super) docker: Docker,
    pub(super) endpoint: Endpoint,
    pub(super) version: String,
    pub(super) is_podman: bool,
    pub(super) machine: Machine,
    pub(super) capabilities: Capabilities,
    /// What its containers run in.
    pub(super) runtime: Runtime,
    /// The containers that its builder starts lose what they write, unless that is BuildKit.
    pub(super) needs_buildkit: bool,
    /// It is Docker, and does not keep its images in containerd.
    pub(super) has_classic_store: bool,
    /// The guest for the engine's architecture.
    pub(super) guest: Program,
    /// Starts and removals of containers.
    pub(super) background: Background,
    pub(super) subnets: Subnets,
}

impl Daemon {
    /// Its containers will run in `runtime`, or else in the engine's default.
    pub async fn connect(runtime: Option<&str>) -> Result<Self> {
        let endpoint = Endpoint::discover()?;
        let host = &endpoint.host;
        let connect = async {
            let docker = Docker::connect_with_host(host)?.negotiate_version().await?;
            let (version, info) = tokio::try_join!(docker.version(), docker.info())?;
            anyhow::Ok((docker, version, info))
        };
        let (docker, version, info) =
            within(CONNECT_TIMEOUT, connect).await.map_err(|cause| endpoint.unreachable(&cause))?;
        let is_linux = version.os.is_none_or(|os| os == "linux");
        ensure!(is_linux, "the engine at {host} runs Windows containers; switch it to Linux");

        let is_podman = version.components.iter().flatten().any(|it| it.name.contains("Podman"));
        let product = if is_podman { "Podman" } else { "Docker" };
        let needs_buildkit = Runtime::find(None, &info, is_podman)?.hides_writes();
        let mut storage = info.driver_status.iter().flatten().flatten();
        let has_classic_store = !is_podman && !storage.any(|it| it.starts_with("io.containerd."));
        let runtime = Runtime::find(runtime, &info, is_podman)?;
        let takes_annotations = !is_podman && docker.client_version() >= ANNOTATIONS_API;
        // Podman ignores a request for GPUs, and the option that keeps the host itself off the
        // networks of Compose services.
        let features = Features { product, compose: !is_podman, gpus: !is_podman, ..FEATURES };
        let machine = Machine {
            cpus: info.ncpu.unwrap_or(1).max(1) as u32,
            memory_mb: (info.mem_total.unwrap_or(0) as u64 >> 20).max(1),
        };
        let mut unenforced_limits = limits::unenforced(&info, is_podman, host).await;
        unenforced_limits
            .extend((runtime.hides_writes() && !takes_annotations).then_some("storage"));
        let capabilities = Capabilities {
            features: runtime.restrict(features, takes_annotations),
            architecture: version.arch.unwrap_or_default(),
            machine: Some(machine),
            unenforced_limits,
        };
        let guest = Program::for_architecture(&capabilities.architecture)?;
        let version = version.version.unwrap_or_default();
        Ok(Self {
            docker,
            endpoint,
            version,
            is_podman,
            machine,
            capabilities,
            runtime,
            needs_buildkit,
            has_classic_store,
            guest,
            background: Background::default(),
            subnets: Subnets::default(),
        })
    }

    pub async fn ping(&self) -> Result<()> {
        call("pinging", self.docker.ping()).await.map(drop)
    }

    /// The name of the volume that holds this build's guest.
    pub(super) fn guest_volume(&self) -> String {
        format!("drydock-guest-{}", self.guest.version)
    }

    /// The containers with this label, running or not.
    pub(super) async fn containers(&self, label: &str) -> Result<Vec<ContainerSummary>> {
        let filters = labels::filter(label);
        let options = query::ListContainersOptions { all: true, filters, ..Default::default() };
        call("listing containers", parse_as(self.docker.list_containers(Some(options)))).await
    }

    pub(super) async fn networks(&self, label: &str) -> Result<Vec<Network>> {
        let options = query::ListNetworksOptions { filters: labels::filter(label) };
        call("listing networks", self.docker.list_networks(Some(options))).await
    }

    pub(super) async fn volumes(&self, label: &str) -> Result<Vec<Volume>> {
        let options = query::ListVolumesOptions { filters: labels::filter(label) };
        let listed = call("listing volumes", self.docker.list_volumes(Some(options))).await?;
        Ok(listed.volumes.unwrap_or_default())
    }

    /// The container of this name, if there is one. Asking for its `size` is slow.
    pub(super) async fn inspect(&self, name: &str, size: bool) -> Result<Option<ContainerDetails>> {
        let options = query::InspectContainerOptions { size };
        let request = parse_as(self.docker.inspect_container(name, Some(options)));
        call_if_present("inspecting a container", request).await
    }

    pub(super) async fn join_network(&self, container: &str, network: &str) -> Result<()> {
        let request = NetworkConnectRequest { container: container.into(), ..Default::default() };
        call("joining a network", self.docker.connect_network(network, request)).await
    }

    pub(super) async fn leave_network(&self, container: &str, network: &str) -> Result<()> {
        let request = NetworkDisconnectRequest { container: container.into(), force: Some(true) };
        call("leaving a network", self.docker.disconnect_network(network, request)).await
    }

    /// Removes a container, and says whether there was one.
    pub(super) async fn remove_container(&self, name: &str) -> Result<bool> {
        tracing::debug!("removing the container {name}");
        let options = query::RemoveContainerOptions { force: true, v: true, ..Default::default() };
        let request = self.docker.remove_container(name, Some(options));
        match call_if_present("removing a container", request).await {
            // The engine is removing it already.
            Err(error) if status_code(&error) == Some(409) => Ok(true),
            removed => Ok(removed?.is_some()),
        }
    }

    /// Removes a volume, and says whether there was one.
    pub(super) async fn remove_volume(&self, name: &str) -> Result<bool> {
        let request = self.docker.remove_volume(name, None::<query::RemoveVolumeOptions>);
        Ok(call_if_present("removing a volume", request).await?.is_some())
    }
}

/// Gives a request its deadline. If it fails, the error says what drydock was `doing`.
pub async fn call<T>(doing: &str, request: impl Future<Output = Result<T, ApiError>>) -> Result<T> {
    let answer = within(engine_timeout(), request.err_into()).await;
    answer.with_context(|| format!("the engine failed while {doing}"))
}

/// Like [`call`], but returns `None` if what the request names does not exist.
pub async fn call_if_present<T>(
    doing: &str,
    request: impl Future<Output = Result<T, ApiError>>,
) -> Result<Option<T>> {
    match call(doing, request).await {
        Err(error) if status_code(&error) == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Repeats `attempt` while the engine does not answer, for as long as a job would wait for the
/// engine. An engine that answers with an error is asked three times.
pub async fn retry_through_outage<T, F: Future<Output = Result<T>>>(
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut refusals = 0;
    let mut first_failure = None;
    let should_retry = move |error: &anyhow::Error| {
        refusals += u32::from(status_code(error).is_some());
        refusals < 3 && first_failure.get_or_insert_with(Instant::now).elapsed() < engine_timeout()
    };
    retry(iter::repeat(Duration::from_millis(500)), should_retry, attempt).await
}

/// The HTTP status, if `error` is an answer of the engine's.
fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
