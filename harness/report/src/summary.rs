//! The figures that go with a score.

use std::collections::BTreeMap;

use serde::Serialize;

use super::outcome::{Outcome, reward_range};
use drydock_core::{
    leaderboard::{Row, leaderboard},
    results::{JobResults, StoredTrial},
    score::mean,
    stats::{Interval, Tally},
    usage::Usage,
};

/// One agent's figures. Those of merit are empty while it has no score; usage is summed so far.
#[derive(Default, Serialize)]
pub struct Summary {
    pub interval: Option<Interval>,
    pub pass_at_k: BTreeMap<usize, f64>,
    /// pass^k.
    pub pass_hat_k: BTreeMap<usize, f64>,
    pub categories: BTreeMap<String, f64>,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: Option<f64>,
    /// Some of the usage is the agent's own claim.
    pub usage_is_self_reported: bool,
    pub seconds: f64,
}

/// A row of the leaderboard with its figures.
#[derive(Serialize)]
pub struct Placing {
    #[serde(flatten)]
    pub row: Row,
    #[serde(flatten)]
    pub summary: Summary,
}

pub fn standings(results: &JobResults) -> Vec<Placing> {
    let place = |row: Row| {
        let trials = row.entry.map_or(&[][..], |entry| results.trials_of(entry));
        let summary =
            if row.score.is_some() { Summary::of(results, trials) } else { Summary::spent(trials) };
        Placing { row, summary }
    };
    leaderboard(results).into_iter().map(place).collect()
}

/// One agent's trials, a task at a time.
pub fn by_task(trials: &[StoredTrial]) -> impl Iterator<Item = &[StoredTrial]> {
    trials.chunk_by(|a, b| a.planned.task == b.planned.task)
}

impl Summary {
    /// The figures of one agent's trials.
    pub fn of(results: &JobResults, trials: &[StoredTrial]) -> Self {
        let mut summary = Self::spent(trials);
        let scores: Option<Vec<_>> = by_task(trials).map(|task| results.score_of(task)).collect();
        let Some(scores) = scores else { return summary };
        summary.interval = Interval::of_score(&scores, reward_range(results));

        let mut categories = BTreeMap::<_, Vec<_>>::new();
        for (task, score) in by_task(trials).zip(scores) {
            if let Some(category) = &results.plan.tasks[task[0].planned.task].category {
                categories.entry(category).or_default().push(score);
            }
        }
        summary.categories =
            categories.into_iter().map(|(name, scores)| (name.clone(), mean(&scores))).collect();

        let passed = |trial: &&StoredTrial| Outcome::of(results, trial) == Outcome::Passed;
        let tally = |task: &[StoredTrial]| Tally {
            attempts: task.len(),
            passes: task.iter().filter(passed).count(),
        };
        let tallies: Vec<_> = by_task(trials).map(tally).collect();
        let attempts = tallies.iter().map(|tally| tally.attempts).min().unwrap_or(0);
        // Harbor's values of k, and the two ends.
        for k in (1..=attempts).filter(|k| k.is_power_of_two() || k % 5 == 0 || *k == attempts) {
            let over_tasks = |chance: fn(Tally, usize) -> f64| {
                mean(&tallies.iter().map(|tally| chance(*tally, k)).collect::<Vec<_>>())
            };
            summary.pass_at_k.insert(k, over_tasks(Tally::any_of));
            summary.pass_hat_k.insert(k, over_tasks(Tally::all_of));
        }
        summary
    }

    /// Usage and time alone.
    pub fn spent(trials: &[StoredTrial]) -> Self {
        let (mut usage, mut summary) = (Usage::default(), Self::default());
        for record in trials.iter().filter_map(|trial| trial.record.as_ref()) {
            usage += record.usage;
            summary.seconds += record.time.seconds();
            summary.usage_is_self_reported |=
                record.usage_is_self_reported && record.usage != Usage::default();
        }
        let Usage { input_tokens, cached_tokens, output_tokens, cost_usd, .. } = usage;
        Self { input_tokens, cached_tokens, output_tokens, cost_usd, ..summary }
    }

    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}
