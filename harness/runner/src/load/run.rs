//! The inputs of a job that runs one agent, or a matrix of them.

use std::path::Path;

use anyhow::{Result, ensure};
use drydock_core::{AgentSpec, JobResults, KnownProvider, ModelConfig, Plan, Settings};
use drydock_inputs::submission::{Installed, StockAgent};
use drydock_inputs::task::{Task, checked_additions};
use drydock_inputs::variables::VariableSources;
use drydock_inputs::withheld::without_secrets;
use drydock_inputs::{git, skills};

use super::matrix::{self, Row};
use super::tasks::{TaskUse, load_selection, planned};
use super::{replay, size};
use crate::agent::{self, Agent};
use crate::job::{JobInputs, Work};
use crate::request::{Run, RunOptions};

pub fn load(run: &Run, options: &RunOptions) -> Result<JobInputs> {
    let is_in_range = (0.001..=1000.0).contains(&run.settings.timeout_multiplier);
    ensure!(is_in_range, "the timeout multiplier must be from 0.001 to 1000");
    run.settings.overrides.validate()?;
    ensure!(run.attempts > 0, "a job needs at least one attempt at each task");
    let mut shared = run.settings.clone();
    shared.additions = checked_additions(&shared.additions)?;
    let replayed = run.replay.as_deref().map(JobResults::load).transpose()?;
    if let Some(job) = &replayed {
        // Commands can print the container's limits, and a replay must see what was recorded.
        shared.spare_limits = job.plan.settings.spare_limits;
    }
    let mut rows = matrix::rows(run, &shared)?;
    for Row { spec, .. } in &mut rows {
        find_files(spec, options)?;
    }
    let task_use = TaskUse::by(rows.iter().map(|row| &*row.spec.source), &shared).in_new_job();
    let with_config = rows.iter().map(|row| &row.spec).find(|spec| spec.config().is_some());
    let config_folder = with_config.map_or(Path::new("."), AgentSpec::config_folder);
    let (tasks, variables) = load_selection(&run.tasks, config_folder, &task_use, options)?;

    if let Some(job) = &replayed {
        rows = replay::with_recorded_models(rows, job)?;
    }
    let mut agents = Vec::new();
    for Row { spec, mut settings, replays } in rows {
        if let Some(model) = &mut settings.model {
            agree_on_format(&spec.source, model)?;
        }
        let mut agent = Agent::load(spec, &variables)?;
        agent.entry.replays = replays;
        agents.push((agent, settings));
    }
    let mut inputs = plan_matrix(agents, tasks, run.attempts, variables)?;
    inputs.plan.metrics = run.metrics.clone();
    if let Some(job) = replayed {
        replay::check_trials(&inputs.plan, &job)?;
        inputs.plan.replay_of = Some(fs_err::canonicalize(job.path)?);
        inputs.plan.replay_match = run.replay_match;
    }
    Ok(inputs)
}

/// Says exactly where the agent's code and its skills are.
fn find_files(spec: &mut AgentSpec, options: &RunOptions) -> Result<()> {
    git::note_login(&spec.source);
    let (source, class) = locate(&spec.source)?;
    ensure!(
        !(options.offline && git::is_url(&source)),
        "an agent at a git URL cannot be fetched offline; clone it, and name its folder"
    );
    spec.source = source;
    spec.class = class.or(spec.class.take());
    spec.skills = skills::find(&spec.skills, &options.fetching())?;
    Ok(())
}

/// Plans `attempts` trials of `agent` on each task, if the agent has what it needs for them.
pub fn plan_run(
    agent: Agent,
    tasks: Vec<Task>,
    attempts: u32,
    settings: Settings,
    variables: VariableSources,
) -> Result<JobInputs> {
    plan_matrix(vec![(agent, settings)], tasks, attempts, variables)
}

/// Like [`plan_run`], for one or more agents that each have their own settings.
fn plan_matrix(
    mut rows: Vec<(Agent, Settings)>,
    tasks: Vec<Task>,
    attempts: u32,
    variables: VariableSources,
) -> Result<JobInputs> {
    let given_verifier_env = Some(rows[0].1.verifier_env.clone());
    for (agent, settings) in &mut rows {
        agent.check(&tasks, settings.model.is_some())?;
        settings.verifier_env = without_secrets(&settings.verifier_env);
        settings.additions.env = without_secrets(&settings.additions.env);
    }
    let (agents, settings) = matrix::label(rows);
    let entries = agents.iter().map(|agent| agent.entry.clone()).collect();
    let plan = Plan::new(attempts, settings, planned(&tasks), entries);
    size::check(&plan)?;
    matrix::check_trial_names(&plan)?;
    Ok(JobInputs { plan, tasks, work: Work::Run(agents), variables, given_verifier_env })
}

/// A stock agent that speaks one API format decides the job's, in which the provider is then checked.
fn agree_on_format(agent: &str, model: &mut ModelConfig) -> Result<()> {
    use KnownProvider::{Anthropic, Gemini, OpenAi};
    let Some(format) = StockAgent::named(agent).and_then(StockAgent::only_format) else {
        return Ok(());
    };
    let provider_lacks_it = matches!(
        (format, model.known_provider()),
        ("anthropic_messages", Some(OpenAi | Gemini))
            | ("openai_responses", Some(Anthropic | Gemini))
    );
    let named = model.api_format.get_or_insert(format.to_owned());
    ensure!(
        !provider_lacks_it && named == format,
        "{agent} speaks only {format}, and the gateway does not translate; choose a provider or an \
         --api-format that matches"
    );
    Ok(())
}

/// Splits what `-a` names into a source and a Python class. A path is made absolute, so that
/// `resume` finds it from any folder.
fn locate(agent: &str) -> Result<(String, Option<String>)> {
    let absolute =
        |path: &Path| anyhow::Ok(fs_err::canonicalize(path)?.to_string_lossy().into_owned());
    let is_identifier =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let path = Path::new(agent);
    if agent::BUILT_IN.contains(&agent) {
        Ok((agent.to_owned(), None))
    } else if path.is_file() && (path.ends_with("agent.py") || path.ends_with("agent.toml")) {
        Ok((absolute(&path.with_file_name("."))?, None))
    } else if path.exists() {
        Ok((absolute(path)?, None))
    } else if !git::is_url(agent)
        && Installed::parse(agent).is_some_and(|it| !it.is_in(Path::new(".")))
        && !agent.contains(".py:")
    {
        Ok((agent.to_owned(), None))
    } else if let Some((module, class)) = agent.rsplit_once(':')
        && is_identifier(class)
        && !git::is_url(agent)
    {
        // `module:Class` is in the current folder, and `folder/module:Class` is in that folder.
        let (folder, module) = module.rsplit_once('/').unwrap_or((".", module));
        let class = format!("{}:{class}", module.trim_end_matches(".py"));
        Ok((absolute(&Path::new(folder).join("."))?, Some(class)))
    } else {
        Ok((agent.to_owned(), None))
    }
}
