//! Writes what happens in a trial into its record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Error;
use drydock_bridge::Finish;
use drydock_core::{
    AgentStop, Cause, CostSource, FORMAT, Failure, Flag, Hashes, MEAN_KEY, PlannedTrial,
    RewardRule, Status, TimeSpan, TrialRecord, Usage, list_rewards, text,
};
use drydock_gateway::{GatewaySession, Metered};
use drydock_guest::{CpuShare, Findings, ResourceReading};
use drydock_inputs::task::{Environment, Step};
use drydock_sandbox::DEFAULT_STORAGE_MB;
use drydock_sandbox::downloads::Session;
use jiff::Timestamp;

use super::context::Trial;
use super::images::TrialImages;
use super::limits::{Allotment, Role};
use super::starvation;
use super::tampering::Observed;
use super::verifier::Verdict;
use crate::agent::Stopped;
use crate::job::Job;

/// Work that got this share of its CPU limit was held back by it.
const AT_CPU_LIMIT: f64 = 0.85;

/// Fills a record in as the trial goes, so that a trial that is cut short still says how far it got.
pub struct Recorder {
    pub record: TrialRecord,
    /// The agent's way to the model.
    pub gateway: Option<GatewaySession>,
    /// The tests' way to their downloads.
    pub downloads: Option<Arc<Session>>,
    /// The tests of some step ran out of time.
    pub tests_timed_out: bool,
    /// The tests of some step said that they had no network, and their container had tried it.
    pub tests_lacked_network: bool,
    /// Its tests printed apt's error for packages that cannot be installed together.
    pub tests_had_apt_conflict: bool,
    /// The machine starved the trial. So unless it passes anyway, it cannot be scored.
    pub starved: Option<Failure>,
    /// By the wall clock, a turn lasted for longer than its timeout.
    pub overran: bool,
    /// In the solution's run for the tampering checks, what was seen in each shared step.
    pub observed: Option<BTreeMap<usize, Observed>>,
    /// The CPU time of the task's container, and of the separate verifiers.
    cpu_seconds: [Option<f64>; 2],
}

impl Recorder {
    pub fn new(record: TrialRecord, gateway: Option<GatewaySession>) -> Self {
        Self {
            record,
            gateway,
            downloads: None,
            tests_timed_out: false,
            tests_lacked_network: false,
            tests_had_apt_conflict: false,
            starved: None,
            overran: false,
            observed: None,
            cpu_seconds: [None; 2],
        }
    }

    /// After a turn, fails if the provider has kept the trial from being graded fairly. After the
    /// last turn, it first closes the gateway to the agent. Says whether the agent has had no answer
    /// from a model. With no gateway, that is taken to hold if it crashed and reported no tokens.
    pub async fn judge_model_calls(&mut self, is_last_turn: bool) -> Result<bool, Failure> {
        let Some(gateway) = self.gateway.clone() else {
            let has_crashed = self.record.agent_stop == Some(AgentStop::Crashed);
            return Ok(has_crashed && self.record.usage.input_tokens == 0);
        };
        if is_last_turn {
            gateway.close().await;
        }
        let metered = gateway.judge().await;
        if let Some(limit) = &metered.limit_reached {
            self.limit_reached(limit.clone());
            if let Some(stop) =
                self.record.agent_stop.as_mut().filter(|it| **it != AgentStop::Timeout)
            {
                *stop = AgentStop::Budget;
            }
        }
        match metered.failure {
            Some(Failure { cause: Cause::ReplayMismatch, message }) => {
                self.record.agent_stop = Some(AgentStop::Crashed);
                self.record.agent_message = Some(message.clone());
                self.record.flags.insert(Flag::ReplayMismatch, vec![message]);
                Ok(false)
            }
            failure => failure.map_or(Ok(metered.usage.calls == 0), Err),
        }
    }

    /// Records what the gateway counted in the whole try.
    pub fn metered(&mut self, metered: Metered) {
        self.record.usage = metered.usage;
        self.record.call_failures = metered.call_failures;
        self.record.flag(Flag::ReplayDrift, metered.drift);
        if metered.record_is_full {
            let why = "the record of model calls reached 128 MiB, and later calls are not in it";
            self.record.flag(Flag::RecordIncomplete, vec![why.to_owned()]);
        }
    }

    /// Records the end of a turn that `began` then. `stopped` is `None` if the gateway ended it.
    pub fn agent_stopped(&mut self, trial: &Trial<'_>, stopped: Option<Stopped>, began: Timestamp) {
        let clock_started = stopped.as_ref().and_then(|stopped| stopped.started_at);
        let record = &mut self.record;
        record.phases.agent_setup =
            clock_started.map(|finished_at| TimeSpan { started_at: began, finished_at });
        record.phases.agent_execution = Some(TimeSpan::since(clock_started.unwrap_or(began)));
        let Some(Stopped { stop, finish, reading, .. }) = stopped else { return };
        tracing::info!("the agent stopped: {stop}");
        // With several steps, the record keeps the first stop that was not a normal finish.
        if record.agent_stop.is_none_or(|earlier| earlier == AgentStop::Finished) {
            record.agent_stop = Some(stop);
            record.agent_message =
                finish.summary.as_ref().map(|summary| text::shorten(summary, 10_000));
        }
        // If there is a gateway, only its count of the usage is believed.
        if self.gateway.is_none() {
            self.add_reported_usage(&finish);
        }
        self.record.agent_metadata = finish.metadata;
        let limits = trial.settings.agent_limits;
        let allotment = Allotment { reserved: limits, limits, storage_mb: None, shm_mb: None };
        // The kernel's count is lost with a container that ran out of memory.
        let killed_for_memory = stop == AgentStop::OutOfMemory && trial.has_agent_container();
        let reading =
            reading.unwrap_or(ResourceReading { killed_for_memory, ..Default::default() });
        self.check_limits(trial, Role::Agent, &allotment, &reading);
    }

    /// Adds the usage that the agent claims, within limits that keep a job's totals in range.
    fn add_reported_usage(&mut self, finish: &Finish) {
        let tokens = |count: Option<u64>| count.unwrap_or(0).min(1 << 40);
        let usage = &mut self.record.usage;
        usage.input_tokens += tokens(finish.input_tokens);
        usage.cached_tokens += tokens(finish.cached_tokens);
        usage.output_tokens += tokens(finish.output_tokens);
        if let Some(cost) = finish.cost_usd.filter(|cost| (0.0..1e9).contains(cost)) {
            *usage.cost_usd.get_or_insert(0.0) += cost;
            usage.cost_source = Some(CostSource::Agent);
        }
        self.record.usage_is_self_reported = self.record.usage != Usage::default();
    }

    /// Records what the task container's guest found at the end of a turn.
    pub fn guest_found(&mut self, step: &Step, findings: Findings) {
        if step.separate.is_none() {
            self.record.flag(Flag::ProcessesLeftRunning, findings.processes);
        }
        self.record.flag(Flag::WroteTests, findings.test_writes);
        self.record.flag(Flag::WroteVerifierLogs, findings.reward_writes);
        self.record.flag(Flag::ExecutablesReplaced, findings.executables);
    }

    /// Records what the task's container has used so far, or what a separate verifier used.
    pub fn resources_used(
        &mut self,
        trial: &Trial<'_>,
        role: Role,
        environment: &Environment,
        reading: &ResourceReading,
    ) {
        let add = |a: Option<f64>, b| a.into_iter().chain(b).reduce(|a, b| a + b);
        let [task, verifiers] = &mut self.cpu_seconds;
        match role {
            Role::Verifier => *verifiers = add(*verifiers, reading.cpu_seconds),
            Role::Task | Role::Agent => *task = reading.cpu_seconds,
        }
        self.record.cpu_seconds = add(*task, *verifiers);
        self.record.peak_memory_bytes =
            self.record.peak_memory_bytes.max(reading.peak_memory_bytes);
        self.check_limits(trial, role, &trial.allotment(environment), reading);
    }

    fn check_limits(
        &mut self,
        trial: &Trial<'_>,
        role: Role,
        allotment: &Allotment,
        reading: &ResourceReading,
    ) {
        self.starved = self.starved.take().or(starvation::of_memory(reading, allotment));
        for limit in allotment.reached(reading, trial.advice(role)) {
            self.limit_reached(limit);
        }
    }

    /// Records that the agent or the tests ran out of time, after `elapsed` with this `share`.
    pub fn ran_out_of_time(
        &mut self,
        trial: &Trial<'_>,
        role: Role,
        environment: &Environment,
        share: CpuShare,
        elapsed: Duration,
    ) {
        let Allotment { reserved, limits, .. } = trial.allotment(environment);
        self.starved = self.starved.take().or(starvation::of_cpu(share, reserved.cpus, elapsed));
        let has_more =
            trial.engine.capabilities().machine.is_none_or(|it| limits.cpus < it.cpus.into());
        if has_more && share.given_seconds >= AT_CPU_LIMIT * limits.cpus * elapsed.as_secs_f64() {
            self.limit_reached(
                trial.advice(role).on(&format!("CPU limit of {}", limits.cpus), "cpus"),
            );
        }
    }

    /// Names the limit, if one is why a container was lost.
    pub fn container_lost(
        &mut self,
        trial: &Trial<'_>,
        role: Role,
        environment: &Environment,
        failure: &Failure,
    ) {
        let allotment = trial.allotment(environment);
        if failure.cause == Cause::OutOfStorage {
            let limit = format!(
                "storage limit of {} MB",
                allotment.storage_mb.unwrap_or(DEFAULT_STORAGE_MB)
            );
            self.limit_reached(trial.advice(role).on(&limit, "storage_mb"));
        }
        let killed_for_memory = failure.cause == Cause::OutOfMemory;
        self.check_limits(
            trial,
            role,
            &allotment,
            &ResourceReading { killed_for_memory, ..Default::default() },
        );
    }

    pub fn limit_reached(&mut self, limit: String) {
        if !self.record.limits_reached.contains(&limit) {
            self.record.limits_reached.push(limit);
        }
    }

    pub fn graded(&mut self, trial: &Trial<'_>, verdict: Verdict) {
        let Verdict { mut rewards, reward, remark, .. } = verdict;
        // A challenge has seen the tests give a single reward, so only the agent's work can have
        // changed that. It must not leave the ranking without a score.
        if let (Ok(written), None) = (&rewards, reward)
            && !trial.reward_rule().expected.is_empty()
        {
            let written = list_rewards(&written.named);
            rewards = Err(format!("the tests wrote {written}, but not the solution's reward key"));
        }
        match rewards {
            Ok(rewards) => {
                self.record.status = Status::Graded;
                self.record.reason = remark;
                self.record.reward = reward;
                self.record.rewards = rewards.named;
                self.record.reward_txt = rewards.text;
            }
            Err(why) => {
                self.record.status = Status::NoReward;
                let remark = remark.map(|remark| format!(" ({remark})")).unwrap_or_default();
                self.record.reason = Some(why + &remark);
            }
        }
    }
}

/// The record of a trial that has not begun.
pub fn new_record(
    job: &Job,
    planned: &PlannedTrial,
    images: Option<&TrialImages<'_>>,
) -> TrialRecord {
    let task = &job.tasks[planned.task];
    let entry = &job.plan.entries[planned.entry];
    let settings = job.plan.settings_of(planned.entry);
    TrialRecord {
        format: FORMAT,
        version: drydock_core::VERSION.to_owned(),
        name: planned.name.clone(),
        task: task.name.clone(),
        attempt: planned.attempt,
        agent: entry.label().to_owned(),
        status: Status::Cancelled,
        reason: None,
        cause: None,
        blame: None,
        limits_reached: Vec::new(),
        reward: None,
        rewards: Default::default(),
        reward_txt: None,
        steps: Vec::new(),
        agent_stop: None,
        agent_message: None,
        agent_metadata: None,
        flags: Default::default(),
        tampering: Vec::new(),
        usage: Default::default(),
        usage_is_self_reported: false,
        call_failures: Default::default(),
        hashes: Hashes {
            agent: entry.hash.clone(),
            task: task.hash.clone(),
            settings: job.row(planned).settings_hash.clone(),
            basis: job.plan.tasks[planned.task].basis,
        },
        image: images.map(|images| images.task.main.id.clone()),
        installed_on: images.and_then(|images| images.installed_on.clone()),
        architecture: images.map(|images| images.task.main.architecture.clone()),
        limits: Allotment::of(&task.environment, settings, None).limits,
        agent_network: settings.network.apply(&task.steps[0].agent.network),
        verifier_network: settings.verifier_network.apply(&task.steps[0].verifier.network),
        downloads: Default::default(),
        verifier_mode: task.verifier_mode(),
        agent_on_host: entry.agent.on_host,
        peak_memory_bytes: None,
        cpu_seconds: None,
        kept_image: None,
        suspended_seconds: None,
        retries: 0,
        time: TimeSpan::since(Timestamp::now()),
        phases: Default::default(),
    }
}

/// The record of a trial whose images could not be found, pulled or built, or whose agent's files could
/// not be read.
pub fn record_without_images(job: &Job, planned: &PlannedTrial, error: &Error) -> TrialRecord {
    let mut record = new_record(job, planned, None);
    record.fail(Cause::of(error).because(error));
    record
}

/// The record of a trial whose agent is known not to load. It earns what doing nothing earns.
pub fn record_of_unloadable(job: &Job, planned: &PlannedTrial, why: String) -> TrialRecord {
    let idle_reward = job.plan.tasks[planned.task].idle_reward;
    TrialRecord {
        status: Status::Graded,
        reason: Some("not run, since the agent failed to load in another trial".to_owned()),
        reward: Some(idle_reward),
        rewards: idle_rewards(job.plan.reward_rule(planned.task), idle_reward),
        agent_stop: Some(AgentStop::LoadFailed),
        agent_message: Some(why),
        ..new_record(job, planned, None)
    }
}

/// What is recorded in place of the tests' numbers: the reward, under each key that it stands for.
fn idle_rewards(rule: RewardRule<'_>, reward: f64) -> BTreeMap<String, f64> {
    let counts = |key: &&String| rule.key.is_some_and(|named| named == MEAN_KEY || named == *key);
    let mut keys: Vec<_> = rule.expected.iter().flatten().filter(counts).cloned().collect();
    if keys.is_empty() {
        keys.push("reward".to_owned());
    }
    keys.into_iter().map(|key| (key, reward)).collect()
}
