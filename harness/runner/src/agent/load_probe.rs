//! Finds out once whether a challenge's submission loads, so that one that does not is run once and
//! not on every task.

use drydock_core::{AgentStop, TrialRecord};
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

    /// Takes the answer from a trial that has ended, if it ran the agent and counts as a score.
    pub fn learn_from(&self, record: &TrialRecord) {
        if !record.status.is_settled() {
            return;
        }
        if record.agent_stop == Some(AgentStop::LoadFailed) {
            _ = self.answer.set(Err(record.agent_message.clone().unwrap_or_default()));
        } else if record.agent_stop.is_some() {
            self.loaded();
        }
    }
}
