//! Counts the processes that were killed because the container ran out of memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Local;

static NOTED: AtomicU64 = AtomicU64::new(0);

impl Local {
    /// How many processes of this container have been killed for its memory.
    pub fn out_of_memory_kills() -> u64 {
        kills_by_kernel() + NOTED.load(Ordering::SeqCst)
    }

    /// Counts a process that the caller is about to kill for that reason.
    pub fn note_out_of_memory_kill() {
        NOTED.fetch_add(1, Ordering::SeqCst);
    }
}

/// The count of this cgroup (v2, else v1).
fn kills_by_kernel() -> u64 {
    static EVENTS: LazyLock<Option<File>> = LazyLock::new(|| {
        let paths = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
        paths.into_iter().find_map(|path| File::open(path).ok())
    });
    let mut text = [0; 512];
    let length = EVENTS.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
    let text = String::from_utf8_lossy(&text[..length]);
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
