//! Hands a challenge's trials to the scheduler, a round at a time. What the next round holds depends on
//! how this one ends: which entries are stopped, which are picked, and who has money left.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use drydock_core::{Contest, Plan, PlannedTrial, Slot, Spending, TrialOutcome, Validity};
use drydock_gateway::Budget;

use crate::blocking::blocking;
use crate::request::{Consent, RunOptions};
use crate::schedule::RunningTrial;

/// Sums of dollars gather rounding errors.
const ROUNDING_USD: f64 = 1e-9;

/// What a trial's participant may spend.
#[derive(Clone)]
pub struct Allowance {
    /// All trials of the participant draw on this. Once it is spent, their calls are refused.
    pub budget: Budget,
    /// The trial starts only while less than this is spent.
    start_below_usd: f64,
}

impl Allowance {
    pub fn lets_a_trial_start(&self) -> bool {
        self.budget.spent() + ROUNDING_USD < self.start_below_usd
    }
}

pub struct Rounds {
    pub contest: Contest,
    /// The trials that this run has had a go at, in order. None gets a second.
    pub tried: Vec<Slot>,
    /// Under a server: the trials that earlier rounds have started, and that have yet to end.
    pub running: Vec<RunningTrial>,
}

impl Rounds {
    /// The trials that are wanted, and that have not had their turn.
    pub fn due(&self, plan: &Plan) -> Vec<Slot> {
        let slot_of = plan.slot_finder();
        let running = self.running.iter().filter_map(|trial| slot_of(&trial.name));
        let tried: HashSet<_> = self.tried.iter().copied().chain(running).collect();
        let mut slots = self.contest.next_round(plan);
        slots.retain(|slot| !tried.contains(slot));
        slots
    }

    /// The trials of the next round, in the order to run them. Saved work is graded again before all
    /// else, since the rest is decided on its grades.
    pub fn next(&self, plan: &Plan, job: &Path) -> Result<Vec<(PlannedTrial, Option<Allowance>)>> {
        let slots = self.due(plan);
        let is_regrade =
            |slot: &Slot| self.contest.outcomes.get(*slot).validity == Validity::NeedsRegrade;
        if slots.iter().any(is_regrade) {
            let regrades = slots.into_iter().filter(is_regrade).map(|slot| plan.planned(slot));
            return Ok(regrades
                .map(|it| (PlannedTrial { is_regrade: true, ..it }, None))
                .collect());
        }

        let Contest { entries, spent_usd, .. } = &self.contest;
        let limit = plan.challenge.as_ref().and_then(|roster| roster.scoring.participant_usd);
        let mut budgets = Vec::from_iter(spent_usd.iter().map(|spent| Budget::new(limit, *spent)));
        // A trial that a lower budget cut short starts anew, and is not charged twice.
        for slot in &slots {
            let team = entries[slot.entry as usize].team;
            budgets[team].refund(self.contest.outcomes.get(*slot).charge_usd());
        }
        // What a running trial has spent is in no result yet, so its team goes on with the same budget.
        let in_use =
            self.running.iter().filter_map(|it| Some((&it.participant, it.budget.as_ref()?)));
        let in_use: HashMap<_, _> = in_use.collect();
        let owners = plan.challenge.iter().flat_map(|roster| roster.owners_of(&plan.entries));
        for (entry, owner) in entries.iter().zip(owners) {
            if let Some(&budget) = owner.and_then(|owner| in_use.get(&owner.participant)) {
                budgets[entry.team] = budget.clone();
            }
        }
        let teams = BTreeSet::from_iter(slots.iter().map(|slot| entries[slot.entry as usize].team));
        let job_limit = plan.settings.model.as_ref().and_then(|model| model.job_cost_limit_usd);
        let left_usd =
            job_limit.unwrap_or(f64::INFINITY) - Spending::read(job)?.unwrap_or_default().spent_usd;
        let share = fair_share(teams.iter().map(|team| spent_usd[*team]).collect(), left_usd);
        let with_allowance = |slot: Slot| {
            let entry = &entries[slot.entry as usize];
            let start_below_usd = entry.spending_cap_usd.min(share);
            (
                plan.planned(slot),
                Some(Allowance { budget: budgets[entry.team].clone(), start_below_usd }),
            )
        };
        Ok(slots.into_iter().map(with_allowance).collect())
    }

    /// Reads the results of the `tried` trials of a round, and decides anew. The saved work of those in
    /// `unsaved` turned out not to be enough for a regrade, so they are to run again.
    pub fn learn(&mut self, plan: &Plan, job: &Path, tried: Vec<Slot>, unsaved: &[Slot]) {
        let outcomes = &mut self.contest.outcomes;
        outcomes.read_files(plan, job, &tried);
        for &slot in unsaved {
            let rerun = TrialOutcome {
                validity: Validity::NeedsRerun,
                is_charged: false,
                ..outcomes.get(slot)
            };
            outcomes.set(slot, rerun);
        }
        self.tried.extend(tried);
        self.contest.update(plan);
    }
}

/// The level up to which each team may spend, if `left_usd` is shared out so that those who have spent
/// least get it first. With nothing left there is no level, and the gateway stops the job.
fn fair_share(mut spent: Vec<f64>, left_usd: f64) -> f64 {
    if left_usd <= ROUNDING_USD * 2.0 * spent.len() as f64 {
        return f64::INFINITY;
    }
    spent.sort_by(f64::total_cmp);
    let mut pool = left_usd;
    let mut level = f64::INFINITY;
    for (sharers, spent) in (1..).zip(spent) {
        if spent >= level {
            break;
        }
        pool += spent;
        level = pool / f64::from(sharers);
    }
    level
}

/// Asks whether trials that have been paid for may be paid for again. `summary` says which, and why.
pub async fn ask_to_rerun(options: &RunOptions, summary: String) -> Result<()> {
    let question = format!("some trials have to run again.\n{summary}\nThat spends model money");
    match options.consent {
        Consent::Allow => options.events.preparing(summary),
        Consent::Ask(ask) => {
            let answer = options.cancel.run_until_cancelled(blocking(move || ask(&question))).await;
            answer.context("interrupted")??;
        }
        Consent::Refuse => bail!("{question}; that needs consent"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_goes_first_to_those_who_have_spent_least() {
        assert_eq!(fair_share(vec![0.0, 0.0], 10.0), 5.0);
        assert_eq!(fair_share(vec![90.0, 0.0, 2.0], 10.0), 6.0);
        assert_eq!(fair_share(vec![1.0], f64::INFINITY), f64::INFINITY);
        assert_eq!(fair_share(vec![1.0], 0.0), f64::INFINITY);
    }
}
