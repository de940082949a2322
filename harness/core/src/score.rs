//! Rewards, outcomes and scores. Nothing here does I/O.

mod rewards;
mod rule;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::Display;

pub use self::rewards::{REWARD, Rewards, list_rewards};
pub use self::rule::{MEAN_KEY, RewardRule};

/// How a trial ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// The verifier wrote a valid reward, or several.
    Graded,
    /// The verifier timed out, or wrote no reward or an invalid one.
    NoReward,
    /// The agent wrecked its task container.
    SandboxLost,
    /// The engine, an image, the disk or the provider failed.
    InfraError,
    /// The job was stopped before the trial ended.
    Cancelled,
}

impl Status {
    /// Whether the trial stands as it is. Otherwise it must run again, and the job is incomplete
    /// until it is resumed.
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::InfraError | Self::Cancelled)
    }

    /// What the trial adds to a score. It is `None` if the trial is not settled, or has no single
    /// reward.
    pub fn points(self, reward: Option<f64>) -> Option<f64> {
        match self {
            Self::Graded => reward,
            Self::NoReward | Self::SandboxLost => Some(0.0),
            Self::InfraError | Self::Cancelled => None,
        }
    }
}

/// Why the agent stopped. Its work is graded in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AgentStop {
    /// It said that it was done.
    Finished,
    /// It reached its time limit.
    Timeout,
    /// It raised an error or exited unexpectedly.
    Crashed,
    /// It could not be started.
    LoadFailed,
    /// It used more than its container's memory.
    OutOfMemory,
    /// It reached the limit on cost or on model calls.
    Budget,
}

/// The mean of finite numbers, or 0 if there are none. The result always lies between the smallest
/// and the largest, despite rounding and overflow.
pub fn mean(values: impl IntoIterator<Item = f64, IntoIter: Clone>) -> f64 {
    let values = values.into_iter();
    let count = values.clone().count() as f64;
    let Some(min) = values.clone().reduce(f64::min) else { return 0.0 };
    let max = values.clone().fold(min, f64::max);
    let direct = values.clone().sum::<f64>() / count;
    let mean = if direct.is_finite() { direct } else { values.map(|value| value / count).sum() };
    mean.max(min).min(max)
}

/// Averages each task's attempts, and then the tasks. Each trial is its task's name and its points.
/// Returns `None` if any trial has no points.
pub fn score<'a>(trials: impl IntoIterator<Item = (&'a str, Option<f64>)>) -> Option<f64> {
    let mut by_task = BTreeMap::<_, Vec<_>>::new();
    for (task, points) in trials {
        by_task.entry(task).or_default().push(points?);
    }
    (!by_task.is_empty()).then(|| mean(by_task.values().cloned().map(mean)))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_mean_of_equal_rewards_is_that_reward() {
        for reward in [0.1, 0.7, f64::MAX, f64::MIN] {
            assert_eq!(mean([reward; 3]), reward);
        }
    }

    #[test]
    fn tasks_weigh_the_same_and_a_fault_is_never_a_score() {
        assert_eq!(score([("a", Some(1.0)), ("a", Some(0.0)), ("b", Some(1.0))]), Some(0.75));
        assert_eq!(score([("a", Some(1.0)), ("b", Status::NoReward.points(None))]), Some(0.5));
        assert_eq!(score([("a", Some(1.0)), ("b", Status::InfraError.points(None))]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_score_stays_in_range_and_ignores_order(trials in vec(("[a-d]", 0.0..=1.0), 1..20)) {
            let points = || trials.iter().map(|(task, points)| (task.as_str(), Some(*points)));
            let (forwards, backwards) = (score(points()).unwrap(), score(points().rev()).unwrap());
            prop_assert!((0.0..=1.0).contains(&forwards) && (forwards - backwards).abs() < 1e-12);
        }
    }
}
