//! Ranks a challenge's submissions. Nothing here does I/O.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use crate::{
    results::{IntakeResult, JobResults, Listing, Roster, Verdict},
    score::AgentStop,
    text::{self, word},
};

/// Scores that are equal on paper can differ in their last bits, by the order of addition.
pub const TIE: f64 = 1e-9;

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub rank: Option<usize>,
    pub participant: String,
    pub submission: String,
    pub status: Standing,
    pub reason: Option<String>,
    pub score: Option<f64>,
    /// Its place among the plan's entries, unless it was rejected.
    #[serde(skip)]
    pub entry: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Scored,
    Held,
    Incomplete,
    Duplicate,
    Disqualified,
    Rejected,
}

/// Each participant's best submission by rank, and then every submission that is not scored.
/// A job that is no challenge has no rows.
pub fn leaderboard(results: &JobResults) -> Vec<Row> {
    let Some(roster) = &results.plan.challenge else { return Vec::new() };
    rank(roster.submissions.iter().map(|listing| judge(results, roster, listing)).collect())
}

impl Roster {
    /// The submission that an entry's trials count for.
    pub fn original(&self, hash: &str) -> Option<&Listing> {
        let identical = || self.submissions.iter().filter(|listing| listing.hash() == Some(hash));
        identical()
            .find(|listing| listing.ruled(Verdict::Disqualified).is_none())
            .or(identical().next())
    }
}

fn judge(results: &JobResults, roster: &Roster, listing: &Listing) -> Row {
    let entry =
        results.plan.entries.iter().position(|entry| Some(entry.hash.as_str()) == listing.hash());
    let trials = entry.map_or(&[][..], |entry| results.trials_of(entry));
    let records = || trials.iter().filter_map(|trial| trial.record.as_ref());
    let score = results.score_of(trials);
    let original = listing.hash().and_then(|hash| roster.original(hash));
    let flagged: Vec<_> = records()
        .flat_map(|record| record.flags.keys())
        .filter(|flag| roster.hold_on.contains(flag))
        .collect();
    let cleared = listing.ruled(Verdict::Cleared);

    let (status, reason) = if let Some(reason) = listing.ruled(Verdict::Disqualified) {
        (Standing::Disqualified, Some(reason.to_owned()))
    } else if let IntakeResult::Rejected(reason) = &listing.admission {
        (Standing::Rejected, Some(reason.clone()))
    } else if let Some(original) =
        original.filter(|original| original.submission != listing.submission)
    {
        (Standing::Duplicate, Some(format!("the same code as {}", original.submission)))
    } else if !flagged.is_empty() && cleared.is_none() {
        let flags: Vec<_> = BTreeSet::from_iter(flagged).into_iter().map(word).collect();
        (Standing::Held, Some(format!("flagged {}; it awaits a ruling", flags.join(", "))))
    } else if score.is_none() {
        let missing = trials.iter().filter(|trial| trial.points().is_none()).count();
        (
            Standing::Incomplete,
            Some(format!("{missing} of {} unfinished", text::count(trials.len(), "trial"))),
        )
    } else if records().all(|record| record.agent_stop == Some(AgentStop::LoadFailed)) {
        (Standing::Scored, Some("the agent does not load".to_owned()))
    } else {
        (Standing::Scored, cleared.map(|reason| format!("cleared: {reason}")))
    };
    let score = score.filter(|_| status != Standing::Disqualified);
    Row {
        rank: None,
        participant: listing.participant.clone(),
        submission: listing.submission.clone(),
        status,
        reason,
        score,
        entry,
    }
}

fn rank(mut rows: Vec<Row>) -> Vec<Row> {
    let points = |row: &Row| {
        row.score
            .filter(|_| row.status == Standing::Scored)
            .map_or(0.0, |score| (score / TIE).round() + 0.0)
    };
    rows.sort_by(|a, b| {
        let by_name = (&a.participant, &a.submission).cmp(&(&b.participant, &b.submission));
        a.status.cmp(&b.status).then(points(b).total_cmp(&points(a))).then(by_name)
    });
    let mut ranked = HashSet::new();
    rows.retain(|row| row.status != Standing::Scored || ranked.insert(row.participant.clone()));
    for place in 0..ranked.len() {
        let tied =
            place.checked_sub(1).filter(|above| points(&rows[*above]) == points(&rows[place]));
        rows[place].rank = tied.map_or(Some(place + 1), |above| rows[above].rank);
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
