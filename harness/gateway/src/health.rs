//! What the trials of a job have learned about the provider, which they share.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drydock_core::awake::Stopwatch;
use tokio::time::Instant;

use crate::format::Format;
use crate::request::Request;

#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    /// The time since the provider last answered a request, and that request's format.
    last_answer: Option<(Stopwatch, &'static Format)>,
    traffic: Traffic,
    /// New calls wait until then, because of a rate limit.
    paused_until: Option<Instant>,
}

/// The requests that the provider has answered.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub calls: u64,
    pub bytes: u64,
}

impl Traffic {
    pub fn add(&mut self, request: &Request) {
        self.calls += 1;
        self.bytes += request.body.len() as u64;
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { calls: self.calls - earlier.calls, bytes: self.bytes - earlier.bytes }
    }
}

impl Health {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes an answer, which also ends any pause.
    pub fn answered(&self, request: &Request) {
        let mut state = self.state();
        state.last_answer = Some((Stopwatch::start(), request.format));
        state.traffic.add(request);
        state.paused_until = None;
    }

    pub fn has_answered_within(&self, duration: Duration) -> bool {
        self.state().last_answer.is_some_and(|(since, _)| since.elapsed() < duration)
    }

    /// A format in which the provider has answered, if it ever has.
    pub fn working_format(&self) -> Option<&'static Format> {
        self.state().last_answer.map(|(_, format)| format)
    }

    pub fn traffic(&self) -> Traffic {
        self.state().traffic
    }

    /// Makes the new calls of every trial wait, so that they do not prolong a rate limit.
    pub fn pause(&self, duration: Duration) {
        let mut state = self.state();
        state.paused_until = state.paused_until.max(Some(Instant::now() + duration));
    }

    pub fn pause_left(&self) -> Duration {
        self.state().paused_until.map_or(Duration::ZERO, |until| until - Instant::now())
    }
}
