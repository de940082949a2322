//! Keeps one challenge's job from being graded with two sets of downloads.
//!
//! Between two batches, a record may be refreshed or pruned, or an image rebuilt. The task is then
//! checked again, and its tests must get nothing that they did not get in the job's first check.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use drydock_core::{JobResults, Roster, TrialRecord, digest};
use serde::Deserialize;

use crate::trial::DOWNLOAD_LOG;

/// The URL of each answer that the cache gave, by the answer's fingerprint.
pub type Answers = BTreeMap<String, String>;

/// A line of a trial's log. Only an answer that is in the cache has a hash.
#[derive(Deserialize)]
struct Answer {
    url: String,
    status: u16,
    sha256: String,
}

impl Answer {
    /// Leaves out what differs in every download: a link's signature, and the page that comes with
    /// an error or a redirect.
    fn fingerprint(&self) -> String {
        let Self { url, status, sha256 } = self;
        let address = url.split_once('?').map_or(&**url, |(address, _)| address);
        let body = if *status < 300 { sha256 } else { "" };
        digest::of_bytes(format!("{address} {status} {body}"))[..16].to_owned()
    }
}

/// What the cache gave to a trial's tests.
pub fn answers(job: &JobResults, trial: &TrialRecord) -> Result<Answers> {
    if !trial.downloads.used_record() {
        return Ok(Answers::new());
    }
    let log = fs_err::read_to_string(job.path.join(&trial.name).join(DOWNLOAD_LOG))?;
    let answers = log.lines().flat_map(serde_json::from_str::<Answer>);
    Ok(answers.map(|answer| (answer.fingerprint(), answer.url)).collect())
}

/// Pins each task to the answers of its check. Fails if it is already pinned, and has got a new one.
pub fn pin(roster: &mut Roster, checked: Vec<(&str, Answers)>) -> Result<()> {
    let mut changed = String::new();
    for (task, answers) in checked {
        match roster.downloads.get(task).filter(|pinned| !pinned.is_empty()) {
            Some(pinned) => {
                let new = answers.iter().filter(|(fingerprint, _)| !pinned.contains(*fingerprint));
                if let Some(url) = new.map(|(_, url)| url).min() {
                    changed += &format!("\n  {task}: {url}");
                }
            }
            None if answers.is_empty() => {}
            None => _ = roster.downloads.insert(task.to_owned(), answers.into_keys().collect()),
        }
    }
    ensure!(
        changed.is_empty(),
        "these tasks' tests download other bytes than when this job began, so its scores would not \
         compare; restore the download cache and the images that it had, or score every submission \
         again with another --job-name:{changed}"
    );
    Ok(())
}
