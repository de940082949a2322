//! A Harbor task folder, checked and with every default filled in.

mod config;
mod discover;

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
pub use config::{Artifact, NetworkMode, VerifierMode};
pub use discover::{Filter, discover};

use crate::{digest, engine::Limits, images::Source, text};

const DEFAULT_AGENT_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_LIMITS: Limits = Limits { cpus: 1.0, memory_mb: 2048, processes: 2048 };
/// Kept from every task container, whether the task lists it or not.
const CONVENTIONAL_ARTIFACT: &str = "/logs/artifacts";

pub type Variables = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Task {
    /// The folder's name.
    pub name: String,
    pub path: PathBuf,
    pub hash: String,
    pub category: Option<String>,
    pub instruction: String,
    pub environment: Environment,
    pub agent: Phase,
    pub verifier: Phase,
    /// Where the tests run, if not in the task container.
    pub separate: Option<Environment>,
    /// The verifier's image holds the tests already.
    pub tests_in_image: bool,
    pub artifacts: Vec<Artifact>,
}

/// One container of a task.
#[derive(Clone)]
pub struct Environment {
    pub image: Source,
    pub limits: Limits,
    pub workdir: Option<String>,
    pub env: Variables,
    pub network: NetworkMode,
    /// A folder to copy into the working directory of a prebuilt image.
    pub files: Option<PathBuf>,
}

/// The agent's turn, or the verifier's.
#[derive(Clone)]
pub struct Phase {
    pub timeout: Duration,
    pub user: Option<String>,
    pub network: NetworkMode,
    /// For the verifier its variables; for the agent, the reference solution's.
    pub env: Variables,
}

impl Task {
    pub fn load(folder: &Path) -> Result<Self> {
        let toml = folder.join("task.toml");
        let file: config::File = text::read_toml(&toml)?;
        let unsupported = unsupported(&file, folder);
        ensure!(
            unsupported.is_empty(),
            "{}: drydock does not support {}",
            toml.display(),
            unsupported.join(", ")
        );
        let instruction = without_canary(&text::read(&folder.join("instruction.md"))?).to_owned();
        ensure!(
            !instruction.trim().is_empty(),
            "{} is empty",
            folder.join("instruction.md").display()
        );
        let task =
            Self::resolve(folder, file, instruction).with_context(|| toml.display().to_string())?;
        let script = task.tests().join("test.sh");
        ensure!(task.tests_in_image || script.is_file(), "{} is missing", script.display());
        Ok(task)
    }

    fn resolve(folder: &Path, file: config::File, instruction: String) -> Result<Self> {
        let path = fs_err::canonicalize(folder)?;
        let config::File { agent, verifier, .. } = file;
        let own =
            Environment::resolve(&file.environment, &path.join("environment"), "environment")?;
        ensure!(
            own.image.name.is_some() || own.image.context.is_some(),
            "the task has no image: add environment/Dockerfile, or docker_image under [environment]"
        );
        let mut tests_in_image = false;
        let separate = match (verifier.environment_mode, verifier.environment) {
            (Some(VerifierMode::Shared), Some(_)) => {
                bail!("a shared verifier cannot have a [verifier.environment]")
            }
            (Some(VerifierMode::Shared) | None, None) => None,
            (_, declared) => {
                let mut inherited = file.environment;
                inherited.docker_image = None;
                let mut fresh = Environment::resolve(
                    &declared.unwrap_or(inherited),
                    &path.join("tests"),
                    "verifier.environment",
                )?;
                tests_in_image = fresh.image.name.is_some() || fresh.image.context.is_some();
                if !tests_in_image {
                    (fresh.image, fresh.files) = (own.image.clone(), own.files.clone());
                }
                Some(fresh)
            }
        };
        let verifier_baseline = separate.as_ref().unwrap_or(&own).network;
        Ok(Self {
            name: discover::name_of(folder)?,
            hash: digest::of_tree(&path)?,
            category: file
                .metadata
                .get("category")
                .and_then(|value| value.as_str())
                .map(str::to_owned),
            instruction,
            agent: Phase {
                timeout: agent.timeout_sec.map_or(DEFAULT_AGENT_TIMEOUT, |seconds| seconds.0),
                user: agent.user.map(String::from),
                network: network(agent.network_mode, &agent.allowed_hosts)?.unwrap_or(own.network),
                env: file.solution.env,
            },
            verifier: Phase {
                timeout: verifier.timeout_sec.map_or(DEFAULT_TIMEOUT, |seconds| seconds.0),
                user: verifier.user.map(String::from),
                network: network(verifier.network_mode, &verifier.allowed_hosts)?
                    .unwrap_or(verifier_baseline),
                env: verifier.env,
            },
            environment: own,
            separate,
            tests_in_image,
            artifacts: artifacts(file.artifacts)?,
            path,
        })
    }

    pub fn tests(&self) -> PathBuf {
        self.path.join("tests")
    }

    pub fn solution(&self) -> PathBuf {
        self.path.join("solution")
    }

    pub fn verifier_mode(&self) -> VerifierMode {
        if self.separate.is_some() { VerifierMode::Separate } else { VerifierMode::Shared }
    }

    /// Every table of variables, for `${NAME}` in their values to be filled in.
    pub fn variables_mut(&mut self) -> impl Iterator<Item = &mut Variables> {
        let separate = self.separate.as_mut().map(|environment| &mut environment.env);
        [&mut self.environment.env, &mut self.agent.env, &mut self.verifier.env]
            .into_iter()
            .chain(separate)
    }
}

impl Environment {
    fn resolve(declared: &config::Environment, folder: &Path, table: &str) -> Result<Self> {
        let size = |key, new: Option<u64>, old: Option<config::Size>| match (new, old) {
            (Some(new), Some(old)) if new != old.0 => {
                bail!("[{table}] {key} and {key}_mb disagree; keep one")
            }
            _ => Ok(new.or(old.map(|old| old.0))),
        };
        size("storage", declared.storage_mb, declared.storage)?;
        let limits = Limits {
            cpus: declared.cpus.unwrap_or(DEFAULT_LIMITS.cpus),
            memory_mb: size("memory", declared.memory_mb, declared.memory)?
                .unwrap_or(DEFAULT_LIMITS.memory_mb),
            ..DEFAULT_LIMITS
        };
        ensure!(
            limits.cpus >= 0.01 && limits.cpus.is_finite(),
            "[{table}] cpus must be at least 0.01"
        );
        ensure!(limits.memory_mb >= 16, "[{table}] memory must be at least 16 MB");
        ensure!(
            declared.workdir.as_ref().is_none_or(|path| path.starts_with('/')),
            "[{table}] workdir must start with /"
        );

        let context = folder.join("Dockerfile").is_file().then(|| folder.to_owned());
        let prebuilt = declared.docker_image.is_some() && context.is_none();
        let legacy = if declared.allow_internet == Some(true) {
            NetworkMode::Public
        } else {
            NetworkMode::NoNetwork
        };
        Ok(Self {
            image: Source {
                name: declared.docker_image.clone(),
                context,
                build_timeout: declared
                    .build_timeout_sec
                    .map_or(DEFAULT_TIMEOUT, |seconds| seconds.0),
                offline: false,
            },
            limits,
            workdir: declared.workdir.clone(),
            env: declared.env.clone(),
            network: network(declared.network_mode, &declared.allowed_hosts)?.unwrap_or(legacy),
            files: (prebuilt && table == "environment" && folder.is_dir())
                .then(|| folder.to_owned()),
        })
    }
}

fn network(mode: Option<NetworkMode>, hosts: &Option<Vec<String>>) -> Result<Option<NetworkMode>> {
    ensure!(
        mode != Some(NetworkMode::Allowlist),
        "drydock does not support network_mode = \"allowlist\""
    );
    ensure!(
        hosts.as_ref().is_none_or(Vec::is_empty),
        "allowed_hosts needs network_mode = \"allowlist\""
    );
    Ok(mode)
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

/// The features that a task uses and drydock lacks. Ignoring one would change the score.
fn unsupported(file: &config::File, folder: &Path) -> Vec<&'static str> {
    let any = |uses: fn(&config::Environment) -> bool| {
        uses(&file.environment) || file.verifier.environment.as_ref().is_some_and(uses)
    };
    let compose = ["environment", "tests"]
        .iter()
        .any(|part| folder.join(part).join("docker-compose.yaml").exists());
    let sidecar =
        |artifact: &Artifact| artifact.service.as_ref().is_some_and(|service| service != "main");
    let features = [
        (
            any(|it| it.os.as_ref().is_some_and(|os| !os.eq_ignore_ascii_case("linux"))),
            "containers other than Linux (os)",
        ),
        (any(|it| it.gpus > 0), "GPUs (gpus)"),
        (any(|it| it.tpu.is_some()), "TPUs (tpu)"),
        (any(|it| it.healthcheck.is_some()), "health checks (healthcheck)"),
        (any(|it| !it.mcp_servers.is_empty()), "MCP servers (mcp_servers)"),
        (any(|it| it.skills_dir.is_some()), "skills (skills_dir)"),
        (
            !file.steps.is_empty() || file.multi_step_reward_strategy.is_some(),
            "multi-step tasks (steps)",
        ),
        (!file.verifier.collect.is_empty(), "collect hooks (collect)"),
        (
            compose || file.artifacts.iter().any(sidecar),
            "multi-container tasks (docker-compose.yaml)",
        ),
    ];
    features.into_iter().filter(|(used, _)| *used).map(|(_, name)| name).collect()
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

#[cfg(test)]
mod tests;
