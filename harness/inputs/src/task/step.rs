//! One step of a task: an instruction, the agent's work on it, and the tests.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use drydock_core::{NetworkPolicy, Variables, VerifierMode, text};

use super::config::{self, Artifact, Healthcheck, Hook, Thresholds, Verifier};
use super::environment::{Environment, policy};

const DEFAULT_AGENT_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_VERIFIER_TIMEOUT: Duration = Duration::from_secs(600);
/// Kept from every task container, whether the task lists it or not.
const CONVENTIONAL_ARTIFACT: &str = "/logs/artifacts";

/// One step of a task, with every default filled in.
#[derive(Clone)]
pub struct Step {
    /// `None` for the one step of an ordinary task.
    pub name: Option<String>,
    /// What the agent is asked to do.
    pub instruction: String,
    /// A folder to copy into the working directory first. A `setup.sh` in it is then run.
    pub files: Option<PathBuf>,
    /// A command that must succeed before the agent starts on this step.
    pub healthcheck: Option<Healthcheck>,
    /// The settings while the agent works.
    pub agent: Phase,
    /// The folder with the reference solution's `solve.sh`.
    pub solution: PathBuf,
    /// Commands to run before the artifacts are collected.
    pub collect: Vec<Hook>,
    /// The paths to keep from the task container.
    pub artifacts: Vec<Artifact>,
    /// The settings while the tests run.
    pub verifier: Phase,
    /// Where the tests run, if not in the task container.
    pub separate: Option<Environment>,
    /// The folders that are copied to `/tests`, with later ones overwriting earlier ones. The list
    /// is empty if the verifier's image holds the tests.
    pub tests: Vec<PathBuf>,
    /// Later steps run only if this step's rewards reach these.
    pub min_reward: BTreeMap<String, f64>,
}

/// The settings of the agent's phase, or of the verifier's.
#[derive(Clone)]
pub struct Phase {
    /// Its time limit.
    pub timeout: Duration,
    /// The user that its commands run as, if that is not the image's.
    pub user: Option<String>,
    /// What the container may reach.
    pub network: NetworkPolicy,
    /// The variables of the tests or, in the agent's phase, of the reference solution.
    pub env: Variables,
}

impl Step {
    /// Builds a step from its own table, with the task's `file` for whatever that leaves out. A
    /// step with no name is the only step of an ordinary task.
    pub(super) fn resolve(
        own: &config::Step,
        file: &config::File,
        task: &Path,
        environment: &Environment,
    ) -> Result<Self> {
        let name = Some(own.name.clone()).filter(|name| !name.is_empty());
        let folder = name.as_ref().map_or(task.to_owned(), |name| task.join("steps").join(name));
        let instruction_file = folder.join("instruction.md");
        // Harbor reads a lone carriage return as a line's end too.
        let instruction = text::read(&instruction_file)?.replace('\r', "\n");
        let instruction = without_canary(&instruction).to_owned();

        let (separate, tests_in_image) =
            separate_verifier(&own.verifier, file, [&folder, task], environment)?;
        let mut tests = vec![task.join("tests"), folder.join("tests")];
        tests.dedup();
        tests.retain(|tests| tests.is_dir() && !tests_in_image);
        let has_script = tests_in_image || tests.iter().any(|it| it.join("test.sh").is_file());
        ensure!(has_script, "{} is missing", folder.join("tests/test.sh").display());

        let agent = agent_phase(&own.agent, file, environment)?;
        let verifier_environment = separate.as_ref().unwrap_or(environment);
        let verifier = verifier_phase(&own.verifier, &file.verifier, verifier_environment)?;
        let collect = [file.verifier.collect.as_slice(), &own.verifier.collect].concat();
        let artifacts = artifacts([file.artifacts.as_slice(), &own.artifacts].concat())?;
        let own_solution = folder.join("solution");
        Ok(Self {
            instruction,
            files: Some(folder.join("workdir")).filter(|files| name.is_some() && files.is_dir()),
            healthcheck: own.healthcheck.clone().map(Healthcheck::checked).transpose()?,
            agent,
            solution: if own_solution.is_dir() { own_solution } else { task.join("solution") },
            collect,
            artifacts,
            verifier,
            separate,
            tests,
            min_reward: match &own.min_reward {
                Some(Thresholds::One(least)) => [("reward".to_owned(), least.0)].into(),
                Some(Thresholds::Named(named)) => {
                    named.iter().map(|(key, least)| (key.clone(), least.0)).collect()
                }
                None => BTreeMap::new(),
            },
            name,
        })
    }

    /// Checks that each service which its artifacts and collect hooks name is one of `environment`.
    pub(super) fn check_services(&self, environment: &Environment) -> Result<()> {
        let of_hooks = self.collect.iter().flat_map(|hook| &hook.service);
        for service in of_hooks.chain(self.artifacts.iter().flat_map(|it| &it.service)) {
            let exists = environment.compose.iter().any(|it| it.images.contains_key(service));
            let fault = "which environment/docker-compose.yaml does not define";
            ensure!(
                exists || service == "main",
                "task.toml names the service {service:?}, {fault}"
            );
        }
        Ok(())
    }
}

/// Merges a step's `[steps.agent]` over the task's `[agent]`.
fn agent_phase(own: &config::Agent, file: &config::File, container: &Environment) -> Result<Phase> {
    let task = &file.agent;
    let network = policy(own.network_mode, &own.allowed_hosts)?
        .or(policy(task.network_mode, &task.allowed_hosts)?);
    Ok(Phase {
        timeout: own.timeout_sec.or(task.timeout_sec).map_or(DEFAULT_AGENT_TIMEOUT, |it| it.0),
        user: own.user.as_ref().or(task.user.as_ref()).map(ToString::to_string),
        network: network.unwrap_or(container.network.clone()),
        env: file.solution.env.clone(),
    })
}

/// Merges a step's `[steps.verifier]` over the task's `[verifier]`.
fn verifier_phase(own: &Verifier, task: &Verifier, container: &Environment) -> Result<Phase> {
    let network = policy(own.network_mode, &own.allowed_hosts)?
        .or(policy(task.network_mode, &task.allowed_hosts)?);
    Ok(Phase {
        timeout: own.timeout_sec.or(task.timeout_sec).map_or(DEFAULT_VERIFIER_TIMEOUT, |it| it.0),
        user: own.user.as_ref().or(task.user.as_ref()).map(ToString::to_string),
        network: network.unwrap_or(container.verifier_network.clone()),
        env: task.env.clone().into_iter().chain(own.env.clone()).collect(),
    })
}

/// The separate verifier's container, if the step has one, and whether its image holds the tests.
fn separate_verifier(
    own: &Verifier,
    file: &config::File,
    [step_folder, task_folder]: [&Path; 2],
    task: &Environment,
) -> Result<(Option<Environment>, bool)> {
    let mode = |verifier: &Verifier| match (verifier.environment_mode, &verifier.environment) {
        (Some(VerifierMode::Shared), Some(_)) => {
            bail!("a shared verifier cannot have a [verifier.environment]")
        }
        (None, Some(_)) => Ok(Some(VerifierMode::Separate)),
        (mode, _) => Ok(mode),
    };
    if mode(own)?.or(mode(&file.verifier)?) != Some(VerifierMode::Separate) {
        return Ok((None, false));
    }
    let task_table = &file.verifier.environment;
    let step_table = if step_folder == task_folder { task_table } else { &own.environment };
    // The task's health check tests its own services, which a fresh container does not have.
    let inherited = config::Environment { healthcheck: None, ..file.environment.clone() };
    let settings = own.environment.as_ref().or(task_table.as_ref()).unwrap_or(&inherited);
    let resolve = |folder: &Path, table: &Option<config::Environment>| {
        let docker_image = table.as_ref().and_then(|table| table.docker_image.clone());
        let declared = config::Environment { docker_image, ..settings.clone() };
        Environment::resolve(&declared, &folder.join("tests"), "verifier.environment")
    };
    let of_step = resolve(step_folder, step_table)?;
    let of_task = resolve(task_folder, task_table)?;
    if let Some(with_tests) = [&of_step, &of_task].into_iter().find(|it| it.has_image()) {
        return Ok((Some(with_tests.clone()), true));
    }
    // The verifier has no image of its own, so it gets a fresh container of the task's.
    let Environment { image, files, compose, .. } = task.clone();
    Ok((Some(Environment { image, files, compose, ..of_task }), false))
}

/// Checks the declared artifacts, and adds the conventional one.
pub(super) fn artifacts(mut declared: Vec<Artifact>) -> Result<Vec<Artifact>> {
    for Artifact { source, destination, exclude, .. } in &mut declared {
        let has_parent_dir =
            |path: &str| Path::new(path).components().any(|part| part == Component::ParentDir);
        let is_named = !has_parent_dir(source) && !source.trim_matches(['/', '.']).is_empty();
        ensure!(is_named, "the artifact {source:?} must name a file or folder, without `..`");
        destination.take_if(|destination| destination.is_empty());
        if let Some(destination) = destination {
            let is_relative = !has_parent_dir(destination) && !destination.starts_with('/');
            ensure!(is_relative, "the destination {destination:?} must be relative, without `..`");
        }
        for pattern in exclude {
            globset::Glob::new(pattern)?;
        }
        source.truncate(source.trim_end_matches('/').len());
    }
    let is_in_main = |it: &&Artifact| it.service.as_ref().is_none_or(|service| service == "main");
    if declared.iter().filter(is_in_main).all(|it| it.source != CONVENTIONAL_ARTIFACT) {
        declared.push(Artifact { source: CONVENTIONAL_ARTIFACT.to_owned(), ..Artifact::default() });
    }
    Ok(declared)
}

/// Drops the leading comments that mark benchmark data, and the blank lines after them.
fn without_canary(instruction: &str) -> &str {
    let is_canary = |line: &str| {
        let line = line.trim();
        let comment = line.starts_with('#') || (line.starts_with("<!--") && line.ends_with("-->"));
        comment && line.to_lowercase().contains("canary")
    };
    let lines = instruction.split_inclusive('\n').skip_while(|line| is_canary(line));
    let kept: usize = lines.skip_while(|line| line.trim().is_empty()).map(str::len).sum();
    &instruction[instruction.len() - kept..]
}
