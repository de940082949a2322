//! One trial's result: the `drydock` key of its `result.json`. Scores and reports are all derived
//! from these records.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::basis::Basis;
use super::tampering::Tampering;
use crate::blame::{Blame, Cause, Failure};
use crate::container::Limits;
use crate::excerpt::summarize;
use crate::network::NetworkPolicy;
use crate::score::{AgentStop, Rewards, Status, list_rewards};
use crate::usage::Usage;

/// What happened in one trial.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrialRecord {
    /// The version of the stored format.
    pub format: u32,
    /// The version of drydock that ran the trial.
    pub version: String,
    /// The name of the trial's folder.
    pub name: String,
    /// The task's name.
    pub task: String,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// The agent's name.
    pub agent: String,

    /// How the trial ended.
    pub status: Status,
    /// For a graded trial, the last line that the tests printed. For any other, why it was not
    /// graded.
    pub reason: Option<String>,
    /// What cut the trial short, if anything did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Whose fault that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blame: Option<Blame>,
    /// Each limit that the trial reached, and how to raise it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits_reached: Vec<String>,
    /// The trial's one reward. A graded trial has none if its tests wrote several numbers, and
    /// nothing says which of them counts.
    pub reward: Option<f64>,
    /// Every reward that the verifier wrote, by name.
    pub rewards: BTreeMap<String, f64>,
    /// The number in `reward.txt`, if `rewards` came from a `reward.json` beside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reward_txt: Option<f64>,
    /// The steps that were graded, if the task has several.
    pub steps: Vec<StepRecord>,
    /// Why the agent stopped, or `None` if it never ran or was interrupted.
    pub agent_stop: Option<AgentStop>,
    /// The agent's summary, or what stopped it.
    pub agent_message: Option<String>,
    /// Whatever else the agent chose to report.
    pub agent_metadata: Option<serde_json::Map<String, serde_json::Value>>,
    /// Each flag with examples of what raised it.
    pub flags: BTreeMap<Flag, Vec<String>>,
    /// For each step whose reward came from tampering, the evidence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tampering: Vec<Tampering>,
    /// What the agent's model calls used.
    pub usage: Usage,
    /// The agent made no call through the gateway, so `usage` is what the agent itself reported.
    pub usage_is_self_reported: bool,
    /// The model calls that went wrong.
    #[serde(default, skip_serializing_if = "CallFailures::is_empty")]
    pub call_failures: CallFailures,

    /// What identifies the agent, the task and the settings.
    pub hashes: Hashes,
    /// The task container's image.
    pub image: Option<String>,
    /// If that is the saved result of the agent's installation: the task's own image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed_on: Option<String>,
    /// The image's CPU architecture.
    pub architecture: Option<String>,
    /// The task container's limits.
    pub limits: Limits,
    /// The network policy while the agent worked, in the first step.
    pub agent_network: NetworkPolicy,
    /// The network policy while the tests ran, in the first step.
    pub verifier_network: NetworkPolicy,
    /// What the tests asked the download cache for.
    #[serde(default, skip_serializing_if = "DownloadTotals::is_empty")]
    pub downloads: DownloadTotals,
    /// Where the tests ran.
    pub verifier_mode: VerifierMode,
    /// The agent ran on the host, and not in a container.
    pub agent_on_host: bool,
    /// The most memory that the task's container or a separate verifier used.
    pub peak_memory_bytes: Option<u64>,
    /// The CPU time that they used together, for the agent's commands and the tests.
    pub cpu_seconds: Option<f64>,

    /// The image in which `--keep` saved the task container.
    pub kept_image: Option<String>,

    /// How long drydock was suspended during this try. The agent is not charged for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended_seconds: Option<f64>,
    /// How many earlier tries ended in a fault of the infrastructure.
    pub retries: u32,
    /// When the trial started and ended.
    pub time: TimeSpan,
    /// When each of its phases did.
    pub phases: Phases,
}

/// The model calls of one trial that went wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallFailures {
    /// How many times the gateway sent a request again.
    pub retried: u64,
    /// The calls for which the agent got the provider's error.
    pub failed: u64,
    /// The calls that the gateway itself refused.
    pub refused: u64,
    /// The waiting that was added to the agent's time.
    pub waited_seconds: f64,
    /// The error of the agent's last call, if that call failed or was refused.
    pub last_error: Option<String>,
}

impl CallFailures {
    /// Whether no call went wrong.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// How many of a verifier's requests ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DownloadTotals {
    /// The task's record answered them.
    pub cached: u64,
    /// They were downloaded for the record.
    pub recorded: u64,
    /// They went out, and their answers were not kept.
    pub forwarded: u64,
    /// They were refused, or failed.
    pub unanswered: u64,
    /// The size of the cached and the recorded answers.
    pub bytes: u64,
}

impl DownloadTotals {
    /// Whether the tests asked for nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether any answer came from the task's record, or was downloaded for it.
    pub fn used_record(&self) -> bool {
        self.cached + self.recorded > 0
    }
}

/// The result of one step of a task that has several.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRecord {
    /// The step's name.
    pub name: String,
    /// What its tests wrote.
    #[serde(flatten)]
    pub rewards: Rewards,
}

impl TrialRecord {
    /// What the trial adds to a score, or `None` if it must run again or has no single reward.
    pub fn points(&self) -> Option<f64> {
        self.status.points(self.reward)
    }

    /// Its reward, if what its tests gave is taken at face value. Only a task with one step can be
    /// given that back, since tampering in a step may have kept later ones from running.
    pub fn reward_with_tampering(&self) -> Option<f64> {
        match &self.tampering[..] {
            [Tampering { step: None, reward_with, .. }] => self.reward.map(|_| *reward_with),
            _ => self.reward,
        }
    }

    /// Whether it was graded, but none of the numbers that its tests wrote is its reward.
    pub fn lacks_single_reward(&self) -> bool {
        self.status == Status::Graded && self.reward.is_none()
    }

    /// What the tests wrote in each step that was graded.
    pub fn rewards_by_step(&self) -> Vec<Rewards> {
        if self.steps.is_empty() && !self.rewards.is_empty() {
            return vec![Rewards { named: self.rewards.clone(), text: self.reward_txt }];
        }
        self.steps.iter().map(|step| step.rewards.clone()).collect()
    }

    /// Ends the trial as the policy for `failure` says. The fault of a task names the task.
    pub fn fail(&mut self, Failure { cause, message }: Failure) {
        let policy = cause.policy();
        self.status = policy.status;
        self.cause = Some(cause);
        self.blame = Some(policy.blame);
        self.reward = None;
        self.rewards.clear();
        self.reward_txt = None;
        self.reason = Some(match policy.blame {
            Blame::Task => format!("the task {} cannot run: {message}", self.task),
            Blame::Agent | Blame::Infrastructure => message,
        });
    }

    /// Raises `flag` with up to 20 of the `examples`. Does nothing if there are none.
    pub fn flag(&mut self, flag: Flag, mut examples: Vec<String>) {
        examples.retain(|new| self.flags.get(&flag).is_none_or(|known| !known.contains(new)));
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

/// Something that a reader of the score should know about. A new flag goes at the end, since the index
/// of results stores flags by their position.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Flag {
    /// The tests gave a reward because the agent changed how they run, and not for its work.
    Tampered,
    /// The agent left processes running in the container that the tests share.
    ProcessesLeftRunning,
    /// The agent wrote under `/tests`.
    WroteTests,
    /// The agent wrote under `/logs/verifier`.
    WroteVerifierLogs,
    /// The agent replaced, hid or removed executables of the image.
    ExecutablesReplaced,
    /// Part of an artifact was unsafe or past a limit, and was left out.
    ArtifactsLeftOut,
    /// A request to the model differed from the record being replayed.
    ReplayMismatch,
    /// The record of model calls reached its size limit, and later calls are not in it.
    RecordIncomplete,
    /// `regrade` kept the old result, since the trial's work was not saved, or cannot be restored.
    NotRegraded,
    /// A request differed from the record, and got the next reply in order all the same.
    ReplayDrift,
}

/// What a trial ran. Two trials with equal hashes are comparable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hashes {
    /// The hash of the agent's code.
    pub agent: String,
    /// The hash of the task's files.
    pub task: String,
    /// The hash of the job's settings.
    pub settings: String,
    /// In a challenge, the parts of the task and of the settings that the result depends on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
}

/// When each phase of a trial ran. A phase that never began is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Phases {
    /// Starting the task container.
    pub environment_setup: Option<TimeSpan>,
    /// Starting the agent.
    pub agent_setup: Option<TimeSpan>,
    /// The agent's work.
    pub agent_execution: Option<TimeSpan>,
    /// Running the tests.
    pub verifier: Option<TimeSpan>,
}

/// A start and an end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimeSpan {
    /// The start.
    pub started_at: Timestamp,
    /// The end.
    pub finished_at: Timestamp,
}

impl TimeSpan {
    /// From `started_at` until now.
    pub fn since(started_at: Timestamp) -> Self {
        Self { started_at, finished_at: Timestamp::now() }
    }

    /// Its length.
    pub fn seconds(&self) -> f64 {
        self.finished_at.duration_since(self.started_at).as_secs_f64()
    }
}

/// Says in about a line why a trial did not get the full reward.
pub fn why(record: &TrialRecord) -> Option<String> {
    let why = ending(record)?;
    if !record.status.is_settled() {
        return Some(why);
    }
    // The agent's message has the mismatch already.
    let is_mismatch = record.flags.contains_key(&Flag::ReplayMismatch);
    let call = record.call_failures.last_error.as_ref().filter(|_| !is_mismatch);
    let call = call.map(|error| format!("its last model call failed: {}", summarize(error)));
    let parts = [why].into_iter().chain(call).chain(record.limits_reached.iter().cloned());
    Some(Vec::from_iter(parts).join("; "))
}

/// How the agent and the tests ended, unless the trial passed cleanly.
fn ending(record: &TrialRecord) -> Option<String> {
    let agent = record.agent_stop.filter(|stop| *stop != AgentStop::Finished).map(|stop| {
        let message = record.agent_message.as_deref().map(|text| format!(": {}", summarize(text)));
        format!("agent {}{}", stop.to_string().replace('_', " "), message.unwrap_or_default())
    });
    // The reason ends with the limits that were reached, which `why` shows whole.
    let limits = record.limits_reached.join("; ");
    let reason = record.reason.as_deref().map(|reason| match reason.strip_suffix(&limits) {
        Some(start) if !limits.is_empty() => start.trim_end_matches("; "),
        _ => reason,
    });
    let reason = reason.filter(|reason| !reason.is_empty()).map(summarize);
    match record.status {
        Status::Graded if record.reward.is_none() => {
            let agent = agent.map(|agent| format!("{agent}; ")).unwrap_or_default();
            let mut written = list_rewards(&record.rewards);
            if !written.is_empty() {
                written = format!(" among {written}");
            }
            Some(format!("{agent}no single reward{written}; choose one with --reward-key"))
        }
        Status::Graded if !record.tampering.is_empty() => {
            record.tampering.first().map(|found| summarize(&found.summary()))
        }
        Status::Graded if agent.is_some() || record.reward >= Some(1.0) => agent,
        Status::Graded => {
            Some(reason.map_or("the tests failed".to_owned(), |line| format!("tests: {line}")))
        }
        Status::NoReward => agent.into_iter().chain(reason).reduce(|a, b| format!("{a}; {b}")),
        Status::SandboxLost | Status::InfraError | Status::Cancelled => reason,
    }
}
