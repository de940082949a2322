//! Ranks a challenge's submissions.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use super::outcomes::{Flags, Series, Slot};
use super::progress::{Contest, EntryProgress, Stage};
use super::stopping::Behind;
use crate::results::{
    Exclusion, Flag, IntakeResult, JobResults, Listing, Plan, Roster, TieBreak, Verdict, Visibility,
};
use crate::{stats, text};

/// Scores closer than this are equal. The order of addition can change the last bits of a sum.
pub const TIE: f64 = 1e-9;

/// One submission on the leaderboard.
#[derive(Clone, Debug, Default, Serialize)]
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
    /// The mean of the trials that it had, if it was stopped early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<f64>,
    /// How many entries its participant has had in this phase.
    pub entries: usize,
    /// Whether the trials cannot tell it from the next ranked row. `None` if there is no such row.
    pub too_close_to_next: Option<bool>,
    /// When it arrived.
    pub arrived_at: Option<Timestamp>,
    /// How many of its trials have each flag.
    pub flags: BTreeMap<Flag, usize>,
    /// The names of the trials whose flags hold it.
    pub held_trials: Vec<String>,
    /// Its index among the plan's entries, if its code was run.
    #[serde(skip)]
    pub entry: Option<usize>,
}

/// Whether a submission is ranked, or why not. The leaderboard lists the variants in this order.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    /// It has a score, and is ranked.
    Scored,
    /// Another entry of its participant did better. Only the participant's own report lists it.
    NotPicked,
    /// Screening found something, or a trial raised a flag in the challenge's `hold_on`. The
    /// organizer has yet to rule.
    Held,
    /// Some of its trials have not finished, or it could not be checked.
    #[default]
    Incomplete,
    /// It fell too far behind for its other trials to matter.
    StoppedEarly,
    /// Its participant's budget did not cover it.
    OverBudget,
    /// An earlier submission has the same code.
    Duplicate,
    /// It arrived after the phase had closed.
    Late,
    /// Its participant had used up that day's entries.
    OverQuota,
    /// The organizer disqualified it.
    Disqualified,
    /// It broke a rule for submissions, and was not run.
    Rejected,
}

impl Standing {
    /// Whether an entry that stands so can go on to a later phase.
    pub fn can_go_on(self) -> bool {
        self < Self::Duplicate
    }
}

/// Lists each participant's best submission by rank, and then every submission that is not scored.
/// A job that is not a challenge has no rows.
pub fn leaderboard(results: &JobResults) -> Vec<Row> {
    if let Some(participant) = &results.visibility.only_for {
        return rows_by_participant(results).remove(participant).unwrap_or_default();
    }
    let mut rows = every_row(results);
    rows.retain(|row| row.status != Standing::NotPicked);
    rows.into_iter().map(|row| row.visible(&results.visibility)).collect()
}

/// Each participant's rows, as its own report has them.
pub fn rows_by_participant(results: &JobResults) -> HashMap<String, Vec<Row>> {
    let mut rows = HashMap::<_, Vec<_>>::new();
    for mut row in every_row(results) {
        // A duplicate's results are those of the original, which may be a rival's.
        if row.status == Standing::Duplicate {
            let reason = Some("the same code as an earlier entry".to_owned());
            row = Row { reason, score: None, flags: BTreeMap::new(), entry: None, ..row };
        }
        rows.entry(row.participant.clone()).or_default().push(row.visible(&results.visibility));
    }
    rows
}

impl Row {
    /// In a hidden phase a row tells nothing of single trials, not even how many have ended. An agent
    /// could spell out its task in when they do.
    fn visible(mut self, visibility: &Visibility) -> Self {
        if visibility.hides_tasks {
            self.flags.clear();
            self.held_trials.clear();
            match self.status {
                Standing::Held => self.reason = Some("it awaits a ruling".to_owned()),
                Standing::Incomplete => self.reason = Some("it is not finished".to_owned()),
                Standing::OverBudget => {
                    self.reason = Some("its participant's budget does not cover it".to_owned());
                }
                _ => {}
            }
        }
        self
    }
}

/// Like [`leaderboard`], with a row for every submission.
pub fn every_row(results: &JobResults) -> Vec<Row> {
    let (Some(roster), Some(contest)) = (&results.plan.challenge, &results.contest) else {
        return Vec::new();
    };
    Board::new(&results.plan, roster, contest).rows()
}

/// How many decimal places show every difference between the ranked scores. It is at least 3.
pub fn score_digits<'a>(rows: impl IntoIterator<Item = &'a Row>) -> usize {
    let ranked = rows.into_iter().filter(|row| row.rank.is_some());
    let scores = Vec::from_iter(ranked.filter_map(|row| row.score));
    let hides_a_gap = |digits: &usize| {
        let looks_equal = |a: f64, b: f64| format!("{a:.digits$}") == format!("{b:.digits$}");
        scores
            .windows(2)
            .any(|it| compare_scores(it[0], it[1]).is_ne() && looks_equal(it[0], it[1]))
    };
    (3..10).find(|digits| !hides_a_gap(digits)).unwrap_or(10)
}

pub(super) fn compare_scores(a: f64, b: f64) -> Ordering {
    // Adding 0.0 turns -0.0 into 0.0, which `total_cmp` would otherwise tell apart.
    let rounded = |score: f64| (score / TIE).round() + 0.0;
    rounded(a).total_cmp(&rounded(b))
}

/// How many trials have each flag, given the flags of each.
pub fn count_flags(trials: impl IntoIterator<Item = Flags>) -> BTreeMap<Flag, usize> {
    let mut counts = BTreeMap::new();
    for flag in trials.into_iter().flat_map(Flags::iter) {
        *counts.entry(flag).or_default() += 1;
    }
    counts
}

pub(super) struct Board<'a> {
    plan: &'a Plan,
    roster: &'a Roster,
    contest: &'a Contest,
    /// The index of each entry, and the submission that it counts for, by the hash of its code.
    entries: HashMap<&'a str, (usize, Option<&'a Listing>)>,
    entries_sent: HashMap<&'a str, usize>,
}

impl<'a> Board<'a> {
    pub fn new(plan: &'a Plan, roster: &'a Roster, contest: &'a Contest) -> Self {
        let owners = roster.owners_of(&plan.entries).into_iter().enumerate();
        let entries = plan.entries.iter().map(|entry| &*entry.hash).zip(owners).collect();
        Self { plan, roster, contest, entries, entries_sent: roster.entries_sent() }
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.roster.submissions.iter().map(|it| self.row(it)));
        self.rank(&mut rows);
        rows
    }

    /// Decides a submission's standing and score. The row has no rank yet.
    fn row(&self, listing: &Listing) -> Row {
        let found = listing.hash().filter(|_| listing.is_in_the_running());
        let mut found = found.and_then(|hash| self.entries.get(hash).copied());
        // If a disqualified submission's code is run, it is run for somebody else.
        if listing.ruled(Verdict::Disqualified).is_some() {
            found.take_if(|(_, owner)| owner.is_some_and(|owner| !std::ptr::eq(owner, listing)));
        }
        let (entry, owner) = found.unzip();
        let Contest { outcomes, .. } = self.contest;
        let series = |entry| self.contest.scoring_series(self.plan, entry);
        let slots = entry.map(|entry| self.contest.all_slots(self.plan, entry)).unwrap_or_default();
        let mut row = Row {
            participant: listing.participant.clone(),
            submission: listing.submission.clone(),
            score: entry.and_then(|entry| outcomes.score(self.plan, entry, series(entry))),
            entries: self.entries_sent.get(&*listing.participant).copied().unwrap_or(0),
            arrived_at: listing.arrived_at,
            flags: count_flags(slots.into_iter().map(|slot| outcomes.get(slot).flags)),
            entry,
            ..Row::default()
        };
        match (self.why_not_run(listing, owner.flatten()), entry) {
            (Some((status, reason)), _) => {
                row.status = status;
                row.reason = Some(reason);
                row.score.take_if(|_| status != Standing::Duplicate);
            }
            (None, Some(entry)) => self.judge(&mut row, listing, entry),
            (None, None) => row.reason = Some("it has not been run".to_owned()),
        }
        row
    }

    /// The standing of a submission that has no trials of its own. `owner` has the credit for its code.
    fn why_not_run(
        &self,
        listing: &Listing,
        owner: Option<&Listing>,
    ) -> Option<(Standing, String)> {
        let owner = owner.or_else(|| self.roster.original(listing.hash()?));
        let original = owner.map(|it| &it.submission).filter(|it| **it != listing.submission);
        Some(if let Some(reason) = listing.ruled(Verdict::Disqualified) {
            (Standing::Disqualified, reason.to_owned())
        } else if let Some(exclusion) = &listing.exclusion {
            let standing = match exclusion {
                Exclusion::Late(_) => Standing::Late,
                Exclusion::OverQuota(_) => Standing::OverQuota,
                Exclusion::CopyOf(_) => Standing::Duplicate,
                Exclusion::HeldIn(_) | Exclusion::TwinOfDisqualified(_) => Standing::Held,
            };
            (standing, exclusion.to_string())
        } else if let IntakeResult::Rejected(reason) = &listing.admission {
            (Standing::Rejected, reason.clone())
        } else if let IntakeResult::Unchecked { reason, .. } = &listing.admission {
            (Standing::Incomplete, format!("it could not be checked: {reason}"))
        } else if let Some(original) = original {
            (Standing::Duplicate, format!("the same code as {original}"))
        } else if listing.is_held_back() {
            (Standing::Held, screening_reason(listing))
        } else {
            return None;
        })
    }

    /// Fills in the standing of a submission that is run.
    fn judge(&self, row: &mut Row, listing: &Listing, entry: usize) {
        let EntryProgress { stage, series, held_for, estimate, is_ranked, .. } =
            self.contest.entries[entry];
        let total = self.contest.slots(self.plan, entry, series).len();
        let missing = self.contest.missing(self.plan, entry, series);
        let trials = match series {
            Series::First => text::count(total, "trial"),
            Series::Second => text::count(total, "scoring trial"),
        };
        (row.status, row.reason) = match stage {
            _ if !held_for.is_empty() => {
                row.held_trials = self.held_trials(entry, held_for);
                let flags = Vec::from_iter(held_for.iter().map(|flag| flag.to_string())).join(", ");
                (Standing::Held, Some(format!("flagged {flags}; it awaits a ruling")))
            }
            _ if is_ranked && row.score.is_some() => {
                (Standing::Scored, self.remark(listing, entry))
            }
            Stage::Stopped(seen, behind) => {
                row.estimate = estimate;
                let aim = match behind {
                    Behind::OwnTeam => "beat its team's best",
                    Behind::PrizePlaces => "reach the prize places",
                };
                let reason =
                    format!("stopped after {seen} of {trials}: it could not plausibly {aim}");
                (Standing::StoppedEarly, Some(reason))
            }
            Stage::OverBudget => {
                let reason =
                    format!("its participant's budget does not cover {missing} of {trials}");
                (Standing::OverBudget, Some(reason))
            }
            _ if missing > 0 => {
                (Standing::Incomplete, Some(format!("{missing} of {trials} unfinished")))
            }
            _ if row.score.is_none() => {
                let reason = "a trial has no single reward; choose one with --reward-key";
                (Standing::Incomplete, Some(reason.to_owned()))
            }
            _ => (Standing::NotPicked, self.does_not_load(entry)),
        };
    }

    fn held_trials(&self, entry: usize, held_for: Flags) -> Vec<String> {
        let mut slots = self.contest.all_slots(self.plan, entry);
        slots.sort();
        let holds = |slot: &Slot| {
            let trial = self.contest.outcomes.get(*slot);
            !trial.is_ruled && !trial.flags.among(held_for).is_empty()
        };
        slots.into_iter().filter(holds).map(|slot| self.plan.planned(slot).name).collect()
    }

    fn does_not_load(&self, entry: usize) -> Option<String> {
        let mut trials = self.contest.outcomes.of_entry(entry).iter().filter(|it| it.is_current());
        trials.all(|trial| trial.failed_to_load).then(|| "the agent does not load".to_owned())
    }

    /// What there is to say about a ranked submission, such as the rulings on it and its trials.
    fn remark(&self, listing: &Listing, entry: usize) -> Option<String> {
        if let Some(remark) = self.does_not_load(entry) {
            return Some(remark);
        }
        let mut counts = BTreeMap::new();
        for slot in self.contest.all_slots(self.plan, entry) {
            if self.contest.outcomes.get(slot).is_ruled
                && let Some(ruling) = self.roster.trial_rulings.get(&self.plan.planned(slot).name)
            {
                *counts.entry(format!("{}: {}", ruling.verdict, ruling.reason)).or_default() += 1;
            }
        }
        let on_trials =
            counts.iter().map(|(what, n)| format!("{} {what}", text::count(*n, "trial")));
        let cleared = listing.ruled(Verdict::Cleared).map(|reason| format!("cleared: {reason}"));
        cleared.into_iter().chain(on_trials).reduce(|a, b| format!("{a}; {b}"))
    }

    /// Sorts the rows, and numbers each participant's best scored one. Rows that neither their scores
    /// nor the tie-break can order share a rank: 1, 1, 3.
    fn rank(&self, rows: &mut [Row]) {
        let sort = |rows: &mut [Row]| {
            rows.sort_by(|a, b| {
                let by_name = (&a.participant, &a.submission).cmp(&(&b.participant, &b.submission));
                a.status.cmp(&b.status).then_with(|| self.compare(a, b)).then(by_name)
            });
        };
        sort(rows);
        let mut ranked = HashSet::new();
        for row in rows.iter_mut().filter(|row| row.status == Standing::Scored) {
            if !ranked.insert(row.participant.clone()) {
                row.status = Standing::NotPicked;
            }
        }
        sort(rows);
        for index in 0..ranked.len() {
            let is_tied = index > 0 && self.compare(&rows[index - 1], &rows[index]).is_eq();
            rows[index].rank = if is_tied { rows[index - 1].rank } else { Some(index + 1) };
            if index + 1 < ranked.len() {
                rows[index].too_close_to_next =
                    Some(!self.is_ahead(&rows[index], &rows[index + 1]));
            }
        }
    }

    /// Orders two rows of the same standing, the better first.
    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        if a.status != Standing::Scored {
            return compare_scores(b.estimate.unwrap_or(0.0), a.estimate.unwrap_or(0.0));
        }
        let by_score = compare_scores(b.score.unwrap_or(0.0), a.score.unwrap_or(0.0));
        by_score.then_with(|| match self.roster.scoring.tie_break {
            TieBreak::Shared => Ordering::Equal,
            // The plan lists its entries in the order of their arrival.
            TieBreak::Earliest => a.entry.cmp(&b.entry),
            TieBreak::Cheapest => compare_scores(self.cost_usd(a), self.cost_usd(b)),
        })
    }

    fn cost_usd(&self, row: &Row) -> f64 {
        let Some(entry) = row.entry else { return 0.0 };
        let slots =
            self.contest.slots(self.plan, entry, self.contest.scoring_series(self.plan, entry));
        let trials = slots.into_iter().map(|slot| self.contest.outcomes.get(slot));
        trials.filter_map(|trial| trial.cost_at_present_usd(self.plan)).sum()
    }

    /// Whether `higher` does better than `lower` on more tasks than luck explains, by the sign test.
    fn is_ahead(&self, higher: &Row, lower: &Row) -> bool {
        let scores = |row: &Row| {
            let series = self.contest.scoring_series(self.plan, row.entry?);
            self.contest.outcomes.task_scores(self.plan, row.entry?, series)
        };
        let (Some(higher), Some(lower)) = (scores(higher), scores(lower)) else { return false };
        let lower: HashMap<_, _> = lower.into_iter().collect();
        let by_task =
            || higher.iter().filter_map(|(task, it)| Some(compare_scores(*it, *lower.get(task)?)));
        let won = by_task().filter(|it| it.is_gt()).count();
        let lost = by_task().filter(|it| it.is_lt()).count();
        won > lost && stats::sign_test(won, lost) < 0.05
    }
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
