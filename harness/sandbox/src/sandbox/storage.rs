//! Decides when to measure how much a container has written.
//!
//! Few storage drivers have quotas, and measuring a container walks all its files. The free space
//! on the disk is cheap to read, but other containers share that disk. So a container is measured
//! once the disk has lost as much space as the container had left.

use std::time::Duration;

use drydock_guest::ResourceReading;
use tokio::time::Instant;

/// Another container that frees space can hide this one's growth. So a container is also measured
/// this often while the disk is busy.
const MEASURE_EVERY: Duration = Duration::from_secs(30);

/// What is known of a container's storage. It lasts through every phase and step.
pub struct StorageBudget {
    pub limit_mb: u64,
    pub latest: Option<ResourceReading>,
    /// How many more bytes the disk may lose before the container is measured.
    headroom: u64,
    /// How far the disk's free space has moved, up or down, since the container was measured.
    churn: u64,
    next_measurement: Instant,
}

impl StorageBudget {
    pub fn new(limit_mb: u64) -> Self {
        let next_measurement = Instant::now() + MEASURE_EVERY;
        let empty = Self { limit_mb, latest: None, headroom: 0, churn: 0, next_measurement };
        Self { headroom: empty.limit_bytes(), ..empty }
    }

    /// The size at which the container has outgrown its storage.
    pub fn limit_bytes(&self) -> u64 {
        self.limit_mb.saturating_add(1).saturating_mul(1 << 20)
    }

    /// The disk's free space at which the container must be measured.
    pub fn threshold(&self) -> u64 {
        self.latest.map_or(u64::MAX, |latest| latest.free_bytes.saturating_sub(self.headroom))
    }

    pub fn record_reading(&mut self, reading: ResourceReading) {
        let before = self.latest.replace(reading).unwrap_or(reading).free_bytes;
        self.headroom = self.headroom.saturating_sub(before.saturating_sub(reading.free_bytes));
        self.churn = self.churn.saturating_add(before.abs_diff(reading.free_bytes));
    }

    /// An agent can keep the guest from reporting, so the disk is then taken to be busy.
    pub fn record_missed_reading(&mut self) {
        self.churn = u64::MAX;
    }

    /// The longer a measurement `took`, the later the next one comes.
    pub fn record_measurement(&mut self, written: u64, took: Duration) {
        self.headroom = (self.limit_bytes() - written).max(self.limit_bytes() / 16);
        self.churn = 0;
        self.next_measurement = Instant::now() + MEASURE_EVERY.max(took * 50);
    }

    pub fn needs_measuring(&self) -> bool {
        self.headroom == 0 || (self.may_be_over() && Instant::now() >= self.next_measurement)
    }

    /// Whether the container may be over its limit, since the disk has lost that much space or has
    /// been busy enough to hide it.
    pub fn may_be_over(&self) -> bool {
        self.headroom == 0 || self.churn >= self.limit_bytes() / 4
    }
}
