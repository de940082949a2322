//! `drydock jobs`, and how other commands find the job that an argument names.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::{JobResults, list_jobs, resolve_latest};
use drydock_report::Side;

use crate::flags::JOBS_DIR;
use crate::output::{Exit, print, say};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds the jobs
    #[arg(short = 'o', long, value_name = "FOLDER", default_value = JOBS_DIR)]
    jobs_dir: PathBuf,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { jobs_dir, json }: &Args) -> Result<Exit> {
    let (jobs, errors) = list_jobs(jobs_dir)?;
    errors.iter().for_each(|error| say(format!("warning: {error:#}")));
    if *json {
        print(drydock_report::jobs::json(&jobs)?);
    } else if jobs.is_empty() {
        say(format!("There are no jobs in {}.", jobs_dir.display()));
    } else {
        print(drydock_report::jobs::table(&jobs));
    }
    Ok(Exit::DONE)
}

/// The folder that `job` names, for a command that has no `-o`.
pub fn find(job: &Path) -> Result<PathBuf> {
    resolve_latest(job, Path::new(JOBS_DIR))
}

/// A job that was named as `JOB` or, to pick one of its agents, as `JOB:NAME`.
pub struct NamedJob {
    pub results: JobResults,
    pub name: Option<String>,
}

impl NamedJob {
    /// Reads the job. With a `reward_key`, it is scored by that.
    pub fn load(argument: &str, jobs_dir: &Path, reward_key: Option<&str>) -> Result<Self> {
        let (job, name) = split(argument, jobs_dir)?;
        Ok(Self { results: load(&job, reward_key)?, name: name.map(str::to_owned) })
    }

    /// The agent that was named, or else the job's only one.
    pub fn side(&self) -> Result<Side<'_>> {
        Side::of(&self.results, self.name.as_deref())
    }
}

pub fn load(job: &Path, reward_key: Option<&str>) -> Result<JobResults> {
    let mut results = JobResults::load(job)?;
    if let Some(key) = reward_key {
        results.score_by(key);
    }
    Ok(results)
}

/// Reads `JOB` or `JOB:NAME`, where either part may hold a colon.
pub fn split<'a>(argument: &'a str, jobs_dir: &Path) -> Result<(PathBuf, Option<&'a str>)> {
    let at_colon = |(at, _)| (&argument[..at], Some(&argument[at + 1..]));
    for (job, name) in
        [(argument, None)].into_iter().chain(argument.match_indices(':').map(at_colon))
    {
        let job = resolve_latest(Path::new(job), jobs_dir)?;
        if JobResults::is_at(&job) {
            return Ok((job, name));
        }
    }
    Ok((argument.into(), None))
}
