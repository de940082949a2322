//! The library's entry point.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use drydock_core::{Event, Events, JobFolder, JobResults, Placement, Spending};

use drydock_inputs::dataset::Filter;
use drydock_inputs::submission::Submission;
use drydock_sandbox::{Diagnosis, SharedEngine, doctor};

use crate::agent::{LoadFailure, check_load};
use crate::build_images::{BuiltImages, build_images};
use crate::challenge::{self, PhasePreview};
use crate::connection::{Connection, Connections};
use crate::fetch::{FetchOutcome, fetch};
use crate::job::{Job, JobInputs};
use crate::load::{self, TargetFolder, load};
use crate::request::{Batch, CheckTasks, Destination, Request, RunOptions};
use crate::schedule::{JobOutcome, run_job};
use crate::task_check::{TaskChecks, check_for_author, check_for_challenge};
use crate::{log, shell};

/// Runs jobs. Those that one `Harness` runs at the same time share its engine, its image builds
/// and its limit on concurrent trials. Clones share them too.
///
/// It connects to the engine when a request first needs it. The default is Docker, with as many
/// trials at once as the machine has CPUs and memory for.
#[derive(Clone, Default)]
pub struct Harness {
    pub(crate) connections: Arc<Connections>,
}

impl Harness {
    /// A harness on the engine that `placement` names, with at most `concurrency` trials at once.
    pub fn new(placement: Placement, concurrency: Option<NonZeroU32>) -> Self {
        Self { connections: Arc::new(Connections::new(placement, concurrency)) }
    }

    /// A harness on an engine of the caller's own, such as the fake one in tests.
    pub fn with_engine(engine: SharedEngine, concurrency: Option<NonZeroU32>) -> Self {
        let connections = Connections::new(Placement::default(), concurrency);
        Self { connections: Arc::new(connections.with_engine(engine)) }
    }

    /// Runs a job until it is complete or has to stop.
    ///
    /// A trial that fails is no error: its record says what happened. An error means bad input,
    /// [`NoEngine`](crate::NoEngine), a [`ChallengeError`](crate::ChallengeError), or a job folder
    /// that cannot be written.
    pub async fn run(&self, request: Request, options: RunOptions) -> Result<JobOutcome> {
        let has_filter = matches!(request, Request::Run(_));
        let outcome = match request {
            Request::Batch(batch) => challenge::run(batch, &self.connections, None, options).await,
            request => log::in_job(self.load_and_run(request, options)).await,
        };
        self.connections.complete_refusal(outcome, has_filter).await
    }

    async fn load_and_run(&self, request: Request, options: RunOptions) -> Result<JobOutcome> {
        // An existing job is locked before it is read. A new job's folder is made last, so that a
        // request that is refused leaves nothing behind.
        let target = load::job_folder(&request);
        let existing = target.existing().map(JobFolder::open).transpose()?;
        let inputs = load(&request, &options).await?;
        let spending = target.existing().map(Spending::read).transpose()?.flatten();
        let mut job = Job::new(inputs, spending.unwrap_or_default().spent_usd)?;
        let connection = self.connections.get(&job.tasks, &job.plan.cluster, options).await?;
        check_for_challenge(&mut job, &request, &connection).await?;
        let folder = existing.map_or_else(|| target.open(), Ok)?;
        let events = connection.options.events.clone();
        let announce = |count| events.send(Event::TrialsPlanned { count: Some(count) });
        run_job(job, folder, connection, announce).await
    }

    /// Checks a request's inputs, and returns its plan with the results that the job already has.
    /// It needs no engine, and only a batch needs its key.
    pub async fn preview(&self, request: Request, options: RunOptions) -> Result<JobResults> {
        if let Request::Batch(batch) = request {
            let last = self.preview_batch(batch, options).await?.pop();
            return Ok(last.context("the challenge has no phase")?.results);
        }
        let plan = load(&request, &options).await?.plan;
        let target = load::job_folder(&request);
        if let TargetFolder::New(Destination { jobs_dir, job_name: Some(name) }) = &target
            && JobResults::is_at(&jobs_dir.join(name))
        {
            let taken = jobs_dir.join(name).display().to_string();
            options
                .events
                .warn(format!("{taken} exists already, so this job needs another --job-name"));
        }
        // A new job has no results, and none can be found below /dev/null.
        Ok(JobResults::of(plan, target.existing().unwrap_or(Path::new("/dev/null"))))
    }

    /// Says what a batch would do in each of its phases, and what that would cost. It checks the
    /// model's key, needs no engine, and adds nothing to the ledger.
    pub async fn preview_batch(
        &self,
        batch: Batch,
        options: RunOptions,
    ) -> Result<Vec<PhasePreview>> {
        challenge::preview(batch, &self.connections, options).await
    }

    /// Finds, pulls or builds every image that a request needs, and runs no trial.
    pub async fn build_images(&self, request: Request, options: RunOptions) -> Result<BuiltImages> {
        let inputs = match &request {
            Request::Batch(batch) => challenge::load_all(batch, &self.connections, &options).await,
            request => load(request, &options).await,
        };
        let (inputs, connection) = self.connect_for(&request, inputs, options).await?;
        Ok(build_images(&inputs, &connection, &connection.images()).await)
    }

    /// Gets ready all that a request needs to run offline: its images, and the records of its
    /// tests' downloads. With `refresh`, those records are made anew.
    pub async fn fetch(
        &self,
        request: Request,
        refresh: bool,
        options: RunOptions,
    ) -> Result<FetchOutcome> {
        ensure!(!options.offline, "nothing can be fetched offline");
        let inputs = load(&request, &options).await;
        let (inputs, connection) = self.connect_for(&request, inputs, options).await?;
        fetch(inputs, refresh, &connection).await
    }

    /// Connects to the engine for the inputs of `request`, or completes their refusal.
    async fn connect_for(
        &self,
        request: &Request,
        inputs: Result<JobInputs>,
        options: RunOptions,
    ) -> Result<(JobInputs, Connection)> {
        let both = async {
            let inputs = inputs?;
            let connection =
                self.connections.get(&inputs.tasks, &inputs.plan.cluster, options).await?;
            Ok((inputs, connection))
        };
        self.connections.complete_refusal(both.await, matches!(request, Request::Run(_))).await
    }

    /// Checks tasks, as `drydock task check` does.
    pub async fn check_tasks(&self, check: CheckTasks, options: RunOptions) -> Result<TaskChecks> {
        check_for_author(check, &self.connections, options).await
    }

    /// Gets a submission's image as a batch would, and loads it in a container with no task. Returns why
    /// it does not load, or `None` if it does. An error means that this could not be found out.
    pub async fn check_load(
        &self,
        submission: Submission,
        options: RunOptions,
    ) -> Result<Option<LoadFailure>> {
        let connection = self.connections.get(&[], &None, options).await?;
        let mut images = connection.images();
        images.is_for_one_trial = true;
        let check = Box::pin(check_load(submission, &images));
        let verdict = connection.options.cancel.run_until_cancelled(check).await;
        connection.engine.wait_for_background().await;
        verdict.context("interrupted")?
    }

    /// Opens a shell on this process's standard streams, in the container of the task or kept trial
    /// at `path`. Returns its exit code, or `None` if it was cancelled or a signal ended it.
    pub async fn shell(
        &self,
        path: &Path,
        filter: &Filter,
        options: RunOptions,
    ) -> Result<Option<i32>> {
        shell::open(path, filter, &self.connections, options).await
    }

    /// Examines the engine and the programs of this machine that drydock needs, and runs a trial.
    pub async fn doctor(&self) -> Result<Vec<Diagnosis>> {
        self.doctor_with_events(Events::default()).await
    }

    /// Like [`Self::doctor`], and reports its progress. It may have to make the base image.
    pub async fn doctor_with_events(&self, events: Events) -> Result<Vec<Diagnosis>> {
        crate::doctor::examine(self, &self.connections.placement, events).await
    }

    /// Removes what killed jobs left in the engine, and with `images` also the images that drydock
    /// built. Returns how much of each kind it removed, such as "2 containers".
    pub async fn clean(&self, images: bool) -> Result<Vec<String>> {
        doctor::clean(&self.connections.placement, images).await
    }
}
