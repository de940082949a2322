//! Loads a task from its folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use drydock_bridge::McpServer;
use drydock_core::{PlannedTask, TaskOrigin, TaskParts, Variables, VerifierMode, digest, text};

use super::config::{self, RewardStrategy};
use super::environment::Environment;
use super::ignored::Ignored;
use super::step::Step;
use crate::dataset::name_of;
use crate::submission::Scratch;

/// A task that has been checked, with every default filled in.
#[derive(Clone)]
pub struct Task {
    /// The folder's name.
    pub name: String,
    /// The folder.
    pub path: PathBuf,
    /// The hash of its files.
    pub hash: String,
    /// The hashes of the parts that a result can depend on.
    pub parts: TaskParts,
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
    /// The commit that it was fetched from.
    pub origin: Option<TaskOrigin>,
    /// A `trajectory.json` with a conversation that the agent is meant to continue.
    pub prior_trajectory: Option<PathBuf>,
    /// What it sets that has no effect.
    pub ignored: Vec<Ignored>,
    /// The temporary folders that [`Self::leave_out_ignored_files`] made.
    pub(super) copies: Vec<Arc<Scratch>>,
}

impl Task {
    /// Reads and checks the task in `folder`.
    pub fn load(folder: &Path) -> Result<Self> {
        let toml = folder.join("task.toml");
        let (file, unknown): (config::File, _) = text::read_toml_leniently(&toml)?;
        let mut ignored: Vec<_> =
            unknown.iter().map(|key| Ignored::unknown_key(&toml, key)).collect();
        ignored.extend(file.sizes_without_unit().map(|key| {
            let what = format!("`{key}` is not a size in quotes, such as \"2G\"; use `{key}_mb`");
            Ignored::mistake(toml.display().to_string(), what)
        }));
        ignored.extend(Ignored::lfs_pointer(folder));
        match Self::resolve(folder, file) {
            Ok(task) => Ok(Self { ignored, parts: task.hash_parts()?, ..task }),
            Err(error) => {
                // A misspelled key may be why something else is missing.
                let typos = unknown.iter().filter(|key| key.meant.is_some());
                let hints: String = typos.map(|it| format!("\nline {}: {it}", it.line)).collect();
                bail!("{}: {error:#}{hints}", toml.display())
            }
        }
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
        let mut mcp_servers = Vec::<McpServer>::new();
        for server in file.environment.mcp_servers.iter().cloned().map(McpServer::try_from) {
            let server = server?;
            match mcp_servers.iter_mut().find(|earlier| earlier.name == server.name) {
                Some(earlier) => *earlier = server,
                None => mcp_servers.push(server),
            }
        }
        let first_step = &file.steps[0].name;
        let first_step =
            if first_step.is_empty() { &path } else { &path.join("steps").join(first_step) };
        Ok(Self {
            hash: digest::of_task(&path)?,
            parts: TaskParts::default(),
            name: name_of(folder)?,
            category: category.map(str::to_owned),
            steps: steps.collect::<Result<_>>()?,
            environment,
            mcp_servers,
            origin: None,
            prior_trajectory: Some(first_step.join("trajectory.json"))
                .filter(|file| file.is_file()),
            ignored: Vec::new(),
            copies: Vec::new(),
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

    /// Whether a trial's saved work may be enough to grade it again.
    pub fn is_regradable(&self) -> bool {
        matches!(self.steps.as_slice(), [Step { name: None, .. }])
    }

    /// Whether every step has a reference solution.
    pub fn has_solution(&self) -> bool {
        self.steps.iter().all(|step| step.solution.join("solve.sh").is_file())
    }

    /// Its container, and then each separate verifier's.
    pub fn environments(&self) -> impl Iterator<Item = &Environment> {
        let verifiers = self.steps.iter().filter_map(|step| step.separate.as_ref());
        [&self.environment].into_iter().chain(verifiers)
    }

    /// Every table of variables, so that the caller can fill in `${NAME}` in their values.
    pub fn variables_mut(&mut self) -> impl Iterator<Item = &mut Variables> {
        let of_steps = self.steps.iter_mut().flat_map(|step| {
            let separate = step.separate.iter_mut().flat_map(Environment::variables_mut);
            [&mut step.agent.env, &mut step.verifier.env].into_iter().chain(separate)
        });
        of_steps.chain(self.environment.variables_mut())
    }

    /// Reads the Compose files, and returns what in them reaches the host and so needs the user's
    /// consent. Call this after the variables are filled in.
    pub fn read_compose_files(&mut self) -> Result<BTreeSet<String>> {
        let mut hazards = BTreeSet::new();
        let separate = self.steps.iter_mut().filter_map(|step| step.separate.as_mut());
        for environment in separate.chain([&mut self.environment]) {
            hazards.extend(environment.apply_compose_file()?);
            if let Some(compose) = &environment.compose {
                let place = compose.file.display().to_string();
                let ignored = |what: &String| Ignored::difference(place.clone(), what.clone());
                self.ignored.extend(compose.ignored.iter().map(ignored));
            }
        }
        self.steps.iter().try_for_each(|step| step.check_services(&self.environment))?;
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
            origin: task.origin.clone(),
            parts: Some(task.parts.clone()),
            ..Self::default()
        }
    }
}
