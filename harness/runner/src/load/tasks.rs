//! Loads tasks, and asks for consent to what they want from this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use drydock_core::{NetworkPolicy, OverrideMode, Plan, PlannedTask, Settings, Variables};
use drydock_inputs::dataset::{FoundTask, TaskSelection};
use drydock_inputs::task::{Task, checked_additions, ignored_warning};
use drydock_inputs::variables::VariableSources;

use super::unusable::UnusableTasks;
use crate::request::{Consent, RunOptions};

/// What a job does with its tasks. A task need not have what the job will not use.
#[derive(Default)]
pub struct TaskUse {
    /// The solution's reward counts, so it needs all of `[solution.env]`. In other jobs it runs only
    /// to record the tests' downloads, with the variables that are set.
    scores_solution: bool,
    /// `oracle` must run, so a task with no solution cannot.
    needs_solution: bool,
    /// An agent runs that is neither `oracle` nor `nop`.
    runs_agent: bool,
    /// It is a new job, in which nothing says what network an agent has.
    has_default_network: bool,
    /// The job's settings, which may add to the tasks, and set variables for their tests.
    settings: Settings,
}

impl TaskUse {
    /// Only the tests run.
    pub fn nop() -> Self {
        Self::default()
    }

    /// Any agent may run, and so may the solution of a task that has one.
    pub fn challenge() -> Self {
        Self { scores_solution: true, runs_agent: true, ..Self::default() }
    }

    /// The agents from these `sources` run with these settings.
    pub fn by<'a>(sources: impl IntoIterator<Item = &'a str>, settings: &Settings) -> Self {
        let sources = Vec::from_iter(sources);
        let has_oracle = sources.contains(&"oracle");
        Self {
            scores_solution: has_oracle,
            needs_solution: has_oracle,
            runs_agent: sources.iter().any(|source| !["oracle", "nop"].contains(source)),
            has_default_network: false,
            settings: settings.clone(),
        }
    }

    /// The same for a job that `run` starts.
    pub fn in_new_job(self) -> Self {
        Self { has_default_network: self.settings.network.mode == OverrideMode::Task, ..self }
    }
}

/// Fetches and loads every task of `selection`, and fills in its variables. One error lists all the
/// tasks that cannot run. Also returns where variables come from, which includes any `.env` in
/// `config_folder`.
pub fn load_selection(
    selection: &TaskSelection,
    config_folder: &Path,
    task_use: &TaskUse,
    options: &RunOptions,
) -> Result<(Vec<Task>, VariableSources)> {
    load_found(selection.find(&options.fetching())?, config_folder, task_use, options)
}

/// Like [`load_selection`], for a stored job's tasks as they are now.
pub fn load_planned(plan: &Plan, options: &RunOptions) -> Result<(Vec<Task>, VariableSources)> {
    let found = |task: &PlannedTask| FoundTask {
        name: task.name.clone(),
        folder: Ok(task.path.clone()),
        origin: task.origin.clone(),
    };
    let mut found: Vec<_> = plan.tasks.iter().map(found).collect();
    let hashes: Vec<_> = plan.tasks.iter().map(|task| task.hash.as_str()).collect();
    FoundTask::restore(&mut found, &hashes, &options.fetching())?;
    let task_use = match plan.challenge {
        None => {
            let settings = &plan.settings;
            let settings =
                Settings { additions: checked_additions(&settings.additions)?, ..settings.clone() };
            TaskUse::by(plan.entries.iter().map(|entry| &*entry.agent.source), &settings)
        }
        Some(_) => TaskUse::challenge(),
    };
    // A regrade runs no solution, and `resume` notices one that is gone by the task's hash.
    load_found(found, plan.config_folder(), &TaskUse { needs_solution: false, ..task_use }, options)
}

/// Like [`load_selection`], for tasks that have been found already.
pub fn load_found(
    found: Vec<FoundTask>,
    config_folder: &Path,
    task_use: &TaskUse,
    options: &RunOptions,
) -> Result<(Vec<Task>, VariableSources)> {
    let variables = VariableSources::load(options.env_file.as_deref(), config_folder)?;
    let added_variables = variables.fill(&task_use.settings.additions.env)?;
    let mut demands = Demands::default();
    let mut tasks = Vec::new();
    let mut reasons = BTreeMap::new();
    for found in found {
        let name = found.name.clone();
        match load_one(found, task_use, &variables, added_variables.expose(), &mut demands) {
            Ok(task) => tasks.push(task),
            Err(error) => drop(reasons.insert(name, format!("{error:#}"))),
        }
    }
    if let Some(warning) = ignored_warning(&tasks) {
        options.events.warn(warning);
    }
    ensure!(reasons.is_empty(), UnusableTasks::new(reasons, &tasks));
    demands.ask(options.consent)?;
    Ok((tasks, variables))
}

fn load_one(
    found: FoundTask,
    task_use: &TaskUse,
    variables: &VariableSources,
    added_variables: &Variables,
    demands: &mut Demands,
) -> Result<Task> {
    let mut task = Task::load(&found.folder.map_err(|reason| anyhow!(reason))?)?;
    task.name = found.name;
    task.origin = found.origin;
    task.add(&task_use.settings)?;
    fit_to_use(&mut task, task_use, variables)?;

    let mut errors = Vec::new();
    for table in task.variables_mut() {
        demands.variables.extend(variables.wanted(table));
        match variables.fill_for_task(table) {
            Ok(filled) => *table = filled,
            Err(error) => errors.push(error.to_string()),
        }
    }
    for (name, value) in task.mcp_servers.iter_mut().flat_map(|server| &mut server.headers) {
        match variables.fill_header(name, value, &mut demands.variables) {
            Ok(filled) => *value = filled,
            Err(error) => errors.push(error.to_string()),
        }
    }
    // A variable is named once, though several tables may read it.
    let missing: BTreeSet<_> = errors.iter().flat_map(|it| it.split("\nerror: ")).collect();
    ensure!(missing.is_empty(), Vec::from_iter(missing).join("\n"));

    task.environment.env.extend(added_variables.clone());
    let hazards = task.read_compose_files()?;
    check_hosted_services(&task, task_use)?;
    task.note_secrets();
    task.leave_out_ignored_files()?;
    demands.hazards.extend(hazards.iter().map(|it| format!("{} asks for {it}", task.name)));
    Ok(task)
}

/// Refuses a task that counts on Harbor's default network for a service of its own that calls a model,
/// such as a simulated user. Offline, that service would fail every agent.
fn check_hosted_services(task: &Task, task_use: &TaskUse) -> Result<()> {
    let is_silent = task.environment.verifier_network == NetworkPolicy::Recorded
        && task.steps.iter().all(|step| step.agent.network == NetworkPolicy::NoNetwork);
    let compose = task.environment.compose.as_ref();
    match compose.and_then(|compose| compose.service_with_provider_key()) {
        Some((service, key))
            if is_silent && task_use.runs_agent && task_use.has_default_network =>
        {
            bail!(
                "its service {service} takes {key} to call a hosted service, and would have no network; \
             pass --network public, or --network no-network to run it all the same"
            )
        }
        _ => Ok(()),
    }
}

/// Checks that the task has what the job uses, and drops the settings that the job does not use.
fn fit_to_use(task: &mut Task, task_use: &TaskUse, variables: &VariableSources) -> Result<()> {
    if task_use.runs_agent {
        if let Some(file) = &task.prior_trajectory {
            bail!("drydock cannot start an agent from the conversation in {}", file.display());
        }
    } else {
        task.mcp_servers
            .iter_mut()
            .for_each(|server| server.headers.retain(|_, it| !it.contains("${")));
    }
    for step in &mut task.steps {
        let script = step.solution.join("solve.sh");
        let has_enough = !task_use.needs_solution || script.is_file();
        ensure!(has_enough, "{} is missing, and oracle runs it", script.display());
        if !task_use.scores_solution {
            step.agent.env.retain(|_, value| !variables.lacks(value));
        }
        step.verifier.env.retain(|name, _| !task_use.settings.verifier_env.contains_key(name));
    }
    Ok(())
}

/// What the tasks want from this machine.
#[derive(Default)]
struct Demands {
    hazards: Vec<String>,
    variables: BTreeSet<String>,
}

impl Demands {
    fn ask(self, consent: Consent) -> Result<()> {
        let mut demands = self.hazards;
        if !self.variables.is_empty() {
            let names = Vec::from_iter(self.variables).join(", ");
            demands.push(format!("the tasks read these variables of this machine: {names}"));
        }
        match consent {
            _ if demands.is_empty() => Ok(()),
            Consent::Allow => Ok(()),
            Consent::Ask(ask) => ask(&demands.join("\n")),
            Consent::Refuse => bail!("{}; that needs consent", demands.join("\n")),
        }
    }
}

/// The tasks as a plan lists them.
pub fn planned(tasks: &[Task]) -> Vec<PlannedTask> {
    tasks.iter().map(PlannedTask::from).collect()
}
