//! What stays the same for every try of a trial.

use std::time::Duration;

use drydock_core::{Event, Limits, Phase, PlannedTrial, Settings};
use drydock_inputs::task::{Step, Task};
use drydock_sandbox::SharedEngine;
use tracing::Span;

use super::images::TrialImages;
use crate::agent::AgentImage;
use crate::connection::Connection;
use crate::job::Job;
use crate::request::RunOptions;

/// The allowance for all that a step does outside its two timeouts: pulls, waiting for room,
/// set-up, hooks and transfers.
const UNTIMED_SECONDS: f64 = 7200.0;

/// One attempt by one agent at one task, with its images ready.
pub struct Trial<'a> {
    pub planned: &'a PlannedTrial,
    pub(super) job: &'a Job,
    pub(super) task: &'a Task,
    pub(super) settings: &'a Settings,
    pub(super) images: TrialImages<'a>,
    pub(super) engine: SharedEngine,
    pub(super) options: &'a RunOptions,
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
        let settings = &job.plan.settings;
        let engine = engine.for_trial(longest_lifetime(task, settings), Vec::new());
        Self { planned, job, task, settings, images, engine, options }
    }

    /// The most that the trial uses at one time: the task container's limits, plus the memory of
    /// the largest container that runs beside it.
    pub fn peak_limits(&self) -> Limits {
        let settings = self.settings;
        let verifiers = self.task.steps.iter().filter_map(|step| step.separate.as_ref());
        let verifiers = verifiers.map(|verifier| settings.limits(verifier.limits));
        let agent =
            matches!(self.images.agent, AgentImage::Image(_)).then_some(settings.agent_limits);
        let beside = verifiers.chain(agent).map(|limits| limits.memory_mb).max().unwrap_or(0);
        let task = settings.limits(self.task.environment.limits);
        Limits { memory_mb: task.memory_mb.saturating_add(beside), ..task }
    }

    /// Announces a phase, and returns the span to run it in.
    pub(super) fn enter(&self, phase: Phase) -> Span {
        self.options.events.send(Event::Phase { trial: self.planned.name.clone(), phase });
        let span = tracing::info_span!("phase", name = %phase);
        tracing::info!(parent: &span, "began");
        span
    }

    /// One of the task's timeouts, with the job's multiplier applied.
    pub(super) fn scaled(&self, timeout: Duration) -> Duration {
        timeout.mul_f64(self.settings.timeout_multiplier)
    }
}

/// Longer than any try at `task` can take, whatever its agent does.
pub fn longest_lifetime(task: &Task, settings: &Settings) -> Duration {
    let of_step = |step: &Step| {
        let timed = step.agent.timeout.as_secs_f64() + step.verifier.timeout.as_secs_f64();
        timed * settings.timeout_multiplier + UNTIMED_SECONDS
    };
    Duration::try_from_secs_f64(task.steps.iter().map(of_step).sum()).unwrap_or(Duration::MAX)
}
