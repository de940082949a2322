//! Watches a container while untrusted work goes on in it: its disk, and that it is still served.
//!
//! Few storage drivers have quotas, and measuring walks every file. So the container is measured
//! once the disk, which it shares, has lost as much space as the container has left.

use std::{future::pending, time::Duration};

use drydock_bridge::ErrorKind;
use drydock_guest::{GuestMethod, ResourceReading, WatchDisk};
use tokio::time::{Instant, sleep, timeout};

use super::{PATIENCE, Sandbox, SandboxError};
use crate::engine::ExitCause;

/// The guest reports this often even if nothing happens, so that its silence is noticed.
const BEAT: Duration = Duration::from_secs(5);
const GRACE: Duration = Duration::from_secs(2);
/// A neighbour that frees space hides growth, so a container is also measured this often while
/// the disk is in use.
const MEASURE_EVERY: Duration = Duration::from_secs(30);

/// What is known of a container's storage. It lasts through every phase and step.
pub(super) struct Account {
    storage_mb: u64,
    /// What the disk may lose before the container is measured.
    room: u64,
    /// How far the disk's free space has moved since the container was measured.
    churn: u64,
    due: Instant,
    latest: Option<ResourceReading>,
}

impl Account {
    pub(super) fn new(storage_mb: u64) -> Self {
        let due = Instant::now() + MEASURE_EVERY;
        let empty = Self { storage_mb, room: 0, churn: 0, due, latest: None };
        Self { room: empty.limit(), ..empty }
    }

    fn limit(&self) -> u64 {
        self.storage_mb.saturating_add(1).saturating_mul(1 << 20)
    }

    /// The free space at which the room is used up.
    fn mark(&self) -> u64 {
        self.latest.map_or(u64::MAX, |latest| latest.free_bytes.saturating_sub(self.room))
    }

    fn note(&mut self, reading: ResourceReading) {
        let before = self.latest.replace(reading).unwrap_or(reading).free_bytes;
        self.room = self.room.saturating_sub(before.saturating_sub(reading.free_bytes));
        self.churn = self.churn.saturating_add(before.abs_diff(reading.free_bytes));
    }

    fn is_in_doubt(&self) -> bool {
        self.room == 0 || (Instant::now() >= self.due && self.churn >= self.limit() / 4)
    }
}

impl Sandbox {
    /// Completes if the container comes to hold more than its storage, or if it goes
    /// silent and the engine is to blame.
    pub async fn watch_disk(&self) -> SandboxError {
        let mut account = self.account.lock().await;
        loop {
            match self.next_reading(account.mark()).await {
                Ok(Some(reading)) => {
                    account.note(reading);
                    if reading.free_bytes == 0 {
                        // The guest answers at once while the disk is full.
                        sleep(GRACE).await;
                    }
                }
                // An agent can keep the guest from telling.
                Ok(None) => account.churn = u64::MAX,
                Err(trouble) => return trouble,
            }
            if account.is_in_doubt() {
                match self.measure(&mut account).await {
                    Ok(took) => sleep((took * 4).min(BEAT)).await,
                    Err(trouble) => return trouble,
                }
            }
        }
    }

    /// Looks once more when watched work has ended, which it may have done between two looks.
    pub async fn check_storage(&self) -> Result<(), SandboxError> {
        let mut account = self.account.lock().await;
        let now = self.client.call(WatchDisk::METHOD, WatchDisk { below: u64::MAX, within_ms: 0 });
        if let Ok(reading) = self.within(PATIENCE, now).await? {
            account.note(reading);
        }
        if account.is_in_doubt() {
            self.measure(&mut account).await?;
        }
        Ok(())
    }

    /// What the guest last told while it was watched.
    pub async fn latest_reading(&self) -> Option<ResourceReading> {
        self.account.lock().await.latest
    }

    /// Fails if the container holds too much, and otherwise says how long measuring it took.
    async fn measure(&self, account: &mut Account) -> Result<Duration, SandboxError> {
        let (began, limit) = (Instant::now(), account.limit());
        let written = self.container.written_bytes().await.unwrap_or(0);
        if written >= limit {
            let storage_mb = account.storage_mb;
            let why = format!("the container outgrew its storage of {storage_mb} MB");
            return Err(SandboxError::Broken(why));
        }
        // The slower it is to measure, the less often that is done.
        let took = began.elapsed();
        (account.room, account.churn) = ((limit - written).max(limit / 16), 0);
        account.due = Instant::now() + MEASURE_EVERY.max(took * 50);
        Ok(took)
    }

    /// A reading, once the disk's free space is down to `below` or a beat has passed.
    async fn next_reading(&self, below: u64) -> Result<Option<ResourceReading>, SandboxError> {
        let watch = WatchDisk { below, within_ms: BEAT.as_millis() as u32 };
        match timeout(BEAT + GRACE, self.client.call(WatchDisk::METHOD, watch)).await {
            Ok(Ok(reading)) => return Ok(Some(reading)),
            // Whoever is working in the container finds that out too.
            Ok(Err(error)) if error.kind == ErrorKind::Closed => pending().await,
            Ok(Err(_)) => sleep(BEAT).await,
            // A guest that is only starved of CPU has until the work's own deadline.
            Err(_) => {
                if let ExitCause::Infrastructure(error) = self.container.exit_cause(false).await {
                    return Err(error.into());
                }
            }
        }
        Ok(None)
    }
}
