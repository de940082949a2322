//! Grades an earlier trial's saved work with the task's tests as they are now.

use std::path::Path;

use anyhow::{Context, Result};
use drydock_core::secret::Redactions;
use drydock_core::{
    Blame, CHANGES_FOLDER, FAILED_TRIES, Failure, Flag, OrLog, Phase, Status, TimeSpan,
    TrialRecord, VerifierMode, make_step_folder,
};
use drydock_inputs::variables::VariableSources;
use jiff::Timestamp;
use tracing::Instrument;

use super::changes::Changes;
use super::containers::start_verifier;
use super::context::Trial;
use super::downloads;
use super::grade::{grade, grade_artifacts};
use super::recorder::Recorder;
use super::tampering::{self, CHECKS_FOLDER};
use super::verifier::Verdict;
use crate::job::Work;

/// What there is to grade.
enum Saved {
    Artifacts,
    Changes(Changes),
    /// Why the trial keeps its result.
    Nothing(&'static str),
}

/// Copies the trial's folder as it was saved, and grades it again if its work was saved.
pub async fn run(trial: &Trial<'_>, folder: &Path, recorder: &mut Recorder) -> Result<()> {
    let old_folder = trial.job.saved_trial(trial.planned);
    let old = &TrialRecord::read(&old_folder).context("the job to regrade has lost this trial")?;
    let saved = find_saved(trial, old, &old_folder).await?;
    // Until it is graded, the copy must not pass for a finished trial.
    let mut left_out = vec![FAILED_TRIES, "result.json"];
    if !matches!(saved, Saved::Nothing(_)) {
        left_out.extend(["verifier", downloads::LOG_FILE, CHECKS_FOLDER]);
    }
    if matches!(saved, Saved::Changes(_)) {
        left_out.extend([CHANGES_FOLDER, "artifacts"]);
    }
    copy_folder(&old_folder, folder, &left_out)?;
    let new = std::mem::replace(&mut recorder.record, old.clone());
    if let Saved::Nothing(why) = saved {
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
        tampering: Vec::new(),
        ..old.clone()
    };
    recorder.record.flags.retain(|flag, _| !matches!(flag, Flag::Tampered | Flag::NotRegraded));
    let grading = async {
        let began = Timestamp::now();
        let verdict = if let Saved::Changes(changes) = saved {
            Box::pin(grade_changes(trial, &changes, folder, recorder)).await?
        } else {
            let verifier =
                start_verifier(trial, 0).await?.context("the task has no separate verifier")?;
            grade_artifacts(trial, 0, verifier, folder, recorder).await?
        };
        recorder.graded(trial, verdict);
        recorder.record.phases.verifier = Some(TimeSpan::since(began));
        Ok(())
    };
    grading.instrument(trial.enter(Phase::Grading)).await
}

/// Finds the secrets that were taken out of the saved work of the trials in these folders, since the
/// tests need its true bytes.
pub fn recover_secrets(trials: &[impl AsRef<Path>], variables: &VariableSources) -> Result<()> {
    let mut redactions = Vec::new();
    for folder in trials.iter().map(AsRef::as_ref) {
        redactions.extend(Redactions::load(folder)?);
        redactions.extend(Redactions::load(&folder.join(CHANGES_FOLDER))?);
    }
    variables.recover_all(redactions.iter().flat_map(Redactions::needed), "its artifacts")
}

async fn find_saved(trial: &Trial<'_>, old: &TrialRecord, folder: &Path) -> Result<Saved> {
    if !trial.task.is_regradable() {
        return Ok(Saved::Nothing("only the work of a task with one step is saved"));
    }
    if old.status == Status::SandboxLost {
        return Ok(Saved::Nothing("its container was lost before its work was saved"));
    }
    if old.verifier_mode != trial.task.verifier_mode() {
        return Ok(Saved::Nothing("its work was saved for the other kind of verifier"));
    }
    if let Work::Challenge(entrants) = &trial.job.work
        && recover_secrets(&[folder], entrants.variables())
            .or_log("recovering its secrets")
            .is_none()
    {
        return Ok(Saved::Nothing("a secret that was taken out of its saved work is not set"));
    }
    if old.verifier_mode == VerifierMode::Separate {
        return Ok(Saved::Artifacts);
    }
    if old.installed_on != trial.images.installed_on {
        return Ok(Saved::Nothing(
            "its agent's installation is gone, or was made on another image",
        ));
    }
    let Some(changes) = Changes::load(folder)? else {
        return Ok(Saved::Nothing("its changes were not kept, or were over the limit"));
    };
    let solution = trial.solution().get(trial, 0).await?;
    if let Some(solution) = solution
        && !solution.survives_copying(trial).await?
    {
        return Ok(Saved::Nothing("the task's solution does not pass from its saved changes"));
    }
    // Without a solution, nothing shows that a process or another container is no part of the work.
    let may_need_more =
        !changes.running.processes.is_empty() || trial.task.environment.compose.is_some();
    if solution.is_none() && may_need_more {
        return Ok(Saved::Nothing("its work may be more than files, and no solution passes"));
    }
    Ok(Saved::Changes(changes))
}

/// Makes the changes in a fresh container, and grades that as if the agent had just stopped.
async fn grade_changes(
    trial: &Trial<'_>,
    changes: &Changes,
    folder: &Path,
    recorder: &mut Recorder,
) -> Result<Verdict, Failure> {
    make_step_folder(folder)?;
    let (mut sandbox, protected) = tampering::start_copy(trial, 0, folder, recorder).await?;
    tampering::track(trial, &sandbox).await?;
    let graded = async {
        changes.apply(&sandbox, &vec![true; changes.list.len()]).await?;
        grade(trial, 0, &mut sandbox, &protected, folder, recorder, true).await
    };
    match graded.await {
        Err(failure) if failure.blame() == Blame::Agent => {
            Ok(Verdict::no_reward(format!("the verifier failed: {failure}")))
        }
        graded => graded,
    }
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
