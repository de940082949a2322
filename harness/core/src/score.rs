//! Rewards, outcomes and scores. Nothing here does I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strum::Display;

use crate::text;

/// How a trial ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// The verifier wrote a valid reward.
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
    /// What the trial adds to a score. `None` means that the trial must run again, so the job is
    /// incomplete until it is resumed.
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

/// A verifier's rewards by name: at least one, and all finite.
#[derive(Clone, Debug, PartialEq)]
pub struct Rewards(BTreeMap<String, f64>);

impl Rewards {
    /// Reads `reward.txt`: one number.
    pub fn from_text(content: &[u8]) -> Result<Self, String> {
        let content = trimmed(content)?;
        let reward = content.parse().ok().filter(|reward: &f64| reward.is_finite());
        let shown = text::shorten(&content, 40);
        reward.map(Self::single).ok_or(format!("holds {shown:?}, which is not a finite number"))
    }

    /// Reads `reward.json`: an object of numbers, or one number.
    pub fn from_json(content: &[u8]) -> Result<Self, String> {
        let content = trimmed(content)?;
        let not_json = |error| format!("is not JSON: {error}");
        let whole = serde_json::from_str::<&RawValue>(&content).map_err(not_json)?.get();
        if !whole.starts_with('{') {
            let reward = serde_json::from_str(whole).map_err(|_| "is not an object of numbers")?;
            return Ok(Self::single(reward));
        }
        let named: BTreeMap<String, &RawValue> = serde_json::from_str(whole).map_err(not_json)?;
        if named.is_empty() {
            return Err("holds no reward".into());
        }
        let number = |(name, value): (String, &RawValue)| {
            let shown = || text::shorten(&name, 40);
            // serde_json treats such a key specially, so the stored result might not be readable.
            if name.starts_with("$serde_json::") {
                return Err(format!("uses the reserved name {:?}", shown()));
            }
            let from_bool = |_| serde_json::from_str::<bool>(value.get()).map(f64::from);
            match serde_json::from_str(value.get()).or_else(from_bool) {
                Ok(reward) => Ok((name, reward)),
                Err(_) => Err(format!("gives {:?} a value that is not a number", shown())),
            }
        };
        named.into_iter().map(number).collect::<Result<_, _>>().map(Self)
    }

    fn single(reward: f64) -> Self {
        Self(BTreeMap::from([("reward".to_owned(), reward)]))
    }

    /// The reward named `reward` or, if there is none, the mean of all of them.
    pub fn overall(&self) -> f64 {
        self.0.get("reward").copied().unwrap_or_else(|| mean(self.0.values().copied()))
    }

    /// The mean of each named reward over `steps`. A step that lacks a name counts as 0 for it.
    /// Returns `None` if there are no steps.
    pub fn mean_of(steps: &[Self]) -> Option<Self> {
        let mean_of = |name| mean(steps.iter().map(|step| *step.0.get(name).unwrap_or(&0.0)));
        let names = steps.iter().flat_map(|step| step.0.keys());
        let named = names.map(|name| (name.clone(), mean_of(name)));
        (!steps.is_empty()).then(|| Self(named.collect()))
    }

    /// Whether, for each named threshold, the reward of that name is at least as high.
    pub fn reach(&self, thresholds: &BTreeMap<String, f64>) -> bool {
        thresholds.iter().all(|(name, min)| self.0.get(name).is_some_and(|reward| reward >= min))
    }

    /// The rewards by name.
    pub fn into_named(self) -> BTreeMap<String, f64> {
        self.0
    }
}

fn trimmed(content: &[u8]) -> Result<String, String> {
    let content = String::from_utf8_lossy(content).trim_start_matches('\u{feff}').trim().to_owned();
    if content.is_empty() { Err("is empty".into()) } else { Ok(content) }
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
    fn a_reward_is_a_finite_number() {
        let text = |content: &str| Rewards::from_text(content.as_bytes()).map(|it| it.overall());
        assert_eq!(text("\u{feff} 0.5\r\n"), Ok(0.5));
        for invalid in ["1abc", "nan", "inf", "1e999", "", " \n", "1\n1", "0,5"] {
            assert!(text(invalid).is_err(), "{invalid:?}");
        }
    }

    #[test]
    fn of_several_rewards_the_one_named_reward_wins_over_the_mean() {
        let json = |content: &str| Rewards::from_json(content.as_bytes()).map(|it| it.overall());
        assert_eq!(json(r#"{"a": 1, "reward": 0.25}"#), Ok(0.25));
        assert_eq!(json(r#"{"a": 1, "b": 0, "c": true, "d": 0}"#), Ok(0.5));
        assert_eq!(json(r#"{"a": 1e308, "b": 1e308}"#), Ok(1e308));
        for invalid in
            ["{}", "[1]", r#"{"a": "1"}"#, r#"{"a": NaN}"#, r#"{"reward": 1, "b": null}"#]
        {
            assert!(json(invalid).is_err(), "{invalid}");
        }
    }

    #[test]
    fn serde_json_s_reserved_names_are_refused() {
        let json = |content: &str| Rewards::from_json(content.as_bytes());
        let reserved = r#"uses the reserved name "$serde_json::private::RawValue""#;
        assert_eq!(json(r#"{"a": 1, "$serde_json::private::RawValue": 1}"#), Err(reserved.into()));
        let disguised = r#"{"$serde_json::private::RawValue": "1"}"#;
        assert!(json(disguised).is_err() && json(&format!(r#"{{"a": {disguised}}}"#)).is_err());
    }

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
        fn whatever_parses_is_finite(content in r#"(\{"[ar]":)?[-+0-9.einfa]{0,8}\}?"#) {
            for rewards in [Rewards::from_text(content.as_bytes()), Rewards::from_json(content.as_bytes())] {
                prop_assert!(rewards.map_or(true, |rewards| rewards.overall().is_finite()));
            }
        }

        #[test]
        fn a_score_stays_in_range_and_ignores_order(trials in vec(("[a-d]", 0.0..=1.0), 1..20)) {
            let points = || trials.iter().map(|(task, points)| (task.as_str(), Some(*points)));
            let (forwards, backwards) = (score(points()).unwrap(), score(points().rev()).unwrap());
            prop_assert!((0.0..=1.0).contains(&forwards) && (forwards - backwards).abs() < 1e-12);
        }
    }
}
