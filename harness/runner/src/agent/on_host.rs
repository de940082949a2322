//! Runs a participant's own agent as a process of this machine, for a debugger or a virtualenv.

use std::future::pending;
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use anyhow::Context;
use drydock_core::{Failure, OrLog};
use drydock_gateway::GatewaySession;
use drydock_inputs::submission::{Scratch, Submission};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::process::Command;
use tracing::Instrument;

use super::bridge::{Bridge, Exit};
use super::definition::command_line;
use super::host_logs::HostLogs;
use super::log::AgentLog;
use super::turn::{Stopped, Turn};

pub async fn run(submission: &Submission, turn: &Turn<'_>) -> Result<Stopped, Failure> {
    let driver = Scratch::new()?;
    super::driver::write(submission, driver.path())?;
    let (bridge, gateway) = open_bridge(turn).await?;
    let folder = turn.agent.host_folder.as_deref().unwrap_or(submission.root());

    let argv = command_line(submission, driver.path(), turn.stage);
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(folder).envs(&bridge.handshake.env).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            let message = format!("cannot start {}: {error}", argv[0]);
            return Stopped::not_started(submission, message);
        }
    };
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((stdin, stdout), mut stderr) = pipes.context("the agent's process has no pipes")?;

    let mut log = AgentLog::create(turn.step_folder)?;
    let write_log = async {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
            log.write(&buffer[..length]).or_log("writing the agent's log");
        }
        pending().await
    };
    let exit = async {
        let status = child.wait().await.or_log("waiting for the agent");
        let code =
            status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        Exit { code: code.unwrap_or(-1), out_of_memory: false }
    };
    let mut stopped = tokio::select! {
        biased;
        never = write_log => never,
        stopped = bridge.serve(stdout, stdin, exit) => stopped,
        never = gateway => never,
    };
    stopped.explain_with(log.close()?);
    Ok(stopped)
}

/// Opens a bridge for an agent on this machine. While the second value is polled, it serves the
/// gateway on a loopback port. Dropping it saves the agent's own logs.
pub(super) async fn open_bridge<'a>(
    turn: &'a Turn<'a>,
) -> Result<(Bridge<'a>, impl Future<Output = Stopped> + use<'a>), Failure> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let logs = HostLogs::new(turn.step_folder)?;
    let logs_dir = logs.path().to_string_lossy().into_owned();
    let bridge = Bridge::new(turn, logs_dir, listener.local_addr()?.port()).await?;
    let gateway = async move {
        let _logs = logs;
        serve_gateway(listener, turn.gateway.as_ref()).await
    };
    Ok((bridge, gateway))
}

/// Serves the gateway to each connection. It never returns.
async fn serve_gateway(listener: TcpListener, gateway: Option<&GatewaySession>) -> Stopped {
    while let Some(gateway) = gateway
        && let Some((stream, _)) = listener.accept().await.or_log("accepting a model call")
    {
        stream.set_nodelay(true).or_log("setting TCP_NODELAY");
        tokio::spawn(gateway.clone().serve(stream).in_current_span());
    }
    pending().await
}
