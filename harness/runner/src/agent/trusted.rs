//! The built-in agents that do anything. They need no container of their own.

use drydock_bridge::{Session, rpc};

use super::{Agent, Stopped, Turn, bridge::Exit, on_host};
use drydock_sandbox::sandbox::{SandboxError, Script};
use drydock_core::{score::AgentStop, text};

pub async fn oracle(agent: &Agent, turn: &Turn<'_>) -> Result<Stopped, SandboxError> {
    turn.sandbox.upload(&turn.step.solution, "/solution").await?;
    let mut env = turn.step.agent.env.clone();
    env.entry("DEBIAN_FRONTEND".into()).or_insert("noninteractive".into());
    env.extend(agent.env.clone());
    let script =
        Script { folder: "/solution", name: "solve.sh", user: None, env, timeout: turn.timeout };
    let output = script.run(turn.sandbox, &turn.folder.join("agent/oracle.txt")).await?;
    let last_line =
        text::last_lines(&output.stdout, 1).map(|line| format!(": {line}")).unwrap_or_default();
    Ok(match output.exit_code.unwrap_or(-1) {
        _ if output.timed_out => Stopped::timed_out(turn.timeout),
        _ if output.out_of_memory => {
            Stopped::new(AgentStop::OutOfMemory, "solve.sh ran out of memory")
        }
        0 => Stopped::finished(),
        code => {
            Stopped::new(AgentStop::Crashed, format!("solve.sh exited with code {code}{last_line}"))
        }
    })
}

/// Runs baseagent in this process, through the same bridge and gateway as any other agent.
pub async fn baseagent(
    agent: &Agent,
    config: &baseagent::Config,
    turn: &Turn<'_>,
) -> Result<Stopped, SandboxError> {
    let (bridge, gateway) = on_host::bridge(agent, turn).await?;
    let (near, far) = tokio::io::duplex(256 << 10);
    let ((from_agent, to_agent), (reader, writer)) =
        (tokio::io::split(near), tokio::io::split(far));
    let config = config.clone();
    // In a task of its own, so that a panic is the agent's crash and not drydock's.
    let running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        let session = Session::over(rpc::Client::new(reader, writer)).await?;
        let finish = baseagent::run(&session, config).await;
        session.finish(finish).await
    }));
    let exit = async {
        Exit { code: i32::from(!matches!(running.await, Ok(Ok(())))), out_of_memory: false }
    };
    Ok(tokio::select! {
        stopped = bridge.attend(from_agent, to_agent, exit) => stopped,
        never = gateway => never,
    })
}
