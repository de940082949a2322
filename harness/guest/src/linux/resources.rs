//! Measures free disk space, and the container's memory and CPU use.

use std::time::Duration;

use drydock_bridge::{Error, Result};
use drydock_guest::{ResourceReading, WatchDisk};
use rustix::fs::statvfs;
use tokio::time::{Instant, sleep_until};

/// The disk is next checked when a writer this fast would reach the threshold, within the two
/// bounds below. For example, with 1 GiB to go, the next check is in 512 ms.
const WRITE_BYTES_PER_MS: u64 = 2 << 20;
const MIN_POLL_MS: u64 = 250;
const MAX_POLL_MS: u64 = 1000;

/// Polls the disk's free space, which costs far less than adding up the container's files.
pub async fn watch_disk(WatchDisk { below, within_ms }: WatchDisk) -> Result<ResourceReading> {
    let deadline = Instant::now() + Duration::from_millis(within_ms.into());
    loop {
        let disk = statvfs("/").map_err(|error| Error::io("the disk", &error.into()))?;
        let free_bytes = disk.f_bfree.saturating_mul(disk.f_frsize);
        if free_bytes <= below || Instant::now() >= deadline {
            let peak_memory_bytes = peak_memory_bytes();
            let cpu_seconds = cpu_seconds();
            return Ok(ResourceReading { free_bytes, peak_memory_bytes, cpu_seconds });
        }
        let pause = ((free_bytes - below) / WRITE_BYTES_PER_MS).clamp(MIN_POLL_MS, MAX_POLL_MS);
        sleep_until(deadline.min(Instant::now() + Duration::from_millis(pause))).await;
    }
}

/// The number that follows `prefix` in a cgroup file. Callers try the file of cgroup v2, then v1.
fn cgroup_value(file: &str, prefix: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(prefix)?.parse().ok())
}

pub fn peak_memory_bytes() -> Option<u64> {
    cgroup_value("memory.peak", "").or_else(|| cgroup_value("memory/memory.max_usage_in_bytes", ""))
}

pub fn cpu_seconds() -> Option<f64> {
    let v2 = cgroup_value("cpu.stat", "usage_usec ").map(|micros| micros as f64 / 1e6);
    v2.or_else(|| cgroup_value("cpuacct/cpuacct.usage", "").map(|nanos| nanos as f64 / 1e9))
}
