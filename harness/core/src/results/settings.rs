//! A job's settings: all that can change a score, apart from the agent and the task.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smart_default::SmartDefault;

use crate::container::{Limits, StatedLimits};
use crate::model::ModelConfig;
use crate::network::NetworkOverride;
use crate::{Variables, digest};

/// No time limit is longer. It is over three years.
const MAX_SECONDS: f64 = 1e8;

/// A setting that has its default value is not stored, so a new setting changes no job's hash.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Everything that can change a score, apart from the agent and the task. The field names are part
/// of [`Settings::hash`]. With the defaults, tasks run as they are written.
#[derive(Clone, PartialEq, Serialize, Deserialize, SmartDefault)]
pub struct Settings {
    /// Multiplies each task's time limits.
    #[default(1.0)]
    pub timeout_multiplier: f64,
    /// Multiplies each task's memory limit.
    #[default(1.0)]
    pub memory_headroom: f64,
    /// Changes what the task container may reach while the agent works.
    pub network: NetworkOverride,
    /// Changes what the tests may reach.
    pub verifier_network: NetworkOverride,
    /// Commands in the task container can reach the model's gateway too.
    pub gateway_in_task: bool,
    /// End the processes that an agent leaves running, before grading.
    pub end_leftovers: bool,
    /// The lowest and the highest valid reward. A trial with any other counts as `no_reward`.
    pub reward_range: Option<[f64; 2]>,
    /// The key of `reward.json` that is a trial's reward, or `mean` for the mean of all its keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reward_key: Option<String>,
    /// More variables for the tests.
    pub verifier_env: Variables,
    /// The limits of the agent's own container.
    #[default(Self::AGENT_LIMITS)]
    pub agent_limits: Limits,
    /// The model that the gateway offers, if any.
    pub model: Option<ModelConfig>,
    /// Limits that replace every task's own.
    #[serde(default, skip_serializing_if = "StatedLimits::is_empty")]
    pub overrides: StatedLimits,
    /// Where a task states no limit, it gets what the machine can spare. Otherwise it gets fixed
    /// defaults, which are the same on every machine.
    #[default(true)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spare_limits: bool,
    /// Changes to single time limits. Each takes the place of `timeout_multiplier`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeouts: Timeouts,
    /// What the job adds to every task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub additions: TaskAdditions,
}

impl Settings {
    /// The default for `agent_limits`.
    pub const AGENT_LIMITS: Limits = Limits { cpus: 1.0, memory_mb: 2048, processes: 512 };

    /// The agent's time for a step, if the task gives it `stated`.
    pub fn agent_timeout(&self, stated: Duration) -> Duration {
        self.timeouts.agent.apply(stated, self.timeout_multiplier)
    }

    /// The tests' time for a step, if the task gives them `stated`.
    pub fn verifier_timeout(&self, stated: Duration) -> Duration {
        self.timeouts.verifier.apply(stated, self.timeout_multiplier)
    }

    /// Identifies these settings. The job's cost limit is left out, because it can stop a job but
    /// does not change any trial's result.
    pub fn hash(&self) -> String {
        let mut settings = serde_json::json!(self);
        if let Some(model) = settings["model"].as_object_mut() {
            model.remove("job_cost_limit_usd");
        }
        digest::of_bytes(settings.to_string())
    }
}

/// Changes to each of a trial's time limits.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeouts {
    /// For the agent's work on one step.
    #[serde(skip_serializing_if = "is_default")]
    pub agent: TimeoutRule,
    /// For one run of the tests.
    #[serde(skip_serializing_if = "is_default")]
    pub verifier: TimeoutRule,
    /// For the agent's installation, and for its set-up in each trial.
    #[serde(skip_serializing_if = "is_default")]
    pub agent_setup: TimeoutRule,
    /// For the build of a task's image.
    #[serde(skip_serializing_if = "is_default")]
    pub build: TimeoutRule,
}

impl Timeouts {
    /// Checks that each number is in its range.
    pub fn validate(&self) -> Result<()> {
        let Self { agent, verifier, agent_setup, build } = self;
        for rule in [agent, verifier, agent_setup, build] {
            let is_in_range = rule.multiplier.is_none_or(|it| (0.001..=1000.0).contains(&it));
            ensure!(is_in_range, "a timeout's multiplier must be from 0.001 to 1000");
            let mut times = [rule.override_sec, rule.max_sec].into_iter().flatten();
            ensure!(times.all(|it| it > 0.0), "a timeout is a positive number of seconds");
        }
        Ok(())
    }
}

/// A change to one time limit. The limit is replaced, then capped, and then multiplied.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimeoutRule {
    /// The limit, whatever the task states.
    pub override_sec: Option<f64>,
    /// The most that a task may state.
    pub max_sec: Option<f64>,
    /// Multiplies the limit.
    pub multiplier: Option<f64>,
}

impl TimeoutRule {
    /// What becomes of the limit `stated`. `multiplier` applies if the rule has none.
    pub fn apply(self, stated: Duration, multiplier: f64) -> Duration {
        let seconds = self.override_sec.unwrap_or(stated.as_secs_f64());
        let capped = seconds.min(self.max_sec.unwrap_or(MAX_SECONDS)).min(MAX_SECONDS);
        Duration::from_secs_f64(capped * self.multiplier.unwrap_or(multiplier))
    }
}

/// What a job adds to every task.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskAdditions {
    /// Paragraphs that follow each instruction.
    pub instructions: Vec<String>,
    /// More paths to keep, each written as in `task.toml`.
    pub artifacts: Vec<Value>,
    /// Compose files to lay over the task's.
    pub compose_files: Vec<PinnedPath>,
    /// Mounts for the task's container, in Compose's long form.
    pub mounts: Vec<Value>,
    /// Variables for the task's container. A plan has their secrets withheld.
    pub env: Variables,
    /// How many GPUs the task's container gets, whatever the task states.
    pub gpus: Option<u32>,
}

/// A file or folder of the user's that a job reads again when it is resumed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinnedPath {
    /// Where it is.
    pub path: PathBuf,
    /// The hash of its content, once a job has read it.
    pub hash: Option<String>,
}

impl PinnedPath {
    /// A path that no job has read yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), hash: None }
    }

    /// The same path, absolute and with its hash. Fails if it had another hash before.
    pub fn pinned(&self) -> Result<Self> {
        let path = fs_err::canonicalize(&self.path)?;
        let hash_of: fn(&Path) -> _ = if path.is_dir() { digest::of_tree } else { digest::of_file };
        let hash = Some(hash_of(&path)?);
        ensure!(
            self.hash.is_none() || self.hash == hash,
            "{} has changed since this job began; start a new job",
            path.display()
        );
        Ok(Self { path, hash })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_replaced_then_capped_then_multiplied() {
        for (override_sec, max_sec, multiplier, expected) in [
            (None, None, None, 200),
            (None, None, Some(3.0), 300),
            (Some(10.0), None, None, 20),
            (None, Some(40.0), Some(0.5), 20),
            (Some(50.0), Some(40.0), None, 80),
            (Some(f64::INFINITY), Some(f64::INFINITY), Some(1.0), 100_000_000),
        ] {
            let rule = TimeoutRule { override_sec, max_sec, multiplier };
            assert_eq!(rule.apply(Duration::from_secs(100), 2.0).as_secs(), expected);
        }
    }
}
