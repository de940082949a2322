//! Loads tasks, and asks for consent to what they want from this machine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use drydock_core::PlannedTask;
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;

use crate::request::{Consent, RunOptions};

/// Loads every task and fills in its variables. One error lists all the tasks that are wrong.
/// Also returns where variables come from, which includes any `.env` in `config_folder`.
pub fn load_tasks(
    folders: &[PathBuf],
    config_folder: &Path,
    options: &RunOptions,
) -> Result<(Vec<Task>, VariableSources)> {
    let variables = VariableSources::load(options.env_file.as_deref(), config_folder)?;
    let mut tasks = Vec::new();
    let mut errors = Vec::new();
    for folder in folders {
        match Task::load(folder) {
            Ok(task) => tasks.push(task),
            Err(error) => errors.push(format!("{error:#}")),
        }
    }
    ensure!(errors.is_empty(), "{}", errors.join("\nerror: "));

    let mut host_variables = BTreeSet::new();
    let mut demands = Vec::new();
    for task in &mut tasks {
        let file = task.path.join("task.toml");
        for table in task.variables_mut() {
            host_variables.extend(variables.wanted(table));
            *table = variables.fill_for_task(table).with_context(|| file.display().to_string())?;
        }
        let hazards = task.read_compose_files()?;
        task.note_secrets();
        demands.extend(hazards.iter().map(|hazard| format!("{} asks for {hazard}", task.name)));
    }
    if !host_variables.is_empty() {
        let names = Vec::from_iter(host_variables).join(", ");
        demands.push(format!("the tasks read these variables of this machine: {names}"));
    }
    match options.consent {
        _ if demands.is_empty() => {}
        Consent::Allow => {}
        Consent::Ask(ask) => ask(&demands.join("\n"))?,
        Consent::Refuse => bail!("{}; that needs consent", demands.join("\n")),
    }
    Ok((tasks, variables))
}

/// The tasks as a plan lists them.
pub fn planned(tasks: &[Task]) -> Vec<PlannedTask> {
    tasks.iter().map(PlannedTask::from).collect()
}
