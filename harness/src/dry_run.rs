//! `--dry-run`: says what a job would do.

use drydock_core::text::{count, list_names, printable};
use drydock_core::{
    JobResults, ModelConfig, Plan, PlannedTrial, Row, Stage, Standing, leaderboard,
};
use drydock_report::{escape_controls, screened};
use drydock_runner::{Forecast, PhasePreview};
use serde_json::{Value, json};

/// For a challenge: how many lines of one kind the text has, and how many trials the JSON lists.
const MAX_LINES: usize = 20;
const MAX_TRIALS: usize = 10_000;
/// How many tasks an entry's line names.
const MAX_TASKS: usize = 5;

/// Lists the trials that `job` has no result for.
pub fn describe(job: &JobResults, as_json: bool) -> String {
    if as_json {
        let missing =
            job.trials.iter().filter(|trial| !trial.is_settled()).map(|it| it.planned.clone());
        let missing = if job.contest.is_some() { missing.collect() } else { job.missing() };
        return escape_controls(&format!("{:#}", to_json(job, &missing, job.count_trials())));
    }
    let mut text = String::new();
    for (index, entry) in job.plan.entries.iter().enumerate() {
        let to_run = job.trials_of(index).iter().filter(|trial| !trial.is_settled());
        let mut tasks: Vec<_> = to_run.map(|trial| job.task_of(trial)).collect();
        let trials = count(tasks.len(), "trial");
        tasks.dedup();
        let on = if tasks.is_empty() { "" } else { " on " };
        let model = row_model(&job.plan, index).map(|it| format!(" with {it}")).unwrap_or_default();
        let agent = format!("{} ({:.12}){model}", entry.label(), entry.hash);
        text += &format!("{agent}: {trials}{on}{}\n", tasks.join(", "));
    }
    let planned = count(job.count_trials(), "trial");
    printable(&format!("{text}\n{} of {planned} would run.", job.count_unfinished()))
}

/// In a matrix, the model of the entry at index `entry`.
fn row_model(plan: &Plan, entry: usize) -> Option<String> {
    plan.model_of(entry).filter(|_| plan.is_matrix()).map(ModelConfig::label)
}

/// Says what has changed for each phase of a batch, what would run, and what that would cost. As JSON,
/// the last phase is at the top, with the others under `earlier_phases`.
pub fn describe_batch(phases: &[PhasePreview], as_json: bool) -> String {
    if !as_json {
        return printable(&Vec::from_iter(phases.iter().map(phase_as_text)).join("\n\n"));
    }
    let mut earlier = Vec::from_iter(phases.iter().map(phase_as_json));
    let mut last = earlier.pop().unwrap_or_default();
    last["earlier_phases"] = earlier.into();
    escape_controls(&format!("{last:#}"))
}

fn phase_as_text(PhasePreview { results, changes, forecast }: &PhasePreview) -> String {
    let plan = &results.plan;
    let busy = forecast.runs_by_entry.iter().enumerate().filter(|(_, runs)| **runs > 0);
    let entry_line = |(index, runs): (usize, &usize)| {
        let entry = &plan.entries[index];
        let slots = results.contest.iter().flat_map(|contest| Forecast::trials(plan, contest));
        let own = slots.skip_while(|slot| slot.entry as usize != index).take(*runs);
        let tasks = list_names(own.map(|slot| &*plan.tasks[slot.task as usize].name), MAX_TASKS);
        format!("{} ({:.12}): {} on {tasks}", entry.name, entry.hash, count(*runs, "trial"))
    };
    let row_line = |row: Row| {
        format!("{}: {}: {}", row.submission, row.status, row.reason.unwrap_or_default())
    };
    let lines = [
        first_lines(busy.collect(), entry_line, "with trials to run"),
        first_lines(left_out(results), row_line, "left out; --json lists them all"),
    ];
    let summary = forecast.describe(plan, changes, "would");
    let question =
        if forecast.needs_consent { "\nThe batch asks first, unless it has -y." } else { "" };
    format!("{}\n{summary}{question}", lines.concat()).trim_start().to_owned()
}

/// A line for each of the first few `items`, and one that counts the rest.
fn first_lines<T>(items: Vec<T>, line: impl Fn(T) -> String, rest: &str) -> String {
    let more = items.len().saturating_sub(MAX_LINES);
    let more = (more > 0).then(|| format!("… and {more} more {rest}"));
    items.into_iter().take(MAX_LINES).map(line).chain(more).map(|line| line + "\n").collect()
}

fn phase_as_json(PhasePreview { results, changes, forecast }: &PhasePreview) -> Value {
    let plan = &results.plan;
    let slots = results.contest.iter().flat_map(|contest| Forecast::trials(plan, contest));
    let trials = Vec::from_iter(slots.take(MAX_TRIALS).map(|slot| plan.planned(slot)));
    let mut shown = to_json(results, &trials, forecast.kept + forecast.regrades + forecast.runs());
    shown["trials_omitted"] = json!(forecast.runs() - trials.len());
    shown["phase"] = json!(plan.challenge.as_ref().and_then(|it| it.phase.as_ref()));
    shown["changes"] = json!(changes);
    shown["forecast"] = json!(forecast);
    shown
}

fn to_json(job: &JobResults, to_run: &[PlannedTrial], planned: usize) -> Value {
    let plan = &job.plan;
    let trial = |trial: &PlannedTrial| {
        let agent = plan.entries[trial.entry].label();
        let mut shown =
            json!({"agent": agent, "task": plan.tasks[trial.task].name, "attempt": trial.attempt});
        if let Some(model) = row_model(plan, trial.entry) {
            shown["model"] = model.into();
        }
        shown
    };
    let trials = Vec::from_iter(to_run.iter().map(trial));
    let mut shown = json!({"format": 1, "dry_run": true, "planned": planned, "trials": trials, "left_out": left_out(job)});
    if plan.challenge.is_some() {
        shown["screening"] = json!(screened(job));
    }
    shown
}

/// The submissions of a challenge that are not run.
fn left_out(job: &JobResults) -> Vec<Row> {
    let stage = |row: &Row| Some(job.contest.as_ref()?.entries[row.entry?].stage);
    let mut rows = leaderboard(job);
    rows.retain(|row| match row.status {
        Standing::Scored | Standing::NotPicked | Standing::StoppedEarly => false,
        Standing::Held | Standing::Incomplete => stage(row).is_none_or(|it| it == Stage::HeldBack),
        _ => true,
    });
    rows
}
