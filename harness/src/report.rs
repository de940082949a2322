//! `drydock report` and `drydock compare`: what a job's files say. Neither needs an engine.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drydock_core::JobFolder;
use drydock_report::{Audience, Comparison, ReportFormat, Side};
use drydock_runner::read_exchanges;

use crate::flags::{JOBS_DIR, variant};
use crate::jobs::{self, load, split};
use crate::output::{Exit, say};

pub const REPORT_EXAMPLES: &str = "Examples:
  drydock report results/final --format junit > junit.xml
  drydock report results/final --format html --public > leaderboard.html
  drydock report results/final --format html --participant ada > ada.html";

pub const COMPARE_EXAMPLES: &str = "Examples:
  drydock compare latest results/old-prompt
  drydock compare results/final:alice results/final:bob/second.zip";

#[derive(clap::Args)]
pub struct Report {
    /// The job's folder, or `latest`
    job: PathBuf,
    /// What to print
    #[arg(short, long, value_parser = variant(<ReportFormat as strum::VariantArray>::VARIANTS), default_value = "table")]
    format: ReportFormat,
    /// Leave out all that could reveal tests or code: logs, messages, paths and an entry's usage
    #[arg(long)]
    public: bool,
    /// One team's feedback: its own results and logs, and nothing of tests, rivals or hidden tasks
    #[arg(long, value_name = "NAME", conflicts_with_all = ["public", "refresh"])]
    participant: Option<String>,
    /// Also write report.html and the CSV and JSON files in the job's folder again
    #[arg(long, conflicts_with = "public")]
    refresh: bool,
    /// Score by this key of reward.json, or by the `mean` of all its keys; no file changes
    #[arg(long, value_name = "KEY", conflicts_with = "refresh")]
    reward_key: Option<String>,
}

#[derive(clap::Args)]
pub struct Compare {
    /// A job's folder or `latest`; for a matrix JOB:ROW; for a batch JOB:PARTICIPANT or JOB:SUBMISSION
    a: String,
    /// What to compare it with
    b: String,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
    /// Score by this key of reward.json, or by the `mean` of all its keys
    #[arg(long, value_name = "KEY")]
    reward_key: Option<String>,
}

pub fn report(args: &Report) -> Result<Exit> {
    let job = jobs::find(&args.job)?;
    let _lock = args.refresh.then(|| JobFolder::open(&job)).transpose()?;
    let results = load(&job, args.reward_key.as_deref())?;
    // The other formats have a place for this in their own text.
    if let ReportFormat::Json | ReportFormat::Csv | ReportFormat::Junit = args.format
        && let Some(advice) = drydock_report::reward_advice(&results)
    {
        say(format!("warning: {advice}"));
    }
    if args.refresh {
        drydock_report::write_files(&results, args.refresh, read_exchanges)?;
    }
    let audience = match &args.participant {
        Some(name) => Audience::Participant(name.clone()),
        None if args.public => Audience::Public,
        None => Audience::Owner,
    };
    print_report(&drydock_report::render(results, args.format, &audience, read_exchanges)?)
}

pub fn compare(args: &Compare) -> Result<Exit> {
    let (job_a, name_a) = split(&args.a, Path::new(JOBS_DIR))?;
    let (job_b, name_b) = split(&args.b, Path::new(JOBS_DIR))?;
    let first = load(&job_a, args.reward_key.as_deref())?;
    let second = (job_a != job_b).then(|| load(&job_b, args.reward_key.as_deref())).transpose()?;
    for job in [&first].into_iter().chain(&second) {
        if let Some(key) = job.unused_reward_key() {
            say(format!("warning: no trial of {} has the reward key {key:?}", job.path.display()));
        }
    }
    let second = second.as_ref().unwrap_or(&first);
    let comparison = Comparison::of(Side::of(&first, name_a)?, Side::of(second, name_b)?)?;
    for warning in comparison.warnings() {
        say(format!("warning: {warning}"));
    }
    print_report(&if args.json { comparison.json()? } else { comparison.table() })
}

/// Printing is this command's only job, so a full disk is an error. A closed pipe is not.
fn print_report(report: &str) -> Result<Exit> {
    match writeln!(std::io::stdout(), "{report}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(Exit::DONE),
    }
}
