//! A challenge that is scored while its entries come in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use drydock_core::{JobFolder, Ledger, Plan, WrittenRuling, host};
use drydock_inputs::challenge::{Challenge, Denial, Teams};
use drydock_sandbox::SERVER_PORTS;
use tokio_util::sync::CancellationToken;

use super::{jobs, prepare};
use crate::harness::Harness;
use crate::request::{Batch, Destination, RunOptions};
use crate::schedule::{HostedBatch, JobOutcome, RunningTrial, SharedJobs};

/// Runs one batch after another on a challenge. Each takes over the trials that the one before has
/// started, so a new entry waits for no slow trial, and no trial is run twice.
pub struct HostedChallenge {
    harness: Harness,
    /// The challenge's file.
    pub file: PathBuf,
    /// Where its jobs go.
    pub destination: Destination,
    /// The folder of its ledger.
    pub ledger_folder: PathBuf,
    jobs: Arc<SharedJobs>,
}

impl HostedChallenge {
    /// Checks the challenge in `file`, its tasks and its key. That needs no engine.
    pub fn new(
        harness: Harness,
        file: PathBuf,
        destination: Destination,
        options: &RunOptions,
    ) -> Result<(Self, Challenge)> {
        let challenge = prepare::check_setup(&file, options)?;
        let ledger_folder = Ledger::folder_of(&file, &destination.jobs_dir);
        Ok((Self { harness, file, destination, ledger_folder, jobs: Arc::default() }, challenge))
    }

    /// Keeps the proxies that serve its containers from reaching the server, which listens at `port`.
    pub fn keep_agents_from(&self, port: u16) {
        SERVER_PORTS.add(port);
    }

    /// Whether this machine could build an image. A pod of a cluster has no engine of its own for that.
    pub fn can_build(&self) -> bool {
        self.harness.connections.placement.env.as_deref() != Some("kubernetes")
            || ["docker", "podman"].into_iter().any(host::has)
    }

    /// Runs a batch, up to the phase named `phase`. Only one may run at a time.
    ///
    /// Cancel `replan` when there is news for another batch. This one then soon starts no more trials, and
    /// returns while those that it has started go on.
    pub async fn run_batch(
        &self,
        phase: Option<String>,
        replan: CancellationToken,
        options: RunOptions,
    ) -> Result<JobOutcome> {
        let connections = &self.harness.connections;
        let batch =
            Batch { challenge: self.file.clone(), destination: self.destination.clone(), phase };
        let hosted = HostedBatch::new(self.jobs.clone(), replan);
        let outcome = super::run(batch, connections, Some(&hosted), options).await;
        if !hosted.replan.is_cancelled() {
            self.jobs.all().iter().for_each(|job| job.forget_agents());
        }
        connections.complete_refusal(outcome, false).await
    }

    /// Waits until no trial is running, and their containers are removed.
    pub async fn until_idle(&self) {
        for job in self.jobs.all() {
            job.until_idle().await;
        }
        self.harness.connections.wait_for_background().await;
    }

    /// The trials that are running now.
    pub fn running_trials(&self) -> Vec<RunningTrial> {
        self.jobs.all().iter().flat_map(|job| job.running()).collect()
    }

    /// Locks one of the challenge's jobs against other processes.
    pub fn lock_job(&self, path: &Path) -> Result<Arc<JobFolder>> {
        self.jobs.at(path).lock(path)
    }

    /// For each phase, the folder and the plan of its job, if that has begun.
    pub fn phase_jobs(&self, teams: &Teams) -> Result<Vec<Option<(PathBuf, Plan)>>> {
        let Destination { jobs_dir, job_name } = &self.destination;
        let first_job = jobs::first_job(&teams.ledger, jobs_dir, job_name.as_deref());
        jobs::existing(&teams.challenge, &teams.ledger, jobs_dir, first_job.as_deref())
    }

    /// Enters `ruling` in the ledger of `teams`, which must be open.
    pub fn rule(&self, teams: Teams, ruling: WrittenRuling) -> Result<Teams, Denial> {
        let known = prepare::known_trials(&[], &self.phase_jobs(&teams)?);
        teams.rule(ruling, &known)
    }
}
