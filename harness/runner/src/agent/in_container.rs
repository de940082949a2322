//! Runs a submission in its own container: offline, unprivileged, with its code read-only.

use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use drydock_bridge::{Data, Exec, Handle, Output, Read, Spawn, Write, WriteFile};
use drydock_core::{AgentStop, Blame, Cause, Failure, Limits, OrLog};
use drydock_guest::{BeginTurn, EndTurn, StopCommands};
use drydock_inputs::submission::Submission;
use drydock_sandbox::{Engine, Image, ROOT, Sandbox, SandboxSpec};
use futures_util::future::{OptionFuture, try_join_all};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::bridge::{Bridge, Exit};
use super::definition::command_line;
use super::driver;
use super::log::AgentLog;
use super::turn::{AGENT_LOGS, Stopped, Turn};

pub const CODE: &str = "/workspace/agent";
pub const DRIVER_FOLDER: &str = "/workspace/driver";
pub const NOBODY: &str = "65534:65534";
const STORAGE_MB: u64 = 2 << 10;
const PIPE_BYTES: usize = 512 << 10;
// Each message through the engine wakes three processes, so the next two save messages.
/// How many reads of the agent's output are requested in one go.
const READS_AT_ONCE: usize = 8;
/// How much is written to the agent's input before drydock waits for the guest to confirm it.
const UNCONFIRMED_BYTES: usize = 64 << 10;

pub fn container_spec(image: &Image, limits: Limits) -> SandboxSpec<'_> {
    SandboxSpec {
        workdir: Some("/tmp"),
        env: [("HOME".to_owned(), "/tmp".to_owned())].into(),
        storage_mb: Some(STORAGE_MB),
        confined: true,
        ..SandboxSpec::offline(image, limits)
    }
}

/// Starts the agent's container, and copies in its code and, for a Python agent, the driver.
pub async fn start(
    engine: &dyn Engine,
    image: &Image,
    submission: &Submission,
    limits: Limits,
) -> Result<Sandbox> {
    let sandbox = Sandbox::start(engine, container_spec(image, limits)).await?;
    let write_driver = try_join_all(driver::files(submission).into_iter().map(|file| {
        let path = format!("{DRIVER_FOLDER}/{}", file.path.display());
        let (data, mode, user) = (file.content.into(), file.mode, Some(ROOT.into()));
        sandbox.call(WriteFile { path, data, mode, user, ..WriteFile::default() })
    }));
    let begin = BeginTurn { user: NOBODY.to_owned(), env: Default::default(), watch: false };
    let write_code = sandbox.upload(submission.root(), CODE);
    tokio::try_join!(write_code, write_driver, sandbox.call_guest(begin))?;
    Ok(sandbox)
}

pub async fn run(
    submission: &Submission,
    container: &Sandbox,
    turn: &Turn<'_>,
) -> Result<Stopped, Failure> {
    let mut log = AgentLog::create(turn.step_folder)?;
    let outcome = run_process(submission, container, turn, &mut log).await;
    let last_line = log.close()?;
    // If the agent's own container breaks, that counts as its crash, and the task is still graded.
    let mut stopped = match outcome {
        Err(Failure { cause: Cause::OutOfMemory, .. }) => {
            return Ok(Stopped::new(AgentStop::OutOfMemory, "its container ran out of memory"));
        }
        Err(failure) if failure.blame() == Blame::Agent => {
            return Ok(Stopped::new(AgentStop::Crashed, failure.message));
        }
        outcome => outcome?,
    };
    stopped.explain_with(last_line);
    // The agent's commands in the task container must not run on while its logs are fetched.
    let stop_commands = turn.sandbox.call_guest(StopCommands {});
    let save_logs = async {
        stopped.reading =
            Some(container.call_guest(EndTurn { end_leftovers: true }).await?.reading);
        container.download_logs(AGENT_LOGS, &turn.step_folder.join("agent")).await
    };
    match tokio::join!(stop_commands, save_logs) {
        (Err(failure), _) => return Err(failure),
        (_, Err(failure)) if failure.blame() != Blame::Agent => return Err(failure),
        (_, saved) => saved.or_log("saving the agent's logs"),
    };
    Ok(stopped)
}

/// Starts the agent's process, and serves the bridge over its standard streams until it stops.
async fn run_process(
    submission: &Submission,
    container: &Sandbox,
    turn: &Turn<'_>,
    log: &mut AgentLog,
) -> Result<Stopped, Failure> {
    let port = match turn.gateway.clone() {
        Some(gateway) => container.listen(0, move |stream| gateway.clone().serve(stream)).await?,
        None => 0,
    };
    let bridge = Bridge::new(turn, AGENT_LOGS.to_owned(), port).await?;
    let argv = command_line(submission, Path::new(DRIVER_FOLDER), turn.stage);
    let env = bridge.handshake.env.clone();
    let program = Exec { argv, cwd: Some(CODE.to_owned()), env, ..Exec::default() };
    let handle = match container.try_call(Spawn(program), Duration::ZERO).await? {
        Ok(handle) => handle,
        Err(error) => return Stopped::not_started(submission, error.message),
    };

    let (from_agent, output) = tokio::io::duplex(PIPE_BYTES);
    let (to_agent, input) = tokio::io::duplex(PIPE_BYTES);
    let mut log_failure = None;
    let exit = async {
        tokio::select! {
            exit = read_output(container, handle, output, log) => exit.unwrap_or_else(|error| {
                log_failure = Some(error);
                Exit { code: -1, out_of_memory: false }
            }),
            never = write_input(container, handle, input) => never,
        }
    };
    let stopped = tokio::select! {
        stopped = bridge.serve(from_agent, to_agent, exit) => stopped,
        error = container.watch_disk() => return Err(error),
        () = container.closed() => return Err(container.loss_cause().await),
    };
    log_failure.map_or(Ok(stopped), |error| Err(error.into()))
}

/// Carries the agent's standard output to the bridge and its standard error to the log.
async fn read_output(
    container: &Sandbox,
    handle: Handle,
    mut bridge: DuplexStream,
    log: &mut AgentLog,
) -> io::Result<Exit> {
    let mut reads = VecDeque::new();
    loop {
        if reads.is_empty() {
            for _ in 0..READS_AT_ONCE {
                let read = Read { handle, ..Read::default() };
                reads.extend(container.client.begin::<Output>("read", read).await);
            }
        }
        // A read fails only if the container is lost, and the caller is watching for that.
        let Some(Ok(output)) = OptionFuture::from(reads.pop_front()).await else {
            return pending().await;
        };
        log.write(&output.stderr)?;
        // This fails once the bridge has stopped reading, and the bridge reports why it did.
        _ = bridge.write_all(&output.stdout).await;
        if let Some(code) = output.exit_code {
            return Ok(Exit { code, out_of_memory: output.out_of_memory });
        }
        // An agent that prints without end is slowed, so that it does not slow other trials.
        if log.is_full() && output.stderr.len() >= 32 << 10 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Carries the bridge's answers to the agent's standard input. It never returns.
async fn write_input(container: &Sandbox, handle: Handle, mut bridge: DuplexStream) -> Exit {
    let mut length = 0_usize;
    let mut unconfirmed = 0;
    loop {
        // The buffer is large only while the answers are.
        let mut bytes = Vec::with_capacity((8 * length).clamp(8 << 10, PIPE_BYTES));
        length = bridge.read_buf(&mut bytes).await.unwrap_or(0);
        let write = Write { handle, data: Data(bytes), close: length == 0 };
        unconfirmed += length;
        if unconfirmed < UNCONFIRMED_BYTES {
            container.client.notify("write", write).await.or_log("writing to the agent");
        } else {
            container.environment.call(write).await.or_log("writing to the agent");
            unconfirmed = 0;
        }
        if length == 0 {
            return pending().await;
        }
    }
}
