//! What reports call a job and its agents.

use drydock_core::{JobResults, Listing};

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
