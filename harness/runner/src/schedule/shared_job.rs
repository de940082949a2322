//! What a server's batches share of one job: its lock, its agents, and the trials that are running in it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use drydock_core::{Contest, JobFolder, ModelConfig, Plan, PlannedTrial};
use drydock_gateway::{Budget, Gateway};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::queue::Turn;
use crate::challenge::LoadedAgents;
use crate::job::{Job, Work};

/// A trial that the infrastructure has failed rests before a batch tries it again, four times as long each
/// time. Otherwise every upload by anybody would pay for it anew.
const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(3600);

/// A trial of a hosted challenge that has started and not yet ended.
#[derive(Clone)]
pub struct RunningTrial {
    /// Its folder's name.
    pub name: String,
    /// Whose entry it runs.
    pub participant: String,
    /// That entry's name.
    pub submission: String,
    /// Its task's name.
    pub task: String,
    /// When it left the queue.
    pub started_at: Timestamp,
    /// The hash of the entry's code.
    pub(crate) hash: String,
    pub(crate) budget: Option<Budget>,
}

pub struct EndedTrial {
    pub name: String,
    pub had_nothing_to_regrade: bool,
    hash: String,
}

/// The jobs of a challenge's phases, by their folders.
#[derive(Default)]
pub struct SharedJobs(Mutex<HashMap<PathBuf, Arc<SharedJob>>>);

impl SharedJobs {
    pub fn at(&self, path: &Path) -> Arc<SharedJob> {
        let mut jobs = lock(&self.0);
        jobs.entry(path.to_owned()).or_default().clone()
    }

    pub fn all(&self) -> Vec<Arc<SharedJob>> {
        lock(&self.0).values().cloned().collect()
    }
}

#[derive(Default)]
pub struct SharedJob {
    /// The lock is held only while there is work, so that `drydock batch` can use an idle job.
    folder: Mutex<Weak<JobFolder>>,
    agents: Mutex<LoadedAgents>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    running: HashMap<String, RunningTrial>,
    /// Those that no batch has heard of yet.
    ended: Vec<EndedTrial>,
    /// How many trials each entry has left in this round, by its hash.
    due: HashMap<String, usize>,
    /// Since the ended trials were last taken, some entry has come to have none left.
    needs_decision: bool,
    /// The trials that the infrastructure has failed, by name: the pause that each got, and when it ends.
    resting: HashMap<String, (Duration, Instant)>,
    /// When each participant last had a trial start.
    last_turns: HashMap<String, Timestamp>,
    /// The limits on money that the running trials have, and the gateway that keeps to them.
    money: Option<Money>,
    gateway: Option<Gateway>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Money = (Option<ModelConfig>, Option<f64>);

fn money_of(plan: &Plan) -> Money {
    let budget = plan.challenge.as_ref().and_then(|roster| roster.scoring.participant_usd);
    (plan.settings.model.clone(), budget)
}

impl SharedJob {
    /// Locks the job's folder, unless this process has the lock already.
    pub fn lock(&self, path: &Path) -> Result<Arc<JobFolder>> {
        let mut held = lock(&self.folder);
        let folder = held.upgrade().map_or_else(|| JobFolder::open(path).map(Arc::new), Ok)?;
        *held = Arc::downgrade(&folder);
        Ok(folder)
    }

    /// Notes that `job` is about to run in `folder`, and gives it the agents that are loaded. If its tasks or
    /// settings `have_changed`, what went wrong before no longer counts.
    pub fn adopt(
        &self,
        folder: &Arc<JobFolder>,
        job: &mut Job,
        contest: &Contest,
        have_changed: bool,
    ) {
        *lock(&self.folder) = Arc::downgrade(folder);
        if have_changed || !self.runs_under(&job.plan) {
            self.forget_agents();
            self.state.send_modify(|state| state.resting.clear());
        }
        if let Work::Challenge(entrants) = &mut job.work {
            entrants.share(&mut lock(&self.agents), &job.plan, contest);
        }
        self.state.send_modify(|state| {
            state.money = Some(money_of(&job.plan));
            state.gateway.clone_from(&job.rows[0].gateway);
        });
    }

    pub fn forget_agents(&self) {
        *lock(&self.agents) = LoadedAgents::default();
    }

    /// The names of the trials that are not to be tried again yet.
    pub fn resting(&self) -> Vec<String> {
        let state = self.state.borrow();
        let resting = state.resting.iter().filter(|(_, (_, until))| *until > Instant::now());
        resting.map(|(name, _)| name.clone()).collect()
    }

    /// Whether the running trials have the model and the limits on money of `plan`.
    pub fn runs_under(&self, plan: &Plan) -> bool {
        self.state.borrow().money == Some(money_of(plan))
    }

    pub fn gateway_in_use(&self) -> Option<Gateway> {
        let state = self.state.borrow();
        state.gateway.clone().filter(|_| !state.running.is_empty())
    }

    pub fn is_busy(&self) -> bool {
        !self.state.borrow().running.is_empty()
    }

    pub fn running(&self) -> Vec<RunningTrial> {
        self.state.borrow().running.values().cloned().collect()
    }

    /// The trials that have ended since the last call, and those that are running at the same moment.
    pub fn take_ended(&self) -> (Vec<EndedTrial>, Vec<RunningTrial>) {
        let mut taken = Default::default();
        self.state.send_modify(|state| {
            state.needs_decision = false;
            taken = (std::mem::take(&mut state.ended), state.running.values().cloned().collect());
        });
        taken
    }

    /// For each participant: how many of its trials are running, and when the last one started.
    pub fn turns(&self) -> HashMap<String, (usize, Timestamp)> {
        let state = self.state.borrow();
        let last_turns = state.last_turns.iter().map(|(name, time)| (name.clone(), (0, *time)));
        let mut turns: HashMap<_, _> = last_turns.collect();
        for trial in state.running.values() {
            turns.entry(trial.participant.clone()).and_modify(|(running, _)| *running += 1);
        }
        turns
    }

    /// Begins a round of these `trials`, beside those that are running.
    pub fn begin_round<'a>(&self, plan: &Plan, trials: impl Iterator<Item = &'a PlannedTrial>) {
        self.state.send_modify(|State { running, ended, due, needs_decision, .. }| {
            due.clear();
            let new = trials.map(|trial| &plan.entries[trial.entry].hash);
            for hash in new.chain(running.values().map(|trial| &trial.hash)) {
                *due.entry(hash.clone()).or_default() += 1;
            }
            *needs_decision = ended.iter().any(|trial| !due.contains_key(&trial.hash));
        });
    }

    /// Notes that `trial` starts, unless its round is `closed`. The check and the note are one step, so
    /// whoever closes a round and then calls [`Self::take_ended`] knows of every trial that it started.
    pub fn begin(&self, trial: RunningTrial, closed: &CancellationToken) -> Option<TrialGuard<'_>> {
        let name = trial.name.clone();
        let starts = self.state.send_if_modified(|state| {
            if closed.is_cancelled() {
                return false;
            }
            state.last_turns.insert(trial.participant.clone(), trial.started_at);
            state.running.insert(trial.name.clone(), trial);
            true
        });
        starts.then(|| TrialGuard { job: self, name, turn: Turn::Taken })
    }

    pub async fn until_idle(&self) {
        self.until(|state| state.running.is_empty()).await;
    }

    /// Waits until an entry has had all its trials of this round.
    pub async fn until_an_entry_is_done(&self) {
        self.until(|state| state.needs_decision).await;
    }

    /// Waits until a trial has ended, or none is left to end.
    pub async fn until_a_trial_ends(&self) {
        self.until(|state| !state.ended.is_empty() || state.running.is_empty()).await;
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        // This fails only once the sender is gone, and `self` has it.
        drop(self.state.subscribe().wait_for(holds).await);
    }
}

/// The trial counts as running until this is dropped.
pub struct TrialGuard<'a> {
    job: &'a SharedJob,
    name: String,
    /// What has become of it.
    pub turn: Turn,
}

impl Drop for TrialGuard<'_> {
    fn drop(&mut self) {
        let had_nothing_to_regrade = self.turn == Turn::NothingToRegrade;
        self.job.state.send_modify(|state| {
            let Some(RunningTrial { name, hash, .. }) = state.running.remove(&self.name) else {
                return;
            };
            if self.turn == Turn::Failed {
                let last = state.resting.get(&name).map(|(rest, _)| *rest);
                let rest = last.map_or(FIRST_REST, |last| (4 * last).min(LONGEST_REST));
                state.resting.insert(name.clone(), (rest, Instant::now() + rest));
                lock(&self.job.agents).forget(&hash);
            }
            let left = state.due.entry(hash.clone()).or_default();
            *left = left.saturating_sub(1);
            state.needs_decision |= *left == 0;
            state.ended.push(EndedTrial { name, had_nothing_to_regrade, hash });
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(job: &SharedJob, name: &str, turn: Turn, closed: &CancellationToken) -> bool {
        let [participant, submission, task, hash] = [(); 4].map(|()| String::new());
        let (name, started_at, budget) = (name.to_owned(), Timestamp::now(), None);
        let trial = RunningTrial { name, participant, submission, task, started_at, hash, budget };
        job.begin(trial, closed).map(|mut guard| guard.turn = turn).is_some()
    }

    #[test]
    fn a_trial_that_the_infrastructure_fails_rests_longer_each_time() {
        let (job, closed) = (SharedJob::default(), CancellationToken::new());
        run(&job, "graded", Turn::Taken, &closed);
        let rests = [(); 7].map(|()| {
            run(&job, "failed", Turn::Failed, &closed);
            job.state.borrow().resting["failed"].0.as_secs()
        });
        assert_eq!(rests, [5, 20, 80, 320, 1280, 3600, 3600]);
        assert_eq!(job.resting(), ["failed"]);

        closed.cancel();
        assert!(!run(&job, "too late", Turn::Taken, &closed));
        assert_eq!(job.take_ended().0.len(), 8);
    }
}
