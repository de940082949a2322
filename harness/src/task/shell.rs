//! `drydock task shell`: the container that an agent would get, or the one that it left.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::the_one;
use crate::{Exit, execute, say, session::Session};
use drydock_core::{
    network::{self, NetworkPolicy},
    results::{JobResults, TrialRecord},
};
use drydock_inputs::{
    task::{self, Environment, Task},
    variables::VariableSources,
};
use drydock_runner::{
    job::Conditions,
    trial::{self, EnvironmentImages},
};
use drydock_sandbox::{
    engine::{Image, Shell},
    images::Images,
    sandbox::Sandbox,
};

pub const EXAMPLES: &str = "Examples:
  drydock task shell tasks/my-task                    as the agent finds it
  drydock task shell results/JOB/my-task__1           as a trial that ran with --keep left it
  drydock task shell tasks/my-task < script.sh        run a script, and exit with its code";

#[derive(clap::Args)]
pub struct Args {
    /// A task's folder, a git URL, or a trial's folder
    #[arg(default_value = ".")]
    path: PathBuf,
    #[command(flatten)]
    filter: task::Filter,
    /// Read the task's variables from this file
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Allow the task the variables, privileges and mounts of this machine that it asks for
    #[arg(short, long)]
    yes: bool,
}

pub async fn shell(Args { path, filter, env_file, yes }: Args) -> Result<Exit> {
    let (folder, record) = match trial_at(&path)? {
        Some((folder, record)) => (folder, Some(record)),
        None => (the_one(&path, &filter)?, None),
    };
    let sources = VariableSources::load(env_file.as_deref(), Path::new("."))?;
    let task = execute::load_tasks(&[folder], &sources, yes)?.remove(0);

    let how = execute::Args::default();
    let session = Session::open(&how, std::slice::from_ref(&task), None).await?;
    let started = session.watch(Some(0), async |Conditions { engine, events, cancel, .. }| {
        let images = Images::new(engine.clone(), events, false);
        let start = async {
            match &record {
                Some(record) => as_left(&images, &task, record).await,
                None => as_found(&images, &task).await,
            }
        };
        (cancel.run_until_cancelled(start).await, engine, cancel)
    });
    let (started, engine, cancel) = started.await;
    let visit = async {
        let Some(started) = started else { return Ok(None) };
        visit(started?, &task, record.as_ref()).await
    };
    let code = cancel.run_until_cancelled(visit).await;
    engine.wait_for_background().await;
    match code.transpose()?.flatten() {
        Some(code) => std::process::exit(code),
        None => Ok(session.unfinished()),
    }
}

/// If `path` is a trial's folder: the folder of its task, and its record.
fn trial_at(path: &Path) -> Result<Option<(PathBuf, TrialRecord)>> {
    if !path.join("result.json").is_file() || path.join("task.toml").exists() {
        return Ok(None);
    }
    let neither = || format!("{} is no task's folder, and no trial's in a job", path.display());
    let real = fs_err::canonicalize(path)?;
    let job = real.parent().filter(|job| JobResults::is_at(job)).with_context(neither)?;
    let JobResults { plan, trials, .. } = JobResults::load(job)?;
    let trial = trials.into_iter().find(|trial| real.ends_with(&trial.planned.name));
    let (slot, record) =
        trial.and_then(|it| Some((it.planned, it.record?))).with_context(neither)?;
    Ok(Some((plan.tasks[slot.task].path.clone(), record)))
}

/// The container as the agent finds it in the first step.
async fn as_found(images: &Images, task: &Task) -> Result<Sandbox> {
    let (environment, step) = (&task.environment, &task.steps[0]);
    let (company, network) =
        (EnvironmentImages::gather(images, environment, &task.name).await?, &step.agent.network);
    let sandbox =
        trial::start(&images.engine, environment, &company, network, environment.limits).await?;
    trial::prepare(&sandbox, step, network, tempfile::tempdir()?.path()).await?;
    Ok(sandbox)
}

/// The files that a trial left, with nothing started or copied that could change them.
async fn as_left(images: &Images, task: &Task, record: &TrialRecord) -> Result<Sandbox> {
    let engine = &images.engine;
    let (kept, original) = record.kept_image.as_ref().zip(record.image.as_ref()).context(
        "this trial's container was not kept; --keep saves the container of a trial that fails",
    )?;
    let find = async |name| {
        let image = engine.image(name).await?;
        image.with_context(|| format!("the image {name} is gone; run the trial again with --keep"))
    };
    // The saved image's own user, workdir and entrypoint are the guest's.
    let main = Image { id: find(kept).await?.id, entrypoint: Vec::new(), ..find(original).await? };
    let environment =
        Environment { files: None, healthcheck: None, compose: None, ..task.environment.clone() };
    let company = EnvironmentImages { main, services: Default::default() };
    trial::start(engine, &environment, &company, &record.agent_network, record.limits).await
}

/// Gives the shell's exit code, unless a signal ended it.
async fn visit(sandbox: Sandbox, task: &Task, record: Option<&TrialRecord>) -> Result<Option<i32>> {
    let last_step = record.map_or(0, |record| record.steps.len().saturating_sub(1));
    let agent = &task.steps.get(last_step).unwrap_or(&task.steps[0]).agent;
    let network = record.map_or(&agent.network, |record| &record.agent_network);
    let mut env = task.environment.env.clone();
    env.extend(network::open_proxy(&sandbox, network).await?);
    let user = agent.user.as_ref().unwrap_or(&sandbox.user);
    let reach = match network {
        NetworkPolicy::NoNetwork => "no network",
        NetworkPolicy::Public => "the network",
        NetworkPolicy::Allowlist(_) => "its allowlist",
    };
    say(format!("In {} as {user}, with {reach}. Changes go when the shell ends.", task.name));
    Ok(sandbox.container.shell(Shell { user, workdir: &sandbox.workdir, env }).await?.code())
}
