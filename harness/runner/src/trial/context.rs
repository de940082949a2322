//! What stays the same for every try of a trial.

use std::convert::Infallible;
use std::time::Duration;

use drydock_core::{
    Event, Limits, NetworkPolicy, Phase, PlannedTrial, RewardRule, Settings, VerifierAccess,
    digest, secret, text, transcript,
};
use drydock_gateway::{Budget, GatewaySession};
use drydock_inputs::task::{Environment, Step, Task};
use drydock_sandbox::SharedEngine;
use tracing::Span;

use super::downloads::References;
use super::images::TrialImages;
use super::limits::{Advice, Allotment, Role};
use super::tampering::Solution;
use crate::agent::AgentImage;
use crate::connection::Connection;
use crate::job::Job;
use crate::request::RunOptions;

/// The allowance for all that a step does outside its two timeouts: pulls, waiting for room,
/// set-up, hooks and transfers.
const UNTIMED_SECONDS: f64 = 7200.0;
const MAX_ANNOUNCED_CHARS: usize = 200;

/// One attempt by one agent at one task, with its images ready.
pub struct Trial<'a> {
    pub planned: &'a PlannedTrial,
    /// In a challenge, what its participant may spend.
    pub budget: Option<Budget>,
    pub(super) job: &'a Job,
    pub(super) task: &'a Task,
    pub(super) settings: &'a Settings,
    pub(super) images: TrialImages<'a>,
    pub(super) engine: SharedEngine,
    pub(super) options: &'a RunOptions,
    pub(super) connection: &'a Connection,
    /// `oracle` or `nop` runs in place of the job's agent.
    is_reference: bool,
}

impl<'a> Trial<'a> {
    pub fn new(
        job: &'a Job,
        planned: &'a PlannedTrial,
        images: TrialImages<'a>,
        connection: &'a Connection,
    ) -> Self {
        let Connection { engine, options, .. } = connection;
        let task = &job.tasks[planned.task];
        let settings = job.plan.settings_of(planned.entry);
        let engine = engine.for_trial(longest_lifetime(task, settings), Vec::new());
        Self {
            planned,
            budget: None,
            is_reference: false,
            job,
            task,
            settings,
            images,
            engine,
            options,
            connection,
        }
    }

    /// The same trial with these options, for an agent that needs no container of its own.
    pub(super) fn without_agent<'b>(&'b self, options: &'b RunOptions) -> Trial<'b> {
        let images = TrialImages { agent: AgentImage::NeedsNoImage, ..self.images.clone() };
        Trial {
            options,
            is_reference: true,
            ..Trial::new(self.job, self.planned, images, self.connection)
        }
    }

    /// What the agent is told that this trial is called. A trial's name has its task's name in it,
    /// so a challenge's agent gets a hash of it. The job's id keeps a guess from being checked.
    pub(super) fn session_id(&self) -> String {
        let plan = &self.job.plan;
        match plan.challenge {
            Some(_) => {
                format!("{:.32}", digest::of_bytes(format!("{} {}", plan.id, self.planned.name)))
            }
            None => self.planned.name.clone(),
        }
    }

    /// What the task's container may reach while the agent works on `step`.
    pub(super) fn agent_network(&self, step: &Step) -> NetworkPolicy {
        match self.options.offline {
            true => NetworkPolicy::NoNetwork,
            false => self.settings.network.apply(&step.agent.network),
        }
    }

    /// What the tests of `step` may reach.
    pub(super) fn verifier_network(&self, step: &Step) -> NetworkPolicy {
        match self.settings.verifier_network.apply(&step.verifier.network) {
            NetworkPolicy::NoNetwork => NetworkPolicy::NoNetwork,
            _ if self.options.offline => NetworkPolicy::Recorded,
            policy => policy,
        }
    }

    /// What the tests of `step` get through the download cache.
    pub(super) fn verifier_access(&self, step: &Step) -> Option<VerifierAccess> {
        self.settings.verifier_network.verifier_access(&step.verifier.network)
    }

    pub(super) fn references(&self) -> &References {
        &self.job.references[self.planned.task]
    }

    pub(super) fn solution(&self) -> &'a Solution {
        &self.job.solutions[self.planned.task]
    }

    /// What the trial is due at one time: the task container's share, plus the memory of the largest
    /// container that runs beside it.
    pub fn reserved(&self) -> Limits {
        let verifiers = self.task.steps.iter().filter_map(|step| step.separate.as_ref());
        let verifiers = verifiers.map(|verifier| self.allotment(verifier).reserved);
        let agent = self.has_agent_container().then_some(self.settings.agent_limits);
        let beside = verifiers.chain(agent).map(|limits| limits.memory_mb).max().unwrap_or(0);
        let task = self.allotment(&self.task.environment).reserved;
        Limits { memory_mb: task.memory_mb.saturating_add(beside), ..task }
    }

    /// Whether it must run alone: on one machine, every container that asks gets the same GPUs.
    pub fn shares_gpus(&self) -> bool {
        self.engine.capabilities().machine.is_some()
            && self.task.environments().any(|it| it.gpus > 0)
    }

    pub(super) fn has_agent_container(&self) -> bool {
        matches!(self.images.agent, AgentImage::Image(_))
    }

    pub(super) fn allotment(&self, environment: &Environment) -> Allotment {
        Allotment::of(environment, self.settings, self.engine.capabilities().machine)
    }

    pub(super) fn advice(&self, container: Role) -> Advice {
        Advice { container, is_challenge: self.is_for_challenge() }
    }

    /// Whether its settings come from a challenge's file. That holds for the check of its tasks too.
    pub(super) fn is_for_challenge(&self) -> bool {
        !self.settings.spare_limits
    }

    pub(super) fn reward_rule(&self) -> RewardRule<'_> {
        self.job.plan.reward_rule(self.planned.task)
    }

    /// Whether `reward` is the highest that the job allows.
    pub(super) fn is_pass(&self, reward: Option<f64>) -> bool {
        reward >= Some(self.settings.reward_range.map_or(1.0, |[_, highest]| highest))
    }

    /// What a trial that achieves nothing earns.
    pub(super) fn lowest_reward(&self) -> f64 {
        self.settings.reward_range.map_or(0.0, |[lowest, _]| lowest)
    }

    /// Announces a phase, and returns the span to run it in.
    pub(super) fn enter(&self, phase: Phase) -> Span {
        self.options.events.send(Event::Phase { trial: self.planned.name.clone(), phase });
        let span = tracing::info_span!("phase", name = %phase);
        tracing::info!(parent: &span, "began");
        span
    }

    /// Announces a command that the agent has started.
    pub(super) fn announce_command(&self, command: &str) {
        let unwrapped = transcript::unwrap_command(command);
        let command = unwrapped.as_deref().unwrap_or(command);
        // A credential that is cut in two would no longer be recognized.
        let command = text::shorten(&secret::redact(command), MAX_ANNOUNCED_CHARS);
        self.options.events.send(Event::Command { trial: self.planned.name.clone(), command });
    }

    /// Announces the trial's usage as each of its model calls ends.
    pub(super) async fn announce_usage(&self, gateway: Option<&GatewaySession>) -> Infallible {
        if let Some(mut changes) = gateway.map(GatewaySession::usage) {
            while changes.changed().await.is_ok() {
                let usage = *changes.borrow_and_update();
                self.options.events.send(Event::Usage { trial: self.planned.name.clone(), usage });
            }
        }
        std::future::pending().await
    }

    /// The agent's time for `step`. A job that gives its agent little time does not cut short the runs
    /// that its trials are measured against.
    pub(super) fn agent_timeout(&self, step: &Step) -> Duration {
        let own = self.settings.agent_timeout(step.agent.timeout);
        let usual = step.agent.timeout.mul_f64(self.settings.timeout_multiplier);
        if self.is_reference { own.max(usual) } else { own }
    }
}

/// Longer than any try at `task` can take, whatever its agent does.
pub fn longest_lifetime(task: &Task, settings: &Settings) -> Duration {
    let of_step = |step: &Step| {
        // Waiting for the provider can double the agent's time.
        let usual = step.agent.timeout.mul_f64(settings.timeout_multiplier);
        let agent = settings.agent_timeout(step.agent.timeout).max(usual).as_secs_f64();
        2.0 * agent
            + settings.verifier_timeout(step.verifier.timeout).as_secs_f64()
            + UNTIMED_SECONDS
    };
    Duration::try_from_secs_f64(task.steps.iter().map(of_step).sum()).unwrap_or(Duration::MAX)
}
