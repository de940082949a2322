//! `drydock report` and `drydock compare`: what a job's files say. Neither needs an engine.

use std::{
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Exit, say};
use drydock_core::results::{JobFolder, JobResults};
use drydock_report::{self, Comparison, Format, Side};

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
    #[arg(short, long, value_enum, default_value = "table")]
    format: Format,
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
    let lock = args.refresh && JobResults::is_at(&args.job);
    let folder = lock.then(|| JobFolder::open(&args.job)).transpose()?;
    let results = JobResults::load(&args.job)?;
    if folder.is_some() {
        report::refresh_files(&results)?;
    }
    deliver(&report::render(results, args.format, args.public)?)
}

pub fn compare(args: &Compare) -> Result<Exit> {
    let ((job_a, name_a), (job_b, name_b)) = (split(&args.a), split(&args.b));
    let first = JobResults::load(job_a)?;
    let second = (job_a != job_b).then(|| JobResults::load(job_b)).transpose()?;
    let (a, b) = (Side::of(&first, name_a)?, Side::of(second.as_ref().unwrap_or(&first), name_b)?);
    let comparison = Comparison::of(a, b)?;
    for warning in comparison.warnings() {
        say(format!("warning: {warning}"));
    }
    deliver(&if args.json { comparison.json()? } else { comparison.table() })
}

/// Reads `JOB` or `JOB:NAME`, where either part may hold a colon.
fn split(argument: &str) -> (&Path, Option<&str>) {
    let at_colon = |(at, _)| (Path::new(&argument[..at]), Some(&argument[at + 1..]));
    let whole = (Path::new(argument), None);
    let mut readings = [whole].into_iter().chain(argument.match_indices(':').map(at_colon));
    readings.find(|(job, _)| JobResults::is_at(job)).unwrap_or(whole)
}

/// Prints the command's whole product, so a full disk is an error. A reader that has gone is not.
fn deliver(product: &str) -> Result<Exit> {
    match writeln!(std::io::stdout(), "{product}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(Exit::Done),
    }
}
