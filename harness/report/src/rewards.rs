//! What reports say about tests that write several numbers.

use std::collections::BTreeMap;

use drydock_core::text::count;
use drydock_core::{JobResults, MEAN_KEY, REWARD, TrialRecord};

use crate::sheet::Sheet;
use crate::text::{list_names, score_text};

/// The most keys that get a line or a column of their own. The JSON has them all.
pub const MAX_KEYS: usize = 100;

/// Says what to do, if trials have no single reward or lack the key that the user named.
pub fn reward_advice(results: &JobResults) -> Option<String> {
    let unused = results.unused_reward_key().map(|key| {
        let written = results.records().flat_map(|record| record.rewards.keys());
        let written = list_names(written.map(String::as_str), 10);
        format!("No trial has the reward key {key:?}; the tests wrote {written}.")
    });
    let lacking = || results.records().filter(|record| record.lacks_single_reward());
    let choose = lacking().next().map(|_| {
        format!(
            "The tests wrote several numbers and no single reward in {} of {}. For a score, pass \
             --reward-key KEY or --reward-key mean to drydock report or drydock run.",
            count(lacking().count(), "trial"),
            list_names(lacking().map(|record| &*record.task), 3),
        )
    });
    unused
        .or_else(|| scored_by_other_key(results))
        .into_iter()
        .chain(choose)
        .reduce(|a, b| format!("{a} {b}"))
}

/// Names the trials that lack the user's key and were scored by another, such as `errors`.
fn scored_by_other_key(results: &JobResults) -> Option<String> {
    let key = results.plan.settings.reward_key.as_deref().filter(|key| *key != MEAN_KEY)?;
    let used_other = |record: &&TrialRecord| {
        let keys = &record.rewards;
        let has_only_others =
            !keys.is_empty() && !keys.contains_key(key) && !keys.contains_key(REWARD);
        has_only_others && record.reward.is_some() && record.reward_txt.is_none()
    };
    let others = || results.records().filter(used_other);
    others().next().filter(|_| results.plan.challenge.is_none()).map(|_| {
        format!(
            "The tests wrote no {key:?} in {} of {}, so {} was scored instead.",
            count(others().count(), "trial"),
            list_names(others().map(|record| &*record.task), 3),
            list_names(others().flat_map(|record| record.rewards.keys()).map(String::as_str), 3),
        )
    })
}

/// Each key's own mean. A challenge has none, as it has no score of its own.
pub fn means(results: &JobResults) -> BTreeMap<String, f64> {
    match results.plan.challenge {
        Some(_) => BTreeMap::new(),
        None => JobResults::reward_means(&results.trials),
    }
}

/// The means to show in place of a score. There are none if every trial has a single reward.
pub fn shown_means(results: &JobResults) -> Vec<(String, f64)> {
    if !results.records().any(|record| record.lacks_single_reward()) {
        return Vec::new();
    }
    means(results).into_iter().take(MAX_KEYS).collect()
}

/// [`shown_means`] as a table.
pub fn sheet(results: &JobResults) -> Sheet {
    let means = shown_means(results);
    Sheet::default().text("reward key", &means, |(key, _)| Some(key.clone())).number(
        "mean",
        &means,
        |(_, mean)| Some(score_text(*mean)),
    )
}
