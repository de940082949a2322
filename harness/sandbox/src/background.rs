//! Work that runs to its end even if nobody waits for it, such as starting or removing a container.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use drydock_core::OrLog;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

/// The background work of one engine. Clones share it.
#[derive(Clone, Default)]
pub struct Background(Arc<Mutex<TaskTracker>>);

impl Background {
    /// Starts `work`. If nobody wants its output any more, the output is dropped as part of the
    /// work, so that [`Self::wait`] also covers the removal of a container that it started.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, output) = oneshot::channel();
        let work = Box::pin(work);
        let work = async { drop(sender.send(work.await)) }.in_current_span();
        let tracked = self.0.lock().unwrap_or_else(PoisonError::into_inner).track_future(work);
        tokio::spawn(tracked);
        output
    }

    /// Waits for the work that has been started so far, and for the removals that this work leads
    /// to. It returns even if another job keeps adding work.
    pub async fn wait(&self) {
        self.wait_for_started().await;
        self.wait_for_started().await;
    }

    async fn wait_for_started(&self) {
        let started = {
            let mut tracker = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let started = std::mem::take(&mut *tracker);
            started.close();
            // The new tracker waits for the old one, so that a later caller misses nothing.
            tracker.spawn(async move { started.wait().await })
        };
        started.await.or_log("waiting for background work");
    }
}

/// Drops values on threads of their own, and waits for those when it is dropped itself.
#[derive(Default)]
pub struct Discarded(Mutex<Vec<JoinHandle<()>>>);

impl Discarded {
    /// Starts to drop `value`.
    pub fn add(&self, value: impl Send + 'static) {
        let thread = std::thread::Builder::new().spawn(|| drop(value));
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(thread);
    }
}

impl Drop for Discarded {
    fn drop(&mut self) {
        for thread in self.0.get_mut().unwrap_or_else(PoisonError::into_inner).drain(..) {
            _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Like a container, it starts a second of background work when it is dropped.
    struct Removable(Background);

    impl Drop for Removable {
        fn drop(&mut self) {
            self.0.spawn(sleep(SECOND));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn every_waiter_sees_the_removal_of_a_container_that_nobody_took() {
        let background = Background::default();
        let container = Removable(background.clone());
        background.spawn(async {
            sleep(SECOND).await;
            container
        });
        let began = Instant::now();
        let wait = || async {
            background.wait().await;
            began.elapsed()
        };
        assert_eq!(tokio::join!(wait(), wait()), (2 * SECOND, 2 * SECOND));
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_ends_while_another_job_is_never_idle() {
        let background = Background::default();
        let other_job = background.clone();
        tokio::spawn(async move {
            loop {
                other_job.spawn(sleep(2 * SECOND));
                sleep(SECOND).await;
            }
        });
        sleep(SECOND).await;
        timeout(60 * SECOND, background.wait()).await.unwrap();
    }
}
