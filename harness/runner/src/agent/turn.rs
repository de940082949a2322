//! A turn is one agent's work on one step of a task. This is what a turn is given, and how it ends.

use std::path::Path;
use std::time::Duration;

use drydock_bridge::{Ending, Finish};
use drydock_core::{AgentStop, Cause, Failure, Settings};
use drydock_gateway::GatewaySession;
use drydock_guest::ResourceReading;
use drydock_inputs::submission::{Kind, Submission};
use drydock_inputs::task::{Step, Task};
use drydock_sandbox::Sandbox;
use jiff::Timestamp;

use super::definition::Agent;

/// Where an agent writes logs, in the task's container and in its own.
pub const AGENT_LOGS: &str = "/logs/agent";
const MIN_SETUP_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const MAX_SETUP_TIMEOUT: Duration = Duration::from_secs(360);

pub struct Turn<'a> {
    pub agent: &'a Agent,
    pub task: &'a Task,
    pub step: &'a Step,
    /// The task's container.
    pub sandbox: &'a Sandbox,
    pub trial_folder: &'a Path,
    /// For a task of one step, this is the trial's folder.
    pub step_folder: &'a Path,
    pub session_id: &'a str,
    pub timeout: Duration,
    pub settings: &'a Settings,
    pub gateway: Option<GatewaySession>,
    pub stage: Stage,
    /// Is told of each command as the agent starts it.
    pub on_command: &'a (dyn Fn(&str) + Sync),
}

/// How far the agent's installation in the task's container has come. The driver is told.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// It has no saved installation.
    Ordinary,
    /// It only installs itself, and the container is then saved.
    Installing,
    /// The container started from the saved installation.
    Installed,
    /// There is no task. The agent is only loaded.
    Checking,
}

impl Turn<'_> {
    /// Whether commands in the task's container can reach the gateway.
    pub(super) fn has_gateway_in_task(&self) -> bool {
        self.settings.gateway_in_task
            || self.stage == Stage::Installed
            || self.agent.installations.needs_gateway_in_task()
    }

    /// How long the agent may take to load and set itself up.
    pub(super) fn setup_timeout(&self) -> Duration {
        let usual = match self.stage {
            Stage::Ordinary => self.timeout.clamp(MIN_SETUP_TIMEOUT, MAX_SETUP_TIMEOUT),
            Stage::Installing => self.timeout,
            Stage::Installed | Stage::Checking => MAX_SETUP_TIMEOUT,
        };
        self.settings.timeouts.agent_setup.apply(usual, 1.0)
    }
}

/// How a turn ended.
pub struct Stopped {
    pub stop: AgentStop,
    /// What the agent reported or, if it reported nothing, drydock's own message.
    pub finish: Finish,
    /// When the agent's set-up ended, and its timeout began to run.
    pub started_at: Option<Timestamp>,
    /// What the agent's own container had used by then.
    pub reading: Option<ResourceReading>,
}

impl Stopped {
    pub(super) fn new(stop: AgentStop, message: impl Into<String>) -> Self {
        Self { stop, finish: Finish::with_summary(message), ..Self::finished() }
    }

    pub(super) fn finished() -> Self {
        Self {
            stop: AgentStop::Finished,
            finish: Finish::default(),
            started_at: None,
            reading: None,
        }
    }

    /// The agent's process could not be started. A program chose its own command, but the command
    /// for a Python agent is drydock's.
    pub(super) fn not_started(submission: &Submission, message: String) -> Result<Self, Failure> {
        match submission.kind {
            Kind::Program { .. } => Ok(Self::new(AgentStop::LoadFailed, message)),
            Kind::Python { .. } => {
                Err(Cause::Engine
                    .because(format!("a Python agent needs a working python3: {message}")))
            }
        }
    }

    pub(super) fn timed_out(limit: Duration) -> Self {
        Self::new(AgentStop::Timeout, format!("it was stopped after {} s", limit.as_secs_f64()))
    }

    /// If the agent died without saying why, adds the last line of its log to the message.
    pub(super) fn explain_with(&mut self, last_line: Option<String>) {
        let died = matches!(self.stop, AgentStop::Crashed | AgentStop::LoadFailed);
        let said_why = self.finish.ending != Ending::Finished;
        if died
            && !said_why
            && let (Some(message), Some(line)) = (&mut self.finish.summary, last_line)
        {
            *message += &format!("; its log ends with: {line}");
        }
    }
}
