//! Fuzzes the reward files that a verifier writes.

use std::collections::BTreeMap;

use drydock_core::{MEAN_KEY, RewardRule, Rewards, score};

/// Checks that accepted rewards are finite numbers, that every mean lies between its values, and
/// that rewards read back from JSON unchanged.
///
/// The input is the reward files of a task's steps, with a NUL between them.
pub fn check(input: &[u8]) {
    let mut steps = Vec::new();
    for file in input.split(|byte| *byte == 0).take(8) {
        let text = Rewards::from_files(None, Some(file)).expect("there is a file");
        let json = from_json(file);
        match (&text, &json) {
            (Ok(text), Ok(json)) => assert_eq!(text, json, "a number is the same in both files"),
            (Err(_), Ok(json)) => assert_same_names(file, json),
            (_, Err(cause)) => assert!(cause.len() < 1000, "a cause is short: {cause}"),
        }
        steps.extend(text.or(json));
    }
    let mean = Rewards::mean_of(&steps);
    assert_eq!(mean.is_none(), steps.is_empty());
    let by_mean = RewardRule { key: Some(MEAN_KEY), expected: &[] };
    let mean_of_keys = |rewards| by_mean.of_step(0, rewards).expect("there is a key");
    for rewards in steps.iter().chain(&mean) {
        let named = &rewards.named;
        assert_between(mean_of_keys(rewards), named.values().copied());
        let reward = RewardRule::default().of_step(0, rewards);
        assert!(reward.is_none_or(|reward| named.values().any(|it| *it == reward)));
        assert!(named.values().all(|reward| reward.is_finite()) && rewards.reach(named, None));
        let stored = serde_json::to_vec(named).expect("rewards are JSON");
        assert_eq!(from_json(&stored).as_ref(), Ok(rewards));
    }
    let points = || steps.iter().map(mean_of_keys);
    if let Some(score) = score(["a", "b", "a"].into_iter().cycle().zip(points().map(Some))) {
        assert_between(score, points());
        assert_eq!(serde_json::from_str(&serde_json::json!(score).to_string()).ok(), Some(score));
    }
}

fn from_json(file: &[u8]) -> Result<Rewards, String> {
    Rewards::from_files(Some(file), None).expect("there is a file")
}

fn assert_same_names(file: &[u8], rewards: &Rewards) {
    let text = String::from_utf8_lossy(file);
    let named: BTreeMap<String, serde::de::IgnoredAny> =
        serde_json::from_str(text.trim_start_matches('\u{feff}').trim()).expect("an object");
    assert!(named.keys().eq(rewards.named.keys()), "{rewards:?}");
}

fn assert_between(mean: f64, values: impl Iterator<Item = f64> + Clone) {
    let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max));
    assert!((least..=most).contains(&mean), "{mean:e} is no mean of {least:e} to {most:e}");
}
