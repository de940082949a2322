//! A job of several agents or models: each one's figures, and the tables that compare them.

use std::collections::BTreeMap;

use drydock_core::{JobResults, ModelConfig};
use serde::Serialize;

use crate::compare::{Comparison, Side};
use crate::sheet::{Sheet, lead};
use crate::summary::{Summary, by_task};
use crate::text::{interval_text, score_text};

/// With more rows than this, there is no room for a column each.
const MAX_COLUMNS: usize = 8;

/// One agent with one model.
#[derive(Serialize)]
pub struct Row<'a> {
    pub name: &'a str,
    agent: &'a str,
    model: Option<String>,
    pub score: Option<f64>,
    /// Each key's own mean.
    pub rewards: BTreeMap<String, f64>,
    /// The tasks do not show that it is better than the next row.
    pub too_close_to_next: Option<bool>,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip)]
    pub entry: usize,
}

/// The rows of a matrix, the best first. Any other job has none.
pub fn rows(results: &JobResults) -> Vec<Row<'_>> {
    let plan = &results.plan;
    let row = |entry: usize| {
        let trials = results.trials_of(entry);
        Row {
            name: plan.entries[entry].label(),
            agent: &plan.entries[entry].name,
            model: plan.model_of(entry).map(ModelConfig::label),
            score: results.score_of(trials),
            rewards: JobResults::reward_means(trials),
            too_close_to_next: None,
            summary: Summary::of(results, trials),
            entry,
        }
    };
    let mut rows = Vec::from_iter((0..plan.entries.len()).filter(|_| plan.is_matrix()).map(row));
    let rank = |row: &Row| row.score.unwrap_or(f64::NEG_INFINITY);
    rows.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    let side = |row: &Row| row.score.and_then(|_| Side::of(results, Some(row.name)).ok());
    for next in 1..rows.len() {
        let sides = side(&rows[next - 1]).zip(side(&rows[next]));
        let comparison = sides.and_then(|(a, b)| Comparison::of(a, b).ok());
        rows[next - 1].too_close_to_next = comparison.map(|it| !it.is_better());
    }
    rows
}

/// A line for each row.
pub fn sheet(rows: &[Row], attempts: u32) -> Sheet {
    let summaries = Vec::from_iter(rows.iter().map(|row| &row.summary));
    Sheet::default()
        .text("agent", rows, |row| Some(row.name.to_owned()))
        .text("model", rows, |row| row.model.clone())
        .number("score", rows, |row| row.score.map(score_text))
        .number("95% interval", rows, |row| row.summary.interval.map(interval_text))
        .text("lead", rows, |row| row.too_close_to_next.map(lead))
        .pass_rates(&summaries, attempts)
        .usage(&summaries)
}

/// A line for each task, with each row's score on it.
pub fn sheet_by_task(results: &JobResults, rows: &[Row]) -> Sheet {
    if rows.len() > MAX_COLUMNS {
        return Sheet::default();
    }
    let tasks = Vec::from_iter(results.plan.tasks.iter().enumerate());
    let mut sheet = Sheet::default().text("task", &tasks, |(_, task)| Some(task.name.clone()));
    for row in rows {
        let scores: BTreeMap<_, _> = by_task(results.trials_of(row.entry))
            .filter_map(|trials| Some((trials[0].planned.task, results.score_of(trials)?)))
            .collect();
        sheet =
            sheet.number(row.name, &tasks, |(task, _)| scores.get(task).copied().map(score_text));
    }
    if sheet.columns.len() > 1 { sheet } else { Sheet::default() }
}

/// Explains the column `lead`, if it needs that.
pub fn note(rows: &[Row]) -> String {
    let note =
        "A lead that is too close may be luck: the tasks do not show that it beats the next row.";
    let is_close = rows.iter().any(|row| row.too_close_to_next == Some(true));
    if is_close { note.to_owned() } else { String::new() }
}
