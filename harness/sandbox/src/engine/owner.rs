//! Names the drydock process that made a container. A sweep removes it once that process is dead.

use rustix::process::{Pid, test_kill_process};

/// The name of this process: its machine, a slash, and its process id.
pub(crate) fn this_process() -> String {
    format!("{}/{}", machine(), std::process::id())
}

/// Whether `owner` has ended. `None` if it ran on another machine, where that cannot be known.
pub(crate) fn is_dead(owner: &str) -> Option<bool> {
    let (_, pid) = owner.rsplit_once('/').filter(|(name, _)| *name == machine())?;
    let pid = pid.parse().ok().and_then(Pid::from_raw);
    Some(pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH)))
}

/// The host name and the PID namespace. A process id means something only within those.
fn machine() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{}{}", rustix::system::uname().nodename().to_string_lossy(), namespace.display())
}
