//! A participant's own agent as a process of this machine, for a debugger or a virtualenv.

use std::{
    future::pending, net::Ipv4Addr, os::unix::process::ExitStatusExt, path::Path, process::Stdio,
};

use anyhow::Context;
use tokio::{io::AsyncReadExt, net::TcpListener, process::Command};

use super::{
    Agent, DRIVER, Stopped, Turn,
    bridge::{Bridge, Exit},
    command_line,
    log::Log,
};
use drydock_gateway::GatewaySession;
use drydock_sandbox::sandbox::SandboxError;
use drydock_core::score::AgentStop;
use drydock_inputs::submission::Submission;

pub async fn run(
    agent: &Agent,
    submission: &Submission,
    turn: &Turn<'_>,
) -> Result<Stopped, SandboxError> {
    let driver = tempfile::tempdir()?;
    DRIVER.extract(driver.path())?;
    let (bridge, gateway) = bridge(agent, turn).await?;
    // The folder itself, where there is one, so that breakpoints match.
    let source = Path::new(&agent.entry.agent.source);
    let folder = if ["agent.py", "agent.toml"].iter().any(|file| source.join(file).is_file()) {
        source
    } else {
        submission.root()
    };

    let argv = command_line(submission, driver.path());
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(folder).envs(&bridge.handshake.env).kill_on_drop(true);
    let mut child =
        match command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => child,
            Err(error) => {
                return Ok(Stopped::new(
                    AgentStop::LoadFailed,
                    format!("cannot start {}: {error}", argv[0]),
                ));
            }
        };
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((stdin, stdout), mut stderr) = pipes.context("the agent's process has no pipes")?;

    let mut log = Log::create(turn.folder)?;
    let keep_log = async {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
            drop(log.write(&buffer[..length]));
        }
        pending().await
    };
    let exit = async {
        let status = child.wait().await.ok();
        let code =
            status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        Exit { code: code.unwrap_or(-1), out_of_memory: false }
    };
    let mut stopped = tokio::select! {
        biased;
        never = keep_log => never,
        stopped = bridge.attend(stdout, stdin, exit) => stopped,
        never = gateway => never,
    };
    stopped.explain_with(log.close()?);
    Ok(stopped)
}

/// A bridge for an agent on this machine, and the work of serving it the gateway.
pub(super) async fn bridge<'a>(
    agent: &'a Agent,
    turn: &'a Turn<'a>,
) -> Result<(Bridge<'a>, impl Future<Output = Stopped> + use<'a>), SandboxError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let logs_dir = std::path::absolute(turn.folder.join("agent"))?.to_string_lossy().into_owned();
    let bridge = Bridge::new(agent, turn, logs_dir, listener.local_addr()?.port()).await?;
    Ok((bridge, offer_gateway(listener, turn.tap)))
}

async fn offer_gateway(listener: TcpListener, tap: Option<&GatewaySession>) -> Stopped {
    while let Some(tap) = tap.cloned()
        && let Ok((stream, _)) = listener.accept().await
    {
        drop(stream.set_nodelay(true));
        tokio::spawn(tap.serve(stream));
    }
    pending().await
}
