//! Writes what happens in a trial into its record.

use anyhow::{Error, Result, bail};
use drydock_bridge::Finish;
use drydock_core::{
    AgentStop, FORMAT, Flag, Hashes, PlannedTrial, Status, TimeSpan, TrialRecord, Usage, text,
};
use drydock_gateway::{Fault, GatewaySession};
use drydock_guest::Findings;
use drydock_inputs::task::Step;
use drydock_sandbox::SandboxError;
use jiff::Timestamp;

use super::images::TrialImages;
use super::verifier::Verdict;
use crate::agent::Stopped;
use crate::job::Job;

/// Fills a record in as the trial goes, so that a trial that is cut short still says how far it got.
pub struct Recorder {
    pub record: TrialRecord,
    /// The agent's way to the model, until [`Self::close_gateway`].
    pub gateway: Option<GatewaySession>,
    /// What the gateway had found wrong when it was closed.
    pub gateway_fault: Option<Fault>,
}

impl Recorder {
    pub fn new(record: TrialRecord, gateway: Option<GatewaySession>) -> Self {
        Self { record, gateway, gateway_fault: None }
    }

    /// Closes the gateway to the agent. If the provider failed, the trial cannot be graded fairly,
    /// and this returns the cause.
    pub async fn close_gateway(&mut self) -> Result<()> {
        let Some(gateway) = self.gateway.take() else { return Ok(()) };
        let metered = gateway.close().await;
        let record = &mut self.record;
        if metered.limit_reached && record.agent_stop.is_some_and(|stop| stop != AgentStop::Timeout)
        {
            record.agent_stop = Some(AgentStop::Budget);
        }
        self.gateway_fault = metered.fault;
        match &self.gateway_fault {
            None => {}
            Some(Fault::ReplayMismatch(how)) => {
                record.agent_stop = Some(AgentStop::Crashed);
                record.agent_message = Some(how.clone());
                record.flag(Flag::ReplayMismatch, vec![how.clone()]);
            }
            Some(Fault::Outage(cause) | Fault::WrongKey(cause) | Fault::JobBudget(cause)) => {
                bail!("{cause}")
            }
        }
        Ok(())
    }

    /// Records the end of a turn that `began` then. `stopped` is `None` if the gateway ended it.
    pub fn agent_stopped(&mut self, stopped: Option<Stopped>, began: Timestamp) {
        let clock_started = stopped.as_ref().and_then(|stopped| stopped.started_at);
        let record = &mut self.record;
        record.phases.agent_setup =
            clock_started.map(|finished_at| TimeSpan { started_at: began, finished_at });
        record.phases.agent_execution = Some(TimeSpan::since(clock_started.unwrap_or(began)));
        let Some(Stopped { stop, finish, .. }) = stopped else { return };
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
        }
        self.record.usage_is_self_reported = self.record.usage != Usage::default();
    }

    /// Records what the task container's guest found at the end of a turn.
    pub fn guest_found(&mut self, step: &Step, findings: Findings) {
        self.resources_used(findings.peak_memory_bytes, findings.cpu_seconds);
        if step.separate.is_none() {
            self.record.flag(Flag::ProcessesLeftRunning, findings.processes);
        }
        self.record.flag(Flag::WroteTests, findings.test_writes);
        self.record.flag(Flag::WroteVerifierLogs, findings.reward_writes);
        self.record.flag(Flag::ExecutablesReplaced, findings.executables);
    }

    pub fn resources_used(&mut self, peak_memory_bytes: Option<u64>, cpu_seconds: Option<f64>) {
        self.record.peak_memory_bytes = peak_memory_bytes;
        self.record.cpu_seconds = cpu_seconds;
    }

    /// Records that something inside the task container made it unusable.
    pub fn sandbox_lost(&mut self, error: &SandboxError) {
        self.record.agent_stop.get_or_insert(AgentStop::Crashed);
        self.record.status = Status::SandboxLost;
        self.record.reason = Some(error.to_string());
    }

    pub fn graded(&mut self, Verdict { rewards, remark }: Verdict) {
        match rewards {
            Ok(rewards) => {
                self.record.status = Status::Graded;
                self.record.reason = remark;
                self.record.reward = Some(rewards.overall());
                self.record.rewards = rewards.into_named();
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
    let settings = &job.plan.settings;
    TrialRecord {
        format: FORMAT,
        version: drydock_core::VERSION.to_owned(),
        name: planned.name.clone(),
        task: task.name.clone(),
        attempt: planned.attempt,
        agent: entry.name.clone(),
        status: Status::Cancelled,
        reason: None,
        reward: None,
        rewards: Default::default(),
        steps: Vec::new(),
        agent_stop: None,
        agent_message: None,
        agent_metadata: None,
        flags: Default::default(),
        usage: Default::default(),
        usage_is_self_reported: false,
        hashes: Hashes {
            agent: entry.hash.clone(),
            task: task.hash.clone(),
            settings: job.settings_hash.clone(),
        },
        image: images.map(|images| images.task.main.id.clone()),
        architecture: images.map(|images| images.task.main.architecture.clone()),
        limits: settings.limits(task.environment.limits),
        agent_network: settings.network.apply(&task.steps[0].agent.network),
        verifier_network: settings.verifier_network.apply(&task.steps[0].verifier.network),
        verifier_mode: task.verifier_mode(),
        agent_on_host: entry.agent.on_host,
        peak_memory_bytes: None,
        cpu_seconds: None,
        kept_image: None,
        retries: 0,
        time: TimeSpan::since(Timestamp::now()),
        phases: Default::default(),
    }
}

/// The record of a trial whose images could not be found, pulled or built.
pub fn record_without_images(job: &Job, planned: &PlannedTrial, error: &Error) -> TrialRecord {
    let reason = Some(format!("{error:#}"));
    TrialRecord { status: Status::InfraError, reason, ..new_record(job, planned, None) }
}

/// The record of a trial whose agent is known not to load. It earns what doing nothing earns.
pub fn record_of_unloadable(job: &Job, planned: &PlannedTrial, why: String) -> TrialRecord {
    let idle_reward = job.plan.tasks[planned.task].idle_reward;
    TrialRecord {
        status: Status::Graded,
        reason: Some("not run, since the agent failed to load in another trial".to_owned()),
        reward: Some(idle_reward),
        rewards: [("reward".to_owned(), idle_reward)].into(),
        agent_stop: Some(AgentStop::LoadFailed),
        agent_message: Some(why),
        ..new_record(job, planned, None)
    }
}
