//! The limit on a job's size.

use anyhow::{Result, ensure};
use drydock_core::{Entry, Plan};

/// drydock holds the result of every trial of a job in memory, at about 1 KB each.
const MAX_TRIALS: u64 = 1_000_000;

/// Refuses a plan with too many trials. It counts them without listing them.
pub fn check(plan: &Plan) -> Result<()> {
    let tasks_of = |entry: &Entry| entry.tasks.as_ref().map_or(plan.tasks.len(), Vec::len) as u64;
    let for_each_attempt: u64 = plan.entries.iter().map(tasks_of).sum();
    let trials = for_each_attempt.saturating_mul(plan.attempts.into());
    ensure!(
        trials <= MAX_TRIALS,
        "this job would have {trials} trials ({for_each_attempt} for each of {} attempts), and the \
         limit is {MAX_TRIALS}; make fewer attempts, or split the tasks between several jobs",
        plan.attempts
    );
    Ok(())
}
