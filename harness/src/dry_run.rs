//! `--dry-run`: what a job would do.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{Exit, execute::Args, print};
use drydock_core::{
    leaderboard::{Standing, leaderboard},
    results::{JobResults, Plan},
    text::{count, printable, word},
};

/// Shows the trials of `plan` that the job in `existing`, if any, does not have yet.
pub fn dry_run(plan: Plan, existing: Option<&Path>, args: &Args) -> Result<Exit> {
    // No trial's folder is below a file.
    let results = JobResults::of(plan, existing.unwrap_or(Path::new("/dev/null")));
    let (plan, missing) = (&results.plan, results.missing());
    let mut left_out = leaderboard(&results);
    left_out.retain(|row| {
        matches!(row.status, Standing::Duplicate | Standing::Disqualified | Standing::Rejected)
    });
    if args.json {
        let trials = missing.iter().map(|slot| json!({"agent": plan.entries[slot.entry].name, "task": plan.tasks[slot.task].name, "attempt": slot.attempt}));
        let shown = json!({"format": 1, "dry_run": true, "planned": results.trials.len(), "trials": Vec::from_iter(trials), "left_out": left_out});
        print(serde_json::to_string_pretty(&shown)?);
        return Ok(Exit::Done);
    }
    let mut lines = Vec::new();
    for (place, entry) in plan.entries.iter().enumerate() {
        let mut tasks: Vec<_> = results
            .trials_of(place)
            .iter()
            .filter(|trial| trial.points().is_none())
            .map(|trial| results.task_of(trial))
            .collect();
        let trials = count(tasks.len(), "trial");
        tasks.dedup();
        let tasks =
            if tasks.is_empty() { String::new() } else { format!(" on {}", tasks.join(", ")) };
        lines.push(format!("{} ({:.12}): {trials}{tasks}", entry.name, entry.hash));
    }
    lines.extend(left_out.iter().map(|row| {
        format!(
            "{}: {}: {}",
            row.submission,
            word(row.status),
            row.reason.as_deref().unwrap_or_default()
        )
    }));
    lines.push(format!(
        "\n{} of {} would run.",
        missing.len(),
        count(results.trials.len(), "trial")
    ));
    print(printable(&lines.join("\n")));
    Ok(Exit::Done)
}
