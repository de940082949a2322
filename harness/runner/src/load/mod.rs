//! Turns a request into a job's inputs. Bad tasks and agents are found here, before any container starts.

mod matrix;
mod replay;
mod run;
mod size;
mod stored;
mod tasks;
mod unusable;

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::JobFolder;

pub use self::run::plan_run;
pub use self::size::check as check_size;
pub use self::tasks::{TaskUse, load_found, load_selection, planned};
pub use self::unusable::UnusableTasks;
use crate::blocking::blocking;
use crate::challenge::load_without_submissions;
use crate::job::JobInputs;
use crate::request::{Destination, Request, RunOptions};

/// Loads the tasks and agents that `request` names, and makes its plan. A challenge's submissions are
/// left out, since it may have none yet.
pub async fn load(request: &Request, options: &RunOptions) -> Result<JobInputs> {
    let request = request.clone();
    let check_plan = options.check_plan.clone();
    let options = options.clone();
    let inputs = blocking(move || match &request {
        Request::Run(run) => run::load(run, &options).map_err(UnusableTasks::with_flags),
        Request::Batch(batch) => load_without_submissions(&batch.challenge, &options),
        Request::Resume(resume) => stored::load_resume(resume, &options),
        Request::Regrade(regrade) => stored::load_regrade(regrade, &options),
    })
    .await?;
    check_plan.map_or(Ok(()), |check| check(&inputs.plan))?;
    Ok(inputs)
}

/// The folder that a request writes to.
pub enum TargetFolder<'a> {
    Existing(PathBuf),
    New(&'a Destination),
}

pub fn job_folder(request: &Request) -> TargetFolder<'_> {
    match request {
        Request::Resume(resume) => TargetFolder::Existing(resume.job.clone()),
        Request::Run(run) => TargetFolder::New(&run.destination),
        Request::Regrade(regrade) => TargetFolder::New(&regrade.destination),
        Request::Batch(batch) => TargetFolder::New(&batch.destination),
    }
}

impl TargetFolder<'_> {
    pub fn existing(&self) -> Option<&Path> {
        if let Self::Existing(path) = self { Some(path) } else { None }
    }

    /// Locks the folder, after making it if it is new.
    pub fn open(&self) -> Result<JobFolder> {
        match self {
            Self::Existing(path) => JobFolder::open(path),
            Self::New(new) => JobFolder::create(&new.jobs_dir, new.job_name.as_deref()),
        }
    }
}
