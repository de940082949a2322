//! Finds *leftovers*: processes that the agent started and left running, as opposed to the task's
//! own.
//!
//! When a turn begins, the guest lowers its hard `RLIMIT_LOCKS`, a limit that the kernel does not
//! enforce. Every process that the agent starts inherits the lower value. Without
//! `CAP_SYS_RESOURCE` it cannot raise the value again to pass for one of the task's. gVisor does not let
//! that limit be set, so there the mark is `RLIMIT_RSS`, which is not enforced either.

use std::io::Read;
use std::time::Duration;
use std::{fs, io};

use drydock_bridge::{Error, ErrorKind, Result};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use super::pause::search_completely;

/// The most processes that [`describe`] lists.
pub const MAX_DESCRIBED: usize = 20;

/// The limits that can be the mark, each with its row in `/proc/PID/limits`.
const MARKS: [(Resource, &str); 2] =
    [(Resource::Locks, "Max file locks"), (Resource::Rss, "Max resident set")];

/// Marks every process that the guest starts from now on as the agent's.
pub fn mark_new_processes() -> io::Result<()> {
    let (resource, _) = mark();
    let lowered = Some(hard_limit(resource).min(i64::MAX as u64).saturating_sub(1));
    Ok(setrlimit(resource, Rlimit { current: lowered, maximum: lowered })?)
}

/// The first of [`MARKS`] that can be set here.
fn mark() -> (Resource, &'static str) {
    let [first, second] = MARKS;
    if setrlimit(first.0, getrlimit(first.0)).is_ok() { first } else { second }
}

fn hard_limit(resource: Resource) -> u64 {
    getrlimit(resource).maximum.unwrap_or(u64::MAX)
}

fn find() -> Vec<Pid> {
    let (resource, row) = mark();
    let marker = hard_limit(resource);
    let leftover = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let limits = fs::read_to_string(entry.path().join("limits")).ok()?;
        let values = limits.lines().find_map(|line| line.strip_prefix(row))?;
        let hard: u64 = values.split_whitespace().nth(1)?.parse().ok()?;
        // A process whose first thread has exited looks dead while its others run.
        let status = fs::read(entry.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let dead = status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n");
        (hard <= marker && !dead && !pid.is_init()).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().filter_map(leftover).collect()
}

/// The command lines of the leftovers.
pub fn describe() -> Vec<String> {
    search_completely(|| find().into_iter().take(MAX_DESCRIBED).map(command_line).collect())
}

pub fn command_line(pid: Pid) -> String {
    let mut line = Vec::new();
    _ = fs::File::open(format!("/proc/{}/cmdline", pid.as_raw_nonzero()))
        .and_then(|file| file.take(200).read_to_end(&mut line));
    String::from_utf8_lossy(&line).replace('\0', " ").trim().to_owned()
}

pub async fn kill_all() -> Result<()> {
    for _ in 0..1000 {
        let killed = search_completely(|| {
            let found = find();
            found.iter().for_each(|pid| _ = kill_process(*pid, Signal::KILL));
            found.len()
        });
        if killed == 0 {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Err(Error::new(ErrorKind::Io, "the agent's processes could not be ended"))
}
