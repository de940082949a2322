//! Decides when a trial may start, so that the trials of all jobs together fit the machine.

use std::num::NonZeroU32;
use std::pin::pin;

use drydock_core::Limits;
use drydock_sandbox::Machine;
use futures_util::FutureExt;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

/// A cluster may grow to fit whatever is asked of it, so the default is modest.
const CLUSTER_CONCURRENCY: u32 = 32;

/// Admits trials in the order that they ask, so that small ones never starve a large one.
pub struct Admission {
    capacity: Capacity,
    /// Held by the trial that is next in line.
    next_in_line: Mutex<()>,
}

enum Capacity {
    /// A fixed number of trials.
    Trials(Pool),
    /// As many trials as the machine has their declared CPUs and memory for.
    Resources { centicpus: Pool, memory_mb: Pool },
}

/// A trial's share of the capacity. Dropping it lets the next trial in.
pub type Permits<'a> = [Option<SemaphorePermit<'a>>; 2];

impl Admission {
    /// `machine` is `None` for a cluster.
    pub fn new(concurrency: Option<NonZeroU32>, machine: Option<Machine>) -> Self {
        let capacity = match (concurrency, machine) {
            (Some(count), _) => Capacity::Trials(Pool::new(count.get().into())),
            (None, None) => Capacity::Trials(Pool::new(CLUSTER_CONCURRENCY.into())),
            (None, Some(machine)) => Capacity::Resources {
                centicpus: Pool::new(u64::from(machine.cpus) * 100),
                memory_mb: Pool::new(machine.memory_mb),
            },
        };
        Self { capacity, next_in_line: Mutex::default() }
    }

    /// The fixed number of trials that may run at once, or 0 if their resources decide.
    pub fn fixed_limit(&self) -> usize {
        if let Capacity::Trials(trials) = &self.capacity { trials.total as usize } else { 0 }
    }

    /// Waits until a trial with these limits fits. If the trial is next in line and still has to
    /// wait, `prewarm` is called first, so that its containers can start in the meantime.
    pub async fn admit(&self, limits: Limits, prewarm: impl FnOnce()) -> Permits<'_> {
        let _next_in_line = self.next_in_line.lock().await;
        let mut acquire = pin!(self.acquire(limits));
        if let Some(permits) = acquire.as_mut().now_or_never() {
            return permits;
        }
        prewarm();
        acquire.await
    }

    async fn acquire(&self, limits: Limits) -> Permits<'_> {
        match &self.capacity {
            Capacity::Trials(trials) => [trials.acquire(1).await, None],
            Capacity::Resources { centicpus, memory_mb } => [
                centicpus.acquire((limits.cpus * 100.0).ceil() as u64).await,
                memory_mb.acquire(limits.memory_mb).await,
            ],
        }
    }
}

struct Pool {
    free: Semaphore,
    total: u32,
}

impl Pool {
    fn new(total: u64) -> Self {
        let total = total.try_into().unwrap_or(u32::MAX);
        Self { free: Semaphore::new(total as usize), total }
    }

    /// A trial that asks for more than the total gets all of it, and so runs alone.
    async fn acquire(&self, amount: u64) -> Option<SemaphorePermit<'_>> {
        // This fails only on a closed semaphore, and nothing closes it.
        self.free.acquire_many(amount.min(self.total.into()) as u32).await.ok()
    }
}
