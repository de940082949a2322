//! `drydock task check`: the lints, then whether the tests tell work from no work.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::{Exit, execute, print, say, session::Session};
use drydock_core::{
    results::{JobResults, Settings, TrialRecord},
    text,
};
use drydock_inputs::{
    task::{
        self, Task,
        lint::{Finding, Severity, lint},
    },
    variables::VariableSources,
};
use drydock_report;
use drydock_runner::job;

pub const EXAMPLES: &str = "Examples:
  drydock task check tasks                            every task in a folder
  drydock task check tasks/my-task -k 10              look for flaky tests
  drydock task check tasks --dry-run                  only lint";

#[derive(clap::Args)]
pub struct Args {
    /// Task folders, folders of tasks, or git URLs
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: task::Filter,
    /// Run oracle and nop this many times, to find flaky tests
    #[arg(short = 'k', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=1000))]
    n_attempts: u32,
    /// Where the jobs of a failed check are kept
    #[arg(short = 'o', long, value_name = "FOLDER", default_value = "results")]
    jobs_dir: PathBuf,
    #[command(flatten)]
    how: execute::Args,
}

#[derive(Serialize)]
struct Checked {
    task: String,
    path: PathBuf,
    findings: Vec<Finding>,
}

impl Checked {
    fn passed(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity == Severity::Warning)
    }
}

pub async fn check(args: Args) -> Result<Exit> {
    let mut all = Vec::new();
    for path in task::discover(&args.paths, &args.filter)? {
        all.push(Checked { task: task::name_of(&path)?, findings: lint(&path), path });
    }
    let unfinished = if args.how.dry_run { None } else { try_out(&mut all, &args).await? };

    let failed = all.iter().filter(|checked| !checked.passed()).count();
    if args.how.json {
        let (complete, passed) = (unfinished.is_none(), unfinished.is_none() && failed == 0);
        let verdict = json!({"format": 1, "complete": complete, "passed": passed, "tasks": all});
        print(format!("{verdict:#}"));
    } else {
        let passed = match (unfinished, args.how.dry_run) {
            (None, false) => "passed",
            _ => "passed the lints",
        };
        for checked in &all {
            let verdict = if checked.passed() { passed } else { "FAILED" };
            let findings: String = checked.findings.iter().map(|it| format!("\n  {it}")).collect();
            print(text::printable(&format!("{}: {verdict}{findings}", checked.task)));
        }
        if all.len() > 1 {
            print(format!("\n{} of {} tasks {passed}.", all.len() - failed, all.len()));
        }
    }
    Ok(unfinished.unwrap_or(if failed == 0 { Exit::Done } else { Exit::CheckFailed }))
}

/// Runs the tasks that passed the lints. Gives an exit code if it was cut short.
async fn try_out(all: &mut [Checked], args: &Args) -> Result<Option<Exit>> {
    let mut sound: Vec<_> = all.iter_mut().filter(|checked| checked.passed()).collect();
    if sound.is_empty() {
        return Ok(None);
    }
    let folders: Vec<_> = sound.iter().map(|checked| checked.path.clone()).collect();
    let sources = VariableSources::load(args.how.env_file.as_deref(), Path::new("."))?;
    let tasks = execute::load_tasks(&folders, &sources, args.how.yes)?;

    let session = Session::open(&args.how, &tasks, None).await?;
    let trials = 2 * tasks.len() * args.n_attempts as usize;
    let jobs = session.watch(Some(trials), async |conditions| {
        let run = async |agent| {
            let (attempts, settings) = (args.n_attempts, Settings::default());
            job::run_built_in(agent, &tasks, attempts, settings, &args.jobs_dir, &conditions).await
        };
        anyhow::Ok([run("oracle").await?, run("nop").await?])
    });
    let jobs = jobs.await?;
    let was_cut_short = |job: &JobResults| job.records().count() < job.trials.len();
    if session.unfinished() == Exit::Interrupted || jobs.iter().any(was_cut_short) {
        say("error: the check stopped before oracle and nop had run");
        return Ok(Some(session.unfinished()));
    }

    let (full, mut worth_keeping) = (args.how.min_score.unwrap_or(1.0), false);
    let [solved, idle] = &jobs;
    for (checked, task) in sound.iter_mut().zip(&tasks) {
        let finding = judge_oracle(solved, task, full).or_else(|| judge_nop(idle, task, full));
        worth_keeping |= finding.is_some();
        checked.findings.extend(finding);
    }
    if !worth_keeping {
        jobs.iter().try_for_each(|job| fs_err::remove_dir_all(&job.path))?;
        // It goes only if the check was all that it held.
        drop(std::fs::remove_dir(&args.jobs_dir));
    }
    Ok(None)
}

fn judge_oracle(job: &JobResults, task: &Task, full: f64) -> Option<Finding> {
    let (passed, failed): (Vec<_>, Vec<_>) =
        trials(job, task).partition(|record| record.reward >= Some(full));
    let first = failed.first()?;
    let verdict = match passed.len() {
        0 => "oracle does not pass".to_owned(),
        passes => format!("flaky: oracle passes {passes} of {} times", passes + failed.len()),
    };
    let why = report::why(first).unwrap_or_else(|| format!("its reward is under {full}"));
    Some(Finding::error(format!("{verdict}: {why}{}", logs(job, first))))
}

fn judge_nop(job: &JobResults, task: &Task, full: f64) -> Option<Finding> {
    let (first, find) = (trials(job, task).next()?, |is: &dyn Fn(&TrialRecord) -> bool| {
        trials(job, task).find(|it| is(it))
    });
    let why = |record| format!("{}{}", report::why(record).unwrap_or_default(), logs(job, record));
    Some(if let Some(record) = find(&|record| record.points().is_none()) {
        Finding::error(format!("nop could not be run: {}", why(record)))
    } else if let Some(record) = find(&|record| record.points() != first.points()) {
        Finding::error(format!("flaky: nop's reward varies{}", logs(job, record)))
    } else if first.reward >= Some(full) {
        Finding::error(format!("nop passes, so the tests ask for nothing{}", logs(job, first)))
    } else if let Some(reward) = first.reward {
        let message = format!("nop earns {reward} for doing nothing{}", logs(job, first));
        (reward > 0.0).then(|| Finding::warning(message))?
    } else {
        Finding::warning(format!("nop gets no reward at all, rather than 0: {}", why(first)))
    })
}

fn trials<'a>(job: &'a JobResults, task: &'a Task) -> impl Iterator<Item = &'a TrialRecord> {
    job.records().filter(|record| record.task == task.name)
}

fn logs(job: &JobResults, record: &TrialRecord) -> String {
    format!("\nsee {}", job.path.join(&record.name).display())
}
