//! Formats numbers and untrusted text for a reader, and names a job and its agents.

use std::collections::{BTreeMap, BTreeSet};

use drydock_core::stats::Interval;
use drydock_core::text::printable;
use drydock_core::{Flag, JobResults, Listing};

/// Untrusted text as one line that is safe to print.
pub fn one_line(untrusted: &str) -> String {
    printable(untrusted).replace(['\n', '\u{2028}', '\u{2029}'], " ")
}

/// A time such as "0.8 s", "42 s", "3 min 5 s" or "2 h 10 min".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1} s"),
        whole @ 10..60 => format!("{whole} s"),
        whole @ 60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// Joins untrusted texts, with each on exactly one line.
pub fn lines(untrusted: impl IntoIterator<Item = String>) -> String {
    untrusted.into_iter().map(|line| one_line(&line)).collect::<Vec<_>>().join("\n")
}

/// Joins the parts that are not empty with blank lines.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// A list such as "a, b, c and 5 more", sorted and without repeats.
pub fn list_names<'a>(names: impl Iterator<Item = &'a str>, most: usize) -> String {
    let names = Vec::from_iter(names.collect::<BTreeSet<_>>());
    match names.split_at_checked(most) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// A score to three decimal places. A huge one gets an exponent, because a reward can be any finite
/// number and could take 300 digits.
pub fn score_text(score: f64) -> String {
    if score.abs() < 1e9 { format!("{score:.3}") } else { format!("{score:.3e}") }
}

pub fn interval_text(interval: Interval) -> String {
    format!("{} to {}", score_text(interval.low), score_text(interval.high))
}

pub fn dollars(cost: f64) -> String {
    if cost < 1.0 { format!("${cost:.4}") } else { format!("${cost:.2}") }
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

/// The challenge's name, or else the job's.
pub fn title(results: &JobResults) -> String {
    results.plan.challenge.as_ref().map_or_else(|| job_name(results), |roster| roster.name.clone())
}

/// The name of the job's folder.
pub fn job_name(results: &JobResults) -> String {
    let path = results.path.canonicalize().unwrap_or_else(|_| results.path.clone());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// For each entry, the submission that its trials count for, if the job is a challenge.
pub fn owners(results: &JobResults) -> Vec<Option<&Listing>> {
    let roster = results.plan.challenge.as_ref();
    results.plan.entries.iter().map(|entry| roster?.original(&entry.hash)).collect()
}

/// What to call each entry.
pub fn entry_names(results: &JobResults) -> Vec<&str> {
    let entries = owners(results).into_iter().zip(&results.plan.entries);
    entries.map(|(owner, entry)| owner.map_or(&*entry.name, |owner| &owner.submission)).collect()
}
