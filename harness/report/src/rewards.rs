//! What reports say about tests that write several numbers.

use std::collections::BTreeMap;

use drydock_core::JobResults;
use drydock_core::text::count;

use crate::sheet::Sheet;
use crate::text::{list_names, score_text};

/// The most keys that get a line or a column of their own. The JSON has them all.
pub const MAX_KEYS: usize = 100;

/// Says what to do, if trials have no single reward or none has the key that the user named.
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
    unused.into_iter().chain(choose).reduce(|a, b| format!("{a} {b}"))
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
