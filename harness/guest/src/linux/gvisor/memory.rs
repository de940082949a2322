//! Enforces the container's memory limit as Linux would, by killing its largest process.
//!
//! To the host, gVisor is one process, so the host's own limit would end the whole container. drydock
//! sets that limit higher, to leave this the time to act.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, io, thread};

use drydock_bridge::Local;
use rustix::process::{Pid, Signal, kill_process};

/// Memory is next checked when a process this fast would reach the limit, within the bounds below.
const BYTES_PER_MS: u64 = 4 << 20;
const MIN_POLL_MS: u64 = 10;
const MAX_POLL_MS: u64 = 250;
/// How many of the shortest pauses a killed process gets to give its memory back.
const PAUSES_TO_DIE: usize = 200;
const PAGE_BYTES: u64 = 4096;

static PEAK_BYTES: AtomicU64 = AtomicU64::new(0);

/// The most that [`watch`] has seen in use, if it runs.
pub fn peak_bytes() -> Option<u64> {
    Some(PEAK_BYTES.load(Ordering::Relaxed)).filter(|bytes| *bytes > 0)
}

/// Starts a thread that keeps the container within `limit` bytes.
pub fn watch(limit: u64) -> io::Result<()> {
    let pause = |ms| thread::sleep(Duration::from_millis(ms));
    let check = move || {
        let used = bytes_in_use("AnonPages:");
        PEAK_BYTES.fetch_max(used.min(limit), Ordering::Relaxed);
        if used > limit
            && let Some(victim) = choose_victim(limit)
        {
            Local::note_out_of_memory_kill();
            _ = kill_process(victim, Signal::KILL);
            let is_alive = |_: &usize| resident_bytes(victim) > Some(0);
            (0..PAUSES_TO_DIE).take_while(is_alive).for_each(|_| pause(MIN_POLL_MS));
        }
        pause((limit.saturating_sub(used) / BYTES_PER_MS).clamp(MIN_POLL_MS, MAX_POLL_MS));
    };
    let thread = thread::Builder::new().stack_size(256 << 10);
    thread
        .spawn(move || {
            loop {
                check()
            }
        })
        .map(drop)
}

/// A row of `/proc/meminfo`. In gVisor, `AnonPages` is all that no file backs, `Shmem` included.
fn bytes_in_use(row: &str) -> u64 {
    let figures = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let figure = figures.lines().find_map(|line| line.strip_prefix(row));
    figure.and_then(|it| it.split_whitespace().next()?.parse().ok()).unwrap_or(0_u64) << 10
}

/// The largest process, unless those that live fit in `limit`. gVisor frees memory a little late.
fn choose_victim(limit: u64) -> Option<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let others = pids.filter(|pid| !pid.is_init());
    let sizes = Vec::from_iter(others.filter_map(|pid| Some((pid, resident_bytes(pid)?))));
    let held = sizes.iter().map(|(_, bytes)| bytes).sum::<u64>() + bytes_in_use("Shmem:");
    sizes.into_iter().max_by_key(|(_, bytes)| *bytes).filter(|_| held > limit).map(|(pid, _)| pid)
}

fn resident_bytes(pid: Pid) -> Option<u64> {
    let figures = fs::read_to_string(format!("/proc/{}/statm", pid.as_raw_nonzero())).ok()?;
    Some(figures.split_whitespace().nth(1)?.parse::<u64>().ok()? * PAGE_BYTES)
}
