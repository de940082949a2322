//! The processes of one command, and how they are ended.
//!
//! A process group misses children that call `setsid`, a parent chain misses double forks, and a
//! container has no cgroups to spare. So on Linux each command also carries a mark that every
//! descendant inherits and `/proc` shows: its own value of `RLIMIT_LOCKS`, a limit that the kernel
//! has not enforced since 2.4.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::time::{Instant, sleep};

/// The time between TERM and KILL.
pub(super) const GRACE: Duration = Duration::from_secs(1);
/// How long to go on sending KILL, for processes that fork as they die.
const PERSISTENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(super) struct Mark(u64);

impl Mark {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let serial = u64::from(NEXT.fetch_add(1, Ordering::Relaxed));
        Self(1 << 62 | u64::from(std::process::id()) << 32 | serial)
    }

    /// Marks the calling process. Safe between fork and exec.
    pub(super) fn wear(self) {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
            _ = setrlimit(
                Resource::Locks,
                Rlimit { current: Some(self.0), ..getrlimit(Resource::Locks) },
            );
        }
    }
}

pub(super) struct Family {
    pub(super) leader: Pid,
    pub(super) mark: Mark,
}

impl Family {
    /// Sends TERM, then after `grace` KILL, and returns when no member is left.
    pub(super) async fn end(&self, grace: Duration) {
        let kill_at = Instant::now() + grace;
        if !grace.is_zero() {
            self.signal(Signal::TERM, &self.members());
        }
        loop {
            let (members, now) = (self.members(), Instant::now());
            if now >= kill_at {
                self.signal(Signal::KILL, &members);
            }
            if members.is_empty() || now >= kill_at + PERSISTENCE {
                return;
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Signals the whole group at once, which no fork outruns, and then those that left it.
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
        let mark = self.mark.0.to_string();
        let member = |entry: std::io::Result<std::fs::DirEntry>| {
            let entry = entry.ok()?;
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            // Not `getsid`: a session outside this namespace is 0, which rustix cannot return.
            let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
            let state = *fields.as_bytes().get(1)?;
            let session = fields.split_whitespace().nth(3)?.parse();
            let belongs = session == Ok(self.leader.as_raw_nonzero())
                || std::fs::read_to_string(entry.path().join("limits")).ok()?.contains(&mark);
            (belongs && state != b'Z').then_some(pid)
        };
        std::fs::read_dir("/proc").into_iter().flatten().filter_map(member).collect()
    }

    #[cfg(not(target_os = "linux"))]
    fn members(&self) -> Vec<Pid> {
        rustix::process::test_kill_process_group(self.leader)
            .map(|()| self.leader)
            .into_iter()
            .collect()
    }
}
