//! Picks a trial's one reward from the numbers that its tests wrote.

use super::mean;
use super::rewards::{REWARD, Rewards};

/// The value of `--reward-key` that asks for the mean of all keys.
pub const MEAN_KEY: &str = "mean";

/// How a job picks the reward of a task's trials.
#[derive(Clone, Copy, Default)]
pub struct RewardRule<'a> {
    /// The key that the user named, or [`MEAN_KEY`].
    pub key: Option<&'a str>,
    /// In a challenge, the keys that the tests wrote for the task's solution, in each step. Only
    /// these can be a reward there, so an agent gains nothing by making the tests write others.
    pub expected: &'a [Vec<String>],
}

impl RewardRule<'_> {
    /// The reward of the step at `index`, or `None` if it has no single one.
    pub fn of_step(&self, index: usize, rewards: &Rewards) -> Option<f64> {
        if let Some(expected) = self.expected.get(index) {
            return self.among(expected, rewards);
        }
        let mut values = rewards.named.values().copied();
        let first = values.next()?;
        let only = (rewards.named.len() == 1).then_some(first);
        let all_equal = || values.all(|value| value == first).then_some(first);
        self.asked_for(rewards).or(rewards.get(REWARD)).or(only).or(rewards.text).or_else(all_equal)
    }

    /// The mean reward over the first steps of a task, or `None` if there is no single one.
    pub fn of_steps(&self, steps: &[Rewards]) -> Option<f64> {
        let means = Rewards::mean_of(steps)?;
        if self.expected.is_empty() && steps.len() > 1 {
            // As in Harbor, a step that lacks the key which another step has counts as 0.
            if let Some(reward) = self.asked_for(&means) {
                return Some(reward);
            }
            if means.get(REWARD).is_some() {
                return Some(mean(
                    steps.iter().map(|it| it.get(REWARD).or(it.text).unwrap_or(0.0)),
                ));
            }
        }
        let each = steps.iter().enumerate().map(|(index, step)| self.of_step(index, step));
        each.collect::<Option<Vec<_>>>().map(mean)
    }

    /// Whether tests that write these keys give a single reward whatever their values are. If not,
    /// they give one only while all the values are equal.
    pub fn is_decisive(&self, rewards: &Rewards) -> bool {
        let stated = self.asked_for(rewards).or(rewards.get(REWARD)).or(rewards.text);
        stated.is_some() || rewards.named.len() == 1
    }

    /// The value of the key that the user named, if `rewards` has it.
    pub fn asked_for(&self, rewards: &Rewards) -> Option<f64> {
        match self.key? {
            _ if rewards.named.is_empty() => None,
            MEAN_KEY => Some(mean(rewards.named.values().copied())),
            key => rewards.get(key),
        }
    }

    /// The reward of tests that should have written the keys `expected`.
    fn among(&self, expected: &[String], rewards: &Rewards) -> Option<f64> {
        let stated = rewards.get(REWARD).or(rewards.text);
        match (self.key, expected) {
            (Some(MEAN_KEY), _) => {
                Some(mean(expected.iter().map(|key| rewards.get(key).unwrap_or(0.0))))
            }
            (Some(key), _) if expected.iter().any(|it| it == key) => rewards.get(key),
            (_, [only]) => rewards.get(only).or(stated),
            _ => stated,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Reads "a=1 b=0 txt=1", where `txt` is `reward.txt` beside `reward.json`.
    fn written(pairs: &str) -> Rewards {
        let pairs = pairs.split(' ').map(|pair| pair.split_once('=').unwrap());
        let named = pairs.map(|(key, value)| (key.to_owned(), value.parse().unwrap())).collect();
        let mut rewards = Rewards { named, text: None };
        rewards.text = rewards.named.remove("txt");
        rewards
    }

    /// The reward of the steps in `steps`, which are separated by commas, as are their `expected` keys.
    fn reward(key: Option<&str>, expected: &str, steps: &str) -> Option<f64> {
        let keys = |step: &str| step.split(' ').map(str::to_owned).collect();
        let expected: Vec<_> = expected.split_terminator(", ").map(keys).collect();
        let steps: Vec<_> = steps.split(", ").map(written).collect();
        RewardRule { key, expected: &expected }.of_steps(&steps)
    }

    #[test]
    fn the_reward_is_the_first_that_exists() {
        for (key, steps, wanted) in [
            (Some("a"), "a=0.1 reward=0.2 txt=0.3", Some(0.1)),
            (Some("mean"), "a=1 reward=0 mean=0.5 b=0.5 txt=0.3", Some(0.5)),
            (Some("absent"), "a=0.1 reward=0.2 txt=0.3", Some(0.2)),
            (None, "a=0.1 txt=0.3", Some(0.1)),
            (None, "a=0.1 b=0.1 txt=0.3", Some(0.3)),
            (None, "a=0.1 b=0.1", Some(0.1)),
            (None, "a=1 b=0", None),
            (Some("absent"), "a=1 b=0", None),
        ] {
            assert_eq!(reward(key, "", steps), wanted, "{key:?} of {steps}");
        }
    }

    #[test]
    fn steps_combine_only_related_keys() {
        for (key, steps, wanted) in [
            (None, "a=1, b=1", Some(1.0)),
            (None, "a=1 b=0 txt=1, a=0 b=1 txt=0", Some(0.5)),
            (None, "reward=1, a=1 b=0 txt=1", Some(1.0)),
            (None, "reward=1, a=1", Some(0.5)),
            (None, "a=1 b=0, a=0 b=1", None),
            (Some("a"), "a=1 b=0, b=1 c=0", Some(0.5)),
        ] {
            assert_eq!(reward(key, "", steps), wanted, "{key:?} of {steps}");
        }
    }

    #[test]
    fn in_a_challenge_only_the_solution_s_keys_count() {
        for (key, expected, steps, wanted) in [
            (None, "score", "errors=1", None),
            (None, "score", "score=0.5 errors=1", Some(0.5)),
            (None, "score", "reward=0.5", Some(0.5)),
            (None, "solved ran", "ran=1 other=1", None),
            (None, "solved ran", "ran=1 txt=0", Some(0.0)),
            (Some("strict"), "strict reward", "reward=1", None),
            (Some("strict"), "reward", "strict=1 reward=0", Some(0.0)),
            (Some("mean"), "a b", "a=1 c=1 d=1", Some(0.5)),
            (None, "a, b", "a=1, a=1 b=0", Some(0.5)),
        ] {
            assert_eq!(reward(key, expected, steps), wanted, "{key:?} of {steps} for {expected}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn without_mean_a_reward_is_a_number_that_the_tests_wrote(
            named in btree_map("[abc]|reward", 0.0..1.0, 1..4),
            text in proptest::option::of(0.0..1.0),
            key in proptest::option::of("[a-d]"),
        ) {
            let rewards = Rewards { named, text };
            let rule = RewardRule { key: key.as_deref(), expected: &[] };
            match rule.of_step(0, &rewards) {
                Some(reward) => prop_assert!(rewards.named.values().chain(&text).any(|it| *it == reward)),
                None => prop_assert!(!rule.is_decisive(&rewards)),
            }
        }
    }
}
