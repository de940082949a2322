//! Lets an agent install itself in a task's image, once. Its trials start from the saved result.
//!
//! The agent's `setup` runs as it would in a trial, but it gets no instruction, model or secret, and
//! its commands can download.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use drydock_core::{
    AgentStop, Failure, Host, Reach, Settings, VerifierAccess, digest, make_step_folder, secret,
    text,
};
use drydock_inputs::submission::Scratch;
use drydock_inputs::task::{Step, Task};
use drydock_inputs::withheld::Options;
use drydock_sandbox::downloads::Log;
use drydock_sandbox::images::{Images, Installation, Installer};
use drydock_sandbox::{ComposeProject, Image, Sandbox, SandboxSpec};
use serde_json::json;

use super::definition::{Agent, AgentImage, Kind, Origin};
use super::turn::{AGENT_LOGS, Stage, Turn};

const TIMEOUT: Duration = Duration::from_secs(1800);
/// The driver's summary for a class that is not built on one of Harbor's agents.
const NOTHING_TO_INSTALL: &str = "nothing to install";
/// Where Harbor's adapters get their programs, besides the package hosts.
const INSTALLER_HOSTS: &str = "
    downloads.claude.ai claude.ai aider.chat antigravity.google storage.googleapis.com cursor.com
    downloads.cursor.com junie.jetbrains.com cli.devin.ai acli.atlassian.com x.ai mimo.xiaomi.com
    lookaside.facebook.com gh.io fx.sh ai.snowflake.com
";
/// No stock agent's installation reads these options, so it is not repeated when they change.
const RUN_OPTIONS: &str = "
    allowed_tools append_system_prompt cost_limit disable_web_search disallowed_tools
    enable_summarize fallback_model interleaved_thinking llm_call_kwargs llm_kwargs max_budget_usd
    max_iterations max_thinking_tokens max_tokens max_turns model_info model_name parser_name
    permission_mode prompt_template_path reasoning_effort reasoning_summary temperature thinking
    top_p web_search
";

/// What an agent's first installation has shown about all of them.
#[derive(Default)]
pub struct Findings {
    /// Whether its class is built on one of Harbor's agents. No other installs itself.
    is_adapter: OnceLock<bool>,
    load_failure: OnceLock<String>,
}

impl Findings {
    /// Whether the agent may run a program in the task's container that calls the model.
    pub fn needs_gateway_in_task(&self) -> bool {
        self.is_adapter.get() == Some(&true)
    }
}

struct AgentInstaller<'a> {
    agent: &'a Agent,
    own_image: &'a Image,
    images: &'a Images,
    task: &'a Task,
    step: &'a Step,
    settings: &'a Settings,
}

/// The task's `image` with `agent` installed for each user that it runs as, if it installs itself.
pub async fn install(
    agent: &Agent,
    own_image: &AgentImage,
    images: &Images,
    task: &Task,
    image: &Image,
    settings: &Settings,
) -> Result<Option<Image>> {
    let own_image = match own_image {
        _ if !may_install(agent) => return Ok(None),
        AgentImage::Unloadable(_) => return Ok(None),
        AgentImage::Image(own_image) => own_image,
        AgentImage::NeedsNoImage => image,
    };
    let mut installed = image.clone();
    let mut users = Vec::new();
    for step in &task.steps {
        let user = step.agent.user.clone().unwrap_or_else(|| default_user(task, image));
        if users.contains(&user) || agent.installations.is_adapter.get() == Some(&false) {
            continue;
        }
        let installer = AgentInstaller { agent, own_image, images, task, step, settings };
        let parent = Image { user: Some(user.clone()), ..installed.clone() };
        installed.id = images.with_installation(&installer.installation(&parent)).await?.id;
        users.push(user);
    }
    Ok((installed.id != image.id).then_some(installed))
}

/// A challenge's entrant may not, since its installation could send the task's files out.
fn may_install(agent: &Agent) -> bool {
    let Kind::Submitted(submission) = &agent.kind else { return false };
    !agent.is_entrant && submission.runtime.may_extend_harbor
}

fn default_user(task: &Task, image: &Image) -> String {
    let compose = task.environment.compose.as_ref();
    let compose = compose.map(|it| ComposeProject { model: it.model.clone(), images: [].into() });
    SandboxSpec { compose, ..SandboxSpec::offline(image, Settings::AGENT_LIMITS) }.user()
}

impl AgentInstaller<'_> {
    fn installation<'a>(&'a self, parent: &'a Image) -> Installation<'a> {
        let entry = &self.agent.entry;
        let is_stock = self.agent.origin == Origin::Stock;
        let hosts = INSTALLER_HOSTS.split_whitespace().flat_map(str::parse::<Host>);
        let mut env = self.task.environment.env.clone();
        // These decide where an installer puts things. The others may hold the task's secrets.
        env.retain(|name, _| ["HOME", "PATH"].contains(&name.as_str()));
        Installation {
            name: entry.name.clone(),
            label: &self.task.name,
            parent,
            identity: digest::of_bytes(json!([entry.hash, self.inputs()]).to_string()),
            record_key: json!([entry.hash, entry.agent.options.get("version")]).to_string(),
            access: VerifierAccess {
                package_hosts: true,
                named_hosts: hosts.chain(self.settings.network.hosts.clone()).collect(),
                reach: if is_stock { Reach::Anywhere } else { Reach::NamedHosts },
            },
            env,
            installer: self,
        }
    }

    /// What the agent is given that its installation may read.
    fn inputs(&self) -> Options {
        let spec = &self.agent.entry.agent;
        let mut inputs = spec.options.clone();
        if self.agent.origin == Origin::Stock {
            inputs.retain(|name, _| !RUN_OPTIONS.split_whitespace().any(|it| it == name));
        } else {
            let env = secret::redact_json(&json!(self.agent.env.expose()).to_string()).into_owned();
            inputs.insert("extra_env".into(), env.into());
        }
        let servers = self.agent.mcp_servers_for(self.task);
        if !servers.is_empty() {
            let names = servers.iter().map(|server| server.name.as_str());
            inputs.insert("mcp_servers".into(), names.collect());
        }
        inputs
    }

    async fn run_setup(&self, sandbox: &Sandbox, folder: &Path) -> Result<super::Stopped, Failure> {
        let Self { agent, own_image, images, task, step, settings } = *self;
        let image = super::image(agent, images).await?;
        let runtime =
            super::start(agent, &image, own_image, &*images.engine, settings.agent_limits).await?;
        let turn = Turn {
            agent,
            task,
            step,
            sandbox,
            trial_folder: folder,
            step_folder: folder,
            session_id: "installation",
            timeout: TIMEOUT,
            settings,
            gateway: None,
            stage: Stage::Installing,
            on_command: &|_| {},
        };
        tokio::select! {
            () = sandbox.closed() => Err(sandbox.loss_cause().await),
            stopped = super::run(runtime, &turn) => stopped,
        }
    }
}

#[async_trait]
impl Installer for AgentInstaller<'_> {
    async fn install(&self, sandbox: &Sandbox) -> Result<Result<(), String>, Failure> {
        let Findings { is_adapter, load_failure } = &self.agent.installations;
        if let Some(why) = load_failure.get() {
            return Ok(Err(why.clone()));
        }
        let folder = Scratch::new()?;
        make_step_folder(folder.path())?;
        let stopped = self.run_setup(sandbox, folder.path()).await?;
        sandbox.reset_folder(AGENT_LOGS).await?;
        let summary = stopped.finish.summary.unwrap_or_default();
        if stopped.stop == AgentStop::Finished {
            _ = is_adapter.set(summary != NOTHING_TO_INSTALL);
            return Ok(Ok(()));
        }
        let log = fs_err::read(folder.path().join("agent/agent.log"))?;
        let ending = text::last_lines(&log, 60).unwrap_or_default();
        tracing::warn!("the log of the installation ends with: {ending}");
        if stopped.stop == AgentStop::LoadFailed {
            _ = load_failure.set(summary.clone());
        }
        Ok(Err(summary))
    }

    /// An agent of the user's that downloads nothing sets itself up in each trial, and any error
    /// there is its own.
    fn is_needless(&self, downloads: &Log) -> bool {
        self.agent.origin != Origin::Stock && downloads.0.is_empty()
    }
}
