//! The engine for Docker, and for Podman through the same API. No other module uses bollard.

mod build_log;
mod builder;
mod compose;
mod compose_file;
mod container;
mod daemon;
mod discover;
mod exit_cause;
mod gvisor;
mod labels;
mod launch;
mod layer;
mod limits;
mod models;
mod network_disabled;
mod prewarm;
mod runtime;
mod services;
mod subnets;
mod sweep;

mod volume;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use drydock_bridge::rpc;
use drydock_core::text::count;
use drydock_core::{OrLog, Placement, host};

pub use self::daemon::Daemon;
use self::launch::Launcher;
use self::prewarm::Prewarmed;
pub use self::sweep::remove_images;
use crate::engine::Health::{Broken, Good, Limited};
use crate::engine::{
    Builder, Capabilities, Container, ContainerSpec, Diagnosis, Engine, EngineKind, Features,
    NoEngine, SharedEngine,
};

/// `--env docker`.
pub struct DockerKind;

#[async_trait]
impl EngineKind for DockerKind {
    fn check(&self, _: &Placement) -> Result<Features> {
        Ok(daemon::FEATURES)
    }

    async fn connect(&self, placement: &Placement) -> Result<SharedEngine> {
        let daemon = Daemon::connect(placement.runtime.as_deref()).await?;
        let launcher = Launcher::new(Arc::new(daemon));
        Ok(Arc::new(DockerEngine { launcher, prewarmed: Prewarmed::default() }))
    }

    async fn clean(&self, _: &Placement) -> Result<Vec<String>> {
        let daemon = Daemon::connect(None).await.map_err(NoEngine)?;
        let containers = count(sweep::remove_abandoned(&daemon).await?, "container");
        Ok(vec![containers, count(sweep::remove_old_guests(&daemon).await?, "volume")])
    }
}

struct DockerEngine {
    launcher: Launcher,
    /// Empty, unless this is the engine of one trial.
    prewarmed: Prewarmed,
}

#[async_trait]
impl Engine for DockerEngine {
    fn capabilities(&self) -> &Capabilities {
        &self.launcher.daemon.capabilities
    }

    async fn start(&self, spec: ContainerSpec) -> Result<(Box<dyn Container>, rpc::Client)> {
        let Self { launcher, prewarmed } = self;
        let (container, client) = match prewarmed.take(launcher, &spec).await {
            Some(launched) => launched,
            None => launcher.daemon.background.spawn(launcher.clone().start(spec)).await??,
        };
        Ok((Box::new(container), client))
    }

    fn for_trial(&self, _: Duration, prewarm: Vec<ContainerSpec>) -> SharedEngine {
        let prewarmed = Prewarmed::start(&self.launcher, prewarm);
        Arc::new(Self { launcher: self.launcher.clone(), prewarmed })
    }

    async fn builder(&self) -> Result<&dyn Builder> {
        Ok(&*self.launcher.daemon)
    }

    async fn is_answering(&self) -> bool {
        self.launcher.daemon.ping().await.or_log("reaching the engine").is_some()
    }

    fn sweep_in_background(&self) {
        let daemon = self.launcher.daemon.clone();
        self.launcher.daemon.background.spawn(async move {
            let sweep = daemon::retry_through_outage(|| sweep::remove_abandoned(&daemon));
            sweep.await.or_log("removing abandoned containers")
        });
    }

    async fn wait_for_background(&self) {
        self.launcher.daemon.background.wait().await;
    }

    async fn describe(&self) -> Vec<Diagnosis> {
        let Daemon { endpoint, version, machine, runtime, is_podman, .. } = &*self.launcher.daemon;
        let Capabilities { features, architecture, unenforced_limits, .. } = self.capabilities();
        let address = format!("{} ({})", endpoint.host, endpoint.reason);
        let cpus = count(machine.cpus as usize, "CPU");
        let product = if *is_podman { "Podman" } else { "Docker" };
        let mut findings = vec![
            (Good, "engine", format!("{product} {version} at {address}")),
            (Good, "runtime", runtime.name.clone()),
            (Good, "capacity", format!("{cpus}, {} MB, {architecture}", machine.memory_mb)),
        ];
        findings.push(match self.launcher.daemon.program() {
            Ok(program) => (Good, "builds", format!("with `{program}`")),
            Err(error) => (Broken, "builds", format!("{error}: sudo apt-get install docker.io")),
        });
        if !unenforced_limits.is_empty() {
            let names = unenforced_limits.join(", ");
            let why = format!("the engine cannot limit: {names}; see docs/engines.md");
            findings.push((Limited, "limits", why));
        }
        findings.push(if !features.compose {
            (
                Limited,
                "compose",
                format!("multi-container tasks cannot run on {}", features.product),
            )
        } else if let Err(error) = host::compose_command() {
            (Limited, "compose", error.to_string())
        } else {
            (Good, "compose", "found, for multi-container tasks".into())
        });
        findings
    }

    async fn abandoned(&self) -> Result<Option<String>> {
        let abandoned = sweep::abandoned_containers(&self.launcher.daemon).await?.len();
        Ok((abandoned > 0).then(|| count(abandoned, "container")))
    }
}
