//! Grades an earlier trial's saved artifacts with the task's tests as they are now.

use std::path::Path;

use anyhow::{Context, Result};
use drydock_core::{
    FAILED_TRIES, Flag, JobResults, Phase, Status, TimeSpan, TrialRecord, VerifierMode,
};
use jiff::Timestamp;
use tracing::Instrument;

use super::containers::start_verifier;
use super::context::Trial;
use super::downloads;
use super::grade::grade_artifacts;
use super::recorder::Recorder;

/// Copies the trial's folder from the job `earlier`, and grades it again if its work was saved.
pub async fn run(
    trial: &Trial<'_>,
    earlier: &JobResults,
    folder: &Path,
    recorder: &mut Recorder,
) -> Result<()> {
    let saved = earlier.path.join(&trial.planned.name);
    let old = earlier.record_of(trial.planned).context("the job to regrade has lost this trial")?;
    let is_gradable = trial.task.is_regradable()
        && old.verifier_mode == VerifierMode::Separate
        && old.status != Status::SandboxLost;
    let left_out: &[_] = if is_gradable {
        &[FAILED_TRIES, "verifier", downloads::LOG_FILE]
    } else {
        &[FAILED_TRIES]
    };
    copy_folder(&saved, folder, left_out)?;
    let new = std::mem::replace(&mut recorder.record, old.clone());
    if !is_gradable {
        let why = "only the work of a trial of one step with a separate verifier is saved";
        recorder.record.flags.insert(Flag::NotRegraded, vec![why.to_owned()]);
        return Ok(());
    }
    // All that the record says about the agent still holds. What it says about the tests does not.
    let TrialRecord { hashes, verifier_network, status, reward, rewards, reward_txt, .. } = new;
    recorder.record = TrialRecord {
        hashes,
        verifier_network,
        status,
        reward,
        rewards,
        reward_txt,
        ..old.clone()
    };
    let grading = async {
        let began = Timestamp::now();
        let verifier =
            start_verifier(trial, 0).await?.context("the task has no separate verifier")?;
        let verdict = grade_artifacts(trial, 0, verifier, folder, recorder).await?;
        recorder.graded(trial, verdict);
        recorder.record.phases.verifier = Some(TimeSpan::since(began));
        Ok(())
    };
    grading.instrument(trial.enter(Phase::Grading)).await
}

/// Copies a folder, without those of its top entries that are named in `except`. Links stay links.
fn copy_folder(from: &Path, to: &Path, except: &[&str]) -> Result<()> {
    let wanted = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || !except.iter().any(|name| entry.file_name() == *name)
    };
    for entry in walkdir::WalkDir::new(from).into_iter().filter_entry(wanted) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(copy)?;
        } else if entry.file_type().is_symlink() {
            fs_err::os::unix::fs::symlink(fs_err::read_link(entry.path())?, copy)?;
        } else {
            fs_err::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
