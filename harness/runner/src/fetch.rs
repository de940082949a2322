//! Gets tasks ready to run offline: their images, and the records of their tests' downloads.

use anyhow::{Result, anyhow};
use drydock_core::{ImageSource, PlannedTrial, Settings, text};
use drydock_sandbox::downloads::Reference;
use drydock_sandbox::images::{BASE, Images};
use futures_util::future::join_all;

use crate::agent::Agent;
use crate::build_images::build_images;
use crate::connection::Connection;
use crate::job::{Job, JobInputs};
use crate::load::plan_run;
use crate::trial::{self, Fetched, Trial, TrialImages};

/// What [`Harness::fetch`](crate::Harness::fetch) did.
pub struct FetchOutcome {
    /// Each task whose images are ready, with what its record holds or why that is not complete.
    pub tasks: Vec<(String, Result<Fetched>)>,
    /// Why some images are not ready.
    pub image_failures: Vec<String>,
}

pub async fn fetch(
    inputs: JobInputs,
    refresh: bool,
    connection: &Connection,
) -> Result<FetchOutcome> {
    let cancel = &connection.options.cancel;
    let images = connection.images();
    let mut image_failures =
        Vec::from_iter(build_images(&inputs, connection, &images).await.failures);
    // Python agents run in the base image.
    let base = ImageSource::named(BASE);
    if let Some(Err(error)) = cancel.run_until_cancelled(images.get(&base, "agents")).await {
        image_failures.push(format!("{error:#}"));
    }

    let job = Job { refreshes_records: refresh, ..job_without_agent(inputs)? };
    let planned = job.plan.trials();
    let record_all = async {
        let trials = ready_trials(&job, &planned, &images, connection).await;
        if refresh {
            connection
                .downloads
                .begin_refresh(&Vec::from_iter(trials.iter().map(trial::record_name)))?;
        }
        anyhow::Ok(join_all(trials.iter().map(|trial| record(&job, trial, connection))).await)
    };
    let tasks = cancel.run_until_cancelled(record_all).await;
    connection.engine.wait_for_background().await;
    if tasks.is_none() && image_failures.is_empty() {
        image_failures.push("interrupted".to_owned());
    }
    Ok(FetchOutcome { tasks: tasks.transpose()?.unwrap_or_default(), image_failures })
}

/// A job with one trial of `nop` at each task, which needs no model.
fn job_without_agent(inputs: JobInputs) -> Result<Job> {
    let JobInputs { plan, tasks, variables, given_verifier_env, .. } = inputs;
    let verifier_env = given_verifier_env.unwrap_or(plan.settings.verifier_env.clone());
    let settings = Settings { model: None, verifier_env, ..plan.settings };
    Job::new(plan_run(Agent::reference(Reference::Nop)?, tasks, 1, settings, variables)?, 0.0)
}

async fn ready_trials<'a>(
    job: &'a Job,
    planned: &'a [PlannedTrial],
    images: &Images,
    connection: &'a Connection,
) -> Vec<Trial<'a>> {
    let mut trials = Vec::new();
    for planned in planned {
        if let Ok(images) = TrialImages::get(images, &job.tasks[planned.task], None).await {
            trials.push(Trial::new(job, planned, images, connection));
        }
    }
    trials
}

async fn record(
    job: &Job,
    trial: &Trial<'_>,
    connection: &Connection,
) -> (String, Result<Fetched>) {
    let name = &job.tasks[trial.planned.task].name;
    let _permits = connection.admission.admit(trial.reserved(), || {}).await;
    let fetched = Box::pin(trial::fetch(trial)).await.map_err(|failure| anyhow!(failure));
    if let Ok(Fetched { answers, bytes, .. }) = &fetched {
        let size = text::megabytes(*bytes);
        let message = format!("{name} is ready: {}, {size}", text::count(*answers, "download"));
        connection.options.events.preparing(message);
    }
    (name.clone(), fetched)
}
