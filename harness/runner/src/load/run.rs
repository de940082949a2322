//! The inputs of a job that runs one agent.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drydock_core::{AgentSpec, JobResults, KnownProvider, ModelConfig, Plan, Settings};
use drydock_inputs::git;
use drydock_inputs::submission::{Installed, StockAgent};
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;
use drydock_inputs::withheld::without_secrets;

use super::size;
use super::tasks::{TaskUse, load_selection, planned};
use crate::agent::{self, Agent};
use crate::job::{JobInputs, Work};
use crate::request::{Run, RunOptions};

pub fn load(run: &Run, options: &RunOptions) -> Result<JobInputs> {
    let is_in_range = (0.001..=1000.0).contains(&run.settings.timeout_multiplier);
    ensure!(is_in_range, "the timeout multiplier must be from 0.001 to 1000");
    run.settings.overrides.validate()?;
    ensure!(run.attempts > 0, "a job needs at least one attempt at each task");
    git::note_login(&run.agent.source);
    let (source, class) = locate(&run.agent.source)?;
    ensure!(
        !(options.offline && git::is_url(&source)),
        "an agent at a git URL cannot be fetched offline; clone it, and name its folder"
    );
    let class = class.or(run.agent.class.clone());
    let spec = AgentSpec { source, class, ..run.agent.clone() };
    let task_use = TaskUse::by(&spec.source, &run.settings);
    let (tasks, variables) = load_selection(&run.tasks, spec.config_folder(), &task_use, options)?;

    let mut settings = run.settings.clone();
    let replayed = run.replay.as_deref().map(JobResults::load).transpose()?;
    if let Some(job) = &replayed {
        // Commands can print the container's limits, and a replay must see what was recorded.
        settings.spare_limits = job.plan.settings.spare_limits;
    }
    if let Some(job) = &replayed
        && settings.model.is_none()
    {
        let no_model =
            || format!("{} had no model, so there is nothing to replay", job.path.display());
        settings.model = Some(job.plan.settings.model.clone().with_context(no_model)?);
    }
    if let Some(model) = &mut settings.model {
        agree_on_format(&spec.source, model)?;
    }
    let agent = Agent::load(spec, &variables)?;
    let mut inputs = plan_run(agent, tasks, run.attempts, settings, variables)?;

    if let Some(job) = replayed {
        for trial in inputs.plan.trials() {
            let is_recorded = job.records().any(|record| record.name == trial.name);
            ensure!(is_recorded, "{} has no trial {} to replay", job.path.display(), trial.name);
        }
        inputs.plan.replay_of = Some(fs_err::canonicalize(job.path)?);
    }
    Ok(inputs)
}

/// Plans `attempts` trials of `agent` on each task, if the agent has what it needs for them.
pub fn plan_run(
    agent: Agent,
    tasks: Vec<Task>,
    attempts: u32,
    mut settings: Settings,
    variables: VariableSources,
) -> Result<JobInputs> {
    agent.check(&tasks, settings.model.is_some())?;
    let given_verifier_env = Some(settings.verifier_env.clone());
    settings.verifier_env = without_secrets(&settings.verifier_env);
    let plan = Plan::new(attempts, settings, planned(&tasks), vec![agent.entry.clone()]);
    size::check(&plan)?;
    Ok(JobInputs { plan, tasks, work: Work::Run(vec![agent]), variables, given_verifier_env })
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
