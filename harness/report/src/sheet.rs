//! The tables and sentences that several formats share. Their text is not yet escaped.

use std::collections::BTreeMap;

use drydock_core::text::count;
use drydock_core::{JobResults, Spending, StoredTrial, TieBreak, score_digits};

use crate::feedback::BudgetUse;
use crate::outcome::{Outcome, failures};
use crate::rewards::reward_advice;
use crate::summary::{LeaderboardRow, Summary, by_task};
use crate::text::{
    dollars, duration, entry_names, flag_counts, interval_text, list_names, score_text, score_to,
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

    /// pass@k and pass^k, if there are several attempts.
    pub fn pass_rates(self, summaries: &[&Summary], attempts: u32) -> Self {
        let k @ 2.. = attempts as usize else { return self };
        let at_k = |by_k: &BTreeMap<usize, f64>| by_k.get(&k).copied().map(score_text);
        self.number(&format!("pass@{k}"), summaries, |it| at_k(&it.pass_at_k)).number(
            &format!("pass^{k}"),
            summaries,
            |it| at_k(&it.pass_hat_k),
        )
    }

    pub fn usage(self, summaries: &[&Summary]) -> Self {
        self.number("tokens", summaries, |it| (it.tokens() > 0).then(|| it.tokens().to_string()))
            .number("cost", summaries, |it| it.cost_usd.map(dollars))
            .number("time", summaries, |it| (it.seconds > 0.0).then(|| duration(it.seconds)))
    }
}

/// A cell of the column `lead`.
pub fn lead(is_too_close: bool) -> String {
    if is_too_close { "too close" } else { "clear" }.to_owned()
}

pub fn leaderboard(standings: &[LeaderboardRow], attempts: u32) -> Sheet {
    let digits = score_digits(standings.iter().map(|it| &it.row));
    let sheet = Sheet::default()
        .number("rank", standings, |it| Some(it.row.rank?.to_string()))
        .text("participant", standings, |it| Some(it.row.participant.clone()))
        .text("submission", standings, |it| {
            (it.row.submission != it.row.participant).then(|| it.row.submission.clone())
        })
        .number("score", standings, |it| it.row.score.map(|it| score_to(it, digits)))
        .number("so far", standings, |it| it.row.estimate.map(score_text))
        .number("95% interval", standings, |it| it.summary.interval.map(interval_text))
        .text("lead", standings, |it| it.row.too_close_to_next.map(lead))
        .number("entries", standings, |it| {
            (it.row.entries > 0).then(|| it.row.entries.to_string())
        });
    let summaries: Vec<_> = standings.iter().map(|ranked| &ranked.summary).collect();
    let sheet = sheet.pass_rates(&summaries, attempts);
    let status = |it: &LeaderboardRow| it.row.rank.is_none().then(|| it.row.status.to_string());
    let flags = |it: &LeaderboardRow| flag_counts(&it.row.flags);
    sheet.usage(&summaries).text("flags", standings, flags).text("status", standings, status)
}

/// The rules of ranking that a reader of these `standings` needs, a sentence each.
pub fn ranking_notes(results: &JobResults, standings: &[LeaderboardRow]) -> Vec<String> {
    let Some(roster) = &results.plan.challenge else { return Vec::new() };
    let tie_break = match roster.scoring.tie_break {
        TieBreak::Shared => "Equal scores share a rank.",
        TieBreak::Earliest => "Of equal scores, the entry that arrived first is ahead.",
        TieBreak::Cheapest => "Of equal scores, the entry that cost less is ahead.",
    };
    let is_close = standings.iter().any(|it| it.row.too_close_to_next == Some(true));
    let lead =
        "A lead that is too close may be luck: the tasks do not show that it beats the next rank.";
    let has_picks = roster.submissions.iter().any(|listing| listing.is_contested);
    let picks =
        "Of a team's several entries, one set of trials picks the best and another scores it.";
    let notes = [Some(tie_break), is_close.then_some(lead), has_picks.then_some(picks)];
    notes.into_iter().flatten().map(str::to_owned).collect()
}

/// The trials of a job that is not a challenge.
pub fn trials(results: &JobResults) -> Sheet {
    let by_trial = results.trials.len() <= MAX_TRIAL_LINES;
    let all = &results.trials;
    let lines: Vec<_> = if by_trial { all.chunks(1).collect() } else { by_task(all).collect() };
    let spent: Vec<_> = lines.iter().map(|trials| Summary::usage_of(trials)).collect();
    Sheet::default()
        .text("task", &lines, |trials| Some(results.task_of(&trials[0]).to_owned()))
        .number("attempt", &lines, |trials| {
            (by_trial && results.plan.attempts > 1).then(|| trials[0].planned.attempt.to_string())
        })
        .number("reward", &lines, |trials| results.score_of(trials).map(score_text))
        .usage(&spent.iter().collect::<Vec<_>>())
        .text("outcome", &lines, |trials| Some(outcomes(results, trials)))
}

/// A text such as "passed", or "3 passed, 2 tests failed".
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
    let causes = failures(results);
    let entries = entry_names(results);
    let has_several_agents = results.plan.challenge.is_some() || results.plan.is_matrix();
    let name = |trial: &&StoredTrial| {
        if has_several_agents { entries[trial.planned.entry] } else { results.task_of(trial) }
    };
    Sheet::default()
        .text("failure", &causes, |(cause, _)| Some(cause.label().to_owned()))
        .number("trials", &causes, |(_, trials)| Some(trials.len().to_string()))
        .text("in", &causes, |(_, trials)| Some(list_names(trials.iter().map(name), 3)))
}

/// Sums up the job in a few sentences.
pub fn headline(results: &JobResults) -> String {
    let retries = results.records().filter(|record| record.retries > 0).count();
    let retries =
        (retries > 0).then(|| format!("{} ran again after a fault.", count(retries, "trial")));
    let source = results.cost_source().map(|it| format!("Costs come from {}.", it.phrase()));
    let budget = BudgetUse::of(results).map(|it| {
        format!("{} of its budget of {} is used.", dollars(it.used_usd), dollars(it.limit_usd))
    });
    let remarks = [
        budget,
        source,
        reward_advice(results),
        call_failures(results),
        retries,
        omissions(results),
    ];
    Vec::from_iter([verdict(results)].into_iter().chain(remarks.into_iter().flatten())).join(" ")
}

fn omissions(results: &JobResults) -> Option<String> {
    if results.visibility.hides_tasks {
        return Some("The tasks of this phase, and the results by task, are hidden.".to_owned());
    }
    let listed = count(results.trials.len(), "trial");
    results.is_abridged.then(|| {
        format!("Only this batch's {listed} can be looked at here; `drydock report` has them all.")
    })
}

/// Such as "Model calls: 12 retried, 1 failed; agents got 34 s back for waiting."
fn call_failures(results: &JobResults) -> Option<String> {
    let all = || results.records().map(|record| &record.call_failures);
    let counts = [
        (all().map(|it| it.retried).sum::<u64>(), "retried"),
        (all().map(|it| it.failed).sum(), "failed"),
        (all().map(|it| it.refused).sum(), "refused by drydock"),
    ];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"));
    let counts = counts.reduce(|a, b| format!("{a}, {b}"))?;
    let waited: f64 = all().map(|it| it.waited_seconds).sum();
    let waited =
        (waited >= 1.0).then(|| format!("; agents got {} back for waiting", duration(waited)));
    Some(format!("Model calls: {counts}{}.", waited.unwrap_or_default()))
}

fn cost(results: &JobResults) -> Option<String> {
    if results.visibility.hides_usage {
        return None;
    }
    let Some(Spending { spent_usd, estimated_usd }) = results.spending() else {
        return results.cost_usd().map(|cost| format!(", {} spent when recorded", dollars(cost)));
    };
    let estimated =
        (estimated_usd > 0.0).then(|| format!(" ({} of it estimated)", dollars(estimated_usd)));
    Some(format!(", {} spent{}", dollars(spent_usd), estimated.unwrap_or_default()))
}

fn verdict(results: &JobResults) -> String {
    if results.visibility.only_for.is_some() {
        let state = if results.is_complete() { "is up to date" } else { "is not final" };
        return format!("The ranking {state}.");
    }
    let trials = count(results.count_trials(), "trial");
    let cost = cost(results).unwrap_or_default();
    let missing = results.count_unfinished();
    let Some(score) = results.score() else {
        return match &results.plan.challenge {
            Some(_) if results.plan.unchecked() > 0 => {
                let unchecked = count(results.plan.unchecked(), "submission");
                format!("The ranking is not final: {unchecked} could not be checked{cost}.")
            }
            Some(roster) if missing == 0 => {
                let submissions = count(roster.submissions.len(), "submission");
                format!("Judged {submissions} in {trials}{cost}.")
            }
            Some(_) => format!("The ranking is not final: {missing} of {trials} unfinished{cost}."),
            None if missing == 0 && results.plan.is_matrix() => {
                format!(
                    "Compared {} in {trials}{cost}.",
                    count(results.plan.entries.len(), "agent")
                )
            }
            None if missing == 0 => format!("No score over {trials}{cost}."),
            None => format!("No score yet: {missing} of {trials} unfinished{cost}."),
        };
    };
    let Summary { interval, pass_at_k, pass_hat_k, .. } = Summary::of(results, &results.trials);
    let mut sentences = format!("Score {} over {trials}{cost}.", score_text(score));
    if let Some(interval) = interval.filter(|_| results.plan.tasks.len() > 1) {
        sentences += &format!(" 95% interval {}.", interval_text(interval));
    }
    if let Some((k @ 2.., any)) = pass_at_k.last_key_value() {
        sentences += &format!(" pass@{k} {any:.3}, pass^{k} {:.3}.", pass_hat_k[k]);
    }
    sentences
}
