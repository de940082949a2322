//! Ranks a challenge's submissions. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use crate::results::{Flag, IntakeResult, JobResults, Listing, Roster, StoredTrial, Verdict};
use crate::score::AgentStop;
use crate::text;

/// Scores closer than this are equal. The order of addition can change the last bits of a sum.
pub const TIE: f64 = 1e-9;

/// One submission on the leaderboard.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// Its rank, from 1. Only a scored submission has one.
    pub rank: Option<usize>,
    /// Who submitted it.
    pub participant: String,
    /// Its path below the submissions folder.
    pub submission: String,
    /// Whether it is ranked, or why not.
    pub status: Standing,
    /// An explanation of the status, for the reader.
    pub reason: Option<String>,
    /// Its score, unless it is unfinished, rejected or disqualified.
    pub score: Option<f64>,
    /// How many of its trials have each flag.
    pub flags: BTreeMap<Flag, usize>,
    /// The names of the trials whose flags hold it.
    pub held_trials: Vec<String>,
    /// Its index among the plan's entries, if its code was run.
    #[serde(skip)]
    pub entry: Option<usize>,
}

/// Whether a submission is ranked, or why not. The leaderboard lists the variants in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    /// It has a score, and is ranked.
    Scored,
    /// Screening found something, or a trial raised a flag in the challenge's `hold_on`. The
    /// organizer has yet to rule.
    Held,
    /// Some of its trials have not finished, or it could not be checked.
    Incomplete,
    /// An earlier submission has the same code.
    Duplicate,
    /// The organizer disqualified it.
    Disqualified,
    /// It broke a rule for submissions, and was not run.
    Rejected,
}

/// Lists each participant's best submission by rank, and then every submission that is not scored.
/// A job that is not a challenge has no rows.
pub fn leaderboard(results: &JobResults) -> Vec<Row> {
    let Some(roster) = &results.plan.challenge else { return Vec::new() };
    rank(roster.submissions.iter().map(|listing| row_of(results, roster, listing)).collect())
}

/// Decides a submission's standing and score. The row has no rank yet.
fn row_of(results: &JobResults, roster: &Roster, listing: &Listing) -> Row {
    let entry = results.plan.entry_of(listing);
    let trials = entry.map_or(&[][..], |entry| results.trials_of(entry));
    let records = || trials.iter().filter_map(|trial| trial.record.as_ref());
    let score = results.score_of(trials);
    let holding_flags = |trial: &StoredTrial| {
        let holds = |flag: &Flag| trial.ruling.is_none() && roster.hold_on.contains(flag);
        Vec::from_iter(flags_of(trial).filter(holds))
    };
    let held_for: BTreeSet<_> = trials.iter().flat_map(holding_flags).collect();
    let mut held_trials = Vec::new();

    let (status, reason) = if let Some(reason) = listing.ruled(Verdict::Disqualified) {
        (Standing::Disqualified, Some(reason.to_owned()))
    } else if let IntakeResult::Rejected(reason) = &listing.admission {
        (Standing::Rejected, Some(reason.clone()))
    } else if let IntakeResult::Unchecked { reason, .. } = &listing.admission {
        (Standing::Incomplete, Some(format!("it could not be checked: {reason}")))
    } else if let Some(original) = listing.hash().and_then(|hash| roster.original(hash))
        && original.submission != listing.submission
    {
        (Standing::Duplicate, Some(format!("the same code as {}", original.submission)))
    } else if listing.is_held_back() {
        (Standing::Held, Some(screening_reason(listing)))
    } else if !held_for.is_empty() && !listing.has_cleared_flags() {
        let flags: Vec<_> = held_for.iter().map(ToString::to_string).collect();
        let held = trials.iter().filter(|trial| !holding_flags(trial).is_empty());
        held_trials.extend(held.map(|trial| trial.planned.name.clone()));
        (Standing::Held, Some(format!("flagged {}; it awaits a ruling", flags.join(", "))))
    } else if score.is_none() {
        let total = text::count(trials.len(), "trial");
        let reason = match trials.iter().filter(|trial| !trial.is_settled()).count() {
            0 => "a trial has no single reward; choose one with --reward-key".to_owned(),
            missing => format!("{missing} of {total} unfinished"),
        };
        (Standing::Incomplete, Some(reason))
    } else if records().all(|record| record.agent_stop == Some(AgentStop::LoadFailed)) {
        (Standing::Scored, Some("the agent does not load".to_owned()))
    } else {
        (Standing::Scored, rulings_reason(listing, trials))
    };
    let score = score.filter(|_| status != Standing::Disqualified);
    let participant = listing.participant.clone();
    let submission = listing.submission.clone();
    let flags = count_flags(trials);
    Row { rank: None, participant, submission, status, reason, score, flags, held_trials, entry }
}

fn flags_of(trial: &StoredTrial) -> impl Iterator<Item = Flag> {
    trial.record.iter().flat_map(|record| record.flags.keys().copied())
}

/// How many of `trials` have each flag.
pub fn count_flags(trials: &[StoredTrial]) -> BTreeMap<Flag, usize> {
    let mut counts = BTreeMap::new();
    for flag in trials.iter().flat_map(flags_of) {
        *counts.entry(flag).or_default() += 1;
    }
    counts
}

/// Why screening holds a submission. In a public report it has no findings to tell of.
fn screening_reason(listing: &Listing) -> String {
    let found = match listing.findings.as_slice() {
        [] => "held by screening".to_owned(),
        [only] => only.summary.clone(),
        [first, rest @ ..] => {
            format!("{}, with {}", first.summary, text::count(rest.len(), "other finding"))
        }
    };
    format!("{found}; it awaits a ruling, and is not run until then")
}

/// What the organizer has ruled on a submission that is ranked, and on its trials.
fn rulings_reason(listing: &Listing, trials: &[StoredTrial]) -> Option<String> {
    let mut counts = BTreeMap::new();
    for ruling in trials.iter().filter_map(|trial| trial.ruling.as_ref()) {
        *counts.entry(format!("{}: {}", ruling.verdict, ruling.reason)).or_default() += 1;
    }
    let on_trials = counts.iter().map(|(what, n)| format!("{} {what}", text::count(*n, "trial")));
    let cleared = listing.ruled(Verdict::Cleared).map(|reason| format!("cleared: {reason}"));
    cleared.into_iter().chain(on_trials).reduce(|a, b| format!("{a}; {b}"))
}

/// Sorts the rows, keeps only each participant's best scored one, and numbers those. Equal scores
/// share a rank: 1, 1, 3.
fn rank(mut rows: Vec<Row>) -> Vec<Row> {
    let points = |row: &Row| match (row.status, row.score) {
        // Adding 0.0 turns -0.0 into 0.0, which `total_cmp` would otherwise tell apart.
        (Standing::Scored, Some(score)) => (score / TIE).round() + 0.0,
        _ => 0.0,
    };
    rows.sort_by(|a, b| {
        let by_name = (&a.participant, &a.submission).cmp(&(&b.participant, &b.submission));
        a.status.cmp(&b.status).then(points(b).total_cmp(&points(a))).then(by_name)
    });
    let mut ranked = HashSet::new();
    rows.retain(|row| row.status != Standing::Scored || ranked.insert(row.participant.clone()));
    for index in 0..ranked.len() {
        let is_tied = index > 0 && points(&rows[index - 1]) == points(&rows[index]);
        rows[index].rank = if is_tied { rows[index - 1].rank } else { Some(index + 1) };
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_of_each_is_ranked_ties_share_and_the_unscored_come_last() {
        let row = |participant: &str, submission: &str, status, score| Row {
            rank: None,
            participant: participant.into(),
            submission: submission.into(),
            status,
            reason: None,
            score: Some(score),
            flags: BTreeMap::new(),
            held_trials: Vec::new(),
            entry: None,
        };
        let rows = rank(vec![
            row("a", "held", Standing::Held, 1.0),
            row("d", "low", Standing::Scored, 0.1),
            row("c", "sum", Standing::Scored, 0.1 + 0.2),
            row("b", "worse", Standing::Scored, 0.2),
            row("b", "best", Standing::Scored, 0.3),
        ]);
        let shown: Vec<_> = rows.iter().map(|row| (row.rank, row.submission.as_str())).collect();
        assert_eq!(shown, [(Some(1), "best"), (Some(1), "sum"), (Some(3), "low"), (None, "held")]);
    }
}
