//! Requests write to the ledger one at a time, in the order in which they came.

use tokio::sync::{mpsc, oneshot};

use super::error::Answer;

type Write = Box<dyn FnOnce() + Send>;

/// It has no bound of its own, since a team's request holds one of the team's slots while it is in it.
pub struct LedgerQueue(mpsc::UnboundedSender<Write>);

impl LedgerQueue {
    pub fn start() -> Self {
        let (sender, mut writes) = mpsc::unbounded_channel::<Write>();
        tokio::spawn(async move {
            while let Some(write) = writes.recv().await {
                // If it panics, its request is told by the channel that it drops.
                drop(tokio::task::spawn_blocking(write).await);
            }
        });
        Self(sender)
    }

    /// Puts `write`, which may block, in line at once. It runs even if the answer is never awaited: an upload
    /// that arrived in time counts although its client gave up waiting.
    pub fn push<T, W>(&self, write: W) -> impl Future<Output = Answer<T>> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> Answer<T> + Send + 'static,
    {
        let (sender, answer) = oneshot::channel();
        drop(self.0.send(Box::new(|| drop(sender.send(write())))));
        async { answer.await.map_err(|_| anyhow::anyhow!("drydock has a bug: a write panicked"))? }
    }

    /// Waits for all that is in line now.
    pub async fn drain(&self) {
        drop(self.push(|| Ok(())).await);
    }
}
