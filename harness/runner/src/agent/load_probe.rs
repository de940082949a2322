//! Finds out once whether an agent loads, so that one that does not is not run on every task.

use drydock_core::{AgentStop, Cause, TrialRecord};
use tokio::sync::{Mutex, MutexGuard, SetOnce};

/// Held by the one trial that runs while it is not yet known whether the agent loads.
pub type ProbeGuard<'a> = MutexGuard<'a, ()>;

#[derive(Default)]
pub struct LoadProbe {
    /// Whether the agent loads, or why it does not. The first answer stands.
    answer: SetOnce<Result<(), String>>,
    probing: Mutex<()>,
}

impl LoadProbe {
    /// Lets one trial at a time go ahead, with the guard, until the answer is known. After that,
    /// it lets every trial go ahead, or fails with the reason why the agent does not load.
    pub async fn wait(&self) -> Result<Option<ProbeGuard<'_>>, String> {
        let guard = tokio::select! {
            biased;
            _ = self.answer.wait() => None,
            guard = self.probing.lock() => Some(guard),
        };
        self.answer.get().cloned().unwrap_or(Ok(())).map(|()| guard)
    }

    /// Says that the agent has loaded, which frees its other trials before this one ends.
    pub fn loaded(&self) {
        _ = self.answer.set(Ok(()));
    }

    /// Why the agent does not load, if that is known.
    pub fn failure(&self) -> Option<&str> {
        self.answer.get()?.as_ref().err().map(String::as_str)
    }

    /// Completes once the agent is known not to load, which may be never.
    pub async fn failed(&self) {
        if self.answer.wait().await.is_ok() {
            std::future::pending().await
        }
    }

    /// Takes the answer from a trial that has ended, if it ran the agent and nothing else went wrong.
    /// Returns whether that is the news that the agent does not load.
    pub fn learn_from(&self, record: &TrialRecord) -> bool {
        // A stock agent or a package's class that does not load is no score.
        let is_evidence = record.status.is_settled() || record.cause == Some(Cause::AgentSetup);
        match record.agent_stop.filter(|_| is_evidence) {
            Some(AgentStop::LoadFailed) => {
                return self
                    .answer
                    .set(Err(record.agent_message.clone().unwrap_or_default()))
                    .is_ok();
            }
            Some(_) => self.loaded(),
            None => {}
        }
        false
    }
}
