//! `drydock run`: turns flags into a job.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Exit, dry_run::dry_run, execute, session::Session};
use drydock_core::{
    Variables,
    limits::Limits,
    network::{Host, NetworkOverride, OverrideMode},
    results::{AgentSpec, JobFolder, JobResults, Plan, Settings},
};
use drydock_gateway::ModelArgs;
use drydock_inputs::{
    git, task,
    variables::{self, VariableSources},
};
use drydock_runner::{
    agent::{self, Agent},
    job::Job,
};

pub const EXAMPLES: &str = "Examples:
  drydock run tasks -a oracle                         check that the tasks can be solved
  drydock run tasks/hello-world -a ./my-agent         a folder, a ZIP or a git URL
  drydock run tasks -a baseagent -m openai/MODEL -k 3
  drydock run tasks -a ./my-agent --min-score 0.8     a gate for CI";

#[derive(clap::Args)]
pub struct Args {
    /// Task folders, folders of tasks, or git URLs as URL@REF
    #[arg(value_name = "PATH", required_unless_present = "path")]
    paths: Vec<PathBuf>,
    /// The same as PATH
    #[arg(short, long)]
    path: Vec<PathBuf>,
    #[command(flatten)]
    filter: task::Filter,
    /// Attempts at each task
    #[arg(short = 'k', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    n_attempts: u32,
    /// Multiply the agent's and the verifier's timeouts
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = factor)]
    timeout_multiplier: f64,
    /// The task container's network while the agent works
    #[arg(long, value_name = "MODE", default_value = "task")]
    network: OverrideMode,
    /// Let the task container reach this host, *.domain or CIDR while the agent works (may be repeated)
    #[arg(long, value_name = "HOST")]
    allow_agent_host: Vec<Host>,
    /// The network while the tests run
    #[arg(long, value_name = "MODE", default_value = "task")]
    verifier_network: OverrideMode,
    /// Let the tests reach this host (may be repeated)
    #[arg(long, value_name = "HOST")]
    allow_verifier_host: Vec<Host>,
    /// A variable for the tests (may be repeated)
    #[arg(long = "ve", visible_alias = "verifier-env", value_name = "NAME=VALUE", value_parser = pair)]
    verifier_env: Vec<(String, String)>,
    /// End the processes that the agent leaves running, before the tests start
    #[arg(long)]
    end_leftovers: bool,
    #[command(flatten, next_help_heading = "Agent")]
    agent: AgentArgs,
    #[command(flatten, next_help_heading = "Model")]
    model: ModelArgs,
    /// Offer the model in the task container too, for agents that run their program there
    #[arg(long, help_heading = "Model")]
    gateway_in_task: bool,
    /// Answer model calls from this job's record, with no provider or key
    #[arg(long, value_name = "JOB", help_heading = "Model")]
    replay: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Job")]
    destination: execute::Destination,
    /// Get the images ready, and run nothing
    #[arg(long, conflicts_with = "dry_run")]
    build_only: bool,
    #[command(flatten)]
    how: execute::Args,
}

#[derive(clap::Args)]
struct AgentArgs {
    /// oracle, nop, baseagent, a folder, a ZIP, a git URL, or module:Class
    #[arg(short, long)]
    agent: String,
    /// A variable for the agent (may be repeated)
    #[arg(long = "ae", visible_alias = "agent-env", value_name = "NAME=VALUE", value_parser = pair)]
    agent_env: Vec<(String, String)>,
    /// An option for the agent (may be repeated); baseagent takes config=FILE
    #[arg(long = "ak", visible_alias = "agent-kwarg", value_name = "NAME=VALUE", value_parser = pair)]
    agent_options: Vec<(String, String)>,
    /// Run the agent in this image rather than drydock-base
    #[arg(long, value_name = "IMAGE", conflicts_with = "agent_on_host")]
    agent_image: Option<String>,
    /// Run your own agent on this machine, unconfined, for a debugger or a virtualenv
    #[arg(long)]
    agent_on_host: bool,
    /// The memory of the agent's container
    #[arg(long, value_name = "MB", default_value_t = Settings::AGENT_LIMITS.memory_mb, value_parser = clap::value_parser!(u64).range(16..))]
    agent_memory_mb: u64,
    /// The CPUs of the agent's container
    #[arg(long, value_name = "N", default_value_t = Settings::AGENT_LIMITS.cpus, value_parser = factor)]
    agent_cpus: f64,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|factor| (0.001..=1000.0).contains(factor))
        .ok_or("expected a number from 0.001 to 1000")
}

pub async fn run(args: Args) -> Result<Exit> {
    let spec = args.agent.spec()?;
    let sources = VariableSources::load(args.how.env_file.as_deref(), spec.config_folder())?;
    let folders = task::discover(&[args.paths, args.path].concat(), &args.filter)?;
    let tasks = execute::load_tasks(&folders, &sources, args.how.yes)?;

    let replay_of = args.replay.as_deref().map(JobResults::load).transpose()?;
    let model = match (args.model.resolve()?, &replay_of) {
        (None, Some(job)) => Some(job.plan.settings.model.clone().with_context(|| {
            format!("{} had no model, so there is nothing to replay", job.path.display())
        })?),
        (model, _) => model,
    };
    let agent = Agent::load(spec, sources.fill(&args.agent.agent_env.iter().cloned().collect())?)?;
    agent.check(&tasks, model.is_some())?;

    let verifier_env: Variables = args.verifier_env.into_iter().collect();
    let settings = Settings {
        timeout_multiplier: args.timeout_multiplier,
        memory_headroom: 1.0,
        reward_range: None,
        network: NetworkOverride { mode: args.network, hosts: args.allow_agent_host },
        verifier_network: NetworkOverride {
            mode: args.verifier_network,
            hosts: args.allow_verifier_host,
        },
        gateway_in_task: args.gateway_in_task,
        end_leftovers: args.end_leftovers,
        verifier_env: variables::without_secrets(&verifier_env),
        agent_limits: Limits {
            cpus: args.agent.agent_cpus,
            memory_mb: args.agent.agent_memory_mb,
            ..Settings::AGENT_LIMITS
        },
        model,
    };
    let mut plan = Plan::new(
        args.n_attempts,
        settings,
        tasks.iter().map(Into::into).collect(),
        vec![agent.entry.clone()],
    );
    if let Some(job) = replay_of {
        for slot in plan.trials() {
            ensure!(
                job.records().any(|record| record.name == slot.name),
                "{} has no trial {} to replay",
                job.path.display(),
                slot.name
            );
        }
        plan.replay_of = Some(fs_err::canonicalize(job.path)?);
    }
    if args.how.dry_run {
        return dry_run(plan, None, &args.how);
    }
    if args.build_only {
        return Session::open(&args.how, &tasks, None).await?.build(&tasks, &[agent]).await;
    }
    let gateway = execute::gateway(&plan, &sources, 0.0)?;
    let job = Job {
        plan,
        tasks,
        agents: vec![agent],
        gateway,
        verifier_env: sources.fill(&verifier_env)?,
        earlier: None,
    };

    let session = Session::open(&args.how, &job.tasks, None).await?;
    let folder =
        JobFolder::create(&args.destination.jobs_dir, args.destination.job_name.as_deref())?;
    session.execute(job, folder).await
}

impl AgentArgs {
    fn spec(&self) -> Result<AgentSpec> {
        let (source, class) = locate(&self.agent)?;
        let mut options = std::collections::BTreeMap::new();
        for (name, value) in &self.agent_options {
            let value = match (source.as_str(), name.as_str()) {
                ("baseagent", "config") => std::path::absolute(value)?.to_string_lossy().into(),
                _ => serde_json::from_str(value).unwrap_or_else(|_| value.as_str().into()),
            };
            options.insert(name.clone(), value);
        }
        let env = variables::without_secrets(&self.agent_env.iter().cloned().collect());
        Ok(AgentSpec {
            source,
            class,
            image: self.agent_image.clone(),
            on_host: self.agent_on_host,
            env,
            options,
        })
    }
}

/// Splits `-a` into a source that `resume` finds from any folder, and a Python class.
fn locate(agent: &str) -> Result<(String, Option<String>)> {
    let absolute = |path: &Path| {
        anyhow::Ok(fs_err::canonicalize(path.join("."))?.to_string_lossy().into_owned())
    };
    let path = Path::new(agent);
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if agent::BUILT_IN.contains(&agent) {
        Ok((agent.to_owned(), None))
    } else if path.is_file()
        && path.file_name().is_some_and(|name| name == "agent.py" || name == "agent.toml")
    {
        Ok((absolute(path.parent().unwrap_or(path))?, None))
    } else if path.exists() {
        Ok((fs_err::canonicalize(path)?.to_string_lossy().into_owned(), None))
    } else if let Some((module, class)) =
        agent.rsplit_once(':').filter(|(_, class)| is_name(class) && !git::is_url(agent))
    {
        // The module is in the current folder, or in the one written before it.
        let (folder, module) = module.rsplit_once('/').unwrap_or((".", module));
        Ok((
            absolute(Path::new(folder))?,
            Some(format!("{}:{class}", module.trim_end_matches(".py"))),
        ))
    } else {
        Ok((agent.to_owned(), None))
    }
}
