//! The time that the run has left.
//!
//! drydock moves the deadline while its gateway waits out a provider's fault, and after it has been
//! suspended. Every wait is measured on this clock, so that such time does not count.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use drydock_bridge::Session;
use tokio::time::{Instant, sleep};

use crate::workspace::lock;

/// The time reserved before the deadline, for detaching background commands and reporting the
/// result.
const MARGIN: Duration = Duration::from_secs(2);
/// Used in place of a deadline that is infinite or further away.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// How often a wait asks for the deadline, which may also move back.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// [`Clock::refresh_if_old`] trusts an answer for this long.
const MAX_AGE: Duration = Duration::from_millis(50);

/// Clones share one deadline.
#[derive(Clone)]
pub(crate) struct Clock {
    /// Whom to ask. Without a session, the deadline never moves.
    session: Option<Arc<Session>>,
    start: Instant,
    /// The time that the run had at its start.
    limit: Duration,
    margin: Duration,
    latest: Arc<Mutex<Reading>>,
}

struct Reading {
    /// When the agent stops itself, a little before drydock would stop it.
    end: Instant,
    asked_at: Instant,
}

impl Clock {
    /// `deadline` is Unix time in seconds.
    pub(crate) fn new(deadline: f64, session: Option<Session>) -> Self {
        let start = Instant::now();
        let time = time_until(deadline);
        let margin = MARGIN.min(time / 20);
        let limit = time - margin;
        let latest = Arc::new(Mutex::new(Reading { end: start + limit, asked_at: start }));
        Self { session: session.map(Arc::new), start, limit, margin, latest }
    }

    /// The time left, as of the last refresh.
    pub(crate) fn left(&self) -> Duration {
        lock(&self.latest).end - Instant::now()
    }

    /// The share of the run's time that is used, from 0 to 1.
    pub(crate) fn used_share(&self) -> f64 {
        self.limit.saturating_sub(self.left()).div_duration_f64(self.limit)
    }

    /// Asks drydock for the deadline. If the bridge has closed, the last answer stands.
    pub(crate) async fn refresh(&self) {
        let Some(session) = &self.session else { return };
        let asked_at = Instant::now();
        if let Ok(deadline) = session.deadline().await {
            let end = Instant::now() + time_until(deadline).saturating_sub(self.margin);
            *lock(&self.latest) = Reading { end: end.min(self.start + YEAR), asked_at };
        }
    }

    /// Like [`Self::refresh`], but a series of quick tool calls does not ask once for each.
    pub(crate) async fn refresh_if_old(&self) {
        let age = lock(&self.latest).asked_at.elapsed();
        if age > MAX_AGE {
            self.refresh().await;
        }
    }

    /// The result of `work`, or `None` if the run's time is up first.
    pub(crate) async fn until_deadline<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.until_left(Duration::ZERO, work).await
    }

    /// The result of `work`, or `None` if it takes more than `timeout` of the run's time.
    pub(crate) async fn timeout<T>(
        &self,
        timeout: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        self.refresh_if_old().await;
        match self.left().checked_sub(timeout) {
            Some(floor) => self.until_left(floor, work).await,
            // The deadline comes first, and the loop waits for that.
            None => Some(work.await),
        }
    }

    async fn until_left<T>(&self, floor: Duration, work: impl Future<Output = T>) -> Option<T> {
        let expiry = async {
            loop {
                sleep(self.left().saturating_sub(floor).min(POLL_INTERVAL)).await;
                self.refresh().await;
                if self.left() <= floor {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            result = work => Some(result),
            () = expiry => None,
        }
    }
}

fn time_until(unix_seconds: f64) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    Duration::try_from_secs_f64((unix_seconds - now).max(0.0)).unwrap_or(YEAR).min(YEAR)
}
