//! One round of a task: an instruction, the agent's turn and the verifier's.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail, ensure};

use super::{
    Artifact, Environment, Healthcheck, Hook, Variables, VerifierMode,
    config::{self, Thresholds},
    environment::{checked, policy},
};
use drydock_core::{network::NetworkPolicy, text};

const DEFAULT_AGENT_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_VERIFIER_TIMEOUT: Duration = Duration::from_secs(600);
/// Kept from every task container, whether the task lists it or not.
const CONVENTIONAL_ARTIFACT: &str = "/logs/artifacts";

#[derive(Clone)]
pub struct Step {
    /// `None` for the one step of an ordinary task.
    pub name: Option<String>,
    pub instruction: String,
    /// A folder to copy into the working directory first. A `setup.sh` in it is then run.
    pub files: Option<PathBuf>,
    pub healthcheck: Option<Healthcheck>,
    pub agent: Phase,
    pub solution: PathBuf,
    pub collect: Vec<Hook>,
    pub artifacts: Vec<Artifact>,
    pub verifier: Phase,
    /// Where the tests run, if not in the task container.
    pub separate: Option<Environment>,
    /// The folders that make up `/tests`, later over earlier. None if the image holds the tests.
    pub tests: Vec<PathBuf>,
    /// The rewards without which later steps do not run.
    pub min_reward: BTreeMap<String, f64>,
}

/// The agent's turn, or the verifier's.
#[derive(Clone)]
pub struct Phase {
    pub timeout: Duration,
    pub user: Option<String>,
    pub network: NetworkPolicy,
    /// For the verifier its variables; for the agent, the reference solution's.
    pub env: Variables,
}

impl Step {
    /// What `own` leaves unsaid comes from the task's `file`. With no name it is the whole task.
    pub(super) fn resolve(
        own: &config::Step,
        file: &config::File,
        task: &Path,
        environment: &Environment,
    ) -> Result<Self> {
        let name = Some(own.name.clone()).filter(|name| !name.is_empty());
        let folder = name.as_ref().map_or(task.to_owned(), |name| task.join("steps").join(name));
        let instruction = without_canary(&text::read(&folder.join("instruction.md"))?).to_owned();
        ensure!(
            !instruction.trim().is_empty(),
            "{} is empty",
            folder.join("instruction.md").display()
        );

        let (separate, tests_in_image) =
            separate(&own.verifier, file, [&folder, task], environment)?;
        let mut tests = vec![task.join("tests"), folder.join("tests")];
        tests.dedup();
        tests.retain(|tests| tests.is_dir() && !tests_in_image);
        let has_script = tests.iter().any(|tests| tests.join("test.sh").is_file());
        ensure!(
            tests_in_image || has_script,
            "{} is missing",
            folder.join("tests/test.sh").display()
        );

        let (agents, verifiers) = ([&own.agent, &file.agent], [&own.verifier, &file.verifier]);
        let first = |policies: [Result<Option<NetworkPolicy>>; 2], baseline: &Environment| {
            let [own, tasks] = policies;
            anyhow::Ok(own?.or(tasks?).unwrap_or(baseline.network.clone()))
        };
        let agent = Phase {
            timeout: agents
                .iter()
                .find_map(|it| it.timeout_sec)
                .map_or(DEFAULT_AGENT_TIMEOUT, |seconds| seconds.0),
            user: agents.iter().find_map(|it| it.user.clone()).map(String::from),
            network: first(
                agents.map(|it| policy(it.network_mode, &it.allowed_hosts)),
                environment,
            )?,
            env: file.solution.env.clone(),
        };
        let verifier = Phase {
            timeout: verifiers
                .iter()
                .find_map(|it| it.timeout_sec)
                .map_or(DEFAULT_VERIFIER_TIMEOUT, |seconds| seconds.0),
            user: verifiers.iter().find_map(|it| it.user.clone()).map(String::from),
            network: first(
                verifiers.map(|it| policy(it.network_mode, &it.allowed_hosts)),
                separate.as_ref().unwrap_or(environment),
            )?,
            env: verifiers.iter().rev().flat_map(|it| it.env.clone()).collect(),
        };
        let collect = [file.verifier.collect.as_slice(), &own.verifier.collect].concat();
        let artifacts = artifacts([file.artifacts.as_slice(), &own.artifacts].concat())?;
        let mut services = collect
            .iter()
            .map(|hook| &hook.service)
            .chain(artifacts.iter().map(|artifact| &artifact.service))
            .flatten();
        ensure!(
            services.all(|service| service == "main"),
            "drydock does not support artifacts or collect hooks of a service other than main"
        );
        Ok(Self {
            instruction,
            files: Some(folder.join("workdir")).filter(|files| name.is_some() && files.is_dir()),
            healthcheck: checked(own.healthcheck.clone())?,
            agent,
            solution: Some(folder.join("solution"))
                .filter(|own| own.is_dir())
                .unwrap_or(task.join("solution")),
            collect,
            artifacts,
            verifier,
            separate,
            tests,
            min_reward: match &own.min_reward {
                Some(Thresholds::One(least)) => [("reward".to_owned(), *least)].into(),
                Some(Thresholds::Named(named)) => named.clone(),
                None => BTreeMap::new(),
            },
            name,
        })
    }
}

/// The separate verifier's container, if the step has one, and whether its image holds the tests.
fn separate(
    own: &config::Verifier,
    file: &config::File,
    folders: [&Path; 2],
    task: &Environment,
) -> Result<(Option<Environment>, bool)> {
    let mode =
        |verifier: &config::Verifier| match (verifier.environment_mode, &verifier.environment) {
            (Some(VerifierMode::Shared), Some(_)) => {
                bail!("a shared verifier cannot have a [verifier.environment]")
            }
            (mode, declared) => Ok(mode.or(declared.as_ref().map(|_| VerifierMode::Separate))),
        };
    if mode(own)?.or(mode(&file.verifier)?) != Some(VerifierMode::Separate) {
        return Ok((None, false));
    }
    let declared = own.environment.as_ref().or(file.verifier.environment.as_ref());
    // The task's health check is of its own services, which a fresh container does not have.
    let settings = declared
        .cloned()
        .unwrap_or(config::Environment { healthcheck: None, ..file.environment.clone() });
    let at = |folder: &Path, table: &Option<config::Environment>| {
        let docker_image = table.as_ref().and_then(|table| table.docker_image.clone());
        Environment::resolve(
            &config::Environment { docker_image, ..settings.clone() },
            &folder.join("tests"),
            "verifier.environment",
        )
    };
    let of_step =
        if folders[0] == folders[1] { &file.verifier.environment } else { &own.environment };
    let (steps, tasks) = (at(folders[0], of_step)?, at(folders[1], &file.verifier.environment)?);
    Ok(match [steps, tasks.clone()].into_iter().find(Environment::has_image) {
        Some(with_tests) => (Some(with_tests), true),
        None => (
            Some(Environment {
                image: task.image.clone(),
                files: task.files.clone(),
                compose: task.compose.clone(),
                ..tasks
            }),
            false,
        ),
    })
}

fn artifacts(mut declared: Vec<Artifact>) -> Result<Vec<Artifact>> {
    for Artifact { source, destination, exclude, .. } in &mut declared {
        let climbs =
            |path: &str| Path::new(path).components().any(|part| part == Component::ParentDir);
        ensure!(
            !climbs(source) && !source.trim_matches(['/', '.']).is_empty(),
            "the artifact {source:?} must name a file or folder, without `..`"
        );
        destination.take_if(|destination| destination.is_empty());
        if let Some(destination) = destination {
            ensure!(
                !climbs(destination) && !destination.starts_with('/'),
                "the destination {destination:?} must be relative, without `..`"
            );
        }
        for pattern in exclude {
            globset::Glob::new(pattern)?;
        }
        source.truncate(source.trim_end_matches('/').len());
    }
    if declared.iter().all(|artifact| artifact.source != CONVENTIONAL_ARTIFACT) {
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
