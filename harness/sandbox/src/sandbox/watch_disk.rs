//! Watches a container while untrusted work goes on in it. The container must stay within its
//! storage, and its guest must keep answering.

use std::future::pending;
use std::time::Duration;

use drydock_bridge::ErrorKind;
use drydock_core::{Cause, Failure, OrLog};
use drydock_guest::{GuestMethod, ResourceReading, WatchDisk};
use tokio::time::{Instant, sleep, timeout};

use super::running::{CALL_TIMEOUT, Sandbox};
use super::storage::StorageBudget;

/// The guest reports this often even if nothing happens, so that its silence is noticed.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How late a report may be.
const GRACE: Duration = Duration::from_secs(2);

impl Sandbox {
    /// Completes if the container outgrows its storage, or if it goes silent and the engine is to
    /// blame.
    pub async fn watch_disk(&self) -> Failure {
        let mut storage = self.storage.lock().await;
        loop {
            if let Err(error) = self.await_reading(&mut storage).await {
                return error;
            }
            if storage.needs_measuring() {
                match self.measure(&mut storage).await {
                    Ok(took) => sleep((took * 4).min(HEARTBEAT)).await,
                    Err(error) => return error,
                }
            }
        }
    }

    /// Checks the storage once more after watched work, which may have ended between two readings.
    pub async fn check_storage(&self) -> Result<(), Failure> {
        let mut storage = self.storage.lock().await;
        let now = self.client.call(
            WatchDisk::METHOD,
            WatchDisk { below: u64::MAX, within_ms: 0, reserved_cpus: self.reserved_cpus },
        );
        let answer = self.with_deadline(CALL_TIMEOUT, now).await?;
        if let Some(reading) = answer.or_log("reading a container's disk") {
            storage.record_reading(reading);
        }
        if storage.may_be_over() {
            self.measure(&mut storage).await?;
        }
        Ok(())
    }

    /// What the guest last reported while it was watched.
    pub async fn latest_reading(&self) -> Option<ResourceReading> {
        self.storage.lock().await.latest
    }

    /// Fails if the container holds too much, and otherwise says how long measuring it took.
    async fn measure(&self, storage: &mut StorageBudget) -> Result<Duration, Failure> {
        let began = Instant::now();
        let written = self.container.written_bytes().await.unwrap_or(0);
        if written >= storage.limit_bytes() {
            let why = format!("the container outgrew its storage of {} MB", storage.limit_mb);
            return Err(Cause::OutOfStorage.because(why));
        }
        storage.record_measurement(written, began.elapsed());
        Ok(began.elapsed())
    }

    /// Records the guest's next report. It comes once the disk's free space is down to the
    /// threshold, or after a heartbeat.
    async fn await_reading(&self, storage: &mut StorageBudget) -> Result<(), Failure> {
        let watch = WatchDisk {
            below: storage.threshold(),
            within_ms: HEARTBEAT.as_millis() as u32,
            reserved_cpus: self.reserved_cpus,
        };
        match timeout(HEARTBEAT + GRACE, self.client.call(WatchDisk::METHOD, watch)).await {
            Ok(Ok(reading)) => {
                storage.record_reading(reading);
                if reading.free_bytes == 0 {
                    // The guest answers at once while the disk is full.
                    sleep(GRACE).await;
                }
                return Ok(());
            }
            // The work that is being watched meets the closed stream too, and reports it.
            Ok(Err(error)) if error.kind == ErrorKind::Closed => pending().await,
            Ok(Err(error)) => {
                tracing::warn!("reading a container's disk failed: {error}");
                sleep(HEARTBEAT).await;
            }
            // A guest that is only starved of CPU has until the work's own deadline.
            Err(_) => self.check_engine().await?,
        }
        storage.record_missed_reading();
        Ok(())
    }
}
