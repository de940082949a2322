//! Loads a task from its folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_bridge::McpServer;
use drydock_core::{PlannedTask, Variables, VerifierMode, digest, text};

use super::config::{self, RewardStrategy};
use super::discover::name_of;
use super::environment::Environment;
use super::step::Step;

/// A task that has been checked, with every default filled in.
#[derive(Clone)]
pub struct Task {
    /// The folder's name.
    pub name: String,
    /// The folder.
    pub path: PathBuf,
    /// The hash of its files.
    pub hash: String,
    /// The `category` in its metadata.
    pub category: Option<String>,
    /// The container that the agent works in.
    pub environment: Environment,
    /// The MCP servers that it offers the agent.
    pub mcp_servers: Vec<McpServer>,
    /// The folder of skills that it offers the agent, in the container.
    pub skills_dir: Option<String>,
    /// Its steps. An ordinary task has exactly one.
    pub steps: Vec<Step>,
    /// How the steps' rewards combine.
    pub reward_strategy: RewardStrategy,
}

impl Task {
    /// Reads and checks the task in `folder`.
    pub fn load(folder: &Path) -> Result<Self> {
        let toml = folder.join("task.toml");
        Self::resolve(folder, text::read_toml(&toml)?).with_context(|| toml.display().to_string())
    }

    fn resolve(folder: &Path, mut file: config::File) -> Result<Self> {
        let path = fs_err::canonicalize(folder)?;
        let environment =
            Environment::resolve(&file.environment, &path.join("environment"), "environment")?;
        ensure!(
            environment.has_image(),
            "the task has no image: add environment/Dockerfile, or docker_image under [environment]"
        );
        let mut names = BTreeSet::new();
        for config::Step { name, .. } in &file.steps {
            let is_folder_name = !name.trim_matches('.').is_empty() && !name.contains(['/', '\\']);
            ensure!(is_folder_name, "the step name {name:?} is no folder's name");
            ensure!(names.insert(name.to_lowercase()), "two steps are named {name:?}");
        }
        if file.steps.is_empty() {
            file.steps.push(config::Step::default());
        }
        let category = file.metadata.get("category").and_then(toml::Value::as_str);
        let steps = file.steps.iter().map(|step| Step::resolve(step, &file, &path, &environment));
        let mcp_servers = file.environment.mcp_servers.iter().cloned().map(McpServer::try_from);
        Ok(Self {
            hash: digest::of_task(&path)?,
            name: name_of(folder)?,
            category: category.map(str::to_owned),
            steps: steps.collect::<Result<_>>()?,
            environment,
            mcp_servers: mcp_servers.collect::<Result<_>>()?,
            skills_dir: file.environment.skills_dir,
            reward_strategy: file.multi_step_reward_strategy,
            path,
        })
    }

    /// The mode is `Separate` only if every step has a separate verifier.
    pub fn verifier_mode(&self) -> VerifierMode {
        let is_separate = self.steps.iter().all(|step| step.separate.is_some());
        if is_separate { VerifierMode::Separate } else { VerifierMode::Shared }
    }

    /// Whether it can be graded again from a trial's saved artifacts alone.
    pub fn is_regradable(&self) -> bool {
        matches!(self.steps.as_slice(), [Step { name: None, separate: Some(_), .. }])
    }

    /// Every table of variables, so that the caller can fill in `${NAME}` in their values.
    pub fn variables_mut(&mut self) -> impl Iterator<Item = &mut Variables> {
        let of_steps = self.steps.iter_mut().flat_map(|step| {
            let separate = step.separate.as_mut().map(|environment| &mut environment.env);
            [&mut step.agent.env, &mut step.verifier.env].into_iter().chain(separate)
        });
        of_steps.chain([&mut self.environment.env])
    }

    /// Reads the Compose files, and returns what in them reaches the host and so needs the user's
    /// consent. Call this after the variables are filled in.
    pub fn read_compose_files(&mut self) -> Result<BTreeSet<String>> {
        let mut hazards = BTreeSet::new();
        let separate = self.steps.iter_mut().filter_map(|step| step.separate.as_mut());
        for environment in separate.chain([&mut self.environment]) {
            hazards.extend(environment.read_compose()?);
        }
        Ok(hazards)
    }
}

impl From<&Task> for PlannedTask {
    fn from(task: &Task) -> Self {
        Self {
            name: task.name.clone(),
            path: task.path.clone(),
            hash: task.hash.clone(),
            category: task.category.clone(),
            end_leftovers: false,
            idle_reward: 0.0,
        }
    }
}
