//! The figures that go with a score.

use std::collections::BTreeMap;

use drydock_core::stats::{Interval, pass_at_k, pass_hat_k};
use drydock_core::{
    CostSource, JobResults, Row, StoredTrial, TrialOutcome, Usage, Visibility, leaderboard, mean,
};
use serde::Serialize;

use crate::outcome::reward_range;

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
    /// Its standing and score.
    #[serde(flatten)]
    pub row: Row,
    /// Its figures.
    #[serde(flatten)]
    pub summary: Summary,
}

/// The leaderboard, with each row's figures.
pub fn standings(results: &JobResults) -> Vec<LeaderboardRow> {
    let Some(contest) = &results.contest else { return Vec::new() };
    let with_summary = |row: Row| {
        let summary = row.entry.map(|entry| {
            let series = contest.scoring_series(&results.plan, entry);
            let tasks = contest.outcomes.by_task(&results.plan, entry, series);
            match row.score {
                Some(_) => Summary::of_tasks(results, &tasks),
                None => Summary::of_usage(tasks.into_iter().flat_map(|(_, attempts)| attempts)),
            }
        });
        LeaderboardRow { row, summary: summary.unwrap_or_default().visible(&results.visibility) }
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
        let of_task = |task: &[StoredTrial]| {
            (task[0].planned.task, task.iter().map(StoredTrial::outcome).collect())
        };
        Self::of_tasks(results, &Vec::from_iter(by_task(trials).map(of_task)))
    }

    /// `tasks` has each task's index, and the attempts at it.
    fn of_tasks(results: &JobResults, tasks: &[(usize, Vec<TrialOutcome>)]) -> Self {
        let mut summary = Self::of_usage(tasks.iter().flat_map(|(_, attempts)| attempts).copied());
        let score = |(_, attempts): &(_, Vec<TrialOutcome>)| {
            Some(mean(attempts.iter().map(|it| it.points).collect::<Option<Vec<_>>>()?))
        };
        let Some(scores) = tasks.iter().map(score).collect::<Option<Vec<_>>>() else {
            return summary;
        };
        let range @ [_, full] = reward_range(results);
        summary.interval = Interval::of_score(&scores, range);

        let mut categories = BTreeMap::<_, Vec<_>>::new();
        for ((task, _), score) in tasks.iter().zip(scores) {
            if let Some(category) = &results.plan.tasks[*task].category {
                categories.entry(category).or_default().push(score);
            }
        }
        summary.categories =
            categories.into_iter().map(|(name, scores)| (name.clone(), mean(scores))).collect();

        let passed = |trial: &&TrialOutcome| trial.is_graded && trial.points >= Some(full);
        let count =
            |(_, task): &(_, Vec<TrialOutcome>)| (task.len(), task.iter().filter(passed).count());
        let tallies: Vec<_> = tasks.iter().map(count).collect();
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
        Self::of_usage(trials.iter().map(StoredTrial::outcome))
    }

    pub fn of_usage(trials: impl Iterator<Item = TrialOutcome>) -> Self {
        let mut usage = Usage::default();
        let mut summary = Self::default();
        for trial in trials.filter(TrialOutcome::is_current) {
            usage += trial.usage;
            summary.seconds += trial.seconds;
            summary.usage_is_self_reported |=
                trial.usage_is_self_reported && trial.usage != Usage::default();
        }
        let Usage { input_tokens, cached_tokens, output_tokens, cost_usd, cost_source, .. } = usage;
        Self { input_tokens, cached_tokens, output_tokens, cost_usd, cost_source, ..summary }
    }

    /// The figures that a report may show.
    fn visible(self, visibility: &Visibility) -> Self {
        let Self { interval, pass_at_k, pass_hat_k, categories, .. } = self;
        match visibility {
            Visibility { hides_tasks: true, .. } => Self { interval, ..Self::default() },
            Visibility { hides_usage: true, .. } => {
                Self { interval, pass_at_k, pass_hat_k, categories, ..Self::default() }
            }
            _ => Self { interval, pass_at_k, pass_hat_k, categories, ..self },
        }
    }

    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}
