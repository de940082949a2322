//! Grades one step: saves the agent's work, and runs the tests in the right container.

use std::path::Path;
use std::time::Duration;

use drydock_core::{Blame, Cause, Failure, Flag, NetworkPolicy, TimeSpan};
use drydock_sandbox::Sandbox;
use jiff::Timestamp;

use super::context::Trial;
use super::limits::Role;
use super::recorder::Recorder;
use super::setup::run_collect_hooks;
use super::verifier::{Verdict, run_tests};
use super::{artifacts, containers, control};
use crate::agent::AGENT_LOGS;

pub async fn grade(
    trial: &Trial<'_>,
    index: usize,
    sandbox: &mut Sandbox,
    folder: &Path,
    recorder: &mut Recorder,
) -> Result<Verdict, Failure> {
    let began = Timestamp::now();
    let step = &trial.task.steps[index];
    let save_work = async {
        run_collect_hooks(sandbox, step).await?;
        sandbox.download_logs(AGENT_LOGS, &folder.join("agent")).await?;
        let left_out = artifacts::collect(sandbox, &step.artifacts, folder).await;
        // In a full cluster, the separate verifier is waiting for this container's resources.
        if step.separate.is_some() && index + 1 == trial.task.steps.len() {
            sandbox.container.release();
        }
        left_out
    };
    let (left_out, separate) = tokio::join!(save_work, containers::start_verifier(trial, index));
    recorder.record.flag(Flag::ArtifactsLeftOut, left_out?);
    let verdict = match separate? {
        Some(separate) => grade_artifacts(trial, index, separate, folder, recorder).await?,
        None => {
            let network = trial.settings.verifier_network.apply(&step.verifier.network);
            sandbox.set_online(network == NetworkPolicy::Public).await?;
            run_tests(trial, step, sandbox, folder, recorder).await?
        }
    };
    recorder.record.phases.verifier = Some(TimeSpan::since(began));
    Ok(verdict)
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
        artifacts::restore(&verifier, &step.artifacts, folder).await?;
        run_tests(trial, step, &verifier, folder, recorder).await
    };
    let verdict = match graded.await {
        Ok(verdict) => verdict,
        Err(failure) if failure.blame() != Blame::Agent => return Err(failure),
        Err(failure) => {
            recorder.container_lost(trial, Role::Verifier, images.environment, &failure);
            let needs_control = failure.cause != Cause::OutOfStorage;
            Verdict {
                needs_control,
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
