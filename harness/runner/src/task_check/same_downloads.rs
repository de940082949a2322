//! Keeps one challenge's job from being graded with two sets of downloads.
//!
//! Between two batches, a record may be refreshed or pruned, or an image rebuilt. The task is then
//! checked again. If its tests get something that they did not get before, all its trials have to be
//! graded again.

use std::collections::BTreeMap;

use anyhow::Result;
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

/// Pins each task to the answers of its check. Returns those that were pinned already and have got a new
/// answer, each with the URL of one.
pub fn pin(roster: &mut Roster, checked: Vec<(String, Answers)>) -> Vec<(String, String)> {
    let mut changed = Vec::new();
    for (task, answers) in checked {
        if let Some(pinned) = roster.downloads.get(&task).filter(|pinned| !pinned.is_empty()) {
            let new = answers.iter().filter(|(fingerprint, _)| !pinned.contains(*fingerprint));
            let Some(url) = new.map(|(_, url)| url).min() else { continue };
            changed.push((task.clone(), url.clone()));
        }
        if !answers.is_empty() {
            roster.downloads.insert(task, answers.into_keys().collect());
        }
    }
    changed
}
