//! Watches a container while untrusted work goes on in it: its disk, and that it is still served.

use std::{future::pending, time::Duration};

use drydock_bridge::ErrorKind;
use drydock_guest::{Control, WatchDisk};
use tokio::time::{Instant, sleep, timeout};

use super::{Sandbox, Trouble};
use crate::engine::Fate;

/// The guest reports this often even if nothing happens, so that its silence is noticed.
const BEAT: Duration = Duration::from_secs(5);
const GRACE: Duration = Duration::from_secs(2);
/// A neighbour that frees space hides growth, so a container is also measured this often while
/// the disk is in use.
const MEASURE_EVERY: Duration = Duration::from_secs(30);

impl Sandbox {
    /// Completes if the container comes to hold more than its storage, or if it goes
    /// silent and the engine is to blame.
    ///
    /// Few storage drivers have quotas, and measuring walks every file. So the container is measured
    /// once the disk, which it shares, has lost as much space as the container has left.
    pub async fn outgrows(&self) -> Trouble {
        let limit = self.storage_mb.saturating_add(1).saturating_mul(1 << 20);
        let (mut room, mut free) = (limit, None::<u64>);
        let (mut due, mut churn) = (Instant::now() + MEASURE_EVERY, 0_u64);
        loop {
            match self.free_bytes(free.map_or(u64::MAX, |free| free.saturating_sub(room))).await {
                Ok(Some(now)) => {
                    let before = free.replace(now).unwrap_or(now);
                    room = room.saturating_sub(before.saturating_sub(now));
                    churn = churn.saturating_add(before.abs_diff(now));
                    if now == 0 {
                        // The guest answers at once while the disk is full.
                        sleep(GRACE).await;
                    }
                }
                // An agent can keep the guest from telling.
                Ok(None) => churn = u64::MAX,
                Err(trouble) => return trouble,
            }
            let began = Instant::now();
            if room > 0 && (began < due || churn < limit / 4) {
                continue;
            }
            let written = self.container.written_bytes().await.unwrap_or(0);
            if written >= limit {
                return Trouble::Wrecked(format!(
                    "the container outgrew its storage of {} MB",
                    self.storage_mb
                ));
            }
            // The slower it is to measure, the less often that is done.
            let took = began.elapsed();
            (room, churn) = ((limit - written).max(limit / 16), 0);
            due = Instant::now() + MEASURE_EVERY.max(took * 50);
            sleep((took * 4).min(BEAT)).await;
        }
    }

    /// The disk's free space, once it is down to `below` or a beat has passed, if the guest tells.
    async fn free_bytes(&self, below: u64) -> Result<Option<u64>, Trouble> {
        let watch = WatchDisk { below, within_ms: BEAT.as_millis() as u32 };
        match timeout(BEAT + GRACE, self.client.call(WatchDisk::METHOD, watch)).await {
            Ok(Ok(free)) => return Ok(Some(free)),
            // Whoever is working in the container finds that out too.
            Ok(Err(error)) if error.kind == ErrorKind::Closed => pending().await,
            Ok(Err(_)) => sleep(BEAT).await,
            // A guest that is only starved of CPU has until the work's own deadline.
            Err(_) => {
                if let Fate::Infrastructure(error) = self.container.fate(false).await {
                    return Err(error.into());
                }
            }
        }
        Ok(None)
    }
}
