//! Grades one step: saves the agent's work, and runs the tests in the right container.

use std::path::Path;

use anyhow::Result;
use drydock_core::{Flag, NetworkPolicy, TimeSpan};
use drydock_inputs::task::Step;
use drydock_sandbox::{Sandbox, SandboxError};
use jiff::Timestamp;

use super::context::Trial;
use super::recorder::Recorder;
use super::setup::run_collect_hooks;
use super::verifier::{Verdict, run_tests};
use super::{artifacts, containers};
use crate::agent::AGENT_LOGS;

pub async fn grade(
    trial: &Trial<'_>,
    index: usize,
    sandbox: &mut Sandbox,
    folder: &Path,
    recorder: &mut Recorder,
) -> Result<Verdict, SandboxError> {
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
        Some(separate) => grade_artifacts(trial, step, &separate, folder).await?,
        None => {
            let network = trial.settings.verifier_network.apply(&step.verifier.network);
            sandbox.set_online(network == NetworkPolicy::Public).await?;
            run_tests(trial, step, sandbox, folder).await?
        }
    };
    recorder.record.phases.verifier = Some(TimeSpan::since(began));
    Ok(verdict)
}

/// Copies the artifacts saved in `folder` into a separate verifier, and runs the tests there.
///
/// The artifacts are the agent's work. So if the verifier's container breaks, the trial gets no
/// reward, and is not retried.
pub async fn grade_artifacts(
    trial: &Trial<'_>,
    step: &Step,
    verifier: &Sandbox,
    folder: &Path,
) -> Result<Verdict> {
    let graded = async {
        artifacts::restore(verifier, &step.artifacts, folder).await?;
        run_tests(trial, step, verifier, folder).await
    };
    match graded.await {
        Ok(verdict) => Ok(verdict),
        Err(SandboxError::Infrastructure(error)) => Err(error),
        Err(error) => Ok(Verdict::no_reward(format!("the verifier failed: {error}"))),
    }
}
