//! The task's own doings around an agent's turn: starting up, setting up, health checks, hooks.

use std::{path::Path, time::Duration};

use anyhow::Result;
use drydock_bridge::Exec;
use tokio::time::Instant;

use super::{TrialImages, EnvironmentImages, Script, Trial};
use crate::agent::{Agent, AgentRuntime};
use drydock_sandbox::{engine::{ComposeProject, Engine}, sandbox::{Sandbox, SandboxSpec, SandboxError}};
use drydock_core::{limits::Limits, network::{self, NetworkPolicy}, results::Settings, text};
use drydock_inputs::task::{Environment, Healthcheck, Step, Task};

const SETUP_TIMEOUT: Duration = Duration::from_secs(600);
/// For all else in a step: pulls, waiting for room, set-up, hooks and transfers.
const UNTIMED_SECONDS: f64 = 7200.0;
const HOOK_TIMEOUT: Duration = Duration::from_secs(60);

impl Trial<'_> {
    /// Starts the task's container and the agent's.
    pub(super) async fn start_first(&self, agent: &Agent) -> Result<(Sandbox, AgentRuntime)> {
        let both = |engine| async move {
            let setup = first_setup(&engine, self.task, self.cast, self.settings);
            let task = start_as(&engine, &self.task.environment, setup);
            let beside = async {
                for verifier in self.early_verifiers() {
                    engine.prove_room(verifier.into_spec()).await?;
                }
                self.berth(&engine, agent).await
            };
            tokio::try_join!(task, beside)
        };
        self.engine.together(self.events, |engine| Box::pin(both(engine))).await
    }

    /// Each size of verifier that will run while the task's container is still needed.
    fn early_verifiers(&self) -> Vec<SandboxSpec<'_>> {
        let places = (0..self.task.steps.len()).rev().skip(1);
        let mut setups = Vec::from_iter(places.filter_map(|place| {
            let (environment, images, limits) = self.separate_verifier(place)?;
            Some(offline(environment, images, limits))
        }));
        setups.dedup_by_key(|setup| (setup.limits, setup.storage_mb));
        setups
    }

    pub(super) async fn start_verifier(&self, place: usize) -> Result<Option<Sandbox>> {
        let Some((environment, images, limits)) = self.separate_verifier(place) else {
            return Ok(None);
        };
        let step = &self.task.steps[place];
        let network = self.settings.verifier_network.apply(&step.verifier.network);
        start(self.engine, environment, images, &network, limits).await.map(Some)
    }

    fn separate_verifier(&self, place: usize) -> Option<(&Environment, &EnvironmentImages, Limits)> {
        let environment = self.task.steps[place].separate.as_ref()?;
        let images = self.cast.verifiers[place].as_ref()?;
        Some((environment, images, self.settings.limits(environment.limits)))
    }
}

/// Longer than any trial of `task` takes, whatever its agent does.
pub fn lifetime(task: &Task, settings: &Settings) -> Duration {
    let of_step = |step: &Step| {
        let timed = step.agent.timeout.as_secs_f64() + step.verifier.timeout.as_secs_f64();
        timed * settings.timeout_multiplier + UNTIMED_SECONDS
    };
    Duration::try_from_secs_f64(task.steps.iter().map(of_step).sum()).unwrap_or(Duration::MAX)
}

/// The engine for a trial that is next in line, with its first containers on their way.
pub fn ahead(engine: &Engine, task: &Task, cast: &TrialImages, settings: &Settings) -> Engine {
    let setups =
        [Some(first_setup(engine, task, cast, settings)), cast.agent.setup(settings.agent_limits)];
    engine.ahead(setups.into_iter().flatten().map(SandboxSpec::into_spec).collect())
}

/// The task's container, as a trial starts it.
fn first_setup<'a>(
    engine: &Engine,
    task: &'a Task,
    cast: &'a TrialImages,
    settings: &Settings,
) -> SandboxSpec<'a> {
    let of_step = |step: &Step| {
        let verifier = settings.verifier_network.apply(&step.verifier.network);
        [
            Some(settings.network.apply(&step.agent.network)),
            step.separate.is_none().then_some(verifier),
        ]
    };
    let phases = task.steps.iter().flat_map(of_step).flatten();
    let online: Vec<_> = phases.map(|policy| policy == NetworkPolicy::Public).collect();
    SandboxSpec {
        online: online[0] && (engine.switches_networks() || !online.contains(&false)),
        online_later: online.contains(&true),
        ..offline(&task.environment, &cast.task, settings.limits(task.environment.limits))
    }
}

fn offline<'a>(environment: &'a Environment, images: &'a EnvironmentImages, limits: Limits) -> SandboxSpec<'a> {
    let Environment { workdir, env, compose, .. } = environment;
    SandboxSpec {
        storage_mb: environment.storage_mb,
        workdir: workdir.as_deref(),
        env: env.clone(),
        compose: compose.as_ref().map(|compose| ComposeProject {
            model: compose.model.clone(),
            images: images.services.clone(),
        }),
        ..SandboxSpec::offline(&images.main, limits)
    }
}

/// Starts a container of the task that keeps to one network, and waits until it is healthy.
pub async fn start(
    engine: &Engine,
    environment: &Environment,
    images: &EnvironmentImages,
    network: &NetworkPolicy,
    limits: Limits,
) -> Result<Sandbox> {
    let online = *network == NetworkPolicy::Public;
    start_as(engine, environment, SandboxSpec { online, ..offline(environment, images, limits) }).await
}

async fn start_as(engine: &Engine, environment: &Environment, setup: SandboxSpec<'_>) -> Result<Sandbox> {
    let sandbox = Sandbox::start(engine, setup).await?;
    if let Some(files) = &environment.files {
        sandbox.upload(files, &sandbox.workdir).await?;
    }
    if let Some(check) = &environment.healthcheck {
        await_health(&sandbox, check, None).await?;
    }
    Ok(sandbox)
}

/// Puts a step's files in place, and runs its set-up and health check.
pub async fn prepare(
    sandbox: &Sandbox,
    step: &Step,
    network: &NetworkPolicy,
    folder: &Path,
) -> Result<(), SandboxError> {
    if let Some(files) = &step.files {
        sandbox.upload(files, &sandbox.workdir).await?;
        if files.join("setup.sh").is_file() {
            let (user, env) =
                (step.agent.user.clone(), network::open_proxy(sandbox, network).await?);
            let script = Script {
                folder: &sandbox.workdir,
                name: "setup.sh",
                user,
                env,
                timeout: SETUP_TIMEOUT,
            };
            let output = script.run(sandbox, &folder.join("setup.txt")).await?;
            if output.exit_code != Some(0) {
                return Err(SandboxError::Broken(format!(
                    "setup.sh failed: {}",
                    text::last_lines(&output.stdout, 1).unwrap_or_default()
                )));
            }
        }
    }
    match &step.healthcheck {
        Some(check) => await_health(sandbox, check, step.agent.user.clone()).await,
        None => Ok(()),
    }
}

/// As in Docker, failures within the start period do not count.
async fn await_health(
    sandbox: &Sandbox,
    check: &Healthcheck,
    user: Option<String>,
) -> Result<(), SandboxError> {
    let seconds = Duration::from_secs_f64;
    let (counts_from, timeout, mut failures) =
        (Instant::now() + seconds(check.start_period_sec), seconds(check.timeout_sec), 0);
    loop {
        let counts = Instant::now() >= counts_from;
        let exec = Exec {
            user: user.clone(),
            timeout_ms: Some(timeout.as_millis() as u64),
            ..Exec::new(&check.command)
        };
        if sandbox.try_call(exec, timeout).await?.is_ok_and(|output| output.exit_code == Some(0)) {
            return Ok(());
        }
        failures += u32::from(counts);
        if counts && failures >= check.retries {
            return Err(SandboxError::Broken(format!(
                "the health check failed {}: {}",
                text::count(failures as usize, "time"),
                check.command
            )));
        }
        tokio::time::sleep(seconds(if counts {
            check.interval_sec
        } else {
            check.start_interval_sec
        }))
        .await;
    }
}

/// Runs the collect hooks. One that fails leaves its artifact missing, for the tests to judge.
pub(super) async fn run_hooks(sandbox: &Sandbox, step: &Step) -> Result<(), SandboxError> {
    for hook in &step.collect {
        let timeout = hook.timeout_sec.map_or(HOOK_TIMEOUT, |seconds| seconds.0);
        let user = hook.user.clone().map(String::from);
        let exec = Exec {
            user,
            timeout_ms: Some(timeout.as_millis() as u64),
            max_output_bytes: Some(0),
            ..Exec::new(&hook.command)
        };
        drop(sandbox.try_call(exec, timeout).await?);
    }
    Ok(())
}
