//! The flags that several commands share.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use drydock_core::{Placement, Toleration, toleration};
use drydock_runner::inputs::dataset::{Filter, Source, SourceSpec, TaskSelection};
use drydock_runner::inputs::job_file::JobFile;
use drydock_runner::{Consent, Destination, ENGINES, Harness, RunOptions};
use globset::{Glob, GlobMatcher};

use crate::output::say;

/// Where job folders go by default.
pub const JOBS_DIR: &str = "results";

/// The flags of every command that runs trials.
#[derive(clap::Args, Default)]
pub struct JobFlags {
    /// Trials at once [default: as many as their CPUs and memory allow; 32 on Kubernetes]
    #[arg(short, long, value_name = "N")]
    pub n_concurrent: Option<NonZeroU32>,
    /// How often to run a trial again after a fault of the infrastructure [default: 2]
    #[arg(short = 'r', long, value_name = "N")]
    pub max_retries: Option<u32>,
    /// Read keys and variables from this file
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// Build images afresh, even those that are cached or prebuilt
    #[arg(long)]
    pub force_build: bool,
    /// Use only what `drydock fetch` has saved, and give no container a network
    #[arg(long)]
    pub offline: bool,
    /// Exit with 1 if the score is lower
    #[arg(long, value_name = "SCORE", value_parser = finite)]
    pub min_score: Option<f64>,
    /// Save each failed trial's container, for `drydock task shell TRIAL`
    #[arg(long)]
    pub keep: bool,
    /// Show what would run, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,
    /// Show no progress
    #[arg(short, long, alias = "silent")]
    pub quiet: bool,
    /// Allow tasks the variables, privileges and mounts that they ask for, and a batch to pay for trials again
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub engine: EngineFlags,
}

impl JobFlags {
    /// Fills in what a job file sets and no flag does.
    pub fn take_defaults_from(&mut self, file: &JobFile) {
        self.n_concurrent = self.n_concurrent.or(file.n_concurrent);
        self.max_retries = self.max_retries.or(file.max_retries);
        self.engine.env = self.engine.env.take().or(file.engine.clone());
        self.force_build |= file.force_build;
        self.keep |= file.keep;
        self.quiet |= file.quiet;
    }

    pub fn harness(&self) -> Harness {
        Harness::new(self.engine.clone().into(), self.n_concurrent)
    }

    pub fn options(&self) -> RunOptions {
        RunOptions {
            env_file: self.env_file.clone(),
            force_build: self.force_build,
            offline: self.offline,
            keep: self.keep,
            max_retries: self.max_retries,
            consent: if self.yes { Consent::Allow } else { Consent::Ask(ask_for_consent) },
            ..RunOptions::default()
        }
    }
}

fn ask_for_consent(demands: &str) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), "{demands}; pass -y to allow that");
    say(format!("{demands}. Allow that? [y/N]"));
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(is_yes, "not allowed, so nothing was run");
    Ok(())
}

#[derive(clap::Args)]
pub struct DestinationFlags {
    /// Where job folders go [default: results]
    #[arg(short = 'o', long, value_name = "FOLDER")]
    pub jobs_dir: Option<PathBuf>,
    /// The job folder's name [default: the time; a batch goes on with its challenge's latest job]
    #[arg(long, value_name = "NAME", value_parser = folder_name)]
    pub job_name: Option<String>,
}

impl From<DestinationFlags> for Destination {
    fn from(DestinationFlags { jobs_dir, job_name }: DestinationFlags) -> Self {
        Self { jobs_dir: jobs_dir.unwrap_or(JOBS_DIR.into()), job_name }
    }
}

const ENGINE: &str = "Engine";

#[derive(Clone, Default, clap::Args)]
pub struct EngineFlags {
    /// Where containers run [default: docker]
    #[arg(short, long, env = "DRYDOCK_ENV", value_name = "ENGINE", value_parser = engine_name(), help_heading = ENGINE)]
    env: Option<String>,
    /// What containers run in, such as runsc for gVisor, or kata [default: the engine's]
    #[arg(long, env = "DRYDOCK_RUNTIME", value_name = "NAME", help_heading = ENGINE)]
    runtime: Option<String>,
    /// Kubernetes: where to push images, such as registry.example/team
    #[arg(long, env = "DRYDOCK_REGISTRY", value_name = "NAME", help_heading = ENGINE)]
    registry: Option<String>,
    /// Kubernetes: the kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME", help_heading = ENGINE)]
    kube_context: Option<String>,
    /// Kubernetes: the pods' namespace [default: the context's]
    #[arg(long, value_name = "NAME", help_heading = ENGINE)]
    namespace: Option<String>,
    /// Kubernetes: a label that nodes must have
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, help_heading = ENGINE)]
    node_selector: Vec<(String, String)>,
    /// Kubernetes: a taint to tolerate
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_parser = toleration, help_heading = ENGINE)]
    toleration: Vec<Toleration>,
    /// Kubernetes: a secret for nodes to pull images with
    #[arg(long, value_name = "NAME", help_heading = ENGINE)]
    pull_secret: Vec<String>,
    /// Kubernetes: the pods' runtime class, such as gvisor or kata
    #[arg(long, value_name = "NAME", help_heading = ENGINE)]
    runtime_class: Option<String>,
}

impl From<EngineFlags> for Placement {
    fn from(flags: EngineFlags) -> Self {
        Self {
            env: flags.env,
            runtime: flags.runtime.filter(|name| !name.is_empty()),
            registry: flags.registry,
            kube_context: flags.kube_context,
            namespace: flags.namespace,
            node_selector: flags.node_selector,
            toleration: flags.toleration,
            pull_secret: flags.pull_secret,
            runtime_class: flags.runtime_class,
        }
    }
}

const TASKS: &str = "Tasks";

/// The flags of every command that takes tasks.
#[derive(clap::Args)]
pub struct TaskFlags {
    /// Task folders, folders of tasks, dataset.toml files, or git URLs as URL@REF
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The same as PATH. With --repo or --task-git-url, a folder in that repository
    #[arg(short, long, help_heading = TASKS)]
    path: Vec<PathBuf>,
    /// A dataset in a registry (may be repeated)
    #[arg(short, long, value_name = "NAME[@VERSION]", help_heading = TASKS)]
    dataset: Vec<String>,
    /// The address of a registry.json [default: Harbor's]
    #[arg(long, value_name = "URL", requires = "dataset", conflicts_with_all = ["registry_path", "repo"], help_heading = TASKS)]
    registry_url: Option<String>,
    /// A registry.json or its folder, on this machine or in --repo
    #[arg(long, value_name = "PATH", requires = "dataset", help_heading = TASKS)]
    registry_path: Option<PathBuf>,
    /// A repository with a registry.json or a folder `tasks`: ORG/NAME on GitHub, or a URL
    #[arg(long, value_name = "REPO[@REF]", help_heading = TASKS)]
    repo: Option<String>,
    /// The repository that holds the task at PATH
    #[arg(long, value_name = "URL", conflicts_with_all = ["repo", "dataset"], help_heading = TASKS)]
    task_git_url: Option<String>,
    /// The commit of --task-git-url [default: the head of its default branch]
    #[arg(long, value_name = "COMMIT", requires = "task_git_url", help_heading = TASKS)]
    task_git_commit: Option<String>,
    /// A task on Harbor's hub. drydock prints the commands that download and run it
    #[arg(short, long, value_name = "ORG/NAME[@REF]", help_heading = TASKS)]
    task: Option<String>,
    /// Only tasks whose name matches (may be repeated)
    #[arg(short, long, value_name = "GLOB", value_parser = glob, help_heading = TASKS)]
    include_task_name: Vec<GlobMatcher>,
    /// Not tasks whose name matches (may be repeated)
    #[arg(short = 'x', long, value_name = "GLOB", value_parser = glob, help_heading = TASKS)]
    exclude_task_name: Vec<GlobMatcher>,
    /// At most this many tasks: the first that a dataset lists, or else the first by name
    #[arg(short = 'l', long, value_name = "N", help_heading = TASKS)]
    n_tasks: Option<NonZeroUsize>,
}

impl TaskFlags {
    /// Takes the current folder, if the flags name no tasks.
    pub fn or_current_folder(mut self) -> Self {
        if !self.names_tasks() {
            self.paths.push(".".into());
        }
        self
    }

    fn names_tasks(&self) -> bool {
        let has_path = !self.paths.is_empty() || !self.path.is_empty();
        let has_remote = self.repo.is_some() || self.task_git_url.is_some() || self.task.is_some();
        has_path || has_remote || !self.dataset.is_empty()
    }

    /// Takes the tasks of `default`, if the flags name none. Their filter applies in either case.
    pub fn into_selection_or(self, default: TaskSelection) -> Result<TaskSelection> {
        if self.names_tasks() || default.is_empty() {
            return self.into_selection();
        }
        Ok(TaskSelection { filter: self.filter(), ..default })
    }

    fn filter(&self) -> Filter {
        Filter {
            include_task_name: self.include_task_name.clone(),
            exclude_task_name: self.exclude_task_name.clone(),
            names: None,
            n_tasks: self.n_tasks,
        }
    }

    pub fn into_selection(self) -> Result<TaskSelection> {
        let filter = self.filter();
        let Self { registry_url, registry_path, repo, task_git_url, task_git_commit, .. } = self;
        if let Some(package) = &self.task {
            return Err(Source::hub_task_refusal(package));
        }
        let paths = [self.paths, self.path].concat();
        let mut sources = Vec::new();
        if let Some(url) = &task_git_url {
            ensure!(
                !paths.is_empty(),
                "--task-git-url needs -p, the task's folder in the repository"
            );
            for path in &paths {
                sources.push(Source::git_task(url, task_git_commit.as_deref(), path)?);
            }
        } else {
            let base = SourceSpec { repo, ..SourceSpec::default() };
            let of_dataset = SourceSpec { registry_url, registry_path, ..base.clone() };
            let paths = paths.into_iter().map(|it| SourceSpec { path: Some(it), ..base.clone() });
            let dataset = |name| SourceSpec { dataset: Some(name), ..of_dataset.clone() };
            let mut specs: Vec<_> = paths.chain(self.dataset.into_iter().map(dataset)).collect();
            if specs.is_empty() {
                ensure!(base.repo.is_some(), "name the tasks: a PATH, -d NAME or --repo REPO");
                specs.push(base);
            }
            sources = specs.into_iter().map(Source::try_from).collect::<Result<_>>()?;
        }
        Ok(TaskSelection { filter, ..TaskSelection::of(sources) })
    }
}

fn glob(pattern: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(Glob::new(pattern)?.compile_matcher())
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number")
}

pub fn folder_name(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.contains('/') && !text.trim_matches('.').is_empty();
    is_plain.then(|| text.to_owned()).ok_or("expected a folder's name, without `/`")
}

pub fn on_loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// An address to listen on. A port alone is one on loopback.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let address = port.parse().map(on_loopback).or_else(|_| text.parse());
    address.or(Err("write a port, such as 9000, or an address, such as 127.0.0.1:9000"))
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    pair(text).or(Err("expected KEY=VALUE"))
}

fn engine_name() -> PossibleValuesParser {
    one_of(ENGINES.iter().map(|(name, help, _)| (*name, *help)))
}

/// Accepts one of these names, and lists them in `--help` with their descriptions.
pub fn one_of(choices: impl Iterator<Item = (&'static str, &'static str)>) -> PossibleValuesParser {
    choices.map(|(name, help)| PossibleValue::new(name).help(help)).into()
}

/// Accepts the name of one of these variants of an enum. Their doc comments describe them in `--help`.
pub fn variant<T>(variants: &'static [T]) -> impl TypedValueParser<Value = T>
where
    T: strum::EnumMessage + std::fmt::Display + Copy + Send + Sync,
{
    let choice = |it: &T| PossibleValue::new(it.to_string()).help(it.get_documentation());
    PossibleValuesParser::new(variants.iter().map(choice)).try_map(|name| {
        variants.iter().copied().find(|it| it.to_string() == name).ok_or("unknown name")
    })
}
