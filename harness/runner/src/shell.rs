//! Opens a shell in the container that an agent would get, or in the one that a trial left.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drydock_core::{JobResults, NetworkPolicy, Settings, TrialRecord};
use drydock_inputs::dataset::{Filter, FoundTask, TaskSelection};
use drydock_inputs::task::{Environment, Task};
use drydock_sandbox::images::{self, Images};
use drydock_sandbox::{Image, Sandbox, Shell, open_proxy};

use crate::connection::Connections;
use crate::load::{TaskUse, load_found};
use crate::request::RunOptions;
use crate::trial::{Allotment, EnvironmentImages, prepare_step, start_environment};

pub async fn open(
    path: &Path,
    filter: &Filter,
    connections: &Connections,
    options: RunOptions,
) -> Result<Option<i32>> {
    let (folder, record) = match trial_at(path)? {
        Some((folder, record)) => (folder, Some(record)),
        None => {
            let selection = TaskSelection { filter: filter.clone(), ..TaskSelection::at(path) };
            (selection.find_one(&options.fetching())?, None)
        }
    };
    let found = vec![FoundTask::local(&folder)?];
    let (tasks, _) = load_found(found, Path::new("."), &TaskUse::nop(), &options)?;
    let connection = connections.get(&tasks, &None, options).await?;
    let options = &connection.options;
    let images = connection.images();
    let work = async {
        let sandbox = match &record {
            Some(record) => start_as_left(&images, &tasks[0], record).await?,
            None => start_fresh(&images, &tasks[0]).await?,
        };
        run_shell(&sandbox, &tasks[0], record.as_ref(), options).await
    };
    let exit_code = options.cancel.run_until_cancelled(work).await;
    connection.engine.wait_for_background().await;
    exit_code.unwrap_or(Ok(None))
}

/// If `path` is a trial's folder, returns the folder of its task, and its record.
fn trial_at(path: &Path) -> Result<Option<(PathBuf, TrialRecord)>> {
    if !path.join("result.json").is_file() || path.join("task.toml").exists() {
        return Ok(None);
    }
    let neither = || format!("{} is no task's folder, and no trial's in a job", path.display());
    let real = fs_err::canonicalize(path)?;
    let job = real.parent().filter(|job| JobResults::is_at(job)).with_context(neither)?;
    let JobResults { plan, trials, .. } = JobResults::load(job)?;
    let trial = trials.into_iter().find(|trial| real.ends_with(&trial.planned.name));
    let trial = trial.with_context(neither)?;
    Ok(Some((plan.tasks[trial.planned.task].path.clone(), trial.record.with_context(neither)?)))
}

/// Starts the container as the agent finds it in the first step.
async fn start_fresh(images: &Images, task: &Task) -> Result<Sandbox> {
    let network = &task.steps[0].agent.network;
    let ready = EnvironmentImages::get(images, &task.environment, &task.name).await?;
    let machine = images.engine.capabilities().machine;
    let allotment = Allotment::of(&task.environment, &Settings::default(), machine);
    let sandbox = start_environment(&*images.engine, &ready, network, allotment).await?;
    prepare_step(&sandbox, &task.steps[0], network, tempfile::tempdir()?.path()).await?;
    Ok(sandbox)
}

/// Starts the container that `--keep` saved. Nothing runs or is copied in that could change it.
async fn start_as_left(images: &Images, task: &Task, record: &TrialRecord) -> Result<Sandbox> {
    let engine = &*images.engine;
    let (kept, original) = record.kept_image.as_ref().zip(record.image.as_ref()).context(
        "this trial's container was not kept; --keep saves the container of a trial that fails",
    )?;
    let gone = |name| format!("the image {name} is gone; run the trial again with --keep");
    let kept = images::find_own(engine, kept).await?.with_context(|| gone(kept))?;
    let original = images::find_own(engine, original).await?.with_context(|| gone(original))?;
    // The saved image has the guest's user, workdir and entrypoint, so the original's are used.
    let compose = task.environment.compose.as_ref();
    let service_user = compose.and_then(|it| it.model["services"]["main"]["user"].as_str());
    let main = Image {
        id: kept.id,
        entrypoint: Vec::new(),
        health_check: Default::default(),
        user: service_user.map(str::to_owned).or(original.user),
        ..original
    };
    let environment =
        &Environment { files: None, healthcheck: None, compose: None, ..task.environment.clone() };
    let ready = EnvironmentImages { environment, main, services: Default::default() };
    let allotment = Allotment::of(environment, &Settings::default(), engine.capabilities().machine);
    let allotment = Allotment { limits: record.limits, ..allotment };
    start_environment(engine, &ready, &record.agent_network, allotment).await
}

/// Runs the shell as the agent's user, with the agent's network.
async fn run_shell(
    sandbox: &Sandbox,
    task: &Task,
    record: Option<&TrialRecord>,
    options: &RunOptions,
) -> Result<Option<i32>> {
    let last_step = record.map_or(0, |record| record.steps.len().saturating_sub(1));
    let agent = &task.steps.get(last_step).unwrap_or(&task.steps[0]).agent;
    let network = record.map_or(&agent.network, |record| &record.agent_network);
    let mut env = task.environment.env.clone();
    env.extend(open_proxy(sandbox, network).await?);
    let user = agent.user.as_ref().unwrap_or(&sandbox.user);
    let access = match network {
        NetworkPolicy::NoNetwork | NetworkPolicy::Recorded => "no network",
        NetworkPolicy::Public => "the network",
        NetworkPolicy::Allowlist(_) => "its allowlist",
    };
    let place = format!("In {} as {user}, with {access}", task.name);
    options.events.preparing(format!("{place}. Changes go when the shell ends."));
    Ok(sandbox.container.shell(Shell { user, workdir: &sandbox.workdir, env }).await?.code())
}
