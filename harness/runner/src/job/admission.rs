//! Decides when a trial may start.

use std::{num::NonZeroU32, pin::pin};

use futures_util::FutureExt;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use drydock_sandbox::engine::About;
use drydock_core::limits::Limits;

/// A cluster may grow to fit whatever is asked of it, so the default is modest.
const IN_A_CLUSTER: usize = 32;

/// First come, first served, so a large trial is never starved by small ones.
pub struct Admission {
    room: Room,
    /// Held by the trial that is next in line.
    front: Mutex<()>,
}

enum Room {
    /// As many as the user asked for.
    Count(Semaphore),
    /// As many as the engine has the declared CPUs and memory for.
    Resources { centicpus: Pool, memory_mb: Pool },
}

struct Pool {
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

/// A trial's room, until this is dropped.
pub type Held<'a> = [Option<SemaphorePermit<'a>>; 2];

impl Admission {
    pub fn new(concurrency: Option<NonZeroU32>, machine: Option<&About>) -> Self {
        Self { room: Room::new(concurrency, machine), front: Mutex::default() }
    }

    /// Waits for room. A trial that is next in line and must still wait first gets to `prepare`.
    pub async fn admit<T>(
        &self,
        limits: Limits,
        prepare: impl FnOnce() -> Option<T>,
    ) -> (Held<'_>, Option<T>) {
        let _front = self.front.lock().await;
        let mut room = pin!(self.room.take(limits));
        if let Some(held) = room.as_mut().now_or_never() {
            return (held, None);
        }
        let prepared = prepare();
        (room.await, prepared)
    }
}

impl Room {
    fn new(concurrency: Option<NonZeroU32>, machine: Option<&About>) -> Self {
        match (concurrency, machine) {
            (Some(count), _) => Self::Count(Semaphore::new(count.get() as usize)),
            (None, None) => Self::Count(Semaphore::new(IN_A_CLUSTER)),
            (None, Some(machine)) => Self::Resources {
                centicpus: Pool::new(machine.cpus * 100),
                memory_mb: Pool::new(machine.memory_mb.try_into().unwrap_or(u32::MAX)),
            },
        }
    }

    async fn take(&self, limits: Limits) -> Held<'_> {
        match self {
            Self::Count(seats) => [seats.acquire().await.ok(), None],
            Self::Resources { centicpus, memory_mb } => [
                centicpus.take((limits.cpus * 100.0).ceil() as u32).await,
                memory_mb.take(limits.memory_mb.try_into().unwrap_or(u32::MAX)).await,
            ],
        }
    }
}
