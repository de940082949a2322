//! A job's results, as its folder holds them.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::files::{CONFIG, read_json};
use super::index::{TrialNames, TrialSummary};
use super::metrics::MetricValues;
use super::plan::{Plan, PlannedTrial};
use super::record::TrialRecord;
use super::roster::{TrialRuling, TrialVerdict};
use super::spending::Spending;
use crate::contest::{Contest, Outcomes, Slot, TrialOutcome};
use crate::log::OrLog;
use crate::score::{self, AgentStop};
use crate::usage::{CostSource, Usage};

/// After a batch, a challenge with more trials than this is [abridged](JobResults::is_abridged).
const MAX_LISTED_TRIALS: usize = 50_000;

/// A job's plan and the results of its trials. The job need not have finished.
#[derive(Clone)]
pub struct JobResults {
    /// The job's folder.
    pub path: PathBuf,
    /// What the job is to run.
    pub plan: Plan,
    /// Every planned trial, sorted by entry, task and attempt.
    pub trials: Vec<StoredTrial>,
    /// For a challenge: what its trials came to, and where each entry stands.
    pub contest: Option<Contest>,
    /// [`Self::trials`] has only some of a challenge's trials. The scores still count them all.
    pub is_abridged: bool,
    /// What a report may show of a challenge's [`Self::contest`].
    pub visibility: Visibility,
    /// [`Self::score_by`] has chosen a key, so the job's own report shows other rewards.
    pub is_rescored: bool,
    /// What the gateway counted, if any cost is known.
    pub metered: Option<Spending>,
}

/// What a report may show. By default that is everything.
#[derive(Clone, Default)]
pub struct Visibility {
    /// The reader is not the one who ran the job.
    pub is_restricted: bool,
    /// The leaderboard has only the rows of this participant.
    pub only_for: Option<String>,
    /// No tokens, costs or times are shown.
    pub hides_usage: bool,
    /// No task is named, and no result is given by task.
    pub hides_tasks: bool,
}

/// A planned trial, and its result if it has one.
#[derive(Clone)]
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

    /// What ranking needs of it.
    pub fn outcome(&self) -> TrialOutcome {
        let summary = self.record.as_ref().map(TrialSummary::of);
        summary.map(|it| TrialOutcome::of(&it, self.ruling.as_ref())).unwrap_or_default()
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
        let mut plan: Self = read_json(&folder.join(CONFIG))?;
        plan.follow_move(folder);
        Ok(plan)
    }
}

pub fn ensure_is_job(folder: &Path) -> Result<()> {
    let shown = folder.display();
    ensure!(JobResults::is_at(folder), "{shown} is not a job's folder: it has no {CONFIG}");
    Ok(())
}

pub(super) fn sort_key(planned: &PlannedTrial) -> (usize, usize, u32) {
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
        if plan.challenge.is_none() {
            let read = |planned: PlannedTrial| {
                let record = TrialRecord::read(&path.join(&planned.name));
                StoredTrial { planned, record, ruling: None }
            };
            let mut planned = plan.trials();
            planned.sort_by_key(sort_key);
            let trials = planned.into_iter().map(read).collect();
            return Self { trials, ..Self::without_trials(plan, path, None) };
        }
        let names = TrialNames::of(&plan);
        let mut outcomes = Outcomes::new(&plan);
        let mut trials = Vec::new();
        for slot in names.found_in(path) {
            let planned = names.planned(slot);
            let folder = path.join(&planned.name);
            let Some(record) = TrialRecord::read(&folder) else { continue };
            outcomes.judge(&plan, slot, &planned.name, &TrialSummary::read(&record, &folder));
            trials.push(StoredTrial { planned, record: Some(record), ruling: None });
        }
        let contest = Contest::new(&plan, outcomes);
        let wanted = contest.next_round(&plan);
        Self::without_trials(plan, path, Some(contest)).with_trials(trials, wanted)
    }

    /// Like [`Self::of`], but of a large challenge it reads only the results of the trials in `recent`.
    /// `contest` is that challenge's state.
    pub fn after_batch(plan: Plan, path: &Path, contest: Contest, recent: &[Slot]) -> Self {
        if contest.outcomes.all().filter(|it| it.is_current()).count() <= MAX_LISTED_TRIALS {
            return Self::of(plan, path);
        }
        let read = |slot: &Slot| {
            let planned = plan.planned(*slot);
            StoredTrial {
                record: TrialRecord::read(&path.join(&planned.name)),
                planned,
                ruling: None,
            }
        };
        let trials = recent.iter().rev().take(MAX_LISTED_TRIALS).map(read).collect();
        Self::abridged(plan, path, contest).with_trials(trials, Vec::new())
    }

    /// A challenge's results, with none of its trials listed.
    pub fn abridged(plan: Plan, path: &Path, contest: Contest) -> Self {
        Self { is_abridged: true, ..Self::without_trials(plan, path, Some(contest)) }
    }

    /// An abridged challenge's results, with the trials of one `participant` read in. They are all that
    /// its own report needs.
    pub fn with_trials_of(self, participant: &str) -> Self {
        let (Some(roster), Some(contest)) = (&self.plan.challenge, &self.contest) else {
            return self;
        };
        let (mut stored, mut wanted) = (Vec::new(), Vec::new());
        for (entry, owner) in roster.owners_of(&self.plan.entries).into_iter().enumerate() {
            if owner.is_none_or(|owner| owner.participant != participant) {
                continue;
            }
            wanted.extend(contest.wanted(&self.plan, entry));
            for slot in contest.all_slots(&self.plan, entry) {
                let planned = self.plan.planned(slot);
                let record = TrialRecord::read(&self.path.join(&planned.name));
                stored.push(StoredTrial { planned, record, ruling: None });
            }
        }
        Self { is_abridged: false, ..self }.with_trials(stored, wanted)
    }

    fn without_trials(plan: Plan, path: &Path, contest: Option<Contest>) -> Self {
        Self {
            path: path.to_owned(),
            plan,
            trials: Vec::new(),
            contest,
            is_abridged: false,
            visibility: Visibility::default(),
            is_rescored: false,
            metered: Spending::read(path).or_log("reading what the job has spent").flatten(),
        }
    }

    fn with_trials(mut self, stored: Vec<StoredTrial>, wanted: Vec<Slot>) -> Self {
        self.list_trials(stored, wanted);
        self
    }

    /// Lists those of a challenge's `stored` trials that still count, and the `wanted` ones too.
    pub(super) fn list_trials(&mut self, mut stored: Vec<StoredTrial>, wanted: Vec<Slot>) {
        let (Some(roster), Some(contest)) = (&self.plan.challenge, &self.contest) else { return };
        let is_current = |slot: Slot| contest.outcomes.get(slot).is_current();
        stored.retain(|it| {
            contest.is_part_of_job(&self.plan, it.planned.slot()) && is_current(it.planned.slot())
        });
        for StoredTrial { planned, record, ruling } in &mut stored {
            let started_at = record.as_ref().map_or(0, |it| it.time.started_at.as_microsecond());
            *ruling = roster.ruling_on(&planned.name, started_at).cloned();
        }
        let without_result = wanted.into_iter().filter(|slot| !is_current(*slot));
        let planned = without_result.map(|slot| self.plan.planned(slot));
        stored.extend(planned.map(|planned| StoredTrial { planned, record: None, ruling: None }));
        // Trials are large, and this way of sorting needs room only for their keys.
        stored.sort_by_cached_key(|trial| sort_key(&trial.planned));
        self.trials = stored;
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
        self.count_unfinished() == 0 && self.plan.unchecked() == 0
    }

    /// In a job that is no challenge: whether some agent, by its own fault, has loaded in no trial.
    pub fn has_unloadable_agent(&self) -> bool {
        let is_unloadable = |entry| {
            let settled = self.trials_of(entry).iter().filter(|trial| trial.is_settled());
            let mut stops =
                settled.filter_map(|trial| trial.record.as_ref()?.agent_stop).peekable();
            stops.peek().is_some() && stops.all(|stop| stop == AgentStop::LoadFailed)
        };
        self.plan.challenge.is_none() && (0..self.plan.entries.len()).any(is_unloadable)
    }

    /// How many trials have to run before the job is complete, or before a challenge's next decision.
    pub fn count_unfinished(&self) -> usize {
        match &self.contest {
            Some(contest) => contest.count_wanted(&self.plan),
            None => self.trials.iter().filter(|trial| !trial.is_settled()).count(),
        }
    }

    /// How many trials the job has, finished or not.
    pub fn count_trials(&self) -> usize {
        match &self.contest {
            Some(contest) => contest.count_settled(&self.plan) + contest.count_wanted(&self.plan),
            None => self.trials.len(),
        }
    }

    /// The job's score, once it is complete, if each trial has a single reward. A challenge and a
    /// matrix have none, though their entries do.
    pub fn score(&self) -> Option<f64> {
        let has_one_agent = self.plan.challenge.is_none() && !self.plan.is_matrix();
        self.score_of(&self.trials).filter(|_| has_one_agent)
    }

    /// The figures that the job's file asked for, once the job is complete.
    pub fn metrics(&self) -> MetricValues {
        if self.plan.metrics.is_empty() || self.visibility.is_restricted {
            return MetricValues::default();
        }
        MetricValues::read(&self.path).or_log("reading the job's metrics").unwrap_or_default()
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

    /// The trials that have yet to run, in the order to run them, in a job that is not a challenge.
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
        self.metered.or_else(|| Some(Spending { spent_usd: self.cost_usd()?, estimated_usd: 0.0 }))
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
