//! One container's life: created, attached, started, removed.

use std::io;

use anyhow::Result;
use bollard::{
    container::LogOutput,
    models::{
        ContainerConfig, ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig,
        NetworkConnectRequest, NetworkDisconnectRequest,
    },
    query_parameters::{AttachContainerOptions, CommitContainerOptions, CreateContainerOptions},
};
use drydock_bridge::rpc;
use futures_util::TryStreamExt;
use tokio_util::io::StreamReader;

use super::{ApiError, Daemon, api, network_disabled, sweep};
use crate::engine::{ContainerSpec, Unavailable, guest};

const BRIDGE: &str = "bridge";
const NO_NETWORK: &str = "none";
const EXHAUSTION: [&str; 5] = [
    "no space left",
    "cannot allocate memory",
    "too many open files",
    "resource temporarily unavailable",
    "input/output error",
];

/// A container that is removed, in the background, when this is dropped.
pub struct Container {
    pub(super) engine: Daemon,
    pub(super) name: String,
    /// For the `main` of a Compose project of the same name: the network that leads out.
    pub(super) uplink: Option<String>,
}

impl Daemon {
    /// Starts a container, and returns once its guest has been configured.
    pub async fn start_container(&self, spec: ContainerSpec) -> Result<(Container, rpc::Client)> {
        if let Some(started) = self.take_spare(&spec).await {
            return Ok(started);
        }
        let engine = self.clone();
        let start = async move {
            engine.ensure_guest(&spec.image).await?;
            if let Ok(started) = engine.try_start(&spec).await {
                return Ok(started);
            }
            engine.fill_guest(&spec.image).await?;
            engine.try_start(&spec).await
        };
        let started = self.run_in_background(start).await?;
        started
            .map_err(|error| if is_exhaustion(&error) { Unavailable(error).into() } else { error })
    }

    async fn try_start(&self, spec: &ContainerSpec) -> Result<(Container, rpc::Client)> {
        let (container, client) = self.launch(spec).await?;
        self.configure(&client, spec).await?;
        Ok((container, client))
    }

    /// Starts a container in which nothing but the guest runs, until that is configured.
    pub(super) async fn launch(&self, spec: &ContainerSpec) -> Result<(Container, rpc::Client)> {
        let container = match &spec.compose {
            Some(composition) => self.compose_up(composition, spec).await?,
            None => self.create(self.body(spec)).await?,
        };
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            ..Default::default()
        };
        let attached =
            api("attaching", self.docker.attach_container(&container.name, Some(options))).await?;
        if spec.compose.is_none() {
            api("starting a container", self.docker.start_container(&container.name, None)).await?;
            if self.starts_online(spec) && !spec.online {
                container.leave(BRIDGE).await?;
            }
        }

        let output = attached.output.map_ok(LogOutput::into_bytes).map_err(io::Error::other);
        Ok((container, rpc::Client::new(StreamReader::new(output), attached.input)))
    }

    pub(super) async fn configure(&self, client: &rpc::Client, spec: &ContainerSpec) -> Result<()> {
        guest::configure(client, &spec.configure).await?;
        if self.unplugs(spec) {
            network_disabled::set_up(client).await?;
        }
        Ok(())
    }

    pub(super) async fn create(&self, body: ContainerCreateBody) -> Result<Container> {
        let container = Container::named_afresh(self);
        let options =
            CreateContainerOptions { name: Some(container.name.clone()), ..Default::default() };
        let body = ContainerCreateBody { labels: Some(sweep::labels()), ..body };
        api("creating a container", self.docker.create_container(Some(options), body)).await?;
        Ok(container)
    }

    /// Podman cannot connect a container that started without a network.
    fn starts_online(&self, spec: &ContainerSpec) -> bool {
        spec.online || (self.is_podman && spec.online_later)
    }

    pub(super) fn body(&self, spec: &ContainerSpec) -> ContainerCreateBody {
        let memory = Some((spec.limits.memory_mb as i64).saturating_mul(1 << 20));
        let cpus = spec.limits.cpus.min(self.machine.cpus.into());
        let names = |names: &[&str]| Some(names.iter().map(|name| (*name).to_owned()).collect());
        let mut host = HostConfig {
            network_mode: Some(if self.starts_online(spec) { BRIDGE } else { NO_NETWORK }.into()),
            mounts: Some(vec![self.guest.mount(true)]),
            // The engine would otherwise write the whole stream to the host's disk.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            init: Some(false),
            memory,
            memory_swap: memory,
            nano_cpus: (!self.capabilities.unenforced_limits.contains(&"CPU"))
                .then_some((cpus * 1e9) as i64),
            pids_limit: Some(spec.limits.processes.into()),
            ..HostConfig::default()
        };
        if spec.configure.drop_capabilities {
            host.cap_drop = names(&["ALL"]);
            host.cap_add = names(&guest::CAPABILITIES);
            host.security_opt = names(&["no-new-privileges"]);
        }
        ContainerCreateBody {
            image: Some(spec.image.clone()),
            entrypoint: names(&[guest::PROGRAM]),
            user: Some("0:0".into()),
            working_dir: Some("/".into()),
            healthcheck: Some(HealthConfig { test: names(&["NONE"]), ..HealthConfig::default() }),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            network_disabled: self.unplugs(spec).then_some(true),
            host_config: Some(host),
            ..ContainerCreateBody::default()
        }
    }
}

/// Whether the engine refused a call for its own machine's sake, which is no fault of the image.
fn is_exhaustion(error: &anyhow::Error) -> bool {
    let Some(ApiError::DockerResponseServerError { message, .. }) = error.downcast_ref() else {
        return false;
    };
    EXHAUSTION.iter().any(|words| message.contains(words))
}

impl Container {
    /// The name comes before the container, so that one half made is removed too.
    pub(super) fn named_afresh(engine: &Daemon) -> Self {
        Self {
            engine: engine.clone(),
            name: format!("drydock-{}", uuid::Uuid::new_v4().simple()),
            uplink: None,
        }
    }

    /// The size of what it has written over its image.
    pub async fn written_bytes(&self) -> Option<u64> {
        self.engine.inspect(&self.name, true).await.ok()??.size_rw?.try_into().ok()
    }

    pub async fn commit(&self, repository: &str, tag: &str) -> Result<()> {
        // Podman leaves the image unnamed if the name has no registry.
        let registry = if self.engine.is_podman { "localhost/" } else { "" };
        // Containers of the image would inherit the owner's label, and be swept.
        let labels = sweep::no_owner().into_iter().map(|(key, value)| format!(" {key}={value:?}"));
        let options = CommitContainerOptions {
            container: Some(self.name.clone()),
            repo: Some(format!("{registry}{repository}")),
            tag: Some(tag.to_owned()),
            changes: Some(format!("LABEL{}", labels.collect::<String>())),
            pause: true,
            ..Default::default()
        };
        let saved = self.engine.docker.commit_container(options, ContainerConfig::default());
        api("saving a container", saved).await.map(drop)
    }

    /// Moves the running container on to the network, or off it.
    pub async fn switch_network(&self, online: bool) -> Result<()> {
        if let Some(uplink) = &self.uplink {
            return self.engine.switch_project(&self.name, uplink, online).await;
        }
        match (self.engine.is_podman, online) {
            // To Podman, `none` is no network that a container is on.
            (true, true) => self.join(BRIDGE).await,
            (true, false) => self.leave(BRIDGE).await,
            (false, _) => {
                let (from, to) = if online { (NO_NETWORK, BRIDGE) } else { (BRIDGE, NO_NETWORK) };
                self.leave(from).await?;
                self.join(to).await
            }
        }
    }

    async fn leave(&self, network: &str) -> Result<()> {
        let leave = NetworkDisconnectRequest { container: self.name.clone(), force: Some(true) };
        api("leaving a network", self.engine.docker.disconnect_network(network, leave)).await
    }

    async fn join(&self, network: &str) -> Result<()> {
        let join = NetworkConnectRequest { container: self.name.clone(), ..Default::default() };
        api("joining a network", self.engine.docker.connect_network(network, join)).await
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let (engine, name) = (self.engine.clone(), std::mem::take(&mut self.name));
        // One that cannot be removed now is swept by the next job, or by `drydock clean`.
        let is_project = self.uplink.is_some();
        self.engine.background.spawn(async move {
            drop(if is_project {
                engine.remove_project(&name).await
            } else {
                engine.remove(&name).await
            });
        });
    }
}
