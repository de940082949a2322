//! The tables and sentences that several formats share. Their text is not yet escaped.

use std::collections::BTreeSet;

use super::{
    duration, entry_names,
    outcome::{Outcome, failures},
    summary::{Placing, Summary, by_task},
    word,
};
use drydock_core::{
    results::{JobResults, StoredTrial},
    stats::Interval,
    text::count,
};

/// With more trials than this, a job is shown a task to a line.
const MAX_TRIAL_LINES: usize = 40;

/// A table, without the columns that would be empty.
#[derive(Default)]
pub struct Sheet {
    pub columns: Vec<Column>,
}

pub struct Column {
    pub heading: String,
    pub is_numeric: bool,
    cells: Vec<Option<String>>,
}

impl Sheet {
    pub fn text<T>(self, heading: &str, rows: &[T], cell: impl Fn(&T) -> Option<String>) -> Self {
        self.with(heading, false, rows.iter().map(cell).collect())
    }

    pub fn number<T>(self, heading: &str, rows: &[T], cell: impl Fn(&T) -> Option<String>) -> Self {
        self.with(heading, true, rows.iter().map(cell).collect())
    }

    fn with(mut self, heading: &str, is_numeric: bool, cells: Vec<Option<String>>) -> Self {
        if cells.iter().any(Option::is_some) {
            self.columns.push(Column { heading: heading.to_owned(), is_numeric, cells });
        }
        self
    }

    pub fn rows(&self) -> impl Iterator<Item = impl Iterator<Item = &str>> {
        let height = self.columns.first().map_or(0, |column| column.cells.len());
        (0..height).map(|row| {
            self.columns.iter().map(move |column| {
                column.cells[row].as_deref().unwrap_or(if column.is_numeric { "-" } else { "" })
            })
        })
    }

    fn spending(self, summaries: &[&Summary]) -> Self {
        self.number("tokens", summaries, |it| (it.tokens() > 0).then(|| it.tokens().to_string()))
            .number("cost", summaries, |it| it.cost_usd.map(dollars))
            .number("time", summaries, |it| (it.seconds > 0.0).then(|| duration(it.seconds)))
    }
}

pub fn leaderboard(standings: &[Placing], attempts: u32) -> Sheet {
    let mut sheet = Sheet::default()
        .number("rank", standings, |it| Some(it.row.rank?.to_string()))
        .text("participant", standings, |it| Some(it.row.participant.clone()))
        .text("submission", standings, |it| {
            (it.row.submission != it.row.participant).then(|| it.row.submission.clone())
        })
        .number("score", standings, |it| it.row.score.map(figure))
        .number("95% interval", standings, |it| it.summary.interval.map(bounds));
    let summaries: Vec<_> = standings.iter().map(|placing| &placing.summary).collect();
    if let k @ 2.. = attempts as usize {
        sheet = sheet
            .number(&format!("pass@{k}"), &summaries, |it| {
                it.pass_at_k.get(&k).copied().map(figure)
            })
            .number(&format!("pass^{k}"), &summaries, |it| {
                it.pass_hat_k.get(&k).copied().map(figure)
            });
    }
    sheet
        .spending(&summaries)
        .text("status", standings, |it| it.row.rank.is_none().then(|| word(it.row.status)))
}

/// The trials of a job that is no challenge.
pub fn trials(results: &JobResults) -> Sheet {
    let each = results.trials.len() <= MAX_TRIAL_LINES;
    let lines: Vec<&[StoredTrial]> =
        if each { results.trials.chunks(1).collect() } else { by_task(&results.trials).collect() };
    let spent: Vec<_> = lines.iter().map(|trials| Summary::spent(trials)).collect();
    Sheet::default()
        .text("task", &lines, |trials| Some(results.task_of(&trials[0]).to_owned()))
        .number("attempt", &lines, |trials| {
            (each && results.plan.attempts > 1).then(|| trials[0].planned.attempt.to_string())
        })
        .number("reward", &lines, |trials| results.score_of(trials).map(figure))
        .spending(&spent.iter().collect::<Vec<_>>())
        .text("outcome", &lines, |trials| Some(outcomes(results, trials)))
}

/// "passed", or "3 passed, 2 tests failed".
fn outcomes(results: &JobResults, trials: &[StoredTrial]) -> String {
    let mut all: Vec<_> = trials.iter().map(|trial| Outcome::of(results, trial)).collect();
    all.sort();
    let counted = all.chunk_by(PartialEq::eq).map(|same| match trials {
        [_] => same[0].label().to_owned(),
        _ => format!("{} {}", same.len(), same[0].label()),
    });
    counted.collect::<Vec<_>>().join(", ")
}

/// Failures by cause, and which submissions or tasks had them.
pub fn causes(results: &JobResults) -> Sheet {
    let (causes, entries) = (failures(results), entry_names(results));
    let name = |trial: &&StoredTrial| match results.plan.challenge {
        Some(_) => entries[trial.planned.entry],
        None => results.task_of(trial),
    };
    Sheet::default()
        .text("failure", &causes, |(cause, _)| Some(cause.label().to_owned()))
        .number("trials", &causes, |(_, trials)| Some(trials.len().to_string()))
        .text("in", &causes, |(_, trials)| Some(some_of(trials.iter().map(name), 3)))
}

/// "a, b, c and 5 more", without repeats.
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>, most: usize) -> String {
    let names = Vec::from_iter(names.collect::<BTreeSet<_>>());
    match names.split_at_checked(most) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// The job in a sentence or two.
pub fn verdict(results: &JobResults) -> String {
    let trials = count(results.trials.len(), "trial");
    let cost =
        results.cost_usd().map(|cost| format!(", {} spent", dollars(cost))).unwrap_or_default();
    let missing = results.trials.iter().filter(|trial| trial.points().is_none()).count();
    let Some(score) = results.score() else {
        return match &results.plan.challenge {
            Some(roster) if missing == 0 => {
                format!(
                    "Judged {} in {trials}{cost}.",
                    count(roster.submissions.len(), "submission")
                )
            }
            Some(_) => format!("The ranking is not final: {missing} of {trials} unfinished{cost}."),
            None => format!("No score yet: {missing} of {trials} unfinished{cost}."),
        };
    };
    let Summary { interval, pass_at_k, pass_hat_k, .. } = Summary::of(results, &results.trials);
    let interval = interval.filter(|_| results.plan.tasks.len() > 1);
    let interval = interval.map(|it| format!(" 95% interval {}.", bounds(it))).unwrap_or_default();
    let passes = pass_at_k.last_key_value().filter(|(k, _)| **k > 1);
    let passes =
        passes.map(|(k, any)| format!(" pass@{k} {any:.3}, pass^{k} {:.3}.", pass_hat_k[k]));
    format!("Score {} over {trials}{cost}.{interval}{}", figure(score), passes.unwrap_or_default())
}

/// A score to three places. A reward can be any finite number, which would take 300 digits.
pub fn figure(score: f64) -> String {
    if score.abs() < 1e9 { format!("{score:.3}") } else { format!("{score:.3e}") }
}

pub fn bounds(interval: Interval) -> String {
    format!("{} to {}", figure(interval.low), figure(interval.high))
}

fn dollars(cost: f64) -> String {
    if cost < 1.0 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}
