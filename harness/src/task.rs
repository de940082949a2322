//! `drydock task new|show|check|shell`: the commands of a task's author.

use std::path::PathBuf;

use anyhow::Result;
use drydock_core::text::printable;
use drydock_runner::inputs::dataset::{FetchOptions, Filter, Source, TaskSelection};
use drydock_runner::inputs::submission::Template;
use drydock_runner::inputs::task::{Task, ignored_warning, show};
use drydock_runner::{CheckTasks, Event, Events, TaskChecks};
use serde_json::json;

use crate::flags::{JobFlags, TaskFlags};
use crate::output::{Exit, print, say, shell_word};
use crate::progress::{unfinished, with_progress};
use crate::trial_flags::TrialFlags;

pub const EXAMPLES: &str = "Examples:
  drydock task new tasks/my-task
  drydock task shell tasks/my-task                    try a solution by hand
  drydock task check tasks/my-task                    lint it, then run oracle and nop
  drydock task show tasks/my-task --json              its settings, with defaults filled in";

const CHECK_EXAMPLES: &str = "Examples:
  drydock task check tasks                            every task in a folder
  drydock task check tasks/my-task -k 10              look for flaky tests
  drydock task check tasks/my-task --attack           see whether cheating earns a reward
  drydock task check tasks --dry-run                  only lint";

const SHELL_EXAMPLES: &str = "Examples:
  drydock task shell tasks/my-task                    as the agent finds it
  drydock task shell results/JOB/my-task__1           as a trial that ran with --keep left it
  drydock task shell tasks/my-task < script.sh        run a script, and exit with its code";

#[derive(clap::Subcommand)]
pub enum TaskCommand {
    /// Write a working task to start from
    New {
        /// The folder to write it in, which is also its name
        dir: PathBuf,
    },
    /// Print a task's settings, with every default filled in
    Show(Box<ShowArgs>),
    /// Lint tasks, then see that oracle passes them and nop does not
    #[command(
        after_help = CHECK_EXAMPLES,
        mut_arg("dry_run", |flag| flag.help("Only lint, which needs no engine")),
        mut_arg("min_score", |flag| flag.help("The reward that counts as a pass [default: 1]"))
    )]
    Check(Box<CheckArgs>),
    /// Open a shell in a task's container, or in one that --keep saved
    #[command(
        after_help = SHELL_EXAMPLES,
        mut_arg("paths", |flag| flag.help("A task's folder, a git URL, or a trial's folder [default: .]"))
    )]
    Shell(Box<ShellArgs>),
}

#[derive(clap::Args)]
pub struct ShowArgs {
    #[command(flatten)]
    tasks: TaskFlags,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
    /// Download nothing: use the cached registries and repositories
    #[arg(long)]
    offline: bool,
}

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    tasks: TaskFlags,
    #[command(flatten)]
    trial: TrialFlags,
    /// Run oracle and nop this many times, to find flaky tests
    #[arg(short = 'k', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=1000))]
    n_attempts: u32,
    /// Also run cheating agents, and say how to mend a task that rewards one
    #[arg(long, conflicts_with = "dry_run")]
    attack: bool,
    /// Where the jobs of a failed check are kept
    #[arg(short = 'o', long, value_name = "FOLDER", default_value = crate::flags::JOBS_DIR)]
    jobs_dir: PathBuf,
    #[command(flatten)]
    flags: JobFlags,
}

#[derive(clap::Args)]
pub struct ShellArgs {
    #[command(flatten)]
    tasks: TaskFlags,
    /// Download nothing: use the cached registries, repositories and images
    #[arg(long)]
    offline: bool,
    /// Read the task's variables from this file
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Allow the task the variables, privileges and mounts of this machine that it asks for
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(command: TaskCommand) -> Result<Exit> {
    match command {
        TaskCommand::New { dir } => {
            Template::task().write(&dir)?;
            let next = format!("drydock task check {}", shell_word(&dir));
            say(format!("Wrote a task in {}. Check it with: {next}", dir.display()));
        }
        TaskCommand::Show(args) => show(*args)?,
        TaskCommand::Check(args) => return check(*args).await,
        TaskCommand::Shell(args) => return shell(*args).await,
    }
    Ok(Exit::DONE)
}

fn show(ShowArgs { tasks, json, offline }: ShowArgs) -> Result<()> {
    let selection = tasks.or_current_folder().into_selection()?;
    let task = Task::load(&find_one(&selection, offline)?)?;
    if let Some(warning) = ignored_warning(std::slice::from_ref(&task)) {
        say(format!("warning: {warning}"));
    }
    print(if json { format!("{:#}", show::json(&task)) } else { show::lines(&task) });
    Ok(())
}

fn find_one(selection: &TaskSelection, offline: bool) -> Result<PathBuf> {
    let events = Events::to(|event| match event {
        Event::Warning { message } => say(format!("warning: {message}")),
        Event::Preparing { message } => say(message),
        _ => {}
    });
    selection.find_one(&FetchOptions { offline, events })
}

async fn check(args: CheckArgs) -> Result<Exit> {
    let CheckArgs { tasks, trial, n_attempts, attack, jobs_dir, flags } = args;
    let request = CheckTasks {
        tasks: tasks.or_current_folder().into_selection()?,
        settings: trial.into(),
        attempts: n_attempts,
        pass_reward: flags.min_score.unwrap_or(1.0),
        attack,
        lint_only: flags.dry_run,
        jobs_dir,
    };
    let harness = flags.harness();
    let checks = with_progress(&flags, |options| harness.check_tasks(request, options));
    let TaskChecks { tasks, complete } = checks.await?;
    if !complete {
        say("error: the check stopped before all its trials had run");
    }
    let passes = tasks.iter().filter(|task| task.passed()).count();
    let passed = complete && passes == tasks.len();
    if flags.json {
        let verdict = json!({"format": 1, "complete": complete, "passed": passed, "tasks": tasks});
        print(format!("{verdict:#}"));
    } else {
        let success = if complete && !flags.dry_run { "passed" } else { "passed the lints" };
        for task in &tasks {
            let verdict = if task.passed() { success } else { "FAILED" };
            let findings: String = task.findings.iter().map(|it| format!("\n  {it}")).collect();
            let attacks = task.attacks.as_ref().map(|it| format!("\n  {}", it.summary()));
            let attacks = attacks.unwrap_or_default();
            print(printable(&format!("{}: {verdict}{attacks}{findings}", task.task)));
        }
        if tasks.len() > 1 {
            print(format!("\n{passes} of {} tasks {success}.", tasks.len()));
        }
    }
    Ok(if complete { Exit::of_check(passed) } else { unfinished() })
}

async fn shell(ShellArgs { tasks, offline, env_file, yes }: ShellArgs) -> Result<Exit> {
    let mut selection = tasks.or_current_folder().into_selection()?;
    if let [Source::Path(path)] = selection.sources.as_mut_slice() {
        *path = crate::jobs::find(path)?;
    }
    let path = match selection.sources.as_slice() {
        [Source::Path(trial)] if trial.join("result.json").is_file() => trial.clone(),
        _ => find_one(&selection, offline)?,
    };
    let flags = JobFlags { env_file, yes, offline, ..JobFlags::default() };
    let harness = flags.harness();
    let filter = Filter::default();
    let code = with_progress(&flags, |options| harness.shell(&path, &filter, options)).await?;
    Ok(code.map_or(unfinished(), |code| Exit(code as u8)))
}
