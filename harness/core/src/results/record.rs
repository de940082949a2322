//! One trial's result: the `drydock` key of its `result.json`, and the truth that all else derives
//! from.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    limits::Limits,
    network::NetworkPolicy,
    score::{AgentStop, Status},
    usage::Usage,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrialRecord {
    pub format: u32,
    /// The drydock that ran it.
    pub version: String,
    /// Its folder's name.
    pub name: String,
    pub task: String,
    pub attempt: u32,
    pub agent: String,

    pub status: Status,
    /// Why the status is not `graded`; or, if it is, the last line that the tests printed.
    pub reason: Option<String>,
    pub reward: Option<f64>,
    pub rewards: BTreeMap<String, f64>,
    /// The steps that were graded, if the task has several.
    pub steps: Vec<StepRecord>,
    /// `None` if the agent never ran, or was interrupted.
    pub agent_stop: Option<AgentStop>,
    /// The agent's summary, or what stopped it.
    pub agent_message: Option<String>,
    pub agent_metadata: Option<serde_json::Map<String, serde_json::Value>>,
    /// Each flag with examples of what raised it.
    pub flags: BTreeMap<Flag, Vec<String>>,
    pub usage: Usage,
    /// The usage is the agent's own claim, as it made no call through the gateway.
    pub usage_is_self_reported: bool,

    pub hashes: Hashes,
    pub image: Option<String>,
    pub architecture: Option<String>,
    pub limits: Limits,
    /// In the first step.
    pub agent_network: NetworkPolicy,
    pub verifier_network: NetworkPolicy,
    pub verifier_mode: VerifierMode,
    pub agent_on_host: bool,
    /// Of the task container, up to the agent's end.
    pub peak_memory_bytes: Option<u64>,
    pub cpu_seconds: Option<f64>,

    /// The task container as `--keep` saved it.
    pub kept_image: Option<String>,

    /// How many earlier tries an infrastructure fault ended.
    pub retries: u32,
    pub time: TimeSpan,
    pub phases: Phases,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    pub rewards: BTreeMap<String, f64>,
}

impl TrialRecord {
    /// What it adds to a score, or `None` if it must run again.
    pub fn points(&self) -> Option<f64> {
        self.status.points(self.reward)
    }

    pub fn flag(&mut self, flag: Flag, examples: Vec<String>) {
        if !examples.is_empty() {
            self.flags.entry(flag).or_default().extend(examples.into_iter().take(20));
        }
    }
}

/// Where the tests run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VerifierMode {
    /// The tests run in the agent's task container.
    Shared,
    /// The tests run in a fresh container that gets only the artifacts.
    Separate,
}

/// Something that a reader of the score should know about.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Flag {
    /// The agent left processes running in the container that the tests share.
    ProcessesLeftRunning,
    /// It wrote under `/tests`.
    WroteTests,
    /// It wrote under `/logs/verifier`.
    WroteVerifierLogs,
    /// It replaced, hid or removed executables of the image.
    ExecutablesReplaced,
    /// Part of an artifact was unsafe or past a limit, and was left out.
    ArtifactsLeftOut,
    /// A request to the model differed from the record being replayed.
    ReplayMismatch,
    /// `regrade` kept the old result, since the trial had no artifacts to grade.
    NotRegraded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hashes {
    pub agent: String,
    pub task: String,
    pub settings: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Phases {
    pub environment_setup: Option<TimeSpan>,
    pub agent_setup: Option<TimeSpan>,
    pub agent_execution: Option<TimeSpan>,
    pub verifier: Option<TimeSpan>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimeSpan {
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
}

impl TimeSpan {
    /// From `started_at` until now.
    pub fn since(started_at: Timestamp) -> Self {
        Self { started_at, finished_at: Timestamp::now() }
    }

    pub fn seconds(&self) -> f64 {
        self.finished_at.duration_since(self.started_at).as_secs_f64()
    }
}
