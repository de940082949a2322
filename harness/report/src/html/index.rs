//! The data that the page shows when it opens. It is compact, because a large job has tens of
//! thousands of trials.

use drydock_core::text::abridge;
use drydock_core::{JobResults, Row, Standing, StoredTrial, TIE, count_flags, score_digits};
use indexmap::IndexSet;
use jiff::Timestamp;
use serde::Serialize;

use crate::matrix;
use crate::outcome::{Outcome, explanation, reward_range};
use crate::rewards::shown_means;
use crate::screening::{Screened, screened};
use crate::sheet::{headline, ranking_notes};
use crate::summary::{LeaderboardRow, Summary, standings};
use crate::text::{entry_names, flag_names, title};

/// Once there are this many phrases, a new reason is shown only in its trial's detail.
const MAX_PHRASES: usize = 2000;

/// Where the page finds each trial's timeline and logs.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Details {
    /// In the files that `write_details` writes.
    Beside,
    Embedded,
    Withheld,
    /// At the server that sent the page.
    Served,
}

#[derive(Serialize)]
pub struct Index<'a> {
    title: String,
    verdict: String,
    version: &'static str,
    is_batch: bool,
    details: Details,
    /// Some results have not been read yet, so there are no scores to show.
    is_partial: bool,
    started_at: Timestamp,
    model: Option<String>,
    attempts: u32,
    reward_range: [f64; 2],
    /// Each key's mean, if there is no single reward to score.
    reward_means: Vec<(String, f64)>,
    /// How many decimal places a score has.
    score_digits: usize,
    /// How the rows are ranked, in words.
    ranking: Vec<String>,
    task_count: usize,
    /// Each task's name and category, and what the names of its trials begin with.
    tasks: Vec<(&'a str, Option<&'a str>, &'a str)>,
    entries: Vec<&'a str>,
    /// Each row, with its index in `entries`.
    standings: Vec<(Option<usize>, LeaderboardRow)>,
    screening: Vec<Screened<'a>>,
    trials: Vec<Line>,
    /// Texts that many trials share. Each is stored once, and referred to by its index.
    phrases: IndexSet<String>,
}

/// A trial, as `page/job.js` reads it:
///
/// `(entry, task, attempt, phrases, points, seconds, cost, tokens)`
///
/// `phrases` holds four indices in [`Index::phrases`]: the outcome, the flags, the reason, and the
/// part of the folder's name that follows the task's name.
type Line = (usize, usize, u32, [usize; 4], Option<f64>, Option<f64>, Option<f64>, u64);

impl<'a> Index<'a> {
    pub fn of(results: &'a JobResults, details: Details, is_partial: bool) -> Self {
        let plan = &results.plan;
        let mut phrases = IndexSet::new();
        let is_batch = plan.challenge.is_some();
        let rows = match is_batch {
            _ if is_partial => Vec::new(),
            true => standings(results),
            false if plan.is_matrix() => matrix_rows(results),
            false => single_agent(results),
        };
        let trials = results.trials.iter().filter(|trial| !is_partial || trial.record.is_some());
        let tasks = plan.tasks.iter().filter(|_| !results.visibility.hides_tasks);
        Self {
            title: title(results),
            verdict: if is_partial { String::new() } else { headline(results) },
            version: drydock_core::VERSION,
            is_batch,
            details,
            is_partial,
            started_at: plan.started_at,
            model: plan.settings.model.as_ref().filter(|_| !plan.is_matrix()).map(|it| it.label()),
            attempts: plan.attempts,
            reward_range: reward_range(results),
            reward_means: shown_means(results),
            score_digits: score_digits(rows.iter().map(|it| &it.row)),
            ranking: ranking_notes(results, &rows),
            task_count: plan.tasks.len(),
            tasks: tasks
                .map(|it| (&*it.name, it.category.as_deref(), it.name_in_trials()))
                .collect(),
            entries: entry_names(results),
            standings: rows.into_iter().map(|ranked| (ranked.row.entry, ranked)).collect(),
            screening: screened(results),
            trials: trials.map(|trial| line(results, trial, &mut phrases)).collect(),
            phrases,
        }
    }
}

/// A plain job's agent, as a leaderboard of one.
fn single_agent(results: &JobResults) -> Vec<LeaderboardRow> {
    let score = results.score();
    let row_of = |name: &str| LeaderboardRow {
        row: Row {
            participant: name.to_owned(),
            submission: name.to_owned(),
            status: if results.is_complete() { Standing::Scored } else { Standing::Incomplete },
            score,
            flags: count_flags(results.trials.iter().map(|trial| trial.outcome().flags)),
            entry: Some(0),
            ..Row::default()
        },
        summary: Summary::of(results, &results.trials),
    };
    entry_names(results).into_iter().map(row_of).collect()
}

/// A matrix's rows, as a leaderboard. Those with equal scores share a rank.
fn matrix_rows(results: &JobResults) -> Vec<LeaderboardRow> {
    let rows = matrix::rows(results);
    let scores = Vec::from_iter(rows.iter().filter_map(|row| row.score));
    let rank = |score: f64| 1 + scores.iter().filter(|other| **other > score + TIE).count();
    let ranked = |row: matrix::Row| {
        let trials = results.trials_of(row.entry);
        let is_complete = trials.iter().all(StoredTrial::is_settled);
        LeaderboardRow {
            row: Row {
                rank: row.score.map(rank),
                participant: row.name.to_owned(),
                submission: row.name.to_owned(),
                status: if is_complete { Standing::Scored } else { Standing::Incomplete },
                score: row.score,
                too_close_to_next: row.too_close_to_next,
                flags: count_flags(trials.iter().map(|trial| trial.outcome().flags)),
                entry: Some(row.entry),
                ..Row::default()
            },
            summary: row.summary,
        }
    };
    rows.into_iter().map(ranked).collect()
}

fn line(results: &JobResults, trial: &StoredTrial, phrases: &mut IndexSet<String>) -> Line {
    let planned = &trial.planned;
    let record = trial.record.as_ref();
    let reason = abridge(&explanation(trial).unwrap_or_default(), 160);
    let fits = phrases.len() < MAX_PHRASES || phrases.contains(&reason);
    let words = [
        Outcome::of(results, trial).label(),
        &flag_names(record.iter().flat_map(|record| record.flags.keys())),
        if fits { &reason } else { "" },
        planned
            .name
            .strip_prefix(results.plan.tasks[planned.task].name_in_trials())
            .unwrap_or_default(),
    ];
    let usage = record.map(|record| record.usage).unwrap_or_default();
    let phrases = words.map(|phrase| phrases.insert_full(phrase.to_owned()).0);
    let timed = record.filter(|_| !results.visibility.hides_usage);
    let seconds = timed.map(|record| (record.time.seconds() * 10.0).round() / 10.0);
    let cost = usage.cost_usd.map(|cost| (cost * 1e4).round() / 1e4);
    let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
    (planned.entry, planned.task, planned.attempt, phrases, trial.points(), seconds, cost, tokens)
}
