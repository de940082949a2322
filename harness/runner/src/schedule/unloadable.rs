//! Keeps a job from running more trials of the user's own agent once that has failed to load.
//!
//! No trial waits to find out, so an agent that loads is not slowed. A challenge's entries are handled
//! otherwise, since each of their trials needs a score.

use drydock_core::PlannedTrial;

use super::queue::Scheduler;
use crate::agent::Agent;
use crate::job::Work;

impl Scheduler {
    /// The user's own agents. A challenge and a regrade have none, and a job of one trial has nothing
    /// to stop.
    fn own_agents(&self) -> &[Agent] {
        let has_one_trial = self.job.plan.attempts == 1 && self.job.tasks.len() == 1;
        match &self.job.work {
            Work::Run(agents) if has_one_trial && agents.len() == 1 => &[],
            Work::Run(agents) => agents,
            Work::Challenge(_) | Work::Regrade(_) => &[],
        }
    }

    /// Whether the agent of `planned` is the user's own, and has failed to load.
    pub fn is_abandoned(&self, planned: &PlannedTrial) -> bool {
        self.own_agents().get(planned.entry).is_some_and(|it| it.load_probe.failure().is_some())
    }

    /// Completes once [`Self::is_abandoned`] holds, which may be never.
    pub async fn abandoned(&self, planned: &PlannedTrial) {
        match self.own_agents().get(planned.entry) {
            Some(agent) => agent.load_probe.failed().await,
            None => std::future::pending().await,
        }
    }

    /// Acts on the news that `agent` does not load. The job's other agents go on.
    pub fn abandon(&self, agent: &Agent) {
        let agents = self.own_agents();
        if agents.iter().any(|it| it.load_probe.failure().is_none()) {
            let name = agent.entry.label();
            self.connection.options.events.warn(format!("no more trials of {name} will start"));
        } else if let Some(reason) = self.load_failures() {
            self.stop(reason);
        }
    }

    /// Which of the user's own agents do not load, and why.
    pub fn load_failures(&self) -> Option<String> {
        let mut failures = Vec::new();
        for agent in self.own_agents() {
            let why = agent.load_probe.failure();
            let failure = why.map(|why| format!("{} does not load: {why}", agent.entry.name));
            failures.extend(failure.filter(|it| !failures.contains(it)));
        }
        (!failures.is_empty()).then(|| failures.join("\n"))
    }
}
