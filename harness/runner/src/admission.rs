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
    machine: Option<Machine>,
    /// Held by the trial that is next in line.
    next_in_line: Mutex<()>,
}

enum Capacity {
    /// A fixed number of trials.
    Trials(Pool),
    /// As many trials as the machine has their declared CPUs and memory for.
    Resources { centicpus: Pool, memory_mb: Pool },
}

/// How much room a trial gets when it runs again after it was crowded.
#[derive(Clone, Copy)]
pub enum RetryShare {
    Double,
    /// It runs alone.
    All,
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
        Self { capacity, machine, next_in_line: Mutex::default() }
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

    /// Admits a trial that was crowded. With [`RetryShare::Double`], it takes the place of as many
    /// trials as would use twice its share of the machine.
    pub async fn admit_with(&self, limits: Limits, room: RetryShare) -> Permits<'_> {
        let share = match (room, self.machine) {
            (RetryShare::Double, Some(machine)) => {
                let of_memory = limits.memory_mb as f64 / machine.memory_mb as f64;
                2.0 * of_memory.max(limits.cpus / f64::from(machine.cpus))
            }
            (RetryShare::Double, None) => 0.25,
            (RetryShare::All, _) => 1.0,
        };
        let part = |pool: &Pool| (share * f64::from(pool.total)).ceil().max(2.0) as u64;
        let _next_in_line = self.next_in_line.lock().await;
        match &self.capacity {
            Capacity::Trials(trials) => [trials.acquire(part(trials)).await, None],
            Capacity::Resources { centicpus, memory_mb } => {
                [centicpus.acquire(part(centicpus)).await, memory_mb.acquire(part(memory_mb)).await]
            }
        }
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
