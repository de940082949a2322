use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
};

use rustix::process::{Pid, WaitOptions, WaitStatus, wait, waitpid};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use super::lock;

type Waiting = HashMap<Pid, oneshot::Sender<i32>>;

/// Collects exit codes. tokio's own reaper cannot serve: PID 1 must wait for orphans too, and
/// waiting for any child would take tokio's children from under it.
pub(super) struct Reaper(Arc<Mutex<Waiting>>);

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

    /// Starts a child with `spawn`, and gives where its exit code will arrive.
    pub(super) fn adopt(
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

fn reap(waiting: &mut Waiting) {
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
