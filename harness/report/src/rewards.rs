//! What reports say about tests that write several numbers.

use std::collections::{BTreeMap, BTreeSet};

use drydock_core::text::count;
use drydock_core::{JobResults, MEAN_KEY, MetricValues, REWARD, TrialRecord};

use crate::matrix;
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

/// Each key's own mean. A challenge and a matrix have none, as they have no score of their own.
pub fn means(results: &JobResults) -> BTreeMap<String, f64> {
    if results.plan.challenge.is_some() || results.plan.is_matrix() {
        return BTreeMap::new();
    }
    JobResults::reward_means(&results.trials)
}

/// The means to show in place of a score. There are none if every trial has a single reward.
pub fn shown_means(results: &JobResults) -> Vec<(String, f64)> {
    if !results.records().any(|record| record.lacks_single_reward()) {
        return Vec::new();
    }
    means(results).into_iter().take(MAX_KEYS).collect()
}

/// [`shown_means`] as a table. In a matrix, each of the `rows` that has no score gets a column.
pub fn sheet(results: &JobResults, rows: &[matrix::Row]) -> Sheet {
    if !results.plan.is_matrix() {
        return figures("reward key", &[("mean", shown_means(results).into_iter().collect())]);
    }
    let rows = rows.iter().filter(|row| row.score.is_none());
    figures("reward key", &Vec::from_iter(rows.map(|row| (row.name, row.rewards.clone()))))
}

/// The figures that a job file's `metrics` asked for.
pub fn metrics(results: &JobResults) -> Sheet {
    let MetricValues(values) = results.metrics();
    let heading = |label| if results.plan.is_matrix() { label } else { "value" };
    figures(
        "metric",
        &Vec::from_iter(values.iter().map(|(label, it)| (heading(label), it.clone()))),
    )
}

/// A line for each name that any of the `columns` has a figure for.
fn figures(heading: &str, columns: &[(&str, BTreeMap<String, f64>)]) -> Sheet {
    let names: BTreeSet<_> = columns.iter().flat_map(|(_, figures)| figures.keys()).collect();
    let names = Vec::from_iter(names.into_iter().take(MAX_KEYS));
    let sheet = Sheet::default().text(heading, &names, |name| Some(name.to_string()));
    columns.iter().fold(sheet, |sheet, (heading, figures)| {
        sheet.number(heading, &names, |name| figures.get(*name).copied().map(score_text))
    })
}
