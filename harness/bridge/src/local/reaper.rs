use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, WaitOptions, WaitStatus, wait, waitpid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::lock::lock;

type ExitSenders = HashMap<Pid, oneshot::Sender<i32>>;

/// Collects the exit codes of child processes. `tokio::process` cannot be used for this: PID 1 must
/// also reap orphans, and waiting for any child would take the exit codes that tokio waits for.
pub(super) struct Reaper(Arc<Mutex<ExitSenders>>);

impl Reaper {
    pub(super) fn start() -> io::Result<Self> {
        let mut exits = signal(SignalKind::child())?;
        let waiting = Arc::new(Mutex::default());
        let weak = Arc::downgrade(&waiting);
        tokio::spawn(async move {
            while exits.recv().await.is_some()
                && let Some(waiting) = weak.upgrade()
            {
                reap(&mut lock(&waiting));
            }
        });
        Ok(Self(waiting))
    }

    /// Starts a child with `spawn`, and returns its id and a receiver for its exit code.
    pub(super) fn track(
        &self,
        spawn: impl FnOnce() -> io::Result<Pid>,
    ) -> io::Result<(Pid, oneshot::Receiver<i32>)> {
        // Holding the lock keeps a quick child from being reaped before it is listed.
        let mut waiting = lock(&self.0);
        let child = spawn()?;
        let (sender, receiver) = oneshot::channel();
        waiting.insert(child, sender);
        Ok((child, receiver))
    }
}

fn reap(waiting: &mut ExitSenders) {
    let exited: Vec<_> = if std::process::id() == 1 {
        std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?).collect()
    } else {
        waiting.keys().filter_map(|pid| waitpid(Some(*pid), WaitOptions::NOHANG).ok()?).collect()
    };
    for (pid, status) in exited {
        if let Some(sender) = waiting.remove(&pid) {
            _ = sender.send(exit_code(status));
        }
    }
}

fn exit_code(status: WaitStatus) -> i32 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0))
}
