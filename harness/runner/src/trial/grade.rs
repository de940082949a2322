//! Grades one step: saves the agent's work, and runs the tests in the right container.

use std::path::Path;
use std::time::Duration;

use drydock_core::{Blame, Cause, Failure, Flag, NetworkPolicy, TimeSpan};
use drydock_inputs::task::Step;
use drydock_sandbox::Sandbox;
use jiff::Timestamp;

use super::changes::Changes;
use super::context::Trial;
use super::limits::Role;
use super::protected::Protected;
use super::recorder::Recorder;
use super::setup::run_collect_hooks;
use super::tampering::{self, Graded};
use super::verifier::{LOGS, TestRun, Verdict, run_tests};
use super::{artifacts, changed_files, containers, control, trajectory};
use crate::agent::AGENT_LOGS;

/// If the step `is_watched`, a reward from a shared verifier is checked for tampering.
pub async fn grade(
    trial: &Trial<'_>,
    index: usize,
    sandbox: &mut Sandbox,
    protected: &Protected,
    folder: &Path,
    recorder: &mut Recorder,
    is_watched: bool,
) -> Result<Verdict, Failure> {
    let began = Timestamp::now();
    let step = &trial.task.steps[index];
    let mut changes = None;
    if step.separate.is_none() && (is_watched || trial.task.is_regradable()) {
        changes = Some(Changes::save(sandbox, trial.task.is_regradable().then_some(folder)).await?);
    }
    let save_work = async {
        changed_files::save(sandbox, changes.as_ref().map(|it| it.list.as_slice()), folder).await;
        share_agent_logs(trial, step, sandbox, folder).await?;
        // A hook may leave files in the verifier's logs, so the agent's are removed before it runs.
        // Otherwise that waits until the artifacts are saved, since some may be among them.
        let has_hooks = !step.collect.is_empty();
        if has_hooks {
            protected.restore_logs(sandbox, step).await?;
            run_collect_hooks(sandbox, step).await?;
            sandbox.download_logs(AGENT_LOGS, &folder.join("agent")).await?;
        }
        let is_last_use = step.separate.is_some() && index + 1 == trial.task.steps.len();
        let left_out = artifacts::collect(sandbox, step, folder, is_last_use).await;
        if left_out.is_ok() {
            if !has_hooks {
                protected.restore_logs(sandbox, step).await?;
            }
            protected.restore_tests(sandbox, step).await?;
        }
        // In a full cluster, the separate verifier is waiting for this container's resources.
        if is_last_use {
            sandbox.container.release();
        }
        left_out
    };
    let (left_out, separate) = tokio::join!(save_work, containers::start_verifier(trial, index));
    recorder.record.flag(Flag::ArtifactsLeftOut, left_out?);
    let verdict = match separate? {
        Some(separate) => grade_artifacts(trial, index, separate, folder, recorder).await?,
        None => {
            let network = trial.verifier_network(step);
            sandbox.set_online(network == NetworkPolicy::Public).await?;
            let run = TestRun { altered: None, is_watched };
            let verdict = run_tests(trial, step, sandbox, folder, recorder, run).await?;
            match changes.filter(|_| is_watched) {
                Some(changes) => {
                    let graded = Graded { index, sandbox, folder, changes, verdict };
                    Box::pin(tampering::check(trial, graded, recorder)).await?
                }
                None => verdict,
            }
        }
    };
    recorder.record.phases.verifier = Some(TimeSpan::since(began));
    Ok(verdict)
}

/// Leaves the same logs in the trial's `agent/` and in the container's `/logs/agent`. Harbor
/// does so too, so tests, hooks and artifacts may count on a file in either.
async fn share_agent_logs(
    trial: &Trial<'_>,
    step: &Step,
    sandbox: &Sandbox,
    folder: &Path,
) -> Result<(), Failure> {
    let saved = folder.join("agent");
    sandbox.download_logs(AGENT_LOGS, &saved).await?;
    let mut sources = step.artifacts.iter().map(|artifact| Path::new(&artifact.source));
    let is_artifact =
        sources.any(|it| it.starts_with(AGENT_LOGS) || Path::new(AGENT_LOGS).starts_with(it));
    if step.separate.is_some() && step.collect.is_empty() && !is_artifact {
        return Ok(());
    }
    // The trajectory covers a whole trial, so no step of several has one yet.
    if step.name.is_none() {
        trajectory::write_for(trial, folder).await?;
    }
    let user = step.agent.user.as_ref().unwrap_or(&sandbox.user);
    sandbox.upload_logs(&saved, AGENT_LOGS, user).await
}

/// Copies the artifacts saved in `folder` into a separate verifier, and runs the tests there.
///
/// The artifacts are the agent's work. So if the verifier's container breaks, and a fresh one does
/// not, the trial gets no reward and is not retried.
pub async fn grade_artifacts(
    trial: &Trial<'_>,
    index: usize,
    verifier: Sandbox,
    folder: &Path,
    recorder: &mut Recorder,
) -> Result<Verdict, Failure> {
    let step = &trial.task.steps[index];
    let Some(images) = &trial.images.verifiers[index] else {
        return Err(Cause::Unclassified.because("the task has no separate verifier"));
    };
    let graded = async {
        verifier.reset_folder(LOGS).await?;
        let left_out = artifacts::restore(&verifier, step, folder).await?;
        recorder.record.flag(Flag::ArtifactsLeftOut, left_out);
        run_tests(trial, step, &verifier, folder, recorder, TestRun::default()).await
    };
    let verdict = match graded.await {
        Ok(verdict) => verdict,
        Err(failure) if failure.blame() != Blame::Agent => return Err(failure),
        Err(failure) => {
            recorder.container_lost(trial, Role::Verifier, images.environment, &failure);
            Verdict {
                needs_control: control::is_needed_after(&failure),
                ..Verdict::no_reward(format!("the verifier failed: {failure}"))
            }
        }
    };
    control::check_entrypoint(trial, images, &verifier.client, Some(Duration::ZERO), folder)
        .await?;
    drop(verifier);
    if verdict.needs_control {
        control::check_image(trial, images, step).await?;
    }
    Ok(Verdict { needs_control: false, ..verdict })
}
