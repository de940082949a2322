//! `drydock report` and `drydock compare`: what a job's files say. Neither needs an engine.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drydock_core::{JobFolder, JobResults};
use drydock_report::{Comparison, ReportFormat, Side};
use drydock_runner::read_exchanges;

use crate::flags::variant;
use crate::output::{Exit, say};

pub const REPORT_EXAMPLES: &str = "Examples:
  drydock report results/final --format junit > junit.xml
  drydock report results/final --format html --public > leaderboard.html";

pub const COMPARE_EXAMPLES: &str = "Examples:
  drydock compare results/new-prompt results/old-prompt
  drydock compare results/final:alice results/final:bob/second.zip";

#[derive(clap::Args)]
pub struct Report {
    /// The job's folder
    job: PathBuf,
    /// What to print
    #[arg(short, long, value_parser = variant::<ReportFormat>(), default_value = "table")]
    format: ReportFormat,
    /// Leave out all that could reveal tests or code: logs, commands, messages and paths
    #[arg(long)]
    public: bool,
    /// Also write report.html and the CSV and JSON files in the job's folder again
    #[arg(long, conflicts_with = "public")]
    refresh: bool,
}

#[derive(clap::Args)]
pub struct Compare {
    /// A job's folder; for a batch, JOB:PARTICIPANT or JOB:SUBMISSION
    a: String,
    /// What to compare it with
    b: String,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
}

pub fn report(args: &Report) -> Result<Exit> {
    let _lock = args.refresh.then(|| JobFolder::open(&args.job)).transpose()?;
    let results = JobResults::load(&args.job)?;
    if args.refresh {
        drydock_report::write_files(&results, args.refresh, read_exchanges)?;
    }
    print_report(&drydock_report::render(results, args.format, args.public, read_exchanges)?)
}

pub fn compare(args: &Compare) -> Result<Exit> {
    let (job_a, name_a) = split(&args.a);
    let (job_b, name_b) = split(&args.b);
    let first = JobResults::load(job_a)?;
    let second = (job_a != job_b).then(|| JobResults::load(job_b)).transpose()?;
    let second = second.as_ref().unwrap_or(&first);
    let comparison = Comparison::of(Side::of(&first, name_a)?, Side::of(second, name_b)?)?;
    for warning in comparison.warnings() {
        say(format!("warning: {warning}"));
    }
    print_report(&if args.json { comparison.json()? } else { comparison.table() })
}

/// Reads `JOB` or `JOB:NAME`, where either part may hold a colon.
fn split(argument: &str) -> (&Path, Option<&str>) {
    let at_colon = |(at, _)| (Path::new(&argument[..at]), Some(&argument[at + 1..]));
    let whole = (Path::new(argument), None);
    let mut readings = [whole].into_iter().chain(argument.match_indices(':').map(at_colon));
    readings.find(|(job, _)| JobResults::is_at(job)).unwrap_or(whole)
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
