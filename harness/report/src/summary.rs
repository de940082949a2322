//! The figures that go with a score.

use std::collections::BTreeMap;

use drydock_core::stats::{Interval, pass_at_k, pass_hat_k};
use drydock_core::{CostSource, JobResults, Row, StoredTrial, Usage, leaderboard, mean};
use serde::Serialize;

use crate::outcome::{Outcome, reward_range};

/// One agent's figures. The interval, pass rates and categories are empty until it has a score. The
/// usage is the total so far.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_source: Option<CostSource>,
    /// Some of the usage was reported by the agent, and not measured by the gateway.
    pub usage_is_self_reported: bool,
    pub seconds: f64,
}

/// A row of the leaderboard with its figures.
#[derive(Serialize)]
pub struct LeaderboardRow {
    #[serde(flatten)]
    pub row: Row,
    #[serde(flatten)]
    pub summary: Summary,
}

/// The leaderboard, with each row's figures.
pub fn standings(results: &JobResults) -> Vec<LeaderboardRow> {
    let with_summary = |row: Row| {
        let trials = row.entry.map_or(&[][..], |entry| results.trials_of(entry));
        let summary = match row.score {
            Some(_) => Summary::of(results, trials),
            None => Summary::usage_of(trials),
        };
        LeaderboardRow { row, summary }
    };
    leaderboard(results).into_iter().map(with_summary).collect()
}

/// Groups one agent's trials by task.
pub fn by_task(trials: &[StoredTrial]) -> impl Iterator<Item = &[StoredTrial]> {
    trials.chunk_by(|a, b| a.planned.task == b.planned.task)
}

impl Summary {
    /// The figures of one agent's trials.
    pub fn of(results: &JobResults, trials: &[StoredTrial]) -> Self {
        let mut summary = Self::usage_of(trials);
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
            categories.into_iter().map(|(name, scores)| (name.clone(), mean(scores))).collect();

        let passed = |trial: &&StoredTrial| Outcome::of(results, trial) == Outcome::Passed;
        let count = |task: &[StoredTrial]| (task.len(), task.iter().filter(passed).count());
        let tallies: Vec<_> = by_task(trials).map(count).collect();
        let attempts = tallies.iter().map(|(attempts, _)| *attempts).min().unwrap_or(0);
        // Use the same values of k as Harbor, and also 1 and the number of attempts.
        for k in (1..=attempts).filter(|k| k.is_power_of_two() || k % 5 == 0 || *k == attempts) {
            let any = tallies.iter().map(|&(attempts, passes)| pass_at_k(attempts, passes, k));
            let all = tallies.iter().map(|&(attempts, passes)| pass_hat_k(attempts, passes, k));
            summary.pass_at_k.insert(k, mean(any));
            summary.pass_hat_k.insert(k, mean(all));
        }
        summary
    }

    /// A summary that has only the usage and the time.
    pub fn usage_of(trials: &[StoredTrial]) -> Self {
        let mut usage = Usage::default();
        let mut summary = Self::default();
        for record in trials.iter().filter_map(|trial| trial.record.as_ref()) {
            usage += record.usage;
            summary.seconds += record.time.seconds();
            summary.usage_is_self_reported |=
                record.usage_is_self_reported && record.usage != Usage::default();
        }
        let Usage { input_tokens, cached_tokens, output_tokens, cost_usd, cost_source, .. } = usage;
        Self { input_tokens, cached_tokens, output_tokens, cost_usd, cost_source, ..summary }
    }

    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}
