//! Runs `oracle` and `baseagent`. They are drydock's own code, so they need no container.

use drydock_bridge::{MakeDir, Session, rpc};
use drydock_core::{AgentStop, Failure, OrLog, text};
use drydock_sandbox::{ROOT, Script};
use tokio_util::task::AbortOnDropHandle;

use super::bridge::Exit;
use super::on_host;
use super::turn::{AGENT_LOGS, Stopped, Turn};

/// Runs the task's reference solution in the task's container.
pub async fn oracle(turn: &Turn<'_>) -> Result<Stopped, Failure> {
    turn.sandbox.upload(&turn.step.solution, "/solution").await?;
    // As in Harbor, the task's own variables for its solution win over the user's.
    let mut env = turn.agent.env.expose().clone();
    env.extend(turn.step.agent.env.clone());
    env.entry("DEBIAN_FRONTEND".into()).or_insert("noninteractive".into());
    // The image may have a folder there that the solution's user cannot write to.
    let logs = MakeDir { path: AGENT_LOGS.into(), mode: Some(0o777), user: Some(ROOT.into()) };
    turn.sandbox.call(logs).await?;
    let script =
        Script { folder: "/solution", name: "solve.sh", user: None, env, timeout: turn.timeout };
    let saved = turn.step_folder.join("agent");
    let output_file = Some(format!("{AGENT_LOGS}/oracle.txt"));
    let output = script.run_into(turn.sandbox, output_file, &saved.join("oracle.txt")).await?;
    if let Some(code) = output.exit_code.filter(|code| *code != 0 && !output.timed_out) {
        fs_err::write(saved.join("exit-code.txt"), code.to_string())?;
    }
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
pub async fn baseagent(config: &baseagent::Config, turn: &Turn<'_>) -> Result<Stopped, Failure> {
    let (bridge, gateway) = on_host::open_bridge(turn).await?;
    let (our_end, agents_end) = tokio::io::duplex(256 << 10);
    let (from_agent, to_agent) = tokio::io::split(our_end);
    let (reader, writer) = tokio::io::split(agents_end);
    let config = config.clone();
    // It gets a task of its own, so that a panic is the agent's crash and not drydock's.
    let running = AbortOnDropHandle::new(tokio::spawn(async move {
        let session = Session::over(rpc::Client::new(reader, writer)).await?;
        let finish = baseagent::run(&session, config).await;
        session.finish(finish).await
    }));
    let exit = async {
        let ended = async { anyhow::Ok(running.await??) }.await.or_log("running baseagent");
        Exit { code: i32::from(ended.is_none()), out_of_memory: false }
    };
    Ok(tokio::select! {
        stopped = bridge.serve(from_agent, to_agent, exit) => stopped,
        never = gateway => never,
    })
}
