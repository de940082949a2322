//! Watches the disk under the container, which costs far less than measuring the container.

use std::time::Duration;

use drydock_bridge::{Error, Result};
use drydock_guest::WatchDisk;
use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_millis(250);

pub async fn watch(WatchDisk { below, within_ms }: WatchDisk) -> Result<u64> {
    let ends = Instant::now() + Duration::from_millis(within_ms.into());
    loop {
        let disk =
            rustix::fs::statvfs("/").map_err(|error| Error::io("the disk", &error.into()))?;
        let free = disk.f_bfree.saturating_mul(disk.f_frsize);
        if free <= below || Instant::now() >= ends {
            return Ok(free);
        }
        sleep(INTERVAL).await;
    }
}
