//! Watches free disk space, and what the container uses of its limits.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drydock_bridge::{Error, Local, Result};
use drydock_guest::{ResourceReading, WatchDisk};
use rustix::fs::statvfs;
use tokio::time::{Instant, sleep_until};

use super::cpu_share::Sampler;
use super::{cgroup, gvisor};

/// The disk is next checked when a writer this fast would reach the threshold, within the two
/// bounds below. For example, with 1 GiB to go, the next check is in 512 ms.
const WRITE_BYTES_PER_MS: u64 = 2 << 20;
const MIN_POLL_MS: u64 = 250;
const MAX_POLL_MS: u64 = 1000;

#[derive(Default)]
pub struct Resources(Mutex<Seen>);

/// What only shows at the moment when it happens.
#[derive(Default)]
struct Seen {
    cpu: Sampler,
    shm_was_full: bool,
}

impl Resources {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Polls the disk's free space, which costs far less than adding up the container's files.
    pub async fn watch_disk(&self, watch: WatchDisk) -> Result<ResourceReading> {
        let deadline = Instant::now() + Duration::from_millis(watch.within_ms.into());
        // Space that another program frees would hide as much of this container's growth. So the
        // caller hears of that too, and can count anew from there.
        let at_start = free_bytes()?;
        let above = at_start.saturating_add(at_start.saturating_sub(watch.below));
        loop {
            let free_bytes = free_bytes()?;
            self.seen().cpu.sample(watch.reserved_cpus);
            self.seen().shm_was_full |= shm_is_full();
            if free_bytes <= watch.below || free_bytes > above || Instant::now() >= deadline {
                return Ok(ResourceReading { free_bytes, ..self.reading() });
            }
            let pause = (free_bytes - watch.below) / WRITE_BYTES_PER_MS;
            // The pause varies, so that no process can be runnable only when it is sampled.
            let jitter = RandomState::new().hash_one(free_bytes) % MIN_POLL_MS;
            let pause = Duration::from_millis(pause.clamp(MIN_POLL_MS, MAX_POLL_MS) - jitter / 2);
            sleep_until(deadline.min(Instant::now() + pause)).await;
        }
    }

    pub fn reading(&self) -> ResourceReading {
        let seen = self.seen();
        ResourceReading {
            free_bytes: free_bytes().unwrap_or(0),
            peak_memory_bytes: cgroup::peak_memory_bytes().or_else(gvisor::memory::peak_bytes),
            cpu_seconds: cgroup::cpu_seconds(),
            cpu_share: seen.cpu.total,
            killed_for_memory: Local::out_of_memory_kills() > 0,
            refused_a_process: cgroup::has_refused_a_process(),
            shm_was_full: seen.shm_was_full || shm_is_full(),
        }
    }
}

fn free_bytes() -> Result<u64> {
    let disk = statvfs("/").map_err(|error| Error::io("the disk", &error.into()))?;
    Ok(disk.f_bfree.saturating_mul(disk.f_frsize))
}

fn shm_is_full() -> bool {
    statvfs("/dev/shm").is_ok_and(|shm| shm.f_blocks > 0 && shm.f_bfree <= shm.f_blocks / 50)
}
