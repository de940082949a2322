//! An agent's time limit. It is not charged for time in which drydock was suspended, or in which the
//! gateway waited out the provider's errors.

use std::time::Duration;

use drydock_core::awake::Stopwatch;
use drydock_gateway::GatewaySession;
use jiff::Timestamp;
use tokio::sync::watch;

#[derive(Clone)]
pub struct AgentClock {
    pub started_at: Timestamp,
    stopwatch: Stopwatch,
    limit: Duration,
    /// The gateway's total for the trial, and what that was when this clock started.
    time_added: watch::Receiver<Duration>,
    added_earlier: Duration,
}

impl AgentClock {
    pub fn start(limit: Duration, gateway: Option<&GatewaySession>) -> Self {
        let time_added =
            gateway.map_or_else(|| watch::channel(Duration::ZERO).1, GatewaySession::time_added);
        let added_earlier = *time_added.borrow();
        Self {
            started_at: Timestamp::now(),
            stopwatch: Stopwatch::start(),
            limit,
            time_added,
            added_earlier,
        }
    }

    /// When the time runs out as things stand, as Unix time in seconds.
    pub fn deadline(&self) -> f64 {
        let length = self.extended_limit().saturating_add(self.stopwatch.suspended());
        self.started_at.as_duration().as_secs_f64() + length.as_secs_f64()
    }

    /// Completes when the time has run out.
    pub async fn run_out(mut self) {
        loop {
            let expiry = self.stopwatch.reach(self.extended_limit());
            tokio::select! {
                biased;
                Ok(()) = self.time_added.changed() => {}
                () = expiry => return,
            }
        }
    }

    fn extended_limit(&self) -> Duration {
        self.limit.saturating_add(self.time_added.borrow().saturating_sub(self.added_earlier))
    }
}
