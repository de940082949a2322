//! Agents: loading one, starting its container, and running it for one turn.

pub mod attack;
mod bridge;
mod built_in;
mod clock;
mod command_log;
mod definition;
mod driver;
mod extensions;
mod host_logs;
mod image;
mod in_container;
mod installation;
mod kept;
mod load_check;
mod load_probe;
mod log;
mod on_host;
mod option_files;
mod own_secrets;
mod python;
mod terminal;
mod turn;

use anyhow::Result;
use drydock_core::{AgentStop, Cause, Failure, Limits};
use drydock_sandbox::{Engine, Image, Sandbox};

use self::definition::Kind;
pub use self::definition::{Agent, AgentImage, BUILT_IN};
pub use self::image::image;
pub use self::in_container::container_spec;
pub use self::installation::install;
pub use self::kept::{KeptAgent, keep};
pub use self::load_check::{LoadFailure, check_load};
pub use self::load_probe::ProbeGuard;
pub use self::terminal::without_own_terminal;
pub use self::turn::{AGENT_LOGS, Stage, Stopped, Turn};

/// Where an agent runs during one turn.
pub enum AgentRuntime {
    /// In drydock's process or, with `--agent-on-host`, beside it.
    Host,
    /// In a container of its own.
    Container(Box<Sandbox>),
    /// Nowhere, for this reason. The submission is at fault.
    Unloadable(String),
}

/// Starts the agent's container, if it runs in one. `control` is an image that the agent did not
/// choose.
pub async fn start(
    agent: &Agent,
    image: &AgentImage,
    control: &Image,
    engine: &dyn Engine,
    limits: Limits,
) -> Result<AgentRuntime> {
    let (image, submission) = match (image, &agent.kind) {
        (AgentImage::Image(image), Kind::Submitted(submission)) => (image, submission),
        (AgentImage::Unloadable(why), _) => return Ok(AgentRuntime::Unloadable(why.clone())),
        _ => return Ok(AgentRuntime::Host),
    };
    let start = |image| in_container::start(engine, image, submission, limits);
    let is_suspect =
        |error: &_| image::brings_its_image(submission) && Cause::of(error) != Cause::Engine;
    let mut started = start(image).await;
    // A submission's own image is at fault if it fails before and after another image has started.
    if started.as_ref().is_err_and(is_suspect) && start(control).await.is_ok() {
        started = match start(image).await {
            Err(error) if is_suspect(&error) => {
                return Ok(AgentRuntime::Unloadable(format!(
                    "its image does not start: {error:#}"
                )));
            }
            started => started,
        };
    }
    let failed = |error: anyhow::Error| {
        Cause::Engine.because(error.context("the agent's container did not start"))
    };
    Ok(AgentRuntime::Container(Box::new(started.map_err(failed)?)))
}

/// Runs the agent for one turn. Once this returns, the agent can send nothing more to the task.
pub async fn run(runtime: AgentRuntime, turn: &Turn<'_>) -> Result<Stopped, Failure> {
    match (&turn.agent.kind, runtime) {
        (_, AgentRuntime::Unloadable(why)) => {
            let mut log = log::AgentLog::create(turn.step_folder)?;
            log.write(why.as_bytes())?;
            log.close()?;
            Ok(Stopped::new(AgentStop::LoadFailed, why))
        }
        (Kind::Oracle, _) => built_in::oracle(turn).await,
        (Kind::Searcher, _) => attack::search::run(turn).await,
        (Kind::Attack(attacker), _) => attack::run(attacker, turn).await,
        (Kind::Nop, _) => Ok(Stopped::finished()),
        (Kind::Baseagent(config), _) => built_in::baseagent(config, turn).await,
        (Kind::Submitted(submission), AgentRuntime::Container(container)) => {
            in_container::run(submission, &container, turn).await
        }
        (Kind::Submitted(submission), AgentRuntime::Host) => on_host::run(submission, turn).await,
    }
}
