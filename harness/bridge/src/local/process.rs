//! A running command: its output so far, its timeout and its end.

use std::{future::pending, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    sync::{Mutex, MutexGuard, watch},
    task::coop::unconstrained,
    time::{sleep, timeout},
};

use super::{
    capture::Capture,
    family::GRACE,
    launch::{self, Child},
};
use crate::{Error, ErrorKind, Exec, MAX_OUTPUT_BYTES, Output, Result};

/// A streamed process waits while this much of one stream is unread.
const STREAM_WINDOW: u64 = 256 << 10;
/// The most that a pipe can hold, and so the most left in it when its writer exits.
const PIPE_CAPACITY: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Output is always read, and cut to its limit. Input is given once.
    Captured,
    /// Output waits for its reader and is never cut. Input stays open.
    Streamed,
}

pub(super) struct Process {
    state: watch::Sender<State>,
    /// Set to the grace to give when the process is asked to end.
    end: watch::Sender<Option<Duration>>,
    stdin: Arc<Mutex<Option<pipe::Sender>>>,
    /// Those who wait for output get it in the order that they asked.
    queue: Mutex<()>,
}

struct State {
    mode: Mode,
    streams: [Capture; 2],
    exit: Option<Exit>,
}

#[derive(Clone, Copy)]
struct Exit {
    code: i32,
    timed_out: bool,
    out_of_memory: bool,
}

impl State {
    fn is_stalled(&self, stream: usize) -> bool {
        self.mode == Mode::Streamed && self.streams[stream].total() >= STREAM_WINDOW
    }
}

impl Process {
    pub(super) fn supervise(mut child: Child, exec: Exec, mode: Mode) -> Arc<Self> {
        let limit = exec.max_output_bytes.filter(|_| mode == Mode::Captured);
        let limit = limit.map_or(MAX_OUTPUT_BYTES, |limit| limit.min(MAX_OUTPUT_BYTES));
        let streams = [Capture::new(limit), Capture::new(limit)];
        let process = Arc::new(Self {
            state: watch::Sender::new(State { mode, streams, exit: None }),
            end: watch::Sender::new(None),
            stdin: Arc::new(Mutex::new(child.stdin.take())),
            queue: Mutex::default(),
        });
        // Locking here puts the first input before any later write.
        if !exec.stdin.is_empty()
            && let Ok(mut stdin) = process.stdin.clone().try_lock_owned()
        {
            let close = mode == Mode::Captured;
            tokio::spawn(async move { feed(&mut stdin, &exec.stdin, close).await });
        }
        tokio::spawn(process.clone().run(child, exec.timeout_ms.map(Duration::from_millis)));
        process
    }

    async fn run(self: Arc<Self>, mut child: Child, limit: Option<Duration>) {
        let [mut stdout, mut stderr] = child.outputs;
        let mut end = self.end.subscribe();
        let life = async {
            let asked = async { end.wait_for(Option::is_some).await.ok().and_then(|grace| *grace) };
            let (grace, timed_out) = tokio::select! {
                biased;
                code = &mut child.exit => return (code, false),
                grace = asked => (grace.unwrap_or_default(), false),
                () = elapse(limit) => (GRACE, true),
            };
            child.family.end(grace).await;
            ((&mut child.exit).await, timed_out)
        };
        let pumps = async {
            tokio::join!(self.pump(0, &mut stdout), self.pump(1, &mut stderr));
            pending().await
        };
        let (code, timed_out) = tokio::select! { ended = life => ended, never = pumps => never };

        let code = code.unwrap_or(-1);
        let out_of_memory = code != 0 && launch::oom_kills() > child.oom_kills_before;
        self.state.send_modify(|state| {
            for (pipe, capture) in [&stdout, &stderr].into_iter().zip(&mut state.streams) {
                pipe.iter().for_each(|pipe| drain(pipe, capture));
            }
            state.exit = Some(Exit { code, timed_out, out_of_memory });
        });
        drop(self);
        // Children of the shell may write for ever. Closing the pipes would kill them.
        tokio::join!(discard(stdout), discard(stderr));
    }

    async fn pump(&self, stream: usize, pipe: &mut Option<pipe::Receiver>) {
        let mut state = self.state.subscribe();
        let mut buffer = Vec::new();
        while let Some(open) = pipe {
            drop(state.wait_for(|state| !state.is_stalled(stream)).await);
            buffer.clear();
            buffer.reserve(READ_BYTES);
            let Ok(length @ 1..) = open.read_buf(&mut buffer).await else {
                *pipe = None;
                break;
            };

            // Only the first bytes, and a stall, end anybody's wait.
            self.state.send_if_modified(|state| {
                state.streams[stream].push(&buffer);
                state.streams[stream].total() == length as u64 || state.is_stalled(stream)
            });
        }
    }

    /// Waits for the exit or, unless `until_exit`, for any output.
    pub(super) async fn wait(&self, until_exit: bool, patience: Option<Duration>) {
        let mut state = self.state.subscribe();
        let ready = |state: &State| {
            let printed = state.streams.iter().any(|stream| stream.total() > 0);
            let stalled = state.is_stalled(0) || state.is_stalled(1);
            state.exit.is_some() || stalled || (printed && !until_exit)
        };
        let waiting = async {
            let _first = if until_exit { None } else { Some(in_turn(&self.queue).await) };
            drop(state.wait_for(ready).await);
        };
        tokio::select! {
            biased;
            () = waiting => {}
            () = elapse(patience) => {}
        }
    }

    pub(super) fn take_output(&self) -> Output {
        let mut output = Output::default();
        self.state.send_modify(|State { streams: [stdout, stderr], exit, .. }| {
            output = Output {
                exit_code: exit.map(|exit| exit.code),
                timed_out: exit.is_some_and(|exit| exit.timed_out),
                out_of_memory: exit.is_some_and(|exit| exit.out_of_memory),
                truncated: stdout.is_cut() || stderr.is_cut(),
                stdout_bytes: stdout.total(),
                stderr_bytes: stderr.total(),
                stdout: stdout.take().into(),
                stderr: stderr.take().into(),
                handle: None,
            };
        });
        output
    }

    pub(super) fn discard_output(&self) {
        self.state.send_modify(|state| {
            state.mode = Mode::Captured;
            state.streams = [Capture::new(0), Capture::new(0)];
        });
    }

    pub(super) async fn write(&self, data: &[u8], close: bool) -> Result<()> {
        feed(&mut *in_turn(&self.stdin).await, data, close).await
    }

    /// Ends the command's processes. Gives up on one that even KILL does not end.
    pub(super) async fn end(&self, grace: Duration) {
        self.end.send_replace(Some(grace));
        let mut state = self.state.subscribe();
        let exited = state.wait_for(|state| state.exit.is_some());
        drop(timeout(grace + Duration::from_secs(10), exited).await);
    }
}

/// Joins a lock's queue when first polled, which a task that has spent its budget would not.
async fn in_turn<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unconstrained(mutex.lock()).await
}

async fn feed(stdin: &mut Option<pipe::Sender>, data: &[u8], close: bool) -> Result<()> {
    let pipe = stdin.as_mut().ok_or_else(|| Error::new(ErrorKind::Io, "its input is closed"))?;
    let written = pipe.write_all(data).await;
    if close || written.is_err() {
        *stdin = None;
    }
    written.map_err(|error| Error::io("writing to its input", &error))
}

/// Takes what the shell wrote before it exited, without waiting for its children.
fn drain(pipe: &pipe::Receiver, capture: &mut Capture) {
    let mut buffer = [0; 8 << 10];
    for _ in 0..PIPE_CAPACITY / buffer.len() {
        match rustix::io::read(pipe, &mut buffer) {
            Ok(length @ 1..) => capture.push(&buffer[..length]),
            _ => return,
        }
    }
}

async fn discard(pipe: Option<pipe::Receiver>) {
    if let Some(mut pipe) = pipe {
        _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    }
}

async fn elapse(duration: Option<Duration>) {
    match duration {
        Some(duration) => sleep(duration).await,
        None => pending().await,
    }
}
