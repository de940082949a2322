//! The flags that choose a job's agents, and the rows that come of them: one for each agent and model.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use drydock_core::{AgentSpec, Limits, PinnedPath, Settings};
use drydock_runner::inputs::job_file::JobAgent;
use drydock_runner::inputs::mcp;
use serde_json::Value;

use crate::flags::pair;
use crate::model_flags::{ModelFlags, ModelLimitFlags};
use crate::output::say;
use crate::trial_flags::factor;

/// As in Harbor, the reference solution runs if no agent is named.
const DEFAULT_AGENT: &str = "oracle";

#[derive(clap::Args)]
pub struct AgentFlags {
    /// A name from `drydock agent list`, such as baseagent or claude-code; or a folder, a ZIP, a git
    /// URL, or module:Class (may be repeated) [default: oracle]
    #[arg(short, long, alias = "agent-import-path")]
    agent: Vec<String>,
    /// A variable for the agent (may be repeated)
    #[arg(long = "ae", visible_alias = "agent-env", value_name = "NAME=VALUE", value_parser = pair)]
    agent_env: Vec<(String, String)>,
    /// An option for the agent (may be repeated); baseagent takes config=FILE
    #[arg(long = "ak", visible_alias = "agent-kwarg", value_name = "NAME=VALUE", value_parser = pair)]
    agent_options: Vec<(String, String)>,
    /// Offer the agent the MCP servers in this .mcp.json (may be repeated)
    #[arg(long, value_name = "FILE")]
    mcp_config: Vec<PathBuf>,
    /// Offer it a skill: a folder with a SKILL.md, a folder of such, or a repository as ORG/NAME[@REF]
    /// or a URL (may be repeated)
    #[arg(long, alias = "skills", value_name = "SOURCE")]
    skill: Vec<PathBuf>,
    /// Trials at once of each agent with each model
    #[arg(long, value_name = "N")]
    n_concurrent_agents: Option<NonZeroU32>,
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

impl AgentFlags {
    pub fn limits(&self) -> Limits {
        Limits {
            cpus: self.agent_cpus,
            memory_mb: self.agent_memory_mb,
            processes: self.agent_processes,
        }
    }

    /// Each agent with each of its models. There is at least one row. `-a` replaces the agents
    /// `of_file`, and `-m` their models. If `needs_name`, there is no default agent.
    pub fn rows(
        &self,
        of_file: Vec<JobAgent>,
        models: &ModelFlags,
        limits: &ModelLimitFlags,
        shared: &Settings,
        needs_name: bool,
    ) -> Result<Vec<(AgentSpec, Settings)>> {
        let agents = self.choose(of_file, needs_name || !models.names().is_empty())?;
        let is_matrix = agents.len() > 1 || models.names().len() > 1;
        let mut rows = Vec::new();
        for agent in agents {
            let mut settings = shared.clone();
            settings.network.hosts.extend(agent.hosts);
            settings.timeouts.agent.override_sec = agent.override_timeout_sec;
            settings.timeouts.agent.max_sec = agent.max_timeout_sec;
            settings.timeouts.agent_setup.override_sec = agent.override_setup_timeout_sec;
            let spec = self.complete(agent.spec)?;
            let uses_no_model = ["oracle", "nop"].contains(&spec.source.as_str());
            let own = match is_matrix && uses_no_model {
                true => Vec::new(),
                false => models.configs(&agent.model, limits)?,
            };
            if own.is_empty() {
                rows.push((spec.clone(), settings.clone()));
            }
            let with_model =
                |model| (spec.clone(), Settings { model: Some(model), ..settings.clone() });
            rows.extend(own.into_iter().map(with_model));
        }
        if models.names().is_empty() && rows.iter().all(|(_, settings)| settings.model.is_none()) {
            models.check_unused(limits)?;
        }
        Ok(rows)
    }

    fn choose(&self, of_file: Vec<JobAgent>, needs_name: bool) -> Result<Vec<JobAgent>> {
        let named = |source: &String| {
            let spec = AgentSpec { source: source.clone(), ..AgentSpec::default() };
            JobAgent { spec, ..JobAgent::default() }
        };
        if !self.agent.is_empty() {
            ensure!(self.agent.iter().all(|name| !name.is_empty()), "the name after -a is empty");
            return Ok(self.agent.iter().map(named).collect());
        }
        let mut agents = if of_file.is_empty() { vec![JobAgent::default()] } else { of_file };
        for agent in agents.iter_mut().filter(|agent| agent.spec.source.is_empty()) {
            ensure!(
                !needs_name && agent.model.name.is_none(),
                "name the agent with -a, or under `agents` in a job file; `drydock agent list` has the names"
            );
            say(format!("No agent is named, so {DEFAULT_AGENT} runs each task's own solution."));
            DEFAULT_AGENT.clone_into(&mut agent.spec.source);
        }
        Ok(agents)
    }

    /// Adds what the flags give every agent.
    fn complete(&self, mut spec: AgentSpec) -> Result<AgentSpec> {
        spec.image.clone_from(&self.agent_image);
        spec.on_host = self.agent_on_host;
        spec.env.extend(self.agent_env.iter().cloned());
        spec.skills.extend(self.skill.iter().map(PinnedPath::new));
        spec.n_concurrent = self.n_concurrent_agents.or(spec.n_concurrent);
        for file in &self.mcp_config {
            spec.mcp_servers.extend(mcp::read(file)?);
        }
        let is_baseagent = spec.source == "baseagent";
        for (name, text) in &self.agent_options {
            let is_path = is_baseagent && name == "config";
            let parsed = serde_json::from_str::<Value>(text).ok().filter(|_| !is_path);
            spec.options.insert(name.clone(), parsed.unwrap_or(text.as_str().into()));
        }
        // The path is made absolute, so that `resume` finds the file from any folder.
        if let Some(config) = spec.config().filter(|_| is_baseagent) {
            let config = std::path::absolute(config)?.to_string_lossy().into();
            spec.options.insert("config".to_owned(), config);
        }
        Ok(spec)
    }
}
