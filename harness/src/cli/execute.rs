//! What every command that runs trials shares: flags, consent, Ctrl-C, the summary, the exit code.

use std::{collections::BTreeSet, io::IsTerminal, num::NonZeroU32, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Exit, print, progress::Progress, say};
use crate::{
    engine::Engine,
    event::Events,
    gateway::Gateway,
    job::{Conditions, Job},
    report,
    results::{Flag, JobFolder, Plan, Results},
    task::Task,
    variables::Sources,
};

#[derive(clap::Args)]
#[group(id = "how")]
pub struct Args {
    /// Trials at once [default: as many as their CPUs and memory allow]
    #[arg(short, long, value_name = "N")]
    n_concurrent: Option<NonZeroU32>,
    /// Read keys and variables from this file
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// Build images afresh, even those that are cached or prebuilt
    #[arg(long)]
    force_build: bool,
    /// Exit with 1 if the score is lower
    #[arg(long, value_name = "SCORE", value_parser = finite)]
    min_score: Option<f64>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    /// Let tasks read the variables that they ask for from this machine
    #[arg(short, long)]
    pub yes: bool,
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
pub struct NoEngine(anyhow::Error);

pub async fn connect() -> Result<Engine> {
    Ok(Engine::connect().await.map_err(NoEngine)?)
}

/// Loads every task, reporting all that are wrong at once, and fills in their variables.
pub fn load_tasks(folders: &[PathBuf], sources: &Sources, consent: bool) -> Result<Vec<Task>> {
    let (mut tasks, mut faults) = (Vec::new(), Vec::new());
    for folder in folders {
        match Task::load(folder) {
            Ok(task) => tasks.push(task),
            Err(error) => faults.push(format!("{error:#}")),
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\nerror: "));

    let mut wanted = BTreeSet::new();
    for task in &mut tasks {
        let file = task.path.join("task.toml");
        for variables in task.variables_mut() {
            wanted.extend(sources.wanted(variables));
            *variables = sources.fill(variables).with_context(|| file.display().to_string())?;
        }
    }
    if !wanted.is_empty() && !consent {
        ask(&format!(
            "the tasks read these variables of this machine: {}",
            Vec::from_iter(wanted).join(", ")
        ))?;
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

pub fn gateway(plan: &Plan, sources: &Sources, spent_usd: f64) -> Result<Option<Gateway>> {
    let Some(model) = plan.settings.model.clone().filter(|_| plan.regrade_of.is_none()) else {
        return Ok(None);
    };
    if plan.replay_of.is_some() {
        return Ok(Some(Gateway::replaying(model)));
    }
    let key = model.key_name().map(|name| {
        let key = sources.get(name).filter(|key| !key.trim().is_empty());
        key.with_context(|| {
            format!("the model needs a key: export {name}, or put it in .env or an --env-file")
        })
    });
    let key = key.transpose()?.map(|key| key.trim().into());
    Gateway::new(model, key, spent_usd).map(Some)
}

/// Runs whatever the job lacks, and prints its results.
pub async fn execute(job: Job, folder: JobFolder, engine: Engine, args: &Args) -> Result<Exit> {
    let cancel = on_interrupt()?;
    folder.write_plan(&job.plan)?;
    let before = Results::load(&folder.path)?;
    folder.write_summary(&before)?;
    let done: BTreeSet<_> = before
        .trials
        .iter()
        .filter(|trial| trial.points().is_some())
        .map(|trial| &trial.slot.name)
        .collect();
    let missing: Vec<_> =
        job.plan.slots().into_iter().filter(|slot| !done.contains(&slot.name)).collect();
    drop(before);

    for limit in &engine.about.unenforced {
        say(format!("warning: this engine cannot enforce {limit} limits, which can change scores"));
    }
    let folder = Arc::new(folder);
    let (events, received) = Events::channel();
    let progress = Progress::new(missing.len(), args.quiet).show(received);
    let conditions = Conditions {
        engine,
        concurrency: args.n_concurrent,
        force_build: args.force_build,
        events,
        cancel: cancel.clone(),
    };
    let (halt, ()) = tokio::join!(job.run(missing, folder.clone(), conditions), progress);

    let results = Results::load(&folder.path)?;
    let saved = folder.tidy().and_then(|()| folder.write_summary(&results));
    print(if args.json { report::json(&results)? } else { report::table(&results) });
    let halt = halt.or(saved.err().map(|error| format!("{error:#}")));
    if let Some(reason) = &halt {
        say(format!("error: the job stopped: {reason}"));
    }
    Ok(match results.is_complete() {
        false if cancel.is_cancelled() => Exit::Interrupted,
        false => Exit::Incomplete,
        true => gate(&results, args.min_score),
    })
}

fn gate(results: &Results, min_score: Option<f64>) -> Exit {
    if let Some(how) =
        results.records().find_map(|record| record.flags.get(&Flag::ReplayMismatch)?.first())
    {
        say(format!("error: the replay departed from its record: {how}"));
        return Exit::CheckFailed;
    }
    // A mean such as 0.7 may come out a rounding error short.
    match results.score().zip(min_score).filter(|(score, least)| *score < least - 1e-9) {
        Some((score, least)) => {
            say(format!("error: the score {score:.3} is below --min-score {least}"));
            Exit::CheckFailed
        }
        None => Exit::Done,
    }
}

/// The first Ctrl-C or TERM cancels the token. A second exits at once.
fn on_interrupt() -> Result<CancellationToken> {
    let cancel = CancellationToken::new();
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = cancel.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        say(
            "\nStopping and removing containers. Finished trials are kept. Ctrl-C again leaves at once.",
        );
        token.cancel();
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(cancel)
}
