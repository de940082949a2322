//! Pairs the rows of a replay with those of the job that was recorded.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::{JobResults, ModelConfig, Plan, text};

use super::matrix::Row;

/// Gives each row that has no model the recorded one. If `job` is a matrix, a row becomes one for each
/// recorded row of its agent.
pub fn with_recorded_models(rows: Vec<Row>, job: &JobResults) -> Result<Vec<Row>> {
    let recorded = &job.plan;
    let shown = job.path.display();
    let no_model = || format!("{shown} had no model, so there is nothing to replay");
    let mut paired: Vec<Row> = Vec::new();
    for mut row in rows {
        if !recorded.is_matrix() {
            let model = row.settings.model.take().or(recorded.settings.model.clone());
            row.settings.model = Some(model.with_context(no_model)?);
            paired.push(row);
            continue;
        }
        let mut own =
            Vec::from_iter((0..recorded.entries.len()).filter(|it| fits(&row, recorded, *it)));
        if own.is_empty() {
            let with_model = |name: &str, model: Option<&ModelConfig>| {
                model.map_or(name.to_owned(), |model| format!("{name} with {}", model.name))
            };
            let entries = recorded.entries.iter().enumerate();
            let rows = entries.map(|(index, it)| with_model(&it.name, recorded.model_of(index)));
            let wanted = with_model(&row.spec.source, row.settings.model.as_ref());
            let rows = text::some_of(&Vec::from_iter(rows), 20);
            bail!("{shown} has no row for {wanted} to replay; it has {rows}");
        }
        // Rows that differ only in their options are paired in order.
        let is_taken = |entry: &usize| {
            paired.iter().any(|it| it.replays.as_deref() == Some(recorded.entries[*entry].label()))
        };
        if !own.iter().all(is_taken) {
            own.retain(|entry| !is_taken(entry));
        }
        let mut models = HashSet::new();
        own.retain(|entry| models.insert(recorded.model_of(*entry).map(|model| model.label())));
        for entry in own {
            let mut row = row.clone();
            row.settings.model = row.settings.model.or(recorded.model_of(entry).cloned());
            row.replays = Some(recorded.entries[entry].label().to_owned());
            paired.push(row);
        }
    }
    ensure!(paired.iter().any(|row| row.settings.model.is_some()), no_model());
    Ok(paired)
}

/// Whether the recorded `entry` has the agent of `row`, and its model if it names one. The agent may
/// have moved, as it does between a laptop and CI.
fn fits(row: &Row, recorded: &Plan, entry: usize) -> bool {
    let agent = &recorded.entries[entry].agent;
    let is_same_agent = Path::new(&agent.source).file_name()
        == Path::new(&row.spec.source).file_name()
        && agent.class == row.spec.class;
    let recorded_model = recorded.model_of(entry).map(|model| &model.name);
    is_same_agent && row.settings.model.as_ref().is_none_or(|it| Some(&it.name) == recorded_model)
}

/// Checks that `job` has a record of every trial in `plan`.
pub fn check_trials(plan: &Plan, job: &JobResults) -> Result<()> {
    let recorded: HashSet<_> = job.records().map(|record| &record.name).collect();
    for trial in plan.trials() {
        let name = plan.name_in_replayed_job(&trial);
        ensure!(recorded.contains(&name), "{} has no trial {name} to replay", job.path.display());
    }
    Ok(())
}
