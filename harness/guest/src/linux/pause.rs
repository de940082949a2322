//! Keeps the container's other processes from acting while the guest looks at them or at the tests.
//!
//! Stopping a process is not invisible. A shell takes its terminal back from a job that has stopped,
//! and asciinema ends its session. So the guest stops as few as it can.

use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

/// How often the guest looks for a moment in which no process starts.
const TRIES: usize = 50;

/// Runs `search` over `/proc` so that no process can evade it by forking and exiting. It runs again if
/// a process has started meanwhile and, if that goes on, with every other process stopped.
pub fn search_completely<T>(mut search: impl FnMut() -> T) -> T {
    if let Some(found) = in_a_quiet_moment(&mut search) {
        return found;
    }
    stop_all();
    let found = search();
    resume();
    found
}

/// Stops every other process that has no terminal, until [`resume`]. Says whether any is left running.
pub fn pause() -> bool {
    let stop_each = || {
        let mut has_spared = false;
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
            match pid.filter(|pid| !pid.is_init()) {
                Some(_) if has_terminal(&entry) => has_spared = true,
                Some(pid) => _ = kill_process(pid, Signal::STOP),
                None => {}
            }
        }
        has_spared
    };
    if !getpid().is_init() {
        return false;
    }
    let has_spared = in_a_quiet_moment(stop_each);
    if has_spared.is_none() {
        stop_all();
    }
    has_spared.unwrap_or(false)
}

/// Stops every other process, until [`resume`].
pub fn stop_all() {
    signal_all(Signal::STOP);
}

pub fn resume() {
    signal_all(Signal::CONT);
}

/// Repeats `work` until no process has started during it. `None` if one always has.
fn in_a_quiet_moment<T>(mut work: impl FnMut() -> T) -> Option<T> {
    for _ in 0..TRIES {
        let before = latest_pid()?;
        let outcome = work();
        if latest_pid()? == before {
            return Some(outcome);
        }
    }
    None
}

/// A number that changes whenever a process starts in this container: the last id given out.
fn latest_pid() -> Option<u32> {
    static PROBES: AtomicU32 = AtomicU32::new(0);
    let figures = fs::read_to_string("/proc/loadavg").ok()?;
    let pid = figures.split_whitespace().nth(4)?.parse().ok()?;
    if pid > 0 {
        return Some(pid);
    }
    // gVisor always says 0. A new thread gets the next id, and those threads are not counted.
    let thread = std::thread::Builder::new().spawn(rustix::thread::gettid).ok()?;
    let id = thread.join().ok()?.as_raw_nonzero().get().unsigned_abs();
    Some(id.wrapping_sub(PROBES.fetch_add(1, Ordering::Relaxed)))
}

fn has_terminal(process: &fs::DirEntry) -> bool {
    let stat = fs::read(process.path().join("stat")).unwrap_or_default();
    let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    String::from_utf8_lossy(after_name).split_whitespace().nth(4).is_some_and(|tty| tty != "0")
}

fn signal_all(signal: Signal) {
    // From PID 1, "the process group of PID 1" is kill(-1): every process but the caller.
    if getpid().is_init() {
        _ = kill_process_group(Pid::INIT, signal);
    }
}
