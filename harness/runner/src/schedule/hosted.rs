//! A challenge's rounds under a server, where no team waits for another's slow trial.
//!
//! A round is closed as soon as other trials are due, as when an entry has had its first series, or the
//! server has news. The trials that are running go on, and the next round, or the next batch, leaves them out.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use drydock_core::{Listing, Plan, PlannedTrial, Slot};
use drydock_gateway::Budget;
use jiff::Timestamp;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::queue::{Round, Scheduler};
use super::shared_job::{RunningTrial, SharedJob, SharedJobs, TrialGuard};
use crate::challenge::{Allowance, Rounds};

/// A batch starts trials for as long as it took to plan, within these bounds, whatever news there is.
/// Otherwise a stream of uploads could keep every trial from starting.
const MIN_RUN: Duration = Duration::from_millis(500);
const MAX_MIN_RUN: Duration = Duration::from_secs(10);
/// At a batch's start, a team gets only one place for this long. Otherwise the one whose images were looked
/// up first would take them all.
const HEAD_START: Duration = Duration::from_millis(300);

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
    /// When its first trial got in line for the engine.
    first_in_line: OnceLock<Instant>,
    /// The team of each of the plan's entries.
    teams: OnceLock<Vec<Arc<Team>>>,
}

struct Team {
    name: String,
    /// Held by the one trial of the team that is in line for the engine. So that line goes round the teams,
    /// and a trial whose image was late is not behind all that another team has queued.
    /// It says whether any of the team's trials has been there.
    front: Mutex<bool>,
}

impl HostedBatch {
    pub fn new(jobs: Arc<SharedJobs>, replan: CancellationToken) -> Self {
        Self { jobs, replan, began: Instant::now() }
    }

    /// Call this before reading the results of the job in `path`.
    pub fn join(&self, path: &Path) -> HostedRun {
        let job = self.jobs.at(path);
        job.take_ended();
        let (runs_until, first_in_line, teams) = Default::default();
        HostedRun { batch: self.clone(), job, runs_until, first_in_line, teams }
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

    fn team_of(&self, plan: &Plan, planned: &PlannedTrial) -> &Team {
        let teams = self.teams.get_or_init(|| {
            let mut by_name = HashMap::new();
            let of_owner = |owner: Option<&Listing>| {
                let name = owner.map(|it| it.participant.clone()).unwrap_or_default();
                let new = || Arc::new(Team { name: name.clone(), front: Mutex::default() });
                Arc::clone(by_name.entry(name.clone()).or_insert_with(new))
            };
            plan.challenge.iter().flat_map(|it| it.owners_of(&plan.entries)).map(of_owner).collect()
        });
        &teams[planned.entry]
    }

    /// Waits until no other trial of the same team is in line for the engine.
    pub async fn front_of_team(&self, plan: &Plan, planned: &PlannedTrial) -> MutexGuard<'_, bool> {
        let others_are_ready = *self.first_in_line.get_or_init(Instant::now) + HEAD_START;
        let mut front = self.team_of(plan, planned).front.lock().await;
        if std::mem::replace(&mut *front, true) {
            tokio::time::sleep_until(others_are_ready.into()).await;
        }
        front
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
            participant: self.team_of(plan, planned).name.clone(),
            submission: entry.name.clone(),
            task: plan.tasks[planned.task].name.clone(),
            started_at: Timestamp::now(),
            hash: entry.hash.clone(),
            budget,
        };
        self.job.begin(trial, closed)
    }

    /// The trials that this batch is not to try, since the infrastructure has just failed them.
    pub fn resting(&self, plan: &Plan) -> Vec<Slot> {
        let slot_of = plan.slot_finder();
        self.job.resting().iter().filter_map(|name| slot_of(name)).collect()
    }

    /// Orders `trials` so that teams take turns across rounds too: first the team with the fewest trials
    /// running, and of those the one that has waited longest.
    fn take_turns(&self, plan: &Plan, trials: &mut Trials) {
        let mut turns = self.job.turns();
        trials.sort_by_cached_key(|(planned, _)| {
            let participant = self.team_of(plan, planned).name.clone();
            let (ahead, last_turn) = turns.entry(participant).or_insert((0, Timestamp::MIN));
            *ahead += 1;
            (*ahead, *last_turn)
        });
    }
}

impl Scheduler {
    /// Starts `trials` until others are due too, or none is left, or the server has news. `rounds` learns of
    /// each that ends meanwhile. Returns whether any has ended or is still running.
    pub async fn run_until_next_decision(
        self: &Arc<Self>,
        run: &HostedRun,
        mut trials: Trials,
        rounds: &mut Rounds,
    ) -> bool {
        let plan = &self.job.plan;
        run.take_turns(plan, &mut trials);
        run.job.begin_round(plan, trials.iter().map(|(planned, _)| planned));
        let in_round: HashSet<_> = trials.iter().map(|(planned, _)| planned.slot()).collect();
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
        let is_over = async {
            tokio::select! {
                () = has_nothing_to_start => {}
                () = has_news => {}
                () = self.connection.options.cancel.cancelled() => {}
            }
        };
        let mut is_over = pin!(is_over);
        let mut has_progress = false;
        while !closed.is_cancelled() {
            tokio::select! {
                biased;
                () = &mut is_over => closed.cancel(),
                () = run.job.until_an_entry_is_done() => {}
            }
            has_progress |= self.catch_up(run, rounds).await;
            if !closed.is_cancelled() && rounds.due(plan).iter().any(|it| !in_round.contains(it)) {
                closed.cancel();
                // One more may have started meanwhile.
                self.catch_up(run, rounds).await;
            }
        }
        has_progress
    }

    /// Tells `rounds` which trials have ended since the last call, and which are running. Returns whether there
    /// are any of either.
    pub async fn catch_up(&self, run: &HostedRun, rounds: &mut Rounds) -> bool {
        let ended;
        (ended, rounds.running) = run.job.take_ended();
        let has_any = !ended.is_empty() || !rounds.running.is_empty();
        let slot_of = self.job.plan.slot_finder();
        let mut round = Round::default();
        for trial in ended {
            let list =
                if trial.had_nothing_to_regrade { &mut round.unsaved } else { &mut round.tried };
            list.extend(slot_of(&trial.name));
        }
        self.learn(rounds, round).await;
        has_any
    }
}
