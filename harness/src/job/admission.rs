//! Decides when a trial may start.

use std::num::NonZeroU32;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::engine::{About, Limits};

/// A cluster may grow to fit whatever is asked of it, so the default is modest.
const IN_A_CLUSTER: usize = 32;

/// First come, first served, so a large trial is never starved by small ones.
pub enum Admission {
    /// As many as the user asked for.
    Count(Semaphore),
    /// As many as the engine has the declared CPUs and memory for.
    Resources { centicpus: Pool, memory_mb: Pool },
}

pub struct Pool {
    free: Semaphore,
    total: u32,
}

impl Pool {
    fn new(total: u32) -> Self {
        Self { free: Semaphore::new(total as usize), total }
    }

    /// A trial that wants more than there is runs alone.
    async fn take(&self, amount: u32) -> Option<SemaphorePermit<'_>> {
        self.free.acquire_many(amount.min(self.total)).await.ok()
    }
}

impl Admission {
    pub fn new(concurrency: Option<NonZeroU32>, machine: Option<&About>) -> Self {
        match (concurrency, machine) {
            (Some(count), _) => Self::Count(Semaphore::new(count.get() as usize)),
            (None, None) => Self::Count(Semaphore::new(IN_A_CLUSTER)),
            (None, Some(machine)) => Self::Resources {
                centicpus: Pool::new(machine.cpus * 100),
                memory_mb: Pool::new(machine.memory_mb.try_into().unwrap_or(u32::MAX)),
            },
        }
    }

    /// Waits for room, which is the trial's until the result is dropped.
    pub async fn admit(&self, limits: Limits) -> [Option<SemaphorePermit<'_>>; 2] {
        match self {
            Self::Count(seats) => [seats.acquire().await.ok(), None],
            Self::Resources { centicpus, memory_mb } => [
                centicpus.take((limits.cpus * 100.0).ceil() as u32).await,
                memory_mb.take(limits.memory_mb.try_into().unwrap_or(u32::MAX)).await,
            ],
        }
    }
}
