//! `drydock run`: turns flags into a request.

use std::path::PathBuf;

use anyhow::Result;
use drydock_core::{AgentSpec, Limits, Settings, StatedLimits};
use drydock_runner::{Request, Run};

use crate::flags::{DestinationFlags, JobFlags, TaskFlags, pair};
use crate::job;
use crate::model_flags::{ModelFlags, ModelLimitFlags};
use crate::output::Exit;
use crate::trial_flags::{TrialFlags, factor};

pub const EXAMPLES: &str = "Examples:
  drydock run tasks -a oracle                         check that the tasks can be solved
  drydock run tasks/hello-world -a ./my-agent         a folder, a ZIP or a git URL
  drydock run -d terminal-bench@2.0 -a oracle -l 5    a dataset in Harbor's registry
  drydock run tasks -a baseagent -m openai/MODEL -k 3
  drydock run tasks -a claude-code -m anthropic/MODEL  a stock agent
  drydock run tasks -a ./my-agent --min-score 0.8     a gate for CI";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    tasks: TaskFlags,
    /// Attempts at each task
    #[arg(short = 'k', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    n_attempts: u32,
    #[command(flatten)]
    trial: TrialFlags,
    /// End the processes that the agent leaves running, before the tests start
    #[arg(long)]
    end_leftovers: bool,
    #[command(flatten, next_help_heading = "Limits")]
    overrides: OverrideFlags,
    #[command(flatten, next_help_heading = "Agent")]
    agent: AgentFlags,
    #[command(flatten, next_help_heading = "Model")]
    model: ModelFlags,
    #[command(flatten, next_help_heading = "Model")]
    model_limits: ModelLimitFlags,
    /// Offer the model in the task container too, for agents that run their program there
    #[arg(long, help_heading = "Model")]
    gateway_in_task: bool,
    /// Answer model calls from this job's record, with no provider or key
    #[arg(long, value_name = "JOB", help_heading = "Model")]
    replay: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Job")]
    destination: DestinationFlags,
    /// Get the images ready, and run nothing
    #[arg(long, conflicts_with = "dry_run")]
    build_only: bool,
    #[command(flatten)]
    flags: JobFlags,
}

#[derive(clap::Args)]
struct OverrideFlags {
    /// Give every task this many CPUs [default: the task's, or else all]
    #[arg(long, value_name = "N")]
    override_cpus: Option<f64>,
    /// Give every task this much memory [default: the task's, or else 75% of the machine's]
    #[arg(long, value_name = "MB")]
    override_memory_mb: Option<u64>,
    /// Let every task write this much to disk [default: the task's, or else 32768]
    #[arg(long, value_name = "MB")]
    override_storage_mb: Option<u64>,
    /// Let every task have this many processes and threads [default: the task's, or else 8192]
    #[arg(long, value_name = "N")]
    override_processes: Option<u32>,
    /// Give every task a /dev/shm of this size [default: the task's, or else that of its memory]
    #[arg(long, value_name = "MB")]
    override_shm_mb: Option<u64>,
}

#[derive(clap::Args)]
struct AgentFlags {
    /// A name from `drydock agent list`, such as oracle, baseagent or claude-code; or a folder, a ZIP, a git URL, or module:Class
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
    /// The processes and threads of the agent's container
    #[arg(long, value_name = "N", default_value_t = Settings::AGENT_LIMITS.processes, value_parser = clap::value_parser!(u32).range(16..=1 << 22))]
    agent_processes: u32,
}

pub async fn run(args: Args) -> Result<Exit> {
    let AgentFlags {
        agent_cpus: cpus, agent_memory_mb: memory_mb, agent_processes: processes, ..
    } = args.agent;
    let settings = Settings {
        gateway_in_task: args.gateway_in_task,
        end_leftovers: args.end_leftovers,
        agent_limits: Limits { cpus, memory_mb, processes },
        overrides: StatedLimits {
            cpus: args.overrides.override_cpus,
            memory_mb: args.overrides.override_memory_mb,
            storage_mb: args.overrides.override_storage_mb,
            processes: args.overrides.override_processes,
            shm_mb: args.overrides.override_shm_mb,
        },
        model: args.model.into_config(args.model_limits)?,
        ..args.trial.into()
    };
    let request = Request::Run(Run {
        tasks: args.tasks.into_selection()?,
        attempts: args.n_attempts,
        agent: args.agent.into_spec()?,
        settings,
        replay: args.replay,
        destination: args.destination.into(),
    });
    job::execute(request, &args.flags, args.build_only).await
}

impl AgentFlags {
    fn into_spec(self) -> Result<AgentSpec> {
        let mut spec = AgentSpec {
            source: self.agent,
            image: self.agent_image,
            on_host: self.agent_on_host,
            env: self.agent_env.into_iter().collect(),
            ..AgentSpec::default()
        };
        for (name, text) in self.agent_options {
            let value = match (spec.source.as_str(), name.as_str()) {
                // The path is made absolute, so that `resume` finds the file from any folder.
                ("baseagent", "config") => std::path::absolute(text)?.to_string_lossy().into(),
                _ => serde_json::from_str(&text).unwrap_or(text.into()),
            };
            spec.options.insert(name, value);
        }
        Ok(spec)
    }
}
