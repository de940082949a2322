//! A Harbor task folder, checked and with every default filled in.

mod compose;
mod config;
mod dataset;
mod discover;
mod environment;
pub mod lint;
pub mod show;
mod step;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use compose::Compose;
pub use config::{Artifact, Healthcheck, Hook, RewardStrategy, VerifierMode};
pub use discover::{Filter, discover, discover_one, name_of};
use drydock_bridge::McpServer;
pub use environment::Environment;
pub use step::Step;

use drydock_core::{Variables, digest, results::PlannedTask, text};

#[derive(Clone)]
pub struct Task {
    /// The folder's name.
    pub name: String,
    pub path: PathBuf,
    pub hash: String,
    pub category: Option<String>,
    pub environment: Environment,
    pub mcp_servers: Vec<McpServer>,
    pub skills_dir: Option<String>,
    /// At least one.
    pub steps: Vec<Step>,
    pub reward_strategy: RewardStrategy,
}

impl Task {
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
            ensure!(
                !name.trim_matches('.').is_empty() && !name.contains(['/', '\\']),
                "the step name {name:?} is no folder's name"
            );
            ensure!(names.insert(name.to_lowercase()), "two steps are named {name:?}");
        }
        if file.steps.is_empty() {
            file.steps.push(config::Step::default());
        }
        Ok(Self {
            hash: digest::of_task(&path)?,
            name: name_of(folder)?,
            category: file
                .metadata
                .get("category")
                .and_then(|value| value.as_str())
                .map(str::to_owned),
            steps: file
                .steps
                .iter()
                .map(|step| Step::resolve(step, &file, &path, &environment))
                .collect::<Result<_>>()?,
            environment,
            mcp_servers: file
                .environment
                .mcp_servers
                .into_iter()
                .map(McpServer::try_from)
                .collect::<Result<_>>()?,
            skills_dir: file.environment.skills_dir,
            reward_strategy: file.multi_step_reward_strategy,
            path,
        })
    }

    /// Separate only if every step's is.
    pub fn verifier_mode(&self) -> VerifierMode {
        if self.steps.iter().all(|step| step.separate.is_some()) {
            VerifierMode::Separate
        } else {
            VerifierMode::Shared
        }
    }

    /// Whether its saved artifacts are all that its tests need.
    pub fn is_regradable(&self) -> bool {
        matches!(self.steps.as_slice(), [Step { name: None, separate: Some(_), .. }])
    }

    /// Every table of variables, for `${NAME}` in their values to be filled in.
    pub fn variables_mut(&mut self) -> impl Iterator<Item = &mut Variables> {
        let of_steps = self.steps.iter_mut().flat_map(|step| {
            let separate = step.separate.as_mut().map(|environment| &mut environment.env);
            [&mut step.agent.env, &mut step.verifier.env].into_iter().chain(separate)
        });
        of_steps.chain([&mut self.environment.env])
    }

    /// Reads the Compose files, once variables are filled in, and says what in them needs consent.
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

#[cfg(test)]
mod tests;
