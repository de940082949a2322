//! The sequence of a trial. Its containers start. Then, for each step of the task, the agent takes
//! a turn and the tests grade it. Most tasks have one step.

use std::path::Path;
use std::time::Duration;

use drydock_core::awake::Stopwatch;
use drydock_core::{
    AgentStop, Blame, Cause, Failure, NetworkPolicy, Phase, ProgressFile, Rewards, StepRecord,
    TimeSpan, make_step_folder,
};
use drydock_gateway::GatewaySession;
use drydock_guest::{BeginTurn, EndTurn, StopCommands};
use drydock_inputs::task::{RewardStrategy, Step};
use drydock_sandbox::Sandbox;
use drydock_sandbox::images::REPOSITORY;
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tracing::Instrument;

use super::context::Trial;
use super::downloads::open_agent_proxy;
use super::grade::grade;
use super::limits::Role;
use super::protected::Protected;
use super::recorder::Recorder;
use super::setup::prepare_step;
use super::verifier::{LOGS, TESTS, Verdict};
use super::{containers, control, tampering};
use crate::agent::{self, AGENT_LOGS, Agent, AgentRuntime, Stage, Turn};

/// An agent that has used this share of its time may have stopped itself for lack of more.
const NEARLY_ALL: f64 = 0.9;

/// Runs the trial. A failure is the agent's only if the controls have found nothing else wrong.
pub async fn run(
    trial: &Trial<'_>,
    agent: &Agent,
    folder: &Path,
    recorder: &mut Recorder,
) -> Result<(), Failure> {
    let began = Timestamp::now();
    let progress = &ProgressFile::new(folder);
    progress.enter(Phase::Starting);
    let start = containers::start_task_and_agent(trial, agent);
    let (mut sandbox, runtime) = start.instrument(trial.enter(Phase::Starting)).await?;
    recorder.record.phases.environment_setup = Some(TimeSpan::since(began));

    let images = &trial.images.task;
    let client = sandbox.client.clone();
    let mut steps = Steps {
        trial,
        agent,
        sandbox: &mut sandbox,
        trial_folder: folder,
        progress,
        recorder,
        index: 0,
    };
    let verdict = tokio::select! {
        verdict = steps.run_all(runtime) => verdict,
        Err(failure) = control::check_entrypoint(trial, images, &client, None, folder) => return Err(failure),
    };
    let step = &trial.task.steps[steps.index];
    if let Err(failure) = &verdict {
        if let Some(reading) = sandbox.latest_reading().await {
            recorder.resources_used(trial, Role::Task, images.environment, &reading);
        }
        recorder.container_lost(trial, Role::Task, images.environment, failure);
    }
    control::check_entrypoint(trial, images, &client, Some(Duration::ZERO), folder).await?;
    drop((sandbox, client));
    let needs_control = match &verdict {
        Ok(verdict) => verdict.needs_control,
        Err(failure) if failure.blame() != Blame::Agent => return Err(failure.clone()),
        Err(failure) => control::is_needed_after(failure),
    };
    if needs_control {
        control::check_image(trial, images, step).await?;
    }
    recorder.graded(trial, verdict?);
    Ok(())
}

/// What the steps of one try share.
struct Steps<'a> {
    trial: &'a Trial<'a>,
    agent: &'a Agent,
    /// The task's container.
    sandbox: &'a mut Sandbox,
    trial_folder: &'a Path,
    progress: &'a ProgressFile,
    recorder: &'a mut Recorder,
    /// The step that is running.
    index: usize,
}

impl Steps<'_> {
    /// Runs the steps in order, until one earns no reward or less than its `min_reward`.
    async fn run_all(&mut self, first_runtime: AgentRuntime) -> Result<Verdict, Failure> {
        let Self { trial, agent, .. } = *self;
        let mut first_runtime = Some(first_runtime);
        let mut earned = Vec::new();
        let mut verdict = Verdict::no_reward("no step ran".to_owned());
        for (index, step) in trial.task.steps.iter().enumerate() {
            self.index = index;
            let mut folder = self.trial_folder.to_owned();
            if let Some(name) = &step.name {
                folder.extend(["steps", name]);
                make_step_folder(&folder)?;
            }
            // The task's container lasts the whole trial, but the agent gets a new one for each step.
            let runtime = match first_runtime.take() {
                Some(runtime) => runtime,
                None => containers::start_agent(trial, agent, &*trial.engine).await?,
            };
            let protected = match self.begin_turn(index, &folder).await {
                Err(failure) if index == 0 => {
                    return Err(failure.blame_task_instead(Cause::Setup, ""));
                }
                begun => begun?,
            };
            self.progress.enter(Phase::Agent);
            self.take_turn(step, runtime, &folder).instrument(trial.enter(Phase::Agent)).await?;
            self.progress.enter(Phase::Grading);
            let is_watched = agent.is_autonomous() || self.recorder.observed.is_some();
            let grading =
                grade(trial, index, self.sandbox, &protected, &folder, self.recorder, is_watched);
            verdict = grading.instrument(trial.enter(Phase::Grading)).await?;

            let Ok(rewards) = &verdict.rewards else { break };
            let named = |name| StepRecord { name, rewards: rewards.clone() };
            self.recorder.record.steps.extend(step.name.clone().map(named));
            earned.push(rewards.clone());
            if !rewards.reach(&step.min_reward, verdict.reward) {
                break;
            }
        }
        if trial.task.reward_strategy == RewardStrategy::Mean
            && verdict.rewards.is_ok()
            && let Some(mean) = Rewards::mean_of(&earned)
        {
            verdict.rewards = Ok(mean);
            verdict.reward = trial.reward_rule().of_steps(&earned);
        }
        if trial.options.keep && !verdict.passed() {
            let tag = format!("kept-{}", uuid::Uuid::new_v4().simple());
            match self.sandbox.container.commit(REPOSITORY, &tag).await {
                Ok(()) => self.recorder.record.kept_image = Some(format!("{REPOSITORY}:{tag}")),
                Err(error) => trial.options.events.warn(format!("{error:#}")),
            }
        }
        Ok(verdict)
    }

    /// Gets the task container ready for a step, and tells its guest to accept the agent's commands.
    async fn begin_turn(&mut self, index: usize, folder: &Path) -> Result<Protected, Failure> {
        let Self { trial, agent, sandbox, .. } = self;
        let step = &trial.task.steps[index];
        let network = trial.agent_network(step);
        if index > 0 {
            // The step before has left its tests and logs, and perhaps a proxy.
            sandbox.call_guest(StopCommands {}).await?;
            let was_shared = trial.task.steps[index - 1].separate.is_none();
            let tests = was_shared.then_some(TESTS);
            for path in [LOGS, AGENT_LOGS].into_iter().chain(tests) {
                sandbox.reset_folder(path).await?;
            }
        }
        if let Some(session) = &self.recorder.downloads
            && network != NetworkPolicy::NoNetwork
        {
            session.watch_packages(sandbox).await?;
        }
        sandbox.set_online(network == NetworkPolicy::Public).await?;
        if index == 0 {
            agent.copy_skills(trial.task, sandbox).await?;
        }
        prepare_step(sandbox, step, &network, folder).await?;
        let user = step.agent.user.as_ref().unwrap_or(&sandbox.user).clone();
        let env = open_agent_proxy(trial, step, sandbox, self.recorder.downloads.clone()).await?;
        // Tampering only matters if the tests will run in this same container.
        let watch = step.separate.is_none() && agent.is_autonomous();
        let protected = Protected::save(sandbox, step).await?;
        if index == 0 {
            tampering::track(trial, sandbox).await?;
        }
        sandbox.call_guest(BeginTurn { user, env, watch }).await?;
        Ok(protected)
    }

    /// Runs the agent until it stops, and then ends every command that it still has running.
    async fn take_turn(
        &mut self,
        step: &Step,
        runtime: AgentRuntime,
        folder: &Path,
    ) -> Result<(), Failure> {
        let Self { trial, agent, sandbox, trial_folder, recorder, index, .. } = self;
        // If this turn is cut short, an earlier step's finish does not say how the agent stopped.
        recorder.record.agent_stop.take_if(|stop| *stop == AgentStop::Finished);
        let began = Timestamp::now();
        let stopwatch = Stopwatch::start();
        let before = sandbox.latest_reading().await.unwrap_or_default();
        let turn = &Turn {
            agent,
            task: trial.task,
            step,
            sandbox,
            trial_folder,
            step_folder: folder,
            session_id: &trial.session_id(),
            timeout: trial.agent_timeout(step),
            on_command: &|command| trial.announce_command(command),
            settings: trial.settings,
            gateway: recorder.gateway.clone(),
            stage: if trial.images.installed_on.is_some() {
                Stage::Installed
            } else {
                Stage::Ordinary
            },
        };
        let gateway_halted = OptionFuture::from(turn.gateway.as_ref().map(GatewaySession::halted));
        let stopped = tokio::select! {
            biased;
            () = sandbox.closed() => return Err(sandbox.loss_cause().await),
            Some(()) = gateway_halted => None,
            error = sandbox.watch_disk() => return Err(error),
            never = trial.announce_usage(turn.gateway.as_ref()) => match never {},
            stopped = agent::run(runtime, turn) => Some(stopped?),
        };
        let elapsed = stopwatch.elapsed();
        let own = stopped.as_ref().and_then(|stopped| stopped.reading);
        let stop = stopped.as_ref().map(|stopped| stopped.stop);
        let timed_out = stop == Some(AgentStop::Timeout);
        let never_began = stopped.as_ref().is_some_and(|stopped| stopped.started_at.is_none());
        recorder.agent_stopped(trial, stopped, began);
        let end_leftovers = ends_leftovers(trial, step);
        let mut findings = sandbox.call_guest(EndTurn { end_leftovers }).await?;
        if turn.stage == Stage::Installed {
            findings.processes = agent::without_own_terminal(findings.processes);
        }
        let environment = &trial.task.environment;
        recorder.resources_used(trial, Role::Task, environment, &findings.reading);
        if timed_out && never_began || elapsed >= turn.timeout.mul_f64(NEARLY_ALL) {
            let share =
                findings.reading.cpu_share - before.cpu_share + own.unwrap_or_default().cpu_share;
            recorder.ran_out_of_time(trial, Role::Task, environment, share, elapsed);
        }
        if timed_out {
            recorder.limit_reached(trial.advice(Role::Task).on_time("agent"));
        }
        recorder.overran |= elapsed + stopwatch.suspended() >= turn.timeout;
        recorder.guest_found(step, findings);
        let lacks_answers =
            recorder.judge_model_calls(*index + 1 == trial.task.steps.len()).await?;
        if let Some(stop) = stop
            && agent.never_got_going(stop, !never_began, lacks_answers)
        {
            return Err(not_started(agent, stop, recorder.record.agent_message.as_deref()));
        }
        sandbox.check_storage().await
    }
}

/// The failure of a trial whose agent never got going, and stopped with this `message`.
fn not_started(agent: &Agent, stop: AgentStop, message: Option<&str>) -> Failure {
    let what = match stop {
        AgentStop::LoadFailed => "did not load",
        _ => "stopped before a model had answered it",
    };
    let why = message.unwrap_or("see agent/ in the trial's folder");
    Cause::AgentSetup.because(format!("{} {what}: {why}", agent.entry.name))
}

/// Whether to end the processes that the agent left running in the task container.
fn ends_leftovers(trial: &Trial<'_>, step: &Step) -> bool {
    if step.separate.is_some() {
        // The tests run elsewhere, so only a collect hook could need a server of the agent's.
        return step.collect.is_empty();
    }
    trial.settings.end_leftovers || trial.job.plan.tasks[trial.planned.task].end_leftovers
}
