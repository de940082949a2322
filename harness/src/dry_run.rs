//! `--dry-run`: says what a job would do.

use drydock_core::text::{count, printable};
use drydock_core::{JobResults, PlannedTrial, Roster, Standing, leaderboard};
use drydock_report::{escape_controls, screened};
use serde_json::json;

/// Lists the trials that `job` has no result for, and the submissions that it leaves out.
pub fn describe(job: &JobResults, as_json: bool) -> String {
    let plan = &job.plan;
    let missing = job.missing();
    let mut left_out = leaderboard(job);
    let held_back = plan.challenge.as_ref().map(Roster::held_back).unwrap_or_default();
    let is_held_back = |entry: usize| held_back.contains(plan.entries[entry].hash.as_str());
    left_out.retain(|row| match row.status {
        Standing::Duplicate | Standing::Disqualified | Standing::Rejected => true,
        // Only a submission that could not be checked has no entry.
        Standing::Incomplete => row.entry.is_none(),
        Standing::Held => row.entry.is_some_and(is_held_back),
        Standing::Scored => false,
    });
    if as_json {
        let trial = |trial: &PlannedTrial| {
            let agent = &plan.entries[trial.entry].name;
            json!({"agent": agent, "task": plan.tasks[trial.task].name, "attempt": trial.attempt})
        };
        let trials = Vec::from_iter(missing.iter().map(trial));
        let planned = job.trials.len();
        let mut shown = json!({"format": 1, "dry_run": true, "planned": planned, "trials": trials, "left_out": left_out});
        if plan.challenge.is_some() {
            shown["screening"] = json!(screened(job));
        }
        return escape_controls(&format!("{shown:#}"));
    }
    let mut text = String::new();
    for (index, entry) in plan.entries.iter().enumerate().filter(|(index, _)| !is_held_back(*index))
    {
        let to_run = job.trials_of(index).iter().filter(|trial| !trial.is_settled());
        let mut tasks: Vec<_> = to_run.map(|trial| job.task_of(trial)).collect();
        let trials = count(tasks.len(), "trial");
        tasks.dedup();
        let on = if tasks.is_empty() { "" } else { " on " };
        text += &format!("{} ({:.12}): {trials}{on}{}\n", entry.name, entry.hash, tasks.join(", "));
    }
    for row in &left_out {
        let reason = row.reason.as_deref().unwrap_or_default();
        text += &format!("{}: {}: {reason}\n", row.submission, row.status);
    }
    let planned = count(job.trials.len(), "trial");
    printable(&format!("{text}\n{} of {planned} would run.", missing.len()))
}
