//! Completes one task's record, for `drydock fetch`.

use std::collections::BTreeSet;

use drydock_core::Failure;
use drydock_sandbox::downloads::{Mode, Outcome, Reference};

use super::super::context::Trial;
use super::{
    blame, choose_record, has_access, is_expected_to_download, open_session, record_name,
    references,
};

/// What a task's record holds after it was fetched.
#[derive(Default)]
pub struct Fetched {
    /// How many answers it has.
    pub answers: usize,
    /// Their size.
    pub bytes: u64,
    /// Why its tests may need more than that.
    pub warnings: Vec<String>,
}

/// Completes the record of a trial's task, and checks its files.
pub async fn fetch(trial: &Trial<'_>) -> Result<Fetched, Failure> {
    let mut warnings = Vec::new();
    if !has_access(trial) {
        if trial.task.tests_download() {
            warnings.push(
                "its tests seem to download something, but are set to have no network".into(),
            );
        }
        return Ok(Fetched { warnings, ..Fetched::default() });
    }
    choose_record(trial).await?;
    let session = open_session(trial, |_| Mode::Replaying).await?;
    let runs = references::complete(trial, &session).await?;
    if let Some(run) = references::known_recording(trial).await {
        blame::check_task(trial, &run)?;
    }
    let (answers, bytes) = session.check_files().await?;
    if trial.job.refreshes_records {
        trial.connection.downloads.end_refresh(&record_name(trial))?;
    }

    if let Some(trouble) = runs.iter().find_map(|run| run.first_unrecorded()) {
        warnings.push(format!(
            "its tests could not get {trouble}; the record lacks that, so they may not work \
             offline until a later `drydock fetch` gets it"
        ));
    } else if !session.has_run(Reference::Oracle) && (answers > 0 || is_expected_to_download(trial))
    {
        warnings.push(
            "it has no solution that passes, so what its tests download only for a right answer is \
             not recorded; the solution may need --network public or --reward-key, or --refresh if \
             a server once gave a wrong file"
                .into(),
        );
    }
    let exchanges = runs.iter().flat_map(|run| &run.log.0);
    let forwarded = exchanges.filter(|exchange| exchange.outcome == Outcome::Forwarded);
    let hosts = Vec::from_iter(BTreeSet::from_iter(forwarded.map(|exchange| exchange.host())));
    if !hosts.is_empty() {
        warnings.push(format!(
            "its tests also reach {} for what is not recorded, so they may not work offline; \
             downloads from a host are recorded if --allow-verifier-host names it",
            hosts.join(", ")
        ));
    }
    Ok(Fetched { answers, bytes, warnings })
}
