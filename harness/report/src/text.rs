//! Formats numbers and untrusted text for a reader, and names a job and its agents.

use std::collections::BTreeMap;

use drydock_core::stats::Interval;
use drydock_core::text::printable;
pub use drydock_core::text::{dollars, duration, list_names};
use drydock_core::{Flag, JobResults, Listing, Roster};

/// Untrusted text as one line that is safe to print.
pub fn one_line(untrusted: &str) -> String {
    printable(untrusted).replace(['\n', '\u{2028}', '\u{2029}'], " ")
}

/// Joins untrusted texts, with each on exactly one line.
pub fn lines(untrusted: impl IntoIterator<Item = String>) -> String {
    untrusted.into_iter().map(|line| one_line(&line)).collect::<Vec<_>>().join("\n")
}

/// Joins the parts that are not empty with blank lines.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// A score to three decimal places. A huge one gets an exponent, because a reward can be any finite
/// number and could take 300 digits.
pub fn score_text(score: f64) -> String {
    score_to(score, 3)
}

/// Like [`score_text`], to this many decimal places.
pub fn score_to(score: f64, digits: usize) -> String {
    if score.abs() < 1e9 { format!("{score:.digits$}") } else { format!("{score:.3e}") }
}

pub fn interval_text(interval: Interval) -> String {
    format!("{} to {}", score_text(interval.low), score_text(interval.high))
}

/// The names of `flags`, separated by spaces.
pub fn flag_names<'a>(flags: impl IntoIterator<Item = &'a Flag>) -> String {
    flags.into_iter().map(Flag::to_string).collect::<Vec<_>>().join(" ")
}

/// Each flag with the number of trials that have it, such as "tampered (2), wrote_tests (1)".
pub fn flag_counts(counts: &BTreeMap<Flag, usize>) -> Option<String> {
    counts
        .iter()
        .map(|(flag, trials)| format!("{flag} ({trials})"))
        .reduce(|a, b| format!("{a}, {b}"))
}

/// The challenge's name with its phase's, or else the job's.
pub fn title(results: &JobResults) -> String {
    match &results.plan.challenge {
        Some(Roster { name, phase: Some(phase), .. }) => format!("{name}: {}", phase.name),
        Some(roster) => roster.name.clone(),
        None => job_name(results),
    }
}

/// The name of the job's folder.
pub fn job_name(results: &JobResults) -> String {
    let path = results.path.canonicalize().unwrap_or_else(|_| results.path.clone());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// For each entry, the submission that its trials count for, if the job is a challenge.
pub fn owners(results: &JobResults) -> Vec<Option<&Listing>> {
    match &results.plan.challenge {
        Some(roster) => roster.owners_of(&results.plan.entries),
        None => vec![None; results.plan.entries.len()],
    }
}

/// What to call each entry. In a participant's report, those of its rivals have no name.
pub fn entry_names(results: &JobResults) -> Vec<&str> {
    let only_for = results.visibility.only_for.as_ref();
    let entries = owners(results).into_iter().zip(&results.plan.entries);
    let name = entries.map(|(owner, entry)| match owner {
        _ if only_for.is_some() && only_for != owner.map(|it| &it.participant) => "",
        Some(owner) => &*owner.submission,
        None => entry.label(),
    });
    name.collect()
}
