//! A container that this process made: what can be done with it, and its removal.

use std::io::{self, IsTerminal, Write};
use std::mem;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::container::LogOutput;
use bollard::models::{ContainerConfig, ContainerCreateBody};
use bollard::query_parameters::{
    AttachContainerOptions, CommitContainerOptions, CreateContainerOptions,
};
use drydock_bridge::rpc;
use drydock_core::OrLog;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use tokio_util::io::StreamReader;

use super::daemon::{Daemon, call, retry_through_outage};
use super::{builder, compose, compose_file, exit_cause, labels, services};
use crate::engine::timeout::within;
use crate::engine::{
    Builder, ComposeProject, Container, ContainerSpec, ExitCause, MainIs, Shell, Visit,
};
use crate::images::REPOSITORY;

/// The engine's default network.
pub const BRIDGE: &str = "bridge";
/// The engine's network for containers that have only loopback.
pub const NO_NETWORK: &str = "none";
/// A guest exits once its stream is closed. Waiting this long saves the engine from killing it.
const EXIT_TIME: Duration = Duration::from_millis(200);
/// The engine may go on creating a container for this long after the request was cut off.
const CREATION_TIME: Duration = Duration::from_secs(3);
/// Saving takes time for each file, and with some storage drivers for each file of the image too.
const SAVE_TIMEOUT: Duration = Duration::from_secs(1800);
const START_SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

/// A container that is removed, in the background, when this is dropped.
pub struct DockerContainer {
    daemon: Arc<Daemon>,
    pub name: String,
    /// Set if this is the `main` service of a Compose project, which has the same name. It is the
    /// network through which the project goes online.
    egress_network: Option<String>,
    /// Set once that project has started.
    project: Option<compose::Started>,
    /// An image that was made only for this container, and is removed after it.
    own_image: Option<String>,
}

impl DockerContainer {
    /// Picks a name before the container exists, so that a half-made container is removed too.
    fn reserve_name(daemon: &Arc<Daemon>) -> Self {
        let name = format!("drydock-{}", uuid::Uuid::new_v4().simple());
        tracing::debug!("creating the container {name}");
        Self { daemon: daemon.clone(), name, egress_network: None, project: None, own_image: None }
    }

    /// Creates a container, and does not start it.
    pub async fn create(daemon: &Arc<Daemon>, body: ContainerCreateBody) -> Result<Self> {
        Self::reserve_name(daemon).create_from(body).await
    }

    /// Like [`Self::create`], but the image is a snapshot of the container `original`.
    pub async fn create_copy(
        daemon: &Arc<Daemon>,
        original: &str,
        body: ContainerCreateBody,
    ) -> Result<Self> {
        let mut container = Self::reserve_name(daemon);
        let image = format!("{REPOSITORY}:{}", container.name);
        container.own_image = Some(image.clone());
        commit(daemon, original, REPOSITORY, &container.name).await?;
        container.create_from(ContainerCreateBody { image: Some(image), ..body }).await
    }

    async fn create_from(self, body: ContainerCreateBody) -> Result<Self> {
        let options =
            CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        let body = ContainerCreateBody { labels: Some(labels::owned()), ..body };
        let request = self.daemon.docker.create_container(Some(options), body);
        call("creating a container", request).await?;
        Ok(self)
    }

    /// Starts a Compose project, and returns its service `main`.
    pub async fn start_project(
        daemon: &Arc<Daemon>,
        project: &ComposeProject,
        spec: &ContainerSpec,
    ) -> Result<Self> {
        let mut main = Self::reserve_name(daemon);
        let own_network = format!("{}_{}", main.name, compose_file::EGRESS);
        main.egress_network = Some(if spec.online { own_network } else { BRIDGE.to_owned() });
        main.project = Some(compose::start(daemon, &main.name, project, spec).await?);
        Ok(main)
    }

    /// Connects to the standard streams of the guest, which need not have started yet.
    pub async fn attach(&self) -> Result<rpc::Client> {
        let streams = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            ..Default::default()
        };
        let request = self.daemon.docker.attach_container(&self.name, Some(streams));
        let stdio = call("attaching", request).await?;
        let output = stdio.output.map_ok(LogOutput::into_bytes).map_err(io::Error::other);
        Ok(rpc::Client::new(StreamReader::new(output), stdio.input))
    }
}

/// Saves the files of `container` as an image.
async fn commit(daemon: &Daemon, container: &str, repository: &str, tag: &str) -> Result<()> {
    // Podman leaves the image unnamed if the name has no registry.
    let registry = if daemon.is_podman { "localhost/" } else { "" };
    // A container of the image would otherwise pass for part of this one's job or project.
    let cleared = [labels::OWNER, labels::PROJECT].map(|label| format!("{label}=\"\""));
    let cleared = if daemon.is_podman { &cleared[..1] } else { &cleared };
    let options = CommitContainerOptions {
        container: Some(container.to_owned()),
        repo: Some(format!("{registry}{repository}")),
        tag: Some(tag.to_owned()),
        changes: Some(format!("LABEL {}", cleared.join(" "))),
        pause: true,
        ..Default::default()
    };
    let docker = daemon.docker.clone().with_timeout(SAVE_TIMEOUT);
    let request = docker.commit_container(options, ContainerConfig::default());
    let saved = within(SAVE_TIMEOUT, request.err_into()).await;
    saved.map(drop).context("the engine failed while saving a container")
}

#[async_trait::async_trait]
impl Container for DockerContainer {
    async fn exit_cause(&self, ended: bool) -> ExitCause {
        let cause = exit_cause::find(&self.daemon, &self.name, ended).await;
        cause.unwrap_or_else(ExitCause::Infrastructure)
    }

    async fn written_bytes(&self) -> Option<u64> {
        let details = self.daemon.inspect(&self.name, true).await;
        details.or_log("measuring a container")??.size_rw?.try_into().ok()
    }

    async fn switch_network(&self, online: bool) -> Result<()> {
        let Self { daemon, name, egress_network, .. } = self;
        if let Some(network) = egress_network {
            return compose::switch_network(daemon, name, network, online).await;
        }
        match (daemon.is_podman, online) {
            // Podman does not count `none` as a network that a container is on.
            (true, true) => daemon.join_network(name, BRIDGE).await,
            (true, false) => daemon.leave_network(name, BRIDGE).await,
            (false, _) => {
                let (from, to) = if online { (NO_NETWORK, BRIDGE) } else { (BRIDGE, NO_NETWORK) };
                daemon.leave_network(name, from).await?;
                daemon.join_network(name, to).await
            }
        }
    }

    async fn start_services(&self, main: MainIs) -> Result<()> {
        let Some(project) = &self.project else { return Ok(()) };
        project.proceed(&self.daemon, &self.name, main).await
    }

    async fn visit(&self, service: &str) -> Result<Option<Visit>> {
        services::visit(&self.daemon, &self.name, service).await
    }

    async fn commit(&self, repository: &str, tag: &str) -> Result<()> {
        commit(&self.daemon, &self.name, repository, tag).await
    }

    /// This goes through the engine's own command, which knows how to handle a terminal.
    async fn shell(&self, shell: Shell<'_>) -> Result<ExitStatus> {
        let mut command = builder::command(&self.daemon)?;
        command.args(["exec", "--interactive", "--user", shell.user, "--workdir", shell.workdir]);
        if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
            command.arg("--tty");
        }
        // The values go in a file, since anybody can read a process's arguments. A value that does
        // not fit on a line goes in the command's environment, and the file only names it.
        let mut file = tempfile::NamedTempFile::new()?;
        for (name, value) in shell.env {
            if value.contains(['\n', '\r']) || value.len() > 32 << 10 {
                writeln!(file, "{name}")?;
                command.env(name, value);
            } else {
                writeln!(file, "{name}={value}")?;
            }
        }
        command.arg("--env-file").arg(file.path()).args([&self.name, "sh", "-c", START_SHELL]);
        Ok(command.kill_on_drop(true).status().await?)
    }
}

impl Drop for DockerContainer {
    fn drop(&mut self) {
        let daemon = self.daemon.clone();
        let name = mem::take(&mut self.name);
        let is_project = self.egress_network.is_some();
        let own_image = self.own_image.take();
        // What cannot be removed now is swept by a later run, or by `drydock clean`.
        self.daemon.background.spawn(async move {
            if is_project {
                let removal = retry_through_outage(|| compose::remove(&daemon, &name));
                removal.await.or_log("removing a Compose project");
            } else {
                remove(&daemon, &name).await.or_log("removing a container");
            }
            if let Some(image) = own_image {
                Builder::remove(&*daemon, &image).await.or_log("removing a container's image");
            }
        });
    }
}

/// Removes a container of this process, even if the engine is away for a while.
async fn remove(daemon: &Daemon, name: &str) -> Result<()> {
    // The removal is forced, so it does not matter how this wait ends.
    _ = tokio::time::timeout(EXIT_TIME, daemon.docker.wait_container(name, None).next()).await;
    let existed = retry_through_outage(|| daemon.remove_container(name)).await?;
    if !existed {
        tokio::time::sleep(CREATION_TIME).await;
        retry_through_outage(|| daemon.remove_container(name)).await?;
    }
    Ok(())
}
