//! What a running job reports. The libraries print nothing: they send events to a listener.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::results::TrialRecord;
use crate::usage::Usage;

/// Something that happened while a request ran. As JSON, the key `event` names the variant.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// The inputs were accepted and the engine answered. From here on, stopping takes clean-up.
    Connected,
    /// A round of trials begins. A batch has two: the check of its tasks, and then the job.
    TrialsPlanned {
        /// How many trials the round has, if that is known in advance.
        count: Option<usize>,
    },
    /// Slow work outside a trial has begun, such as an image build.
    Preparing {
        /// For example, "building the image of hello-world".
        message: String,
    },
    /// The work goes on, but the user should know something.
    Warning {
        /// What is wrong.
        message: String,
    },
    /// A trial has entered a phase.
    Phase {
        /// The trial's name, which is also its folder's.
        trial: String,
        /// The phase that it entered.
        phase: Phase,
    },
    /// A trial's agent has started a command.
    Command {
        /// The trial's name.
        trial: String,
        /// The start of the command.
        command: String,
    },
    /// One of a trial's model calls has ended.
    Usage {
        /// The trial's name.
        trial: String,
        /// All that this try of the trial has used so far.
        usage: Usage,
    },
    /// An infrastructure fault ended a trial, and it will run again.
    Retrying {
        /// The trial's name.
        trial: String,
        /// The fault.
        cause: String,
    },
    /// A trial has ended, and its `result.json` is written.
    Finished {
        /// Its result.
        record: Box<TrialRecord>,
    },
}

/// The parts of a trial, in order. A task with several steps repeats the last two.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    /// Its containers are starting.
    Starting,
    /// The agent is working.
    Agent,
    /// The tests are running.
    Grading,
}

/// Sends events to a listener. By default they are dropped.
#[derive(Clone, SmartDefault)]
pub struct Events(#[default(Arc::new(drop))] Arc<dyn Fn(Event) + Send + Sync>);

impl Events {
    /// Calls `listener` with each event, on the thread that sends it. It should return quickly.
    pub fn to(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    /// Sends an event, without the credentials that it may quote.
    pub fn send(&self, event: Event) {
        (self.0)(event.redacted());
    }

    /// Logs and sends an [`Event::Preparing`].
    pub fn preparing(&self, message: String) {
        tracing::info!("{message}");
        self.send(Event::Preparing { message });
    }

    /// Logs and sends an [`Event::Warning`].
    pub fn warn(&self, message: String) {
        tracing::warn!("{message}");
        self.send(Event::Warning { message });
    }
}
