//! The evidence that screening has against submissions.

use drydock_core::{Finding, JobResults, Verdict};
use serde::Serialize;

/// A submission in which screening found something.
#[derive(Serialize)]
pub struct Screened<'a> {
    participant: &'a str,
    submission: &'a str,
    /// The organizer's reason, if a ruling has lifted the hold.
    cleared: Option<&'a str>,
    findings: &'a [Finding],
}

/// The submissions that have findings, earliest first. The public form of a job has none.
pub fn screened(results: &JobResults) -> Vec<Screened<'_>> {
    let listings = results.plan.challenge.iter().flat_map(|roster| &roster.submissions);
    let with_findings = listings.filter(|listing| !listing.findings.is_empty());
    with_findings
        .map(|listing| Screened {
            participant: &listing.participant,
            submission: &listing.submission,
            cleared: listing.ruled(Verdict::Cleared),
            findings: &listing.findings,
        })
        .collect()
}
