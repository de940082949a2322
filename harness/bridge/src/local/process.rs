//! Supervises a running command: collects its output, enforces its timeout and records its exit.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};

use super::Local;
use super::capture::Capture;
use super::launch::{Child, IoMode};
use super::process_tree::TERM_GRACE;
use crate::{Error, ErrorKind, Exec, MAX_OUTPUT_BYTES, Output, Result};

/// A streamed process's pipe is not read while this much of its output awaits a reader. The process
/// pauses once the pipe is full.
const MAX_UNREAD_BYTES: u64 = 256 << 10;
/// The most that a pipe can hold, and so the most left in it when its writer exits.
const PIPE_CAPACITY: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;

pub(super) struct Process {
    state: watch::Sender<State>,
    /// Set when the process is to be killed, to the time allowed between TERM and KILL.
    kill_request: watch::Sender<Option<Duration>>,
    stdin: Arc<Mutex<Option<pipe::Sender>>>,
    /// Callers that wait for output queue on this lock, so they are served in order.
    readers: Mutex<()>,
}

struct State {
    mode: IoMode,
    /// The unread part of standard output (0) and of standard error (1).
    streams: [Capture; 2],
    /// Set when the process exits. Only the fields that say how it ended are filled in.
    exit: Option<Output>,
}

impl State {
    fn is_paused(&self, stream: usize) -> bool {
        self.mode == IoMode::Streamed && self.streams[stream].total >= MAX_UNREAD_BYTES
    }
}

impl Process {
    pub(super) fn supervise(mut child: Child, exec: Exec, mode: IoMode) -> Arc<Self> {
        let limit = exec.max_output_bytes.filter(|_| mode == IoMode::Captured);
        let limit = limit.map_or(MAX_OUTPUT_BYTES, |limit| limit.min(MAX_OUTPUT_BYTES));
        let streams = [Capture::new(limit), Capture::new(limit)];
        let process = Arc::new(Self {
            state: watch::Sender::new(State { mode, streams, exit: None }),
            kill_request: watch::Sender::new(None),
            stdin: Arc::new(Mutex::new(child.stdin.take())),
            readers: Mutex::default(),
        });
        // Locking before the task starts puts the initial input ahead of any later `write`.
        if !exec.stdin.is_empty()
            && let Ok(mut stdin) = process.stdin.clone().try_lock_owned()
        {
            let close = mode == IoMode::Captured;
            tokio::spawn(async move { write_stdin(&mut stdin, &exec.stdin, close).await });
        }
        tokio::spawn(process.clone().run(child, exec.timeout_ms.map(Duration::from_millis)));
        process
    }

    async fn run(self: Arc<Self>, mut child: Child, limit: Option<Duration>) {
        let [mut stdout, mut stderr] = child.outputs;
        let mut kill_request = self.kill_request.subscribe();
        let exit = async {
            let killed = async { *kill_request.wait_for(Option::is_some).await.ok()? };
            let (grace, timed_out) = tokio::select! {
                biased;
                code = &mut child.exit => return (code, false),
                grace = killed => (grace.unwrap_or_default(), false),
                () = sleep_if_some(limit) => (TERM_GRACE, true),
            };
            child.tree.kill(grace).await;
            ((&mut child.exit).await, timed_out)
        };
        let pumps = async {
            tokio::join!(self.pump(0, &mut stdout), self.pump(1, &mut stderr));
            pending().await
        };
        let (code, timed_out) = tokio::select! { ended = exit => ended, never = pumps => never };

        let exit_code = Some(code.unwrap_or(-1));
        let out_of_memory =
            exit_code != Some(0) && Local::out_of_memory_kills() > child.oom_kills_before;
        self.state.send_modify(|state| {
            for (pipe, capture) in [&stdout, &stderr].into_iter().zip(&mut state.streams) {
                pipe.iter().for_each(|pipe| drain(pipe, capture));
            }
            if let Some(file) = &child.output_file {
                state.streams[0].push_file(file);
            }
            state.exit = Some(Output { exit_code, timed_out, out_of_memory, ..Output::default() });
        });
        drop((self, child.output_file));
        // Background children may keep writing. Closing the pipes would kill them with SIGPIPE, so
        // their output is read and dropped.
        tokio::join!(discard(stdout), discard(stderr));
    }

    /// Moves output from `pipe` into the stream's capture until the pipe closes.
    async fn pump(&self, stream: usize, pipe: &mut Option<pipe::Receiver>) {
        let mut state = self.state.subscribe();
        let mut buffer = Vec::new();
        while let Some(reader) = pipe {
            drop(state.wait_for(|state| !state.is_paused(stream)).await);
            buffer.clear();
            buffer.reserve(READ_BYTES);
            let Ok(length @ 1..) = reader.read_buf(&mut buffer).await else {
                *pipe = None;
                break;
            };
            // Wake the waiters only for the first unread bytes, or when the stream pauses.
            self.state.send_if_modified(|state| {
                state.streams[stream].push(&buffer);
                state.streams[stream].total == length as u64 || state.is_paused(stream)
            });
        }
    }

    /// Waits until the process exits, its output pauses or `limit` passes. Unless `until_exit` is
    /// set, any output also ends the wait.
    pub(super) async fn wait(&self, until_exit: bool, limit: Option<Duration>) {
        let mut state = self.state.subscribe();
        let ready = |state: &State| {
            let printed = state.streams.iter().any(|stream| stream.total > 0);
            let paused = state.is_paused(0) || state.is_paused(1);
            state.exit.is_some() || paused || (printed && !until_exit)
        };
        let waiting = async {
            let _turn = if until_exit { None } else { Some(lock_in_order(&self.readers).await) };
            drop(state.wait_for(ready).await);
        };
        tokio::select! {
            biased;
            () = waiting => {}
            () = sleep_if_some(limit) => {}
        }
    }

    pub(super) fn take_output(&self) -> Output {
        let mut output = Output::default();
        self.state.send_modify(|State { streams: [stdout, stderr], exit, .. }| {
            output = Output {
                truncated: stdout.is_truncated() || stderr.is_truncated(),
                stdout_bytes: stdout.total,
                stderr_bytes: stderr.total,
                stdout: stdout.take().into(),
                stderr: stderr.take().into(),
                ..exit.clone().unwrap_or_default()
            };
        });
        output
    }

    /// Drops the unread output. From now on the process never pauses, and `limit` bytes are kept.
    pub(super) fn capture_output(&self, limit: usize) {
        self.state.send_modify(|state| {
            state.mode = IoMode::Captured;
            state.streams = [Capture::new(limit), Capture::new(limit)];
        });
    }

    pub(super) async fn write(&self, data: &[u8], close: bool) -> Result<()> {
        write_stdin(&mut *lock_in_order(&self.stdin).await, data, close).await
    }

    /// Kills the command's processes and waits for its exit. Gives up if even KILL does not work.
    pub(super) async fn kill(&self, grace: Duration) {
        self.kill_request.send_replace(Some(grace));
        let mut state = self.state.subscribe();
        let exited = state.wait_for(|state| state.exit.is_some());
        drop(timeout(grace + Duration::from_secs(10), exited).await);
    }
}

/// Locks `mutex`, and joins its queue on the first poll. Without `unconstrained`, a task that has
/// used up its tokio budget would yield first and could lose its place.
async fn lock_in_order<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unconstrained(mutex.lock()).await
}

async fn write_stdin(stdin: &mut Option<pipe::Sender>, data: &[u8], close: bool) -> Result<()> {
    let pipe = stdin.as_mut().ok_or_else(|| Error::new(ErrorKind::Io, "its input is closed"))?;
    let written = pipe.write_all(data).await;
    if close || written.is_err() {
        *stdin = None;
    }
    written.map_err(|error| Error::io("writing to its input", &error))
}

/// Reads what the shell left in the pipe when it exited. It does not wait for the pipe to close,
/// since background children may hold it open.
fn drain(pipe: &pipe::Receiver, capture: &mut Capture) {
    let mut buffer = [0; 8 << 10];
    for _ in 0..PIPE_CAPACITY / buffer.len() {
        let Ok(length @ 1..) = rustix::io::read(pipe, &mut buffer) else { return };
        capture.push(&buffer[..length]);
    }
}

async fn discard(pipe: Option<pipe::Receiver>) {
    if let Some(mut pipe) = pipe {
        _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    }
}

async fn sleep_if_some(duration: Option<Duration>) {
    match duration {
        Some(duration) => sleep(duration).await,
        None => pending().await,
    }
}
