//! Starts a trial's containers: the task's, the agent's and a separate verifier's.

use anyhow::Result;
use drydock_core::{Limits, NetworkPolicy};
use drydock_inputs::task::Environment;
use drydock_sandbox::{ComposeProject, Engine, Sandbox, SandboxSpec, SharedEngine, start_together};

use tracing::{Instrument, Span};

use super::context::{Trial, longest_lifetime};
use super::images::EnvironmentImages;
use super::setup::wait_until_healthy;
use crate::agent::{self, Agent, AgentImage, AgentRuntime};

/// Starts the first containers of a trial that is next in line, so that it need not wait for them.
pub fn prewarm(trial: &mut Trial<'_>) {
    // A regrade starts neither of these.
    if trial.job.agent(trial.planned).is_none() {
        return;
    }
    let mut containers = vec![task_spec(trial).into_container_spec()];
    if let AgentImage::Image(image) = &trial.images.agent {
        let spec = agent::container_spec(image, trial.settings.agent_limits);
        containers.push(spec.into_container_spec());
    }
    trial.engine = trial.engine.for_trial(longest_lifetime(trial.task, trial.settings), containers);
}

pub async fn start_task_and_agent(
    trial: &Trial<'_>,
    agent: &Agent,
) -> Result<(Sandbox, AgentRuntime)> {
    let start = |engine: SharedEngine| async move {
        let start_task = start_from_spec(&*engine, &trial.task.environment, task_spec(trial));
        let start_agent = async {
            for verifier in verifiers_beside_task(trial) {
                engine.wait_for_room(verifier.into_container_spec()).await?;
            }
            agent::start(agent, &trial.images.agent, &*engine, trial.settings.agent_limits).await
        };
        tokio::try_join!(start_task.instrument(role("task")), start_agent.instrument(role("agent")))
    };
    start_together(&trial.engine, &trial.options.events, |engine| Box::pin(start(engine))).await
}

/// Starts the separate verifier of the step at `index`, if that step has one.
pub async fn start_verifier(trial: &Trial<'_>, index: usize) -> Result<Option<Sandbox>> {
    let Some(images) = &trial.images.verifiers[index] else { return Ok(None) };
    let network = trial.settings.verifier_network.apply(&trial.task.steps[index].verifier.network);
    let limits = trial.settings.limits(images.environment.limits);
    let start = start_environment(&*trial.engine, images, &network, limits);
    start.instrument(role("verifier")).await.map(Some)
}

/// The span in which a container starts, so that the log says what it is for.
fn role(name: &str) -> Span {
    tracing::info_span!("container", %name)
}

/// Starts a container whose network will not change, and waits until it is healthy.
pub async fn start_environment(
    engine: &dyn Engine,
    images: &EnvironmentImages<'_>,
    network: &NetworkPolicy,
    limits: Limits,
) -> Result<Sandbox> {
    let online = *network == NetworkPolicy::Public;
    let spec = SandboxSpec { online, ..offline_spec(images, limits) };
    start_from_spec(engine, images.environment, spec).await
}

async fn start_from_spec(
    engine: &dyn Engine,
    environment: &Environment,
    spec: SandboxSpec<'_>,
) -> Result<Sandbox> {
    let sandbox = Sandbox::start(engine, spec).await?;
    if let Some(files) = &environment.files {
        sandbox.upload(files, &sandbox.workdir).await?;
    }
    if let Some(check) = &environment.healthcheck {
        wait_until_healthy(&sandbox, check, None).await?;
    }
    Ok(sandbox)
}

/// The task's container. It starts online if its first phase is. But if a later phase is offline,
/// and the engine cannot disconnect a container, it stays offline and gets a proxy instead.
fn task_spec<'a>(trial: &'a Trial<'_>) -> SandboxSpec<'a> {
    let settings = trial.settings;
    let mut phases_online = Vec::new();
    for step in &trial.task.steps {
        phases_online.push(settings.network.apply(&step.agent.network) == NetworkPolicy::Public);
        if step.separate.is_none() {
            let network = settings.verifier_network.apply(&step.verifier.network);
            phases_online.push(network == NetworkPolicy::Public);
        }
    }
    let can_disconnect = trial.engine.capabilities().features.switch_network;

    SandboxSpec {
        online: phases_online[0] && (can_disconnect || !phases_online.contains(&false)),
        online_later: phases_online.contains(&true),
        ..offline_spec(&trial.images.task, settings.limits(trial.task.environment.limits))
    }
}

/// One of each size of separate verifier that runs while the task's container is still needed,
/// which is in every step but the last.
fn verifiers_beside_task<'a>(trial: &'a Trial<'_>) -> Vec<SandboxSpec<'a>> {
    let mut specs = Vec::new();
    for images in trial.images.verifiers.iter().rev().skip(1).flatten() {
        specs.push(offline_spec(images, trial.settings.limits(images.environment.limits)));
    }
    specs.dedup_by_key(|spec| (spec.limits, spec.storage_mb));
    specs
}

fn offline_spec<'a>(images: &'a EnvironmentImages<'_>, limits: Limits) -> SandboxSpec<'a> {
    let environment = images.environment;
    SandboxSpec {
        storage_mb: environment.storage_mb,
        workdir: environment.workdir.as_deref(),
        env: environment.env.clone(),
        compose: environment.compose.as_ref().map(|compose| ComposeProject {
            model: compose.model.clone(),
            images: images.services.clone(),
        }),
        ..SandboxSpec::offline(&images.main, limits)
    }
}
