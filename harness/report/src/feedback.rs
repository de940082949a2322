//! What only a participant's report has: its budget, and its own logs in a terminal.

use std::path::Path;

use drydock_core::transcript::ReadExchanges;
use drydock_core::{JobResults, StoredTrial};
use serde::Serialize;

use crate::html::{Detail, details_of};
use crate::outcome::{Outcome, explanation};
use crate::text::{entry_names, lines, owners, paragraphs};

/// How many trials a report for a terminal tells of, and how many lines of each one's log.
const MAX_TRIALS: usize = 20;
const MAX_LINES: usize = 10;

/// How much of a participant's budget is gone.
#[derive(Serialize)]
pub struct BudgetUse {
    pub used_usd: f64,
    pub limit_usd: f64,
}

impl BudgetUse {
    /// That of the participant whose report this is, if it has a budget and may see its usage.
    pub fn of(results: &JobResults) -> Option<Self> {
        let participant =
            results.visibility.only_for.as_ref().filter(|_| !results.visibility.hides_usage)?;
        let limit_usd = results.plan.challenge.as_ref()?.scoring.participant_usd?;
        let contest = results.contest.as_ref()?;
        let entry = owners(results)
            .iter()
            .position(|it| it.is_some_and(|it| it.participant == *participant))?;
        Some(Self { used_usd: contest.spent_usd[contest.entries[entry].team], limit_usd })
    }
}

/// How each trial ended, with the end of its agent's log. Failures come first. `job` is the job's folder.
pub fn logs(results: &JobResults, job: &Path, read_calls: ReadExchanges) -> String {
    let names = entry_names(results);
    let describe = |(trial, detail): (&StoredTrial, Detail)| {
        let outcome =
            explanation(trial).unwrap_or_else(|| Outcome::of(results, trial).label().to_owned());
        let planned = &trial.planned;
        let heading = format!(
            "{} on {} #{}: {outcome}",
            names[planned.entry],
            results.task_of(trial),
            planned.attempt
        );
        let log = Vec::from_iter(detail.log_lines());
        let end =
            log[log.len().saturating_sub(MAX_LINES)..].iter().map(|line| format!("    {line}"));
        lines([heading].into_iter().chain(end))
    };
    let mut parts =
        Vec::from_iter(details_of(results, job, read_calls).take(MAX_TRIALS).map(describe));
    if !parts.is_empty() {
        parts.push(
            "The HTML and JSON reports have each trial's commands, model calls and log.".to_owned(),
        );
    }
    paragraphs(parts)
}
