//! Turns a [`ContainerSpec`] into a running container with a guest that answers.

use std::sync::Arc;

use anyhow::Result;
use bollard::models::{
    ContainerCreateBody, DeviceRequest, HealthConfig, HostConfig, HostConfigLogConfig,
};
use drydock_bridge::rpc;

use super::container::{BRIDGE, DockerContainer, NO_NETWORK};
use super::daemon::{Daemon, call};
use super::volume::GuestVolume;
use super::{gvisor, network_disabled};
use crate::engine::{ContainerSpec, guest};

/// A running container, and the client for its guest.
pub type Launched = (DockerContainer, rpc::Client);

/// Starts containers. Clones share the guest's volume.
#[derive(Clone)]
pub struct Launcher {
    pub daemon: Arc<Daemon>,
    volume: Arc<GuestVolume>,
}

impl Launcher {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self { volume: Arc::new(GuestVolume::new(daemon.clone())), daemon }
    }

    /// Starts a container, and returns once its guest has been configured.
    pub async fn start(self, spec: ContainerSpec) -> Result<Launched> {
        let attempt = || async {
            let (container, client) = self.launch(&spec).await?;
            self.configure(&client, &spec).await?;
            anyhow::Ok((container, client))
        };
        self.volume.ensure_exists(&spec.image).await?;
        match attempt().await {
            Ok(launched) => return Ok(launched),
            Err(error) => tracing::warn!("retrying with the guest copied anew: {error:#}"),
        }
        self.volume.fill(&spec.image).await?;
        attempt().await
    }

    /// Starts a container in which only the guest runs, until [`Self::configure`] is called.
    pub async fn launch(&self, spec: &ContainerSpec) -> Result<Launched> {
        let daemon = &self.daemon;
        self.volume.ensure_exists(&spec.image).await?;
        let container = if let Some(project) = &spec.compose {
            DockerContainer::start_project(daemon, project, spec).await?
        } else {
            DockerContainer::create(daemon, self.create_request(spec)).await?
        };
        let name = &container.name;
        if daemon.runtime.is_gvisor() {
            gvisor::add_placeholder(daemon, name).await?;
        }
        let client = container.attach().await?;
        if spec.compose.is_none() {
            call("starting a container", daemon.docker.start_container(name, None)).await?;
            if self.starts_online(spec) && !spec.online {
                daemon.leave_network(name, BRIDGE).await?;
            }
        }
        tracing::debug!("started the container {name} from {}", spec.image);
        Ok((container, client))
    }

    pub async fn configure(&self, client: &rpc::Client, spec: &ContainerSpec) -> Result<()> {
        guest::configure(client, &spec.configure).await?;
        if self.daemon.runtime.is_gvisor() {
            gvisor::remove_placeholder(client).await;
        }
        if self.disables_network(spec) {
            network_disabled::set_up(client).await?;
        }
        Ok(())
    }

    /// Podman cannot connect a container that started without a network.
    fn starts_online(&self, spec: &ContainerSpec) -> bool {
        spec.online || (self.daemon.is_podman && spec.online_later)
    }

    /// See [`network_disabled`].
    fn disables_network(&self, spec: &ContainerSpec) -> bool {
        let is_ever_online = spec.online || spec.online_later;
        spec.configure.drop_capabilities && !is_ever_online && !self.daemon.is_podman
    }

    pub fn create_request(&self, spec: &ContainerSpec) -> ContainerCreateBody {
        let memory = Some((spec.limits.memory_mb as i64).saturating_mul(1 << 20));
        let cpus = spec.limits.cpus.min(self.daemon.machine.cpus.into());
        let can_limit_cpus = !self.daemon.capabilities.unenforced_limits.contains(&"CPU");
        let strings = |words: &[&str]| Some(words.iter().map(|word| (*word).to_owned()).collect());
        let mut host = HostConfig {
            network_mode: Some(if self.starts_online(spec) { BRIDGE } else { NO_NETWORK }.into()),
            mounts: Some(vec![self.volume.mount(true)]),
            // The engine would otherwise write the whole stream to the host's disk.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            init: Some(false),
            memory,
            memory_swap: memory,
            nano_cpus: can_limit_cpus.then_some((cpus * 1e9) as i64),
            shm_size: spec.shm_mb.map(|mb| (mb as i64).saturating_mul(1 << 20)),
            pids_limit: Some(spec.limits.processes.into()),
            runtime: self.daemon.runtime.chosen.clone(),
            annotations: self.daemon.runtime.annotations(),
            device_requests: (spec.gpus > 0).then(|| vec![gpu_request(spec.gpus)]),
            ..HostConfig::default()
        };
        if spec.configure.drop_capabilities {
            host.cap_drop = strings(&["ALL"]);
            host.cap_add = strings(&guest::CAPABILITIES);
            host.security_opt = strings(&["no-new-privileges"]);
        }
        let mut request = ContainerCreateBody {
            image: Some(spec.image.clone()),
            entrypoint: strings(&[guest::PROGRAM]),
            user: Some("0:0".into()),
            working_dir: Some("/".into()),
            healthcheck: Some(HealthConfig { test: strings(&["NONE"]), ..HealthConfig::default() }),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            network_disabled: self.disables_network(spec).then_some(true),
            host_config: Some(host),
            ..ContainerCreateBody::default()
        };
        if self.daemon.runtime.is_gvisor() {
            gvisor::limit_inside(&mut request, spec.limits);
        }
        request
    }
}

/// What `docker run --gpus COUNT` asks for.
fn gpu_request(count: u32) -> DeviceRequest {
    let capabilities = Some(vec![vec!["gpu".to_owned()]]);
    DeviceRequest { count: Some(count.into()), capabilities, ..DeviceRequest::default() }
}
