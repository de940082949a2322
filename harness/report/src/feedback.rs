//! A participant's own logs, for the formats that otherwise hold none.

use std::path::Path;

use drydock_core::transcript::ReadExchanges;
use drydock_core::{JobResults, StoredTrial};

use crate::html::{Detail, details_of};
use crate::outcome::{Outcome, explanation};
use crate::text::{entry_names, lines, paragraphs};

/// How many trials a report for a terminal tells of, and how many lines of each one's log.
const MAX_TRIALS: usize = 20;
const MAX_LINES: usize = 10;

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
