//! What every command that runs trials does first: flags, tasks, consent and the key.

use std::{collections::BTreeSet, io::IsTerminal, num::NonZeroU32, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::say;
use drydock_core::{placement::Placement, results::Plan};
use drydock_gateway::Gateway;
use drydock_inputs::{task::Task, variables::VariableSources};
use drydock_sandbox::engine::{Engine, Registry};

#[derive(clap::Args, Default)]
#[group(id = "how")]
pub struct Args {
    /// Trials at once [default: as many as their CPUs and memory allow; 32 on Kubernetes]
    #[arg(short, long, value_name = "N")]
    pub n_concurrent: Option<NonZeroU32>,
    /// Read keys and variables from this file
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// Build images afresh, even those that are cached or prebuilt
    #[arg(long)]
    pub force_build: bool,
    /// Exit with 1 if the score is lower
    #[arg(long, value_name = "SCORE", value_parser = finite)]
    pub min_score: Option<f64>,
    /// Save each failed trial's container, for `drydock task shell TRIAL`
    #[arg(long)]
    pub keep: bool,
    /// Show what would run, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
    /// Allow tasks the variables, privileges and mounts of this machine that they ask for
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub placement: Placement,
}

#[derive(clap::Args)]
pub struct Destination {
    /// Where job folders go
    #[arg(short = 'o', long, value_name = "FOLDER", default_value = "results")]
    pub jobs_dir: PathBuf,
    /// The job folder's name [default: the time]
    #[arg(long, value_name = "NAME", value_parser = folder_name)]
    pub job_name: Option<String>,
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number")
}

pub fn folder_name(text: &str) -> Result<String, &'static str> {
    let plain = !text.contains('/') && !text.trim_matches('.').is_empty();
    plain.then(|| text.to_owned()).ok_or("expected a folder's name, without `/`")
}

/// Nothing could run, though the input may be fine.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct NoEngine(pub anyhow::Error);

/// Connects to the engine, if it has all that `tasks` and the flags ask of it.
pub async fn connect(placement: &Placement, tasks: &[Task], keep: bool) -> Result<Engine> {
    drydock_sandbox::engine::configured_timeout()?;
    placement.check()?;
    if placement.is_cluster() {
        Registry::of(placement)?;
        ensure!(!keep, "--keep is not supported on Kubernetes, which cannot save a container");
        refuse_compose(tasks, "Kubernetes")?;
    }
    let engine = Engine::connect(placement).await.map_err(NoEngine)?;
    if matches!(&engine, Engine::Docker(daemon) if !daemon.isolates_services()) {
        refuse_compose(tasks, "Podman")?;
    }
    Ok(engine)
}

fn refuse_compose(tasks: &[Task], engine: &str) -> Result<()> {
    let has_services = |task: &&Task| {
        let verifiers = task.steps.iter().filter_map(|step| step.separate.as_ref());
        verifiers.chain([&task.environment]).any(|environment| environment.compose.is_some())
    };
    let names: Vec<_> = tasks.iter().filter(has_services).map(|task| &*task.name).collect();
    ensure!(
        names.is_empty(),
        "Docker Compose is not supported on {engine}, and these tasks use it: {}",
        names.join(", ")
    );
    Ok(())
}

/// Loads every task, reporting all that are wrong at once, and fills in their variables.
pub fn load_tasks(
    folders: &[PathBuf],
    sources: &VariableSources,
    consent: bool,
) -> Result<Vec<Task>> {
    let (mut tasks, mut faults) = (Vec::new(), Vec::new());
    for folder in folders {
        match Task::load(folder) {
            Ok(task) => tasks.push(task),
            Err(error) => faults.push(format!("{error:#}")),
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\nerror: "));

    let (mut wanted, mut requests) = (BTreeSet::new(), Vec::new());
    for task in &mut tasks {
        let file = task.path.join("task.toml");
        for variables in task.variables_mut() {
            wanted.extend(sources.wanted(variables));
            *variables = sources.fill(variables).with_context(|| file.display().to_string())?;
        }
        let hazards = task.read_compose_files()?;
        requests.extend(hazards.iter().map(|hazard| format!("{} asks for {hazard}", task.name)));
    }
    if !wanted.is_empty() {
        requests.push(format!(
            "the tasks read these variables of this machine: {}",
            Vec::from_iter(wanted).join(", ")
        ));
    }
    if !requests.is_empty() && !consent {
        ask(&requests.join("\n"))?;
    }
    Ok(tasks)
}

fn ask(request: &str) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        bail!("{request}; pass -y to allow that");
    }
    say(format!("{request}. Allow that? [y/N]"));
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "not allowed, so nothing was run"
    );
    Ok(())
}

pub fn gateway(plan: &Plan, sources: &VariableSources, spent_usd: f64) -> Result<Option<Gateway>> {
    let Some(model) = plan.settings.model.clone().filter(|_| plan.regrade_of.is_none()) else {
        return Ok(None);
    };
    if plan.replay_of.is_some() {
        return Ok(Some(Gateway::replaying(model)));
    }
    let key = model.key_name().and_then(|name| sources.get(name)).map(Into::into);
    Gateway::new(model, key, spent_usd).map(Some)
}
