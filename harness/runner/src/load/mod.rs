//! Turns a request into a job's inputs. All bad input is found here, before any container starts.

mod batch;
mod run;
mod stored;
mod tasks;

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::{JobFolder, JobResults};

pub use self::{run::plan_run, tasks::load_tasks};
use crate::{
    blocking::blocking,
    job::JobInputs,
    request::{Batch, Destination, Regrade, Request, Run, RunOptions},
};

/// Loads the tasks and agents that `request` names, and makes its plan.
pub async fn load(request: &Request, options: &RunOptions) -> Result<JobInputs> {
    let request = request.clone();
    let options = options.clone();
    blocking(move || match &request {
        Request::Run(run) => run::load(run, &options),
        Request::Batch(batch) => batch::load(batch, job_folder(&request).existing(), &options),
        Request::Resume(resume) => stored::load_resume(resume, &options),
        Request::Regrade(regrade) => stored::load_regrade(regrade, &options),
    })
    .await
}

/// The folder that a request writes to.
pub enum TargetFolder<'a> {
    Existing(PathBuf),
    New(&'a Destination),
}

pub fn job_folder(request: &Request) -> TargetFolder<'_> {
    match request {
        Request::Resume(resume) => TargetFolder::Existing(resume.job.clone()),
        Request::Batch(Batch {
            destination: Destination { jobs_dir, job_name: Some(name) },
            ..
        }) if JobResults::is_at(&jobs_dir.join(name)) => {
            TargetFolder::Existing(jobs_dir.join(name))
        }
        Request::Run(Run { destination, .. })
        | Request::Batch(Batch { destination, .. })
        | Request::Regrade(Regrade { destination, .. }) => TargetFolder::New(destination),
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
