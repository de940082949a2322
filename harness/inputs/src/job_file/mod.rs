//! Harbor's job files, in YAML or JSON.
//!
//! [`JobFile::load`] reads each file and takes out what drydock does not support (`unsupported`). It
//! lays later files over earlier ones (`merge`), parses the result (`config`), and turns that into
//! drydock's own terms.

mod config;
mod merge;
#[cfg(test)]
mod tests;
pub mod unsupported;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_core::{
    AgentSpec, Host, KnownProvider, Metric, NetworkOverride, PinnedPath, Settings, StatedLimits,
    TaskAdditions, TimeoutRule, Timeouts, text,
};
use serde_json::{Value, json};

use self::config::MetricKind;
use crate::dataset::{Filter, Source, SourceSpec, TaskSelection};
use crate::submission::StockAgent;
use crate::{document, mcp};

/// What one or more job files ask for. The default is what no file asks for.
#[derive(Default)]
pub struct JobFile {
    /// The tasks. The selection is empty if the files name none.
    pub tasks: TaskSelection,
    /// The agents.
    pub agents: Vec<JobAgent>,
    /// The settings that all agents share.
    pub settings: Settings,
    /// How many times each agent attempts each task.
    pub attempts: Option<u32>,
    /// Figures to compute beside the score.
    pub metrics: Vec<Metric>,
    /// The folder that holds job folders.
    pub jobs_dir: Option<PathBuf>,
    /// The job folder's name.
    pub job_name: Option<String>,
    /// The engine's name.
    pub engine: Option<String>,
    /// How many trials run at once.
    pub n_concurrent: Option<NonZeroU32>,
    /// How often a trial runs again after a fault of the infrastructure.
    pub max_retries: Option<u32>,
    /// Build images afresh.
    pub force_build: bool,
    /// Save the containers of the trials that fail.
    pub keep: bool,
    /// Get the images ready, and run nothing.
    pub build_only: bool,
    /// Show no progress.
    pub quiet: bool,
    /// What the files set that has no effect.
    pub warnings: Vec<String>,
}

/// One of a job's agents, with the settings that can differ between them.
#[derive(Clone, Default)]
pub struct JobAgent {
    /// The agent. Its `source` is empty if the file gives it no name.
    pub spec: AgentSpec,
    /// Its model.
    pub model: ModelChoice,
    /// More hosts that the task's container may reach while it works.
    pub hosts: Vec<Host>,
    /// Its time for each step, whatever the task states.
    pub override_timeout_sec: Option<f64>,
    /// The most time that it gets for a step.
    pub max_timeout_sec: Option<f64>,
    /// Its time to set itself up.
    pub override_setup_timeout_sec: Option<f64>,
}

/// An agent's model and its server, as a job file gives them.
#[derive(Clone, Default)]
pub struct ModelChoice {
    /// The model, usually as `PROVIDER/NAME`.
    pub name: Option<String>,
    /// The server's address.
    pub base_url: Option<String>,
    /// The variable that holds the key.
    pub api_key_name: Option<String>,
    /// The API that agents are told to use.
    pub api_format: Option<String>,
    /// The server is sent the whole name.
    pub keeps_provider: bool,
}

impl JobFile {
    /// Reads `files`, of which later ones override earlier ones. As in Harbor, the paths in them start
    /// at the current folder.
    pub fn load(files: &[PathBuf]) -> Result<Self> {
        let mut merged = json!({});
        let mut warnings = Vec::new();
        for file in files {
            let (document, ignored) = read(file)?;
            warnings.extend(ignored.iter().map(|it| format!("{}: {it}", file.display())));
            merge::lay_over(&mut merged, document);
        }
        merge::tidy(&mut merged);
        let names = Vec::from_iter(files.iter().map(|file| file.display().to_string()));
        let job = document::parse(&merged).and_then(Self::resolve).context(names.join(" with "))?;
        Ok(Self { warnings, ..job })
    }

    fn resolve(file: config::Job) -> Result<Self> {
        ensure!(file.schema_version == 1, "schema_version must be 1");
        let attempts = file.n_attempts.map(NonZeroU32::get);
        ensure!(attempts <= Some(100_000), "n_attempts must be at most 100000");
        let is_folder_name =
            |name: &String| !name.contains('/') && !name.trim_matches('.').is_empty();
        let job_name = file.job_name.clone().map(String::from);
        ensure!(
            job_name.iter().all(is_folder_name),
            "job_name must be a folder's name, without `/`"
        );
        let agents = file.agents.iter().enumerate();
        let agents =
            agents.map(|(index, it)| agent(it).with_context(|| format!("agents[{index}]")));
        Ok(Self {
            tasks: tasks(&file)?,
            agents: agents.collect::<Result<_>>()?,
            settings: settings(&file)?,
            attempts,
            metrics: file.metrics.iter().map(metric).collect::<Result<_>>()?,
            jobs_dir: file.jobs_dir.as_deref().map(from_home),
            job_name,
            engine: file.environment.r#type.map(unsupported::check_engine).transpose()?,
            n_concurrent: file.n_concurrent_trials,
            max_retries: file.retry.max_retries,
            force_build: file.environment.force_build,
            keep: file.environment.delete == Some(false),
            build_only: file.install_only,
            quiet: file.quiet,
            warnings: Vec::new(),
        })
    }
}

/// Reads and checks one file. Also returns what in it has no effect.
fn read(file: &Path) -> Result<(Value, Vec<String>)> {
    let name = file.to_string_lossy();
    ensure!(
        !name.starts_with("http://") && !name.starts_with("https://"),
        "a job file can run scripts and read your keys, so drydock takes none from a URL; download \
         it, read it, and give its path to -c"
    );
    let mut document = document::read(file)?;
    if document.get("drydock").is_some() {
        bail!(
            "{name} is a drydock job's own record, and no job file; to finish that job, use `drydock resume`"
        );
    }
    let mut check = || {
        merge::normalize(&mut document);
        let ignored = unsupported::take_out(&mut document)?;
        let mut alone = document.clone();
        merge::tidy(&mut alone);
        document::parse::<config::Job>(&alone)?;
        anyhow::Ok(ignored)
    };
    let ignored = check().with_context(|| name.to_string())?;
    Ok((document, ignored))
}

/// Expands a leading `~`, which no shell has seen.
fn from_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

fn hosts(names: &[String]) -> Result<Vec<Host>> {
    names.iter().map(|name| name.parse().map_err(|why| anyhow!("{why}"))).collect()
}

fn settings(file: &config::Job) -> Result<Settings> {
    let config::Job { environment, verifier, .. } = file;
    let multiplied = |multiplier| TimeoutRule { multiplier, ..TimeoutRule::default() };
    let network = |names: &[String]| {
        anyhow::Ok(NetworkOverride { hosts: hosts(names)?, ..NetworkOverride::default() })
    };
    let of_files = file.extra_instruction_paths.iter().map(|path| text::read(&from_home(path)));
    let of_files = of_files.collect::<Result<Vec<_>>>()?;
    let compose_files = environment.extra_docker_compose.iter().map(|it| from_home(it));
    let verifier_hosts = [&environment.extra_allowed_hosts[..], &verifier.extra_allowed_hosts];
    Ok(Settings {
        timeout_multiplier: file.timeout_multiplier.unwrap_or(1.0),
        timeouts: Timeouts {
            agent: multiplied(file.agent_timeout_multiplier),
            verifier: TimeoutRule {
                override_sec: verifier.override_timeout_sec,
                max_sec: verifier.max_timeout_sec,
                multiplier: file.verifier_timeout_multiplier,
            },
            agent_setup: multiplied(file.agent_setup_timeout_multiplier),
            build: multiplied(file.environment_build_timeout_multiplier),
        },
        network: network(&environment.extra_allowed_hosts)?,
        verifier_network: network(&verifier_hosts.concat())?,
        verifier_env: verifier.env.clone().into(),
        overrides: StatedLimits {
            cpus: environment.override_cpus,
            memory_mb: environment.override_memory_mb,
            storage_mb: environment.override_storage_mb,
            ..StatedLimits::default()
        },
        additions: TaskAdditions {
            instructions: [of_files, file.extra_instructions.clone()].concat(),
            artifacts: file.artifacts.clone(),
            compose_files: compose_files.map(PinnedPath::new).collect(),
            mounts: environment.mounts.clone(),
            env: environment.env.clone().into(),
            gpus: environment.override_gpus,
        },
        ..Settings::default()
    })
}

fn agent(file: &config::Agent) -> Result<JobAgent> {
    let is_known = |name: &&String| {
        ["oracle", "nop"].contains(&name.as_str()) || StockAgent::named(name).is_some()
    };
    let known = file.name.as_ref().filter(is_known);
    let source = known.or(file.import_path.as_ref()).or(file.name.as_ref());
    ensure!(source.is_none_or(|source| !source.is_empty()), "its name is empty");
    ensure!(
        file.concurrency_group.is_none() || file.n_concurrent.is_some(),
        "concurrency_group needs n_concurrent"
    );
    Ok(JobAgent {
        spec: AgentSpec {
            source: source.cloned().unwrap_or_default(),
            env: file.env.clone().into(),
            options: file.kwargs.clone(),
            mcp_servers: mcp::by_name(&json!(file.mcp_servers))?,
            skills: file.skills.iter().map(|it| PinnedPath::new(from_home(it))).collect(),
            n_concurrent: file.n_concurrent,
            concurrency_group: file.concurrency_group.clone(),
            ..AgentSpec::default()
        },
        model: ModelChoice {
            name: file.model_name.clone(),
            base_url: file.base_url.clone(),
            api_key_name: file.model_api_key_name.clone(),
            api_format: file.model_api_format.clone(),
            keeps_provider: file.skip_model_parsing,
        },
        hosts: hosts(&file.extra_allowed_hosts)?,
        override_timeout_sec: file.override_timeout_sec,
        max_timeout_sec: file.max_timeout_sec,
        override_setup_timeout_sec: file.override_setup_timeout_sec,
    })
}

impl ModelChoice {
    /// The name to call the model `name` by, and the API format to use. In Harbor, `PROVIDER/` before the
    /// name says which API a server of one's own speaks, and is not sent.
    pub fn name_and_format<'a>(&'a self, name: &'a str) -> (&'a str, Option<&'a str>) {
        let parts =
            name.split_once('/').filter(|_| self.base_url.is_some() && !self.keeps_provider);
        let (name, format) = match parts.map(|(prefix, rest)| (prefix.parse(), rest)) {
            Some((Ok(KnownProvider::Anthropic), rest)) => (rest, Some("anthropic_messages")),
            Some((Ok(KnownProvider::Gemini), rest)) => (rest, Some("google_generate_content")),
            Some((Ok(_), rest)) => (rest, None),
            _ => (name, None),
        };
        (name, self.api_format.as_deref().or(format))
    }
}

fn tasks(file: &config::Job) -> Result<TaskSelection> {
    let tasks = file.tasks.iter().enumerate();
    let tasks = tasks.map(|(index, it)| task(it).with_context(|| format!("tasks[{index}]")));
    let datasets = file.datasets.iter().enumerate();
    let datasets =
        datasets.map(|(index, it)| dataset(it).with_context(|| format!("datasets[{index}]")));
    Ok(TaskSelection {
        sources: tasks.collect::<Result<_>>()?,
        filtered_sources: datasets.collect::<Result<_>>()?,
        filter: Filter::default(),
    })
}

/// `NAME`, or `NAME@VERSION`.
fn versioned(name: &str, version: Option<&config::Scalar>) -> String {
    version.map_or(name.to_owned(), |version| format!("{name}@{}", String::from(version.clone())))
}

fn task(file: &config::Task) -> Result<Source> {
    match (&file.path, &file.git_url, &file.name) {
        (Some(path), Some(url), _) => Source::git_task(url, file.git_commit_id.as_deref(), path),
        (Some(path), None, _) => Ok(Source::Path(from_home(path))),
        (None, _, Some(name)) => {
            Err(Source::hub_task_refusal(&versioned(name, file.r#ref.as_ref())))
        }
        (None, _, None) => bail!("a task needs a path"),
    }
}

fn dataset(file: &config::Dataset) -> Result<(Source, Filter)> {
    let version = file.version.as_ref().or(file.r#ref.as_ref());
    let source = SourceSpec {
        path: file.path.as_deref().map(from_home),
        dataset: file.name.as_ref().map(|name| versioned(name, version)),
        registry_url: file.registry_url.clone(),
        registry_path: file.registry_path.as_deref().map(from_home),
        repo: file.repo.clone(),
    };
    let globs = |patterns: &[config::Scalar]| {
        let glob = |it: &config::Scalar| globset::Glob::new(&String::from(it.clone()));
        patterns.iter().map(|it| Ok(glob(it)?.compile_matcher())).collect::<Result<_>>()
    };
    let filter = Filter {
        include_task_name: globs(&file.task_names)?,
        exclude_task_name: globs(&file.exclude_task_names)?,
        names: None,
        n_tasks: file.n_tasks.and_then(|count| NonZeroUsize::try_from(count).ok()),
    };
    Ok((source.try_into()?, filter))
}

fn metric(file: &config::Metric) -> Result<Metric> {
    Ok(match file.r#type {
        MetricKind::Mean => Metric::Mean,
        MetricKind::Sum => Metric::Sum,
        MetricKind::Min => Metric::Min,
        MetricKind::Max => Metric::Max,
        MetricKind::UvScript => {
            let script = file.kwargs.script_path.as_deref();
            let script = script.context("a uv-script metric needs script_path under kwargs")?;
            Metric::Script(fs_err::canonicalize(from_home(script))?)
        }
    })
}
