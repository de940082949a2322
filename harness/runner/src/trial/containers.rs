//! Starts a trial's containers: the task's, the agent's and a separate verifier's.

use anyhow::Result;
use drydock_core::{Cause, Failure, NetworkPolicy};
use drydock_inputs::task::Environment;
use drydock_sandbox::{ComposeProject, Engine, Sandbox, SandboxSpec, SharedEngine, start_together};

use tracing::{Instrument, Span};

use super::context::{Trial, longest_lifetime};
use super::control::run_a_command;
use super::images::EnvironmentImages;
use super::limits::Allotment;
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
        let agent = async {
            for verifier in verifiers_beside_task(trial) {
                engine.wait_for_room(verifier.into_container_spec()).await?;
            }
            start_agent(trial, agent, &*engine).await
        };
        tokio::try_join!(start_task.instrument(role("task")), agent.instrument(role("agent")))
    };
    let events = &trial.options.events;
    let (task, agent) = start_together(&trial.engine, events, |it| Box::pin(start(it))).await?;
    // Running out of memory there is no score, so an entrant could use it to get another try.
    if trial.is_for_challenge() {
        task.container.check_memory_kills().map_err(|error| Cause::Engine.because(error))?;
    }
    Ok((task, agent))
}

/// Starts one more container like the task's, with no agent beside it.
pub async fn start_task(trial: &Trial<'_>) -> Result<Sandbox> {
    let start = start_from_spec(&*trial.engine, &trial.task.environment, task_spec(trial));
    start.instrument(role("task")).await
}

pub async fn start_agent(
    trial: &Trial<'_>,
    agent: &Agent,
    engine: &dyn Engine,
) -> Result<AgentRuntime> {
    let images = &trial.images;
    agent::start(agent, &images.agent, &images.task.main, engine, trial.settings.agent_limits).await
}

/// Starts a container that is only for drydock's own commands.
pub async fn start_control(trial: &Trial<'_>, images: &EnvironmentImages<'_>) -> Result<Sandbox> {
    let spec = match trial.images.is_task(images) {
        true => task_spec(trial),
        false => offline_spec(images, trial.allotment(images.environment)),
    };
    let start = Sandbox::start(&*trial.engine, spec).instrument(role("control"));
    start.await.map_err(|error| Cause::Engine.because(error).into())
}

/// Starts the separate verifier of the step at `index`, if that step has one.
pub async fn start_verifier(trial: &Trial<'_>, index: usize) -> Result<Option<Sandbox>> {
    let Some(images) = &trial.images.verifiers[index] else { return Ok(None) };
    let network = trial.verifier_network(&trial.task.steps[index]);
    let start =
        start_environment(&*trial.engine, images, &network, trial.allotment(images.environment));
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
    allotment: Allotment,
) -> Result<Sandbox> {
    let online = *network == NetworkPolicy::Public;
    let spec = SandboxSpec { online, ..offline_spec(images, allotment) };
    start_from_spec(engine, images.environment, spec).await
}

async fn start_from_spec(
    engine: &dyn Engine,
    environment: &Environment,
    spec: SandboxSpec<'_>,
) -> Result<Sandbox> {
    let architecture = spec.image.architecture.clone();
    let native = &engine.capabilities().architecture;
    // A Compose service that fails is the task's own.
    let sandbox = Sandbox::start(engine, spec).await.map_err(|error| match Cause::of(&error) {
        Cause::Setup => Failure::from(error),
        _ => Cause::Engine.because(error),
    })?;
    // The guest is the engine's own program, so it starts even where nothing in the image can.
    if architecture != *native {
        let prefix = format!("its image is {architecture} and the engine is {native}: ");
        let ran = run_a_command(&sandbox, None).await;
        ran.map_err(|failure| failure.blame_task_instead(Cause::ImageCannotRun, &prefix))?;
    }
    let set_up = async {
        if let Some(files) = &environment.files {
            sandbox.upload(files, &sandbox.workdir).await?;
        }
        // A failed entrypoint is reported, with its output, by `control::check_entrypoint`.
        if !sandbox.wait_until_ready().await? {
            return Ok(());
        }
        let Some(check) = &environment.healthcheck else { return Ok(()) };
        wait_until_healthy(&sandbox, check, None).await
    };
    set_up.await.map_err(|failure: Failure| failure.blame_task_instead(Cause::Setup, ""))?;
    Ok(sandbox)
}

/// The task's container. It starts online if its first phase is. But if a later phase is offline,
/// and the engine cannot disconnect a container, it stays offline and gets a proxy instead.
fn task_spec<'a>(trial: &'a Trial<'_>) -> SandboxSpec<'a> {
    let mut phases_online = Vec::new();
    for step in &trial.task.steps {
        phases_online.push(trial.agent_network(step) == NetworkPolicy::Public);
        if step.separate.is_none() {
            let network = trial.verifier_network(step);
            phases_online.push(network == NetworkPolicy::Public);
        }
    }
    let can_disconnect = trial.engine.capabilities().features.switch_network;

    SandboxSpec {
        online: phases_online[0] && (can_disconnect || !phases_online.contains(&false)),
        online_later: phases_online.contains(&true),
        ..offline_spec(&trial.images.task, trial.allotment(&trial.task.environment))
    }
}

/// One of each size of separate verifier that runs while the task's container is still needed,
/// which is in every step but the last.
fn verifiers_beside_task<'a>(trial: &'a Trial<'_>) -> Vec<SandboxSpec<'a>> {
    let mut specs = Vec::new();
    for images in trial.images.verifiers.iter().rev().skip(1).flatten() {
        specs.push(offline_spec(images, trial.allotment(images.environment)));
    }
    specs.dedup_by_key(|spec| (spec.limits, spec.storage_mb, spec.gpus));
    specs
}

fn offline_spec<'a>(images: &'a EnvironmentImages<'_>, allotment: Allotment) -> SandboxSpec<'a> {
    let environment = images.environment;
    SandboxSpec {
        storage_mb: allotment.storage_mb,
        shm_mb: allotment.shm_mb,
        gpus: environment.gpus,
        reserved_cpus: allotment.reserved.cpus,
        workdir: environment.workdir.as_deref(),
        env: environment.env.clone(),
        compose: environment.compose.as_ref().map(|compose| ComposeProject {
            model: compose.model.clone(),
            images: images.services.clone(),
        }),
        ..SandboxSpec::offline(&images.main, allotment.limits)
    }
}
