//! Finds out once, for all of an agent's trials, whether its code loads.

use tokio::sync::{Mutex, MutexGuard, watch};

#[derive(Default)]
pub struct LoadProbe {
    verdict: watch::Sender<Option<Result<(), String>>>,
    scout: Mutex<()>,
}

impl LoadProbe {
    /// Lets one trial at a time go ahead until the answer is known; that trial holds the guard.
    /// Fails with the cause if the agent does not load.
    pub async fn wait(&self) -> Result<Option<MutexGuard<'_, ()>>, String> {
        let mut verdict = self.verdict.subscribe();
        let scout = tokio::select! {
            biased;
            () = async { drop(verdict.wait_for(Option::is_some).await) } => None,
            scout = self.scout.lock() => Some(scout),
        };
        self.verdict.borrow().clone().unwrap_or(Ok(())).map(|()| scout)
    }

    /// The first answer stands.
    pub fn settle(&self, answer: Result<(), String>) {
        self.verdict.send_modify(|verdict| _ = verdict.get_or_insert(answer));
    }
}
