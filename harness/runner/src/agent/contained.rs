//! A submission in its own container: offline, unprivileged, with its code read-only.

use std::{collections::VecDeque, future::pending, io, path::Path, time::Duration};

use anyhow::Result;
use drydock_bridge::{Data, Exec, Handle, Output, Read, Spawn, Write, WriteFile};
use drydock_guest::{BeginTurn, EndTurn};
use futures_util::future::{OptionFuture, try_join_all};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::{
    Agent, DRIVER, Stopped, Turn,
    bridge::{Bridge, Exit},
    command_line,
    log::Log,
};
use drydock_sandbox::{engine::{Engine, Image}, sandbox::{ROOT, Sandbox, SandboxSpec, SandboxError}};
use drydock_core::{limits::Limits, score::AgentStop};
use drydock_inputs::submission::{Kind, Submission};
use crate::trial::{self, AGENT_LOGS};

const CODE: &str = "/workspace/agent";
const DRIVER_FOLDER: &str = "/workspace/driver";
const NOBODY: &str = "65534:65534";
const STORAGE_MB: u64 = 2 << 10;
const PIPE_BYTES: usize = 512 << 10;
/// Each message through the engine wakes three processes. So an agent's output is asked for this
/// many times in one write, and its input is confirmed only once in so many bytes.
const READS_AT_ONCE: usize = 8;
const UNCONFIRMED_BYTES: usize = 64 << 10;

pub fn setup(image: &Image, limits: Limits) -> SandboxSpec<'_> {
    SandboxSpec {
        workdir: Some("/tmp"),
        env: [("HOME".to_owned(), "/tmp".to_owned())].into(),
        storage_mb: Some(STORAGE_MB),
        confined: true,
        ..SandboxSpec::offline(image, limits)
    }
}

pub async fn start(
    engine: &Engine,
    image: &Image,
    submission: &Submission,
    limits: Limits,
) -> Result<Sandbox> {
    let sandbox = Sandbox::start(engine, setup(image, limits)).await?;
    let (mut folders, mut files) = (vec![&DRIVER], Vec::new());
    while let Some(folder) =
        folders.pop().filter(|_| matches!(submission.kind, Kind::Python { .. }))
    {
        folders.extend(folder.dirs());
        files.extend(folder.files());
    }
    let driver = files.into_iter().map(|file| {
        let path = format!("{DRIVER_FOLDER}/{}", file.path().display());
        sandbox.call(WriteFile {
            path,
            data: file.contents().into(),
            user: Some(ROOT.into()),
            ..WriteFile::default()
        })
    });
    tokio::try_join!(
        sandbox.upload(submission.root(), CODE),
        try_join_all(driver),
        sandbox.call_guest(BeginTurn {
            user: NOBODY.to_owned(),
            env: Default::default(),
            watch: false
        }),
    )?;
    Ok(sandbox)
}

pub async fn run(
    agent: &Agent,
    submission: &Submission,
    own: &Sandbox,
    turn: &Turn<'_>,
) -> Result<Stopped, SandboxError> {
    let mut log = Log::create(turn.folder)?;
    let outcome = attend(agent, submission, own, turn, &mut log).await;
    let last_line = log.close()?;
    // The loss of the agent's own container is the agent's loss, and the task is still graded.
    let mut stopped = match outcome {
        Ok(stopped) => stopped,
        Err(SandboxError::OutOfMemory) => {
            return Ok(Stopped::new(AgentStop::OutOfMemory, "its container ran out of memory"));
        }
        Err(SandboxError::Broken(why)) => return Ok(Stopped::new(AgentStop::Crashed, why)),
        Err(trouble) => return Err(trouble),
    };
    stopped.explain_with(last_line);
    // Commands in flight must not run on while the logs are fetched.
    let quiet = turn.sandbox.call_guest(drydock_guest::StopCommands {});
    let logs = async {
        own.call_guest(EndTurn { end_leftovers: true }).await?;
        trial::keep_logs(own, AGENT_LOGS, &turn.folder.join("agent")).await
    };
    match tokio::join!(quiet, logs) {
        (Err(trouble), _) | (_, Err(trouble @ SandboxError::Infrastructure(_))) => Err(trouble),
        _ => Ok(stopped),
    }
}

async fn attend(
    agent: &Agent,
    submission: &Submission,
    own: &Sandbox,
    turn: &Turn<'_>,
    log: &mut Log,
) -> Result<Stopped, SandboxError> {
    let port = match turn.tap.cloned() {
        Some(tap) => own.listen(0, move |stream| tap.clone().serve(stream)).await?,
        None => 0,
    };
    let bridge = Bridge::new(agent, turn, AGENT_LOGS.to_owned(), port).await?;
    let argv = command_line(submission, Path::new(DRIVER_FOLDER));
    let program = Exec {
        argv,
        cwd: Some(CODE.to_owned()),
        env: bridge.handshake.env.clone(),
        ..Exec::default()
    };
    let handle = match own.try_call(Spawn(program), Duration::ZERO).await? {
        Ok(handle) => handle,
        Err(refusal) => return Ok(Stopped::new(AgentStop::LoadFailed, refusal.message)),
    };

    let (from_agent, output) = tokio::io::duplex(PIPE_BYTES);
    let (to_agent, input) = tokio::io::duplex(PIPE_BYTES);
    let mut log_failure = None;
    let exit = async {
        tokio::select! {
            exit = read_output(own, handle, output, log) => exit.unwrap_or_else(|error| {
                log_failure = Some(error);
                Exit { code: -1, out_of_memory: false }
            }),
            never = write_input(own, handle, input) => never,
        }
    };
    let stopped = tokio::select! {
        stopped = bridge.attend(from_agent, to_agent, exit) => stopped,
        trouble = own.watch_disk() => return Err(trouble),
        () = own.closed() => return Err(own.loss_cause().await),
    };
    log_failure.map_or(Ok(stopped), |error| Err(error.into()))
}

/// Carries the agent's standard output to the bridge and its standard error to the log.
async fn read_output(
    own: &Sandbox,
    handle: Handle,
    mut bridge: DuplexStream,
    log: &mut Log,
) -> io::Result<Exit> {
    let mut reads = VecDeque::new();
    loop {
        if reads.is_empty() {
            for _ in 0..READS_AT_ONCE {
                let read = Read { handle, ..Read::default() };
                reads.extend(own.client.begin::<Output>("read", read).await);
            }
        }
        let Some(Ok(output)) = OptionFuture::from(reads.pop_front()).await else {
            return pending().await;
        };
        log.write(&output.stderr)?;
        drop(bridge.write_all(&output.stdout).await);
        if let Some(code) = output.exit_code {
            return Ok(Exit { code, out_of_memory: output.out_of_memory });
        }
        // An agent that prints without end is slowed, so that its neighbours are not.
        if log.is_full() && output.stderr.len() >= 32 << 10 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

async fn write_input(own: &Sandbox, handle: Handle, mut bridge: DuplexStream) -> Exit {
    let (mut last, mut unconfirmed) = (0_usize, 0);
    loop {
        let mut bytes = Vec::with_capacity((8 * last).clamp(8 << 10, PIPE_BYTES));
        last = bridge.read_buf(&mut bytes).await.unwrap_or(0);
        let write = Write { handle, data: Data(bytes), close: last == 0 };
        unconfirmed += last;
        if unconfirmed < UNCONFIRMED_BYTES {
            drop(own.client.notify("write", write).await);
        } else {
            drop(own.environment.call(write).await);
            unconfirmed = 0;
        }
        if last == 0 {
            return pending().await;
        }
    }
}
