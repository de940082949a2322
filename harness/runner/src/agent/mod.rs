//! Agents: loading one, starting its container, and running it for one turn.

mod bridge;
mod built_in;
mod command_log;
mod definition;
mod host_logs;
mod image;
mod in_container;
mod kept;
mod load_probe;
mod log;
mod on_host;
mod own_secrets;
mod turn;

use anyhow::Result;
use drydock_core::{AgentStop, Limits};
use drydock_sandbox::{Engine, Sandbox, SandboxError, is_engine_fault};

use self::definition::Kind;
pub use self::definition::{Agent, AgentImage, BUILT_IN};
pub use self::image::image;
pub use self::in_container::container_spec;
pub use self::kept::{KeptAgent, keep};
pub use self::load_probe::ProbeGuard;
pub use self::turn::{AGENT_LOGS, Stopped, Turn};

/// Where an agent runs during one turn.
pub enum AgentRuntime {
    /// In drydock's process or, with `--agent-on-host`, beside it.
    Host,
    /// In a container of its own.
    Container(Box<Sandbox>),
    /// Nowhere, for this reason. The submission is at fault.
    Unloadable(String),
}

/// Starts the agent's container, if it runs in one.
pub async fn start(
    agent: &Agent,
    image: &AgentImage,
    engine: &dyn Engine,
    limits: Limits,
) -> Result<AgentRuntime> {
    let (image, submission) = match (image, &agent.kind) {
        (AgentImage::Image(image), Kind::Submitted(submission)) => (image, submission),
        (AgentImage::Unloadable(why), _) => return Ok(AgentRuntime::Unloadable(why.clone())),
        _ => return Ok(AgentRuntime::Host),
    };
    let error = match in_container::start(engine, image, submission, limits).await {
        Ok(sandbox) => return Ok(AgentRuntime::Container(Box::new(sandbox))),
        Err(error) => error,
    };
    // A submission must not be able to earn a retry by bringing an image that does not start.
    let is_infrastructure = matches!(error.downcast_ref(), Some(SandboxError::Infrastructure(_)));
    if image::brings_its_image(submission)
        && !is_infrastructure
        && !is_engine_fault(engine, &error).await
    {
        return Ok(AgentRuntime::Unloadable(format!("its image does not start: {error:#}")));
    }
    Err(error.context("the agent's container did not start"))
}

/// Runs the agent for one turn. Once this returns, the agent can send nothing more to the task.
pub async fn run(runtime: AgentRuntime, turn: &Turn<'_>) -> Result<Stopped, SandboxError> {
    match (&turn.agent.kind, runtime) {
        (_, AgentRuntime::Unloadable(why)) => {
            let mut log = log::AgentLog::create(turn.step_folder)?;
            log.write(why.as_bytes())?;
            log.close()?;
            Ok(Stopped::new(AgentStop::LoadFailed, why))
        }
        (Kind::Oracle, _) => built_in::oracle(turn).await,
        (Kind::Nop, _) => Ok(Stopped::finished()),
        (Kind::Baseagent(config), _) => built_in::baseagent(config, turn).await,
        (Kind::Submitted(submission), AgentRuntime::Container(container)) => {
            in_container::run(submission, &container, turn).await
        }
        (Kind::Submitted(submission), AgentRuntime::Host) => on_host::run(submission, turn).await,
    }
}
