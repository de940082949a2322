//! A table of what each of a challenge's trials came to. It is small enough to hold a whole season.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::model::ModelConfig;
use crate::results::{Flag, Plan, PlannedTask, TrialRuling, TrialSummary, TrialVerdict};
use crate::score::{AgentStop, Status, mean};
use crate::usage::Usage;

/// A trial of a challenge, without its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    /// The index of its code in [`Plan::hashes_on_record`].
    pub entry: u32,
    /// The index of its task.
    pub task: u32,
    /// The attempt's number, from 1.
    pub attempt: u32,
}

/// One of an entry's two sets of attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Series {
    /// The attempts that every entry gets. Where a team has several entries, they pick its best.
    First,
    /// As many attempts again, which score the entry that was picked.
    Second,
}

impl Series {
    /// The numbers of its attempts, if a series has this many.
    pub fn attempts(self, count: u32) -> RangeInclusive<u32> {
        match self {
            Self::First => 1..=count,
            Self::Second => count + 1..=2 * count,
        }
    }
}

/// A set of a trial's flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flags(u16);

impl Flags {
    /// The flags in it.
    pub fn iter(self) -> impl Iterator<Item = Flag> {
        Flag::VARIANTS.iter().copied().filter(move |flag| self.0 & 1 << *flag as u16 != 0)
    }

    /// The flags that both sets have.
    pub fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Whether it has none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<Flag> for Flags {
    fn from_iter<T: IntoIterator<Item = Flag>>(flags: T) -> Self {
        Self(flags.into_iter().fold(0, |bits, flag| bits | 1 << flag as u16))
    }
}

/// Whether a trial has a result that counts, or what it needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Validity {
    /// It has never ended.
    #[default]
    Missing,
    /// It ended without a score, and has to run again.
    Unsettled,
    /// Its result counts.
    Settled,
    /// Only its tests have changed, and its work was saved.
    NeedsRegrade,
    /// Something else that it depends on has changed.
    NeedsRerun,
    /// The organizer has ruled that it runs again.
    Appealed,
}

/// What one trial came to, after any ruling.
#[derive(Clone, Copy, Debug, Default)]
pub struct TrialOutcome {
    /// Whether the rest counts.
    pub validity: Validity,
    /// What it adds to a score, if it is settled and has a single reward.
    pub points: Option<f64>,
    /// Its points are the tests' own reward.
    pub is_graded: bool,
    /// Its flags.
    pub flags: Flags,
    /// The organizer has ruled on it, so its flags hold nothing.
    pub is_ruled: bool,
    /// Its agent could not be started.
    pub failed_to_load: bool,
    /// What it spent counts against its participant's budget.
    pub is_charged: bool,
    /// What its model calls used.
    pub usage: Usage,
    /// That is the agent's own claim.
    pub usage_is_self_reported: bool,
    /// How long it took.
    pub seconds: f64,
}

impl TrialOutcome {
    /// The outcome of a trial whose result is up to date.
    pub(crate) fn of(trial: &TrialSummary, ruling: Option<&TrialRuling>) -> Self {
        let is_settled = trial.status.is_settled();
        let verdict = ruling.map(|ruling| ruling.verdict).filter(|_| is_settled);
        let reward = match verdict {
            Some(TrialVerdict::Zeroed) => Some(0.0),
            Some(TrialVerdict::Cleared) => trial.reward_with_tampering,
            None => trial.reward,
        };
        Self {
            validity: if is_settled { Validity::Settled } else { Validity::Unsettled },
            points: trial.status.points(reward),
            is_graded: trial.status == Status::Graded && verdict != Some(TrialVerdict::Zeroed),
            flags: trial.flags,
            is_ruled: ruling.is_some(),
            failed_to_load: trial.agent_stop == Some(AgentStop::LoadFailed),
            // The organizer pays for the faults of the infrastructure.
            is_charged: is_settled || trial.is_over_budget,
            usage: trial.usage(),
            usage_is_self_reported: trial.usage_is_self_reported,
            seconds: trial.seconds,
        }
    }

    /// Whether it has a result of the challenge as it now is, settled or not.
    pub fn is_current(&self) -> bool {
        matches!(self.validity, Validity::Settled | Validity::Unsettled)
    }

    /// What it would cost now, if `plan` gives a price. Otherwise, what it did cost.
    pub fn cost_at_present_usd(&self, plan: &Plan) -> Option<f64> {
        let price = plan.settings.model.as_ref().and_then(ModelConfig::price);
        price.map_or(self.usage, |price| self.usage.priced(price)).cost_usd
    }

    /// What it has used of its participant's budget.
    pub fn charge_usd(&self) -> f64 {
        if self.is_charged { self.usage.cost_usd.unwrap_or(0.0) } else { 0.0 }
    }
}

/// The outcome of every trial of a challenge.
#[derive(Clone)]
pub struct Outcomes {
    tasks: usize,
    attempts: u32,
    /// For each entry, its trials by attempt and then by task. A row grows a series at a time.
    rows: Vec<Vec<TrialOutcome>>,
}

impl Outcomes {
    /// A table for `plan` in which every trial is missing.
    pub fn new(plan: &Plan) -> Self {
        let rows = vec![Vec::new(); plan.hashes_on_record().len()];
        Self { tasks: plan.tasks.len(), attempts: plan.attempts, rows }
    }

    fn position(&self, slot: Slot) -> usize {
        (slot.attempt as usize - 1) * self.tasks + slot.task as usize
    }

    /// The outcome of one trial.
    pub fn get(&self, slot: Slot) -> TrialOutcome {
        self.rows[slot.entry as usize].get(self.position(slot)).copied().unwrap_or_default()
    }

    /// Sets the outcome of one trial.
    pub fn set(&mut self, slot: Slot, outcome: TrialOutcome) {
        let position = self.position(slot);
        let length = self.tasks * slot.attempt.next_multiple_of(self.attempts) as usize;
        let row = &mut self.rows[slot.entry as usize];
        if row.len() < length {
            row.reserve_exact(length - row.len());
            row.resize(length, TrialOutcome::default());
        }
        row[position] = outcome;
    }

    /// Sets the outcome of the trial `name` from its stored result, as far as that still counts.
    pub(crate) fn judge(&mut self, plan: &Plan, slot: Slot, name: &str, trial: &TrialSummary) {
        let Some(roster) = &plan.challenge else { return };
        let started_at = trial.started_at_microsecond;
        let outcome = TrialOutcome::of(trial, roster.ruling_on(name, started_at));
        let is_appealed =
            roster.appeals.get(name).is_some_and(|at| started_at < at.as_microsecond());
        let validity = match validity_under(&plan.tasks[slot.task as usize], trial) {
            None if !is_appealed => return self.set(slot, outcome),
            _ if outcome.validity == Validity::Unsettled => Validity::Missing,
            Some(outdated) if !is_appealed => outdated,
            _ => Validity::Appealed,
        };
        // What a forecast goes by is kept.
        let TrialOutcome { usage, seconds, failed_to_load, .. } = outcome;
        let is_charged = validity == Validity::NeedsRegrade;
        self.set(
            slot,
            TrialOutcome {
                validity,
                usage,
                seconds,
                failed_to_load,
                is_charged,
                ..Default::default()
            },
        );
    }

    /// Every outcome in the table.
    pub fn all(&self) -> impl Iterator<Item = &TrialOutcome> {
        self.rows.iter().flatten()
    }

    /// Every outcome of one entry, in both series.
    pub fn of_entry(&self, entry: usize) -> &[TrialOutcome] {
        &self.rows[entry]
    }

    /// One series of an entry, as each of its tasks' indices with the attempts at that task.
    pub fn by_task(
        &self,
        plan: &Plan,
        entry: usize,
        series: Series,
    ) -> Vec<(usize, Vec<TrialOutcome>)> {
        let attempts_at = |task: usize| {
            let slot = |attempt| Slot { entry: entry as u32, task: task as u32, attempt };
            (task, Vec::from_iter(series.attempts(self.attempts).map(|it| self.get(slot(it)))))
        };
        plan.tasks_of(entry).into_iter().map(attempts_at).collect()
    }

    /// The mean of each task's attempts in one series of an entry, once all have their points.
    pub fn task_scores(
        &self,
        plan: &Plan,
        entry: usize,
        series: Series,
    ) -> Option<Vec<(usize, f64)>> {
        let score = |(task, attempts): (usize, Vec<TrialOutcome>)| {
            let points: Option<Vec<_>> = attempts.iter().map(|trial| trial.points).collect();
            Some((task, mean(points?)))
        };
        self.by_task(plan, entry, series).into_iter().map(score).collect()
    }

    /// The score of one series of an entry, once all its trials have their points.
    pub fn score(&self, plan: &Plan, entry: usize, series: Series) -> Option<f64> {
        let scores = self.task_scores(plan, entry, series).filter(|it| !it.is_empty())?;
        Some(mean(scores.iter().map(|(_, score)| *score)))
    }
}

/// What a stored trial needs, if `task` or the settings have changed in a way that it depends on.
fn validity_under(task: &PlannedTask, trial: &TrialSummary) -> Option<Validity> {
    let wanted = task.basis?;
    let assumed = task.assumed_basis.filter(|it| it.task_hash == trial.task_hash);
    match trial.basis().or(assumed.map(|it| it.basis)) {
        Some(basis) if basis == wanted => None,
        Some(basis) if basis.work != wanted.work => Some(Validity::NeedsRerun),
        // An agent that wrecked its container earns 0 from any tests, and gets no second try.
        Some(_) if trial.status == Status::SandboxLost => None,
        Some(_) if trial.is_saved => Some(Validity::NeedsRegrade),
        _ => Some(Validity::NeedsRerun),
    }
}
