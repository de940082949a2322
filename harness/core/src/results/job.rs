//! A job's results, as its folder holds them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::files::{CONFIG, RESULT, read_json};
use super::plan::{Plan, PlannedTrial};
use super::record::TrialRecord;
use super::roster::{TrialRuling, TrialVerdict};
use super::spending::Spending;
use crate::log::OrLog;
use crate::score;
use crate::usage::{CostSource, Usage};

/// A job's plan and the results of its trials. The job need not have finished.
pub struct JobResults {
    /// The job's folder.
    pub path: PathBuf,
    /// What the job is to run.
    pub plan: Plan,
    /// Every planned trial, sorted by entry, task and attempt.
    pub trials: Vec<StoredTrial>,
    /// [`Self::score_by`] has chosen a key, so the job's own report shows other rewards.
    pub is_rescored: bool,
    /// What the gateway counted, if any cost is known.
    ledger: Option<Spending>,
}

/// A planned trial, and its result if it has one.
pub struct StoredTrial {
    /// Which trial it is.
    pub planned: PlannedTrial,
    /// `None` if it has not ended, or its file cannot be read.
    pub record: Option<TrialRecord>,
    /// The organizer's ruling on it. The record is left as it was stored.
    pub ruling: Option<TrialRuling>,
}

impl StoredTrial {
    /// Whether it has a result that stands, and so need not run again.
    pub fn is_settled(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.status.is_settled())
    }

    /// The verdict of the ruling on it, once it has a result that stands.
    pub fn verdict(&self) -> Option<TrialVerdict> {
        Some(self.ruling.as_ref()?.verdict).filter(|_| self.is_settled())
    }

    /// Its reward, after any ruling. Scores and reports all take it from here.
    pub fn reward(&self) -> Option<f64> {
        let record = self.record.as_ref()?;
        match self.verdict() {
            Some(TrialVerdict::Zeroed) => Some(0.0),
            Some(TrialVerdict::Cleared) => record.reward_with_tampering(),
            None => record.reward,
        }
    }

    /// What it adds to a score, or `None` if it is not settled or has no single reward.
    pub fn points(&self) -> Option<f64> {
        self.record.as_ref()?.status.points(self.reward())
    }
}

impl Plan {
    /// Reads the plan of the job in `folder`.
    pub fn load(folder: &Path) -> Result<Self> {
        ensure_is_job(folder)?;
        read_json(&folder.join(CONFIG))
    }
}

pub fn ensure_is_job(folder: &Path) -> Result<()> {
    let shown = folder.display();
    ensure!(JobResults::is_at(folder), "{shown} is not a job's folder: it has no {CONFIG}");
    Ok(())
}

fn sort_key(planned: &PlannedTrial) -> (usize, usize, u32) {
    (planned.entry, planned.task, planned.attempt)
}

impl JobResults {
    /// Whether `path` is a job's folder.
    pub fn is_at(path: &Path) -> bool {
        path.join(CONFIG).is_file()
    }

    /// Reads the job in the folder `path`.
    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self::of(Plan::load(path)?, path))
    }

    /// Reads whichever trials of `plan` have a result in the folder `path`.
    pub fn of(plan: Plan, path: &Path) -> Self {
        let read = |planned: PlannedTrial| {
            let file = path.join(&planned.name).join(RESULT);
            let record = match read_json(&file) {
                Err(_) if !file.exists() => None,
                read => read.or_log("reading a result"),
            };
            let rulings = plan.challenge.as_ref().map(|roster| &roster.trial_rulings);
            let ruling = rulings.and_then(|rulings| rulings.get(&planned.name)).cloned();
            StoredTrial { planned, record, ruling }
        };
        let mut planned = plan.trials();
        planned.sort_by_key(sort_key);
        let trials = planned.into_iter().map(read).collect();
        let ledger = Spending::read(path).or_log("reading what the job has spent").flatten();
        Self { path: path.to_owned(), trials, plan, is_rescored: false, ledger }
    }

    /// The results of the trials that have one.
    pub fn records(&self) -> impl Iterator<Item = &TrialRecord> {
        self.trials.iter().filter_map(|trial| trial.record.as_ref())
    }

    /// The result of one trial, if it has one.
    pub fn record_of(&self, planned: &PlannedTrial) -> Option<&TrialRecord> {
        let found =
            self.trials.binary_search_by_key(&sort_key(planned), |it| sort_key(&it.planned));
        self.trials[found.ok()?].record.as_ref()
    }

    /// The name of a trial's task.
    pub fn task_of(&self, trial: &StoredTrial) -> &str {
        &self.plan.tasks[trial.planned.task].name
    }

    /// Whether every trial has a result that stands, and no submission is unchecked.
    pub fn is_complete(&self) -> bool {
        self.trials.iter().all(StoredTrial::is_settled) && self.plan.unchecked() == 0
    }

    /// The job's score, once it is complete, if each trial has a single reward. A challenge has
    /// none, though its submissions do.
    pub fn score(&self) -> Option<f64> {
        self.score_of(&self.trials).filter(|_| self.plan.challenge.is_none())
    }

    /// The score of some of the job's trials.
    pub fn score_of(&self, trials: &[StoredTrial]) -> Option<f64> {
        score::score(trials.iter().map(|trial| (self.task_of(trial), trial.points())))
    }

    /// The trials of the agent at index `entry` in the plan.
    pub fn trials_of(&self, entry: usize) -> &[StoredTrial] {
        let start = |entry| self.trials.partition_point(|trial| trial.planned.entry < entry);
        &self.trials[start(entry)..start(entry + 1)]
    }

    /// The trials that have yet to run, in the order to run them.
    pub fn missing(&self) -> Vec<PlannedTrial> {
        let is_missing =
            |planned: &_| !self.record_of(planned).is_some_and(|it| it.status.is_settled());
        self.plan.trials().into_iter().filter(is_missing).collect()
    }

    /// All that the job has spent, in tries that were retried or killed too. It is `None` if no
    /// cost is known, and for a replay or a regrade, which call no provider.
    pub fn spending(&self) -> Option<Spending> {
        if self.plan.replay_of.is_some() || self.plan.regrade_of.is_some() {
            return None;
        }
        self.ledger.or_else(|| Some(Spending { spent_usd: self.cost_usd()?, estimated_usd: 0.0 }))
    }

    /// Where the costs in its results come from.
    pub fn cost_source(&self) -> Option<CostSource> {
        let mut total = Usage::default();
        self.records().for_each(|record| total += record.usage);
        total.cost_source
    }

    /// The cost of the tries whose results it holds, if the cost of any is known.
    pub fn cost_usd(&self) -> Option<f64> {
        self.records().filter_map(|record| record.usage.cost_usd).reduce(|sum, cost| sum + cost)
    }
}
