//! A container that this process made: what can be done with it, and its removal.

use std::io::{IsTerminal, Write};
use std::mem;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bollard::models::{ContainerConfig, ContainerCreateBody};
use bollard::query_parameters::{CommitContainerOptions, CreateContainerOptions};
use drydock_core::OrLog;
use futures_util::StreamExt;

use super::daemon::{Daemon, call, retry_through_outage};
use super::{builder, compose, exit_cause, labels};
use crate::engine::{Container, ExitCause, Shell};

/// The engine's default network.
pub const BRIDGE: &str = "bridge";
/// The engine's network for containers that have only loopback.
pub const NO_NETWORK: &str = "none";
/// A guest exits once its stream is closed. Waiting this long saves the engine from killing it.
const EXIT_TIME: Duration = Duration::from_millis(200);
/// The engine may go on creating a container for this long after the request was cut off.
const CREATION_TIME: Duration = Duration::from_secs(3);
const START_SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

/// A container that is removed, in the background, when this is dropped.
pub struct DockerContainer {
    daemon: Arc<Daemon>,
    pub name: String,
    /// Set if this is the `main` service of a Compose project, which has the same name. It is the
    /// network through which the project goes online.
    egress_network: Option<String>,
}

impl DockerContainer {
    /// Picks a name before the container exists, so that a half-made container is removed too.
    fn reserve_name(daemon: &Arc<Daemon>) -> Self {
        let name = format!("drydock-{}", uuid::Uuid::new_v4().simple());
        tracing::debug!("creating the container {name}");
        Self { daemon: daemon.clone(), name, egress_network: None }
    }

    /// Creates a container, and does not start it.
    pub async fn create(daemon: &Arc<Daemon>, body: ContainerCreateBody) -> Result<Self> {
        let container = Self::reserve_name(daemon);
        let name = Some(container.name.clone());
        let options = CreateContainerOptions { name, ..Default::default() };
        let body = ContainerCreateBody { labels: Some(labels::owned()), ..body };
        call("creating a container", daemon.docker.create_container(Some(options), body)).await?;
        Ok(container)
    }

    /// Picks the name of a Compose project and of its `main` service, for [`compose::up`].
    pub fn reserve_project(daemon: &Arc<Daemon>, online: bool) -> Self {
        let mut container = Self::reserve_name(daemon);
        let own_network = format!("{}_{}", container.name, compose::EGRESS);
        container.egress_network = Some(if online { own_network } else { BRIDGE.to_owned() });
        container
    }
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
        let Self { daemon, name, egress_network } = self;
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

    async fn commit(&self, repository: &str, tag: &str) -> Result<()> {
        // Podman leaves the image unnamed if the name has no registry.
        let registry = if self.daemon.is_podman { "localhost/" } else { "" };
        let options = CommitContainerOptions {
            container: Some(self.name.clone()),
            repo: Some(format!("{registry}{repository}")),
            tag: Some(tag.to_owned()),
            // A user's containers of the image would otherwise inherit the owner, and be swept.
            changes: Some(format!("LABEL {}=\"\"", labels::OWNER)),
            pause: true,
            ..Default::default()
        };
        let request = self.daemon.docker.commit_container(options, ContainerConfig::default());
        call("saving a container", request).await.map(drop)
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
        // What cannot be removed now is swept by a later run, or by `drydock clean`.
        self.daemon.background.spawn(async move {
            if is_project {
                let removal = retry_through_outage(|| compose::remove(&daemon, &name));
                removal.await.or_log("removing a Compose project")
            } else {
                remove(&daemon, &name).await.or_log("removing a container")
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
