//! Names the drydock that made a container, so that a dead one's can be told from a live one's.

use rustix::process::{Pid, test_kill_process};

/// This machine and process.
pub(crate) fn own() -> String {
    format!("{}/{}", machine(), std::process::id())
}

/// Whether `owner` has ended. That is known only on its own machine.
pub(crate) fn is_dead(owner: &str) -> Option<bool> {
    let (_, pid) = owner.rsplit_once('/').filter(|(name, _)| *name == machine())?;
    let pid = pid.parse().ok().and_then(Pid::from_raw);
    Some(pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH)))
}

/// Names the space in which process ids mean something.
fn machine() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{}{}", rustix::system::uname().nodename().to_string_lossy(), namespace.display())
}
