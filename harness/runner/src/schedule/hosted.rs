//! A challenge's rounds under a server, where no team waits for another's slow trial.
//!
//! A round is closed as soon as there is something to decide: an entry has had its trials, or the server
//! has news. The trials that are running go on, and the next round, or the next batch, leaves them out.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use drydock_core::{Plan, PlannedTrial};
use drydock_gateway::Budget;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::queue::{Round, Scheduler};
use super::shared_job::{RunningTrial, SharedJob, SharedJobs, TrialGuard};
use crate::challenge::{Allowance, Rounds};

/// A batch starts trials for as long as it took to plan, within these bounds, whatever news there is.
/// Otherwise a stream of uploads could keep every trial from starting.
const MIN_RUN: Duration = Duration::from_millis(500);
const MAX_MIN_RUN: Duration = Duration::from_secs(10);

type Trials = Vec<(PlannedTrial, Option<Allowance>)>;

/// One of a server's batches.
#[derive(Clone)]
pub struct HostedBatch {
    jobs: Arc<SharedJobs>,
    /// Cancelled once there is news that this batch's plans lack.
    pub replan: CancellationToken,
    began: Instant,
}

/// That batch's work on the job of one phase.
pub struct HostedRun {
    pub batch: HostedBatch,
    pub job: Arc<SharedJob>,
    runs_until: OnceLock<Instant>,
    /// The participant of each of the plan's entries.
    participants: OnceLock<Vec<String>>,
}

impl HostedBatch {
    pub fn new(jobs: Arc<SharedJobs>, replan: CancellationToken) -> Self {
        Self { jobs, replan, began: Instant::now() }
    }

    /// Call this before reading the results of the job in `path`.
    pub fn join(&self, path: &Path) -> HostedRun {
        let job = self.jobs.at(path);
        job.take_ended();
        let (runs_until, participants) = Default::default();
        HostedRun { batch: self.clone(), job, runs_until, participants }
    }
}

impl HostedRun {
    /// Whether the batch is to return now, so that another can take in the news.
    pub fn gives_way(&self) -> bool {
        self.batch.replan.is_cancelled() && self.runs_until() <= Instant::now()
    }

    fn runs_until(&self) -> Instant {
        let planning = || self.batch.began.elapsed().clamp(MIN_RUN, MAX_MIN_RUN);
        *self.runs_until.get_or_init(|| Instant::now() + planning())
    }

    fn participants(&self, plan: &Plan) -> &[String] {
        self.participants.get_or_init(|| {
            let owners = plan.challenge.iter().flat_map(|roster| roster.owners_of(&plan.entries));
            owners.map(|owner| owner.map(|it| it.participant.clone()).unwrap_or_default()).collect()
        })
    }

    /// Notes that a trial starts, unless its round is `closed`.
    pub fn begin(
        &self,
        plan: &Plan,
        planned: &PlannedTrial,
        budget: Option<Budget>,
        closed: &CancellationToken,
    ) -> Option<TrialGuard<'_>> {
        let entry = &plan.entries[planned.entry];
        let trial = RunningTrial {
            name: planned.name.clone(),
            participant: self.participants(plan)[planned.entry].clone(),
            submission: entry.name.clone(),
            task: plan.tasks[planned.task].name.clone(),
            started_at: Timestamp::now(),
            hash: entry.hash.clone(),
            budget,
        };
        self.job.begin(trial, closed)
    }

    /// Tells `rounds` which trials are running, and returns those that have ended since the last call.
    pub fn catch_up(&self, plan: &Plan, rounds: &mut Rounds) -> Round {
        let ended;
        (ended, rounds.running) = self.job.take_ended();
        let slot_of = plan.slot_finder();
        let mut round = Round::default();
        for trial in ended {
            let list =
                if trial.had_nothing_to_regrade { &mut round.unsaved } else { &mut round.tried };
            list.extend(slot_of(&trial.name));
        }
        round
    }

    /// Orders `trials` so that teams take turns across rounds too: first the team with the fewest trials
    /// running, and of those the one that has waited longest.
    fn take_turns(&self, plan: &Plan, trials: &mut Trials) {
        let participants = self.participants(plan);
        let mut turns: HashMap<_, _> = self.job.turns();
        trials.sort_by_cached_key(|(planned, _)| {
            let participant = participants[planned.entry].clone();
            let (ahead, last_turn) = turns.entry(participant).or_insert((0, Timestamp::MIN));
            *ahead += 1;
            (*ahead, *last_turn)
        });
    }
}

impl Scheduler {
    /// Starts `trials` until there is something to decide, and returns the trials that have ended by then.
    pub async fn run_until_next_decision(
        self: &Arc<Self>,
        run: &HostedRun,
        mut trials: Trials,
        rounds: &mut Rounds,
    ) -> Round {
        let plan = &self.job.plan;
        run.take_turns(plan, &mut trials);
        run.job.begin_round(plan, trials.iter().map(|(planned, _)| planned));
        let runs_until = run.runs_until();
        let closed = CancellationToken::new();
        let (scheduler, is_closed) = (self.clone(), closed.clone());
        let all = async move { scheduler.run_all(trials, is_closed).await };
        let all = tokio::spawn(all.in_current_span());
        let has_nothing_to_start = async {
            drop(all.await);
            run.job.until_a_trial_ends().await;
        };
        let has_news = async {
            run.batch.replan.cancelled().await;
            tokio::time::sleep_until(runs_until.into()).await;
        };
        tokio::select! {
            biased;
            () = has_nothing_to_start => {}
            () = run.job.until_an_entry_is_done() => {}
            () = has_news => {}
            () = self.connection.options.cancel.cancelled() => {}
        }
        closed.cancel();
        run.catch_up(plan, rounds)
    }
}
