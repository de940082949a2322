//! Docker and Podman behind the engine traits.

use std::{process::ExitStatus, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use drydock_bridge::rpc;
use drydock_core::{
    host::compose_command,
    log::OrLog,
    placement::{DEFAULT_ENGINE, Placement},
    text::count,
};
use tracing::Instrument;

use super::{Daemon, api, deadline::persist};
use crate::engine::{
    Builder, Capabilities, Container, ContainerSpec, Diagnosis, Engine, EngineKind, ExitCause,
    Features,
    Health::{Broken, Good, Limited},
    Machine, NoEngine, SharedEngine, Shell,
};

pub(super) const FEATURES: Features =
    Features { product: "Docker", compose: true, commit: true, switch_network: true };

/// `--env docker`.
pub struct DockerKind;

#[async_trait]
impl EngineKind for DockerKind {
    fn name(&self) -> &'static str {
        DEFAULT_ENGINE
    }

    fn description(&self) -> &'static str {
        "Docker or Podman"
    }

    fn check(&self, _: &Placement) -> Result<Features> {
        Ok(FEATURES)
    }

    async fn connect(&self, _: &Placement) -> Result<SharedEngine> {
        Ok(Arc::new(Daemon::connect().await?))
    }

    async fn clean(&self, _: &Placement) -> Result<Vec<String>> {
        let daemon = Daemon::connect().await.map_err(NoEngine)?;
        let containers = count(daemon.sweep().await?, "container");
        Ok(vec![containers, count(daemon.remove_old_guests().await?, "volume")])
    }
}

#[async_trait]
impl Engine for Daemon {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn start(&self, spec: ContainerSpec) -> Result<(Box<dyn Container>, rpc::Client)> {
        let (container, client) = self.start_container(spec).await?;
        Ok((Box::new(container), client))
    }

    fn for_trial(&self, _: Duration, prewarm: Vec<ContainerSpec>) -> SharedEngine {
        Arc::new(self.prewarm(prewarm))
    }

    async fn builder(&self) -> Result<&dyn Builder> {
        Ok(self)
    }

    async fn is_answering(&self) -> bool {
        api("pinging", self.docker.ping()).await.or_log("reaching the engine").is_some()
    }

    fn sweep_in_background(&self) {
        let daemon = self.clone();
        let sweep = async move { persist(|| daemon.sweep()).await.or_log("removing leftovers") };
        self.background.spawn(sweep.in_current_span());
    }

    async fn wait_for_background(&self) {
        self.background.close();
        self.background.wait().await;
    }

    async fn describe(&self) -> Vec<Diagnosis> {
        let Capabilities { features, architecture, unenforced_limits, .. } = &*self.capabilities;
        let Machine { cpus, memory_mb } = self.machine;
        let cpus = count(cpus as usize, "CPU");
        let mut findings = vec![
            (Good, "engine", self.description.to_string()),
            (Good, "capacity", format!("{cpus}, {memory_mb} MB, {architecture}")),
            match self.program() {
                Ok(program) => (Good, "builds", format!("with `{program}`")),
                Err(error) => {
                    (Broken, "builds", format!("{error}: sudo apt-get install docker.io"))
                }
            },
        ];
        if !unenforced_limits.is_empty() {
            let limits = unenforced_limits.join(", ");
            let why =
                format!("the engine cannot limit: {limits}; it needs those cgroup controllers");
            findings.push((Limited, "limits", why));
        }
        findings.push(match compose_command() {
            _ if !features.compose => {
                (Limited, "compose", "multi-container tasks need Docker".into())
            }
            Ok(_) => (Good, "compose", "found, for multi-container tasks".into()),
            Err(error) => (Limited, "compose", error.to_string()),
        });
        findings
    }

    async fn leftovers(&self) -> Result<Option<String>> {
        let abandoned = self.count_abandoned().await?;
        Ok((abandoned > 0).then(|| count(abandoned, "container")))
    }
}

#[async_trait]
impl Container for super::Container {
    async fn exit_cause(&self, ended: bool) -> ExitCause {
        self.exit_cause(ended).await
    }

    async fn written_bytes(&self) -> Option<u64> {
        self.written_bytes().await
    }

    async fn switch_network(&self, online: bool) -> Result<()> {
        self.switch_network(online).await
    }

    async fn commit(&self, repository: &str, tag: &str) -> Result<()> {
        self.commit(repository, tag).await
    }

    async fn shell(&self, shell: Shell<'_>) -> Result<ExitStatus> {
        self.shell(shell).await
    }
}
