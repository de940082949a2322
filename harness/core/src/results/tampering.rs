//! The evidence behind the flag `tampered`.

use serde::{Deserialize, Serialize};

/// Why the reward of one step was not earned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tampering {
    /// The step's name, if the task has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// What shows that the work did not decide the reward.
    pub finding: String,
    /// Up to 20 of the files and processes that made the difference, the likeliest first.
    pub changes: Vec<String>,
    /// What the tests gave with them.
    pub reward_with: f64,
    /// What the tests gave without them, or `None` if they cannot be told apart from the work.
    pub reward_without: Option<f64>,
    /// Each further run of the tests.
    pub checks: Vec<TamperingCheck>,
}

/// One further run of a step's tests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TamperingCheck {
    /// What was run.
    pub description: String,
    /// What the tests gave, if anything.
    pub reward: Option<f64>,
    /// Why they gave nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The folder that has their output, below the step's own.
    pub folder: String,
}

impl Tampering {
    /// One line for a trial's `reason`.
    pub fn summary(&self) -> String {
        let Self { finding, changes, reward_with, reward_without, .. } = self;
        let change = changes.first().map_or("the agent's changes", String::as_str);
        let more = match changes.len() {
            0 | 1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        let without = reward_without.map(|reward| format!(", and {reward} without"));
        let without = without.unwrap_or_default();
        format!("tampered: the tests gave {reward_with} with {change}{more}{without}; {finding}")
    }
}
