//! The time that a trial has lost to the provider's errors, which is added to its agent's time.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use drydock_core::awake::Stopwatch;
use tokio::sync::watch;
use tokio::time::Instant;

/// Bounds on how long a call may be silent before it is sent a second time.
const MIN_SILENCE: Duration = Duration::from_secs(3);
const MAX_SILENCE: Duration = Duration::from_secs(300);

pub struct Clock {
    /// The most that is added.
    pub allowance: Duration,
    added: watch::Sender<Duration>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lost: Duration,
    /// The part of `lost` that is known not to be the agent's fault, as when a call was answered in
    /// the end.
    confirmed: Duration,
    /// Time is counted up to here. So calls that wait side by side count once.
    counted_until: Option<Instant>,
    turn: Option<Turn>,
    /// The longest that the provider has taken to begin an answer.
    slowest: Duration,
}

#[derive(Clone, Copy)]
struct Turn {
    since_start: Stopwatch,
    timeout: Duration,
    /// What had been added to the trial's time before this turn.
    added_earlier: Duration,
}

impl Clock {
    pub fn new(allowance: Duration) -> Self {
        Self { allowance, added: watch::Sender::default(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn added(&self) -> watch::Receiver<Duration> {
        self.added.subscribe()
    }

    pub fn begin_turn(&self, timeout: Duration) {
        let added_earlier = *self.added.borrow();
        self.state().turn = Some(Turn { since_start: Stopwatch::start(), timeout, added_earlier });
    }

    /// Counts the time from `past` ago until `coming` from now as lost. Returns how much is new.
    pub fn add_wait(&self, past: Duration, coming: Duration) -> Duration {
        let now = Instant::now();
        let mut state = self.state();
        let from = now.checked_sub(past).max(state.counted_until).unwrap_or(now);
        let new = (now + coming) - from;
        state.counted_until = Some(from + new);
        state.lost += new;
        self.added.send_replace(state.lost.min(self.allowance));
        new
    }

    /// Counts the time since `past` ago as lost, through no fault of the agent's own request.
    pub fn add_confirmed_wait(&self, past: Duration) {
        let new = self.add_wait(past, Duration::ZERO);
        self.state().confirmed += new;
    }

    /// Takes back time that was lost to the agent's own request, or was not spent waiting after all.
    pub fn remove_wait(&self, lost: Duration) {
        let mut state = self.state();
        state.lost = state.lost.saturating_sub(lost);
        state.counted_until = state.counted_until.map(|until| until.min(Instant::now()));
        self.added.send_replace(state.lost.min(self.allowance));
    }

    /// Notes that a call which had `lost` this much was answered, and how long the answer `took`.
    pub fn answered(&self, lost: Duration, took: Duration) {
        let mut state = self.state();
        state.confirmed += lost;
        state.slowest = state.slowest.max(took);
    }

    /// Whether waiting has used up the allowance, and then left the agent next to no time.
    pub fn waiting_used_up_turn(&self) -> bool {
        let (left, timeout) = self.time_left();
        self.state().confirmed > self.allowance && left < timeout / 5
    }

    /// The shortest silence that is out of the ordinary for this trial's calls.
    pub fn unusual_silence(&self) -> Duration {
        (self.state().slowest * 2).clamp(MIN_SILENCE, MAX_SILENCE)
    }

    /// How long a call that starts now may be silent before it may be hanging. That is half of the
    /// agent's remaining time, so that a second request can still help.
    pub fn silence_limit(&self) -> Duration {
        let (left, timeout) = self.time_left();
        (left / 2).max(timeout / 10).clamp(self.unusual_silence(), MAX_SILENCE)
    }

    /// The time that is left of the agent's turn, and its timeout.
    fn time_left(&self) -> (Duration, Duration) {
        let Some(Turn { since_start, timeout, added_earlier }) = self.state().turn else {
            return (Duration::MAX, Duration::ZERO);
        };
        let added = self.added.borrow().saturating_sub(added_earlier);
        (timeout.saturating_add(added).saturating_sub(since_start.elapsed()), timeout)
    }
}
