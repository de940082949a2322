//! Watches the disk under the container, which costs far less than measuring the container.

use std::time::Duration;

use drydock_bridge::{Error, Result};
use drydock_guest::{ResourceReading, WatchDisk};
use tokio::time::{Instant, sleep_until};

use super::usage;

/// The next look comes when a writer this fast would reach the mark, within these bounds.
const BYTES_A_MILLISECOND: u64 = 2 << 20;
const SOONEST_MS: u64 = 250;
const LATEST_MS: u64 = 1000;

pub async fn watch(WatchDisk { below, within_ms }: WatchDisk) -> Result<ResourceReading> {
    let ends = Instant::now() + Duration::from_millis(within_ms.into());
    loop {
        let disk =
            rustix::fs::statvfs("/").map_err(|error| Error::io("the disk", &error.into()))?;
        let free = disk.f_bfree.saturating_mul(disk.f_frsize);
        if free <= below || Instant::now() >= ends {
            return Ok(ResourceReading {
                free_bytes: free,
                peak_memory_bytes: usage::peak_memory_bytes(),
                cpu_seconds: usage::cpu_seconds(),
            });
        }
        let pause = ((free - below) / BYTES_A_MILLISECOND).clamp(SOONEST_MS, LATEST_MS);
        sleep_until(ends.min(Instant::now() + Duration::from_millis(pause))).await;
    }
}
