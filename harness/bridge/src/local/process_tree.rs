//! Finds and kills all the processes of one command.
//!
//! The usual ways to find them each miss some. A child that calls `setsid` leaves the process
//! group, a double fork breaks the chain of parents, and a container cannot make cgroups.
//!
//! So on Linux each command also gets a *marker*: a unique value for its soft `RLIMIT_LOCKS`. Every
//! descendant inherits the value and `/proc` shows it. The kernel has not enforced that limit since
//! Linux 2.4, so changing it is harmless. gVisor refuses that change, and gets `RLIMIT_RSS`, which is as idle.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::time::{Instant, sleep};

/// The time between TERM and KILL.
pub(super) const TERM_GRACE: Duration = Duration::from_secs(1);
/// How long to keep sending KILL. One round is not enough if processes fork as they die.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(super) struct Marker(u64);

impl Marker {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let serial = u64::from(NEXT.fetch_add(1, Ordering::Relaxed));
        Self(1 << 62 | u64::from(std::process::id()) << 32 | serial)
    }

    /// Marks the calling process. Safe between fork and exec.
    pub(super) fn apply(self) {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
            let set = |resource| {
                setrlimit(resource, Rlimit { current: Some(self.0), ..getrlimit(resource) })
            };
            _ = set(Resource::Locks).or_else(|_| set(Resource::Rss));
        }
    }
}

/// A command's first process, which leads its session, and all of its descendants.
pub(super) struct ProcessTree {
    pub(super) leader: Pid,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) marker: Marker,
}

impl ProcessTree {
    /// Sends TERM, then KILL after `grace`. Returns when no process is left, or after
    /// [`KILL_TIMEOUT`] more.
    pub(super) async fn kill(&self, grace: Duration) {
        let kill_at = Instant::now() + grace;
        if !grace.is_zero() {
            self.signal(Signal::TERM, &self.members());
        }
        loop {
            let members = self.members();
            let now = Instant::now();
            if now >= kill_at {
                self.signal(Signal::KILL, &members);
            }
            if members.is_empty() || now >= kill_at + KILL_TIMEOUT {
                return;
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Signals the process group first, in one call that also reaches a child forked just now. Then
    /// signals the members that have left the group.
    fn signal(&self, signal: Signal, members: &[Pid]) {
        _ = kill_process_group(self.leader, signal);
        for &pid in members {
            if rustix::process::getpgid(Some(pid)) != Ok(self.leader) {
                _ = kill_process(pid, signal);
            }
        }
    }

    #[cfg(target_os = "linux")]
    fn members(&self) -> Vec<Pid> {
        let marker = self.marker.0.to_string();
        let member = |entry: std::io::Result<std::fs::DirEntry>| {
            let entry = entry.ok()?;
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            // `getsid` would be simpler, but it gives 0 for a session outside this PID namespace,
            // and rustix cannot return that. The fields after the name are state, parent, group and
            // session.
            let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
            let state = *fields.as_bytes().get(1)?;
            let session = fields.split_whitespace().nth(3)?.parse();
            let belongs = session == Ok(self.leader.as_raw_nonzero())
                || std::fs::read_to_string(entry.path().join("limits")).ok()?.contains(&marker);
            (belongs && state != b'Z').then_some(pid)
        };
        std::fs::read_dir("/proc").into_iter().flatten().filter_map(member).collect()
    }

    #[cfg(not(target_os = "linux"))]
    fn members(&self) -> Vec<Pid> {
        let is_alive = rustix::process::test_kill_process_group(self.leader).is_ok();
        if is_alive { vec![self.leader] } else { Vec::new() }
    }
}
