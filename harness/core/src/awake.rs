//! Timers that leave out the time for which this process was suspended, by Ctrl-Z, a debugger or a
//! laptop's lid.
//!
//! A thread reads the clocks a few times a second. A long gap between two readings is a suspension.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tokio::time::Instant;

const TICK: Duration = Duration::from_millis(250);
/// A busy machine can hold a thread up for a moment, but not for this long.
const MIN_GAP: Duration = Duration::from_secs(2);

/// The suspensions so far.
#[derive(Clone, Copy, Default)]
struct Gaps {
    /// As the monotonic clock saw them. That clock stands still while the whole machine sleeps.
    monotonic: Duration,
    /// As the wall clock saw them.
    wall: Duration,
}

/// Reads the clocks. Whoever is first to do so after a suspension adds it to the total.
fn gaps() -> Gaps {
    static LAST_READING: LazyLock<Mutex<(std::time::Instant, SystemTime, Gaps)>> =
        LazyLock::new(|| {
            std::thread::spawn(|| {
                loop {
                    std::thread::sleep(TICK);
                    gaps();
                }
            });
            Mutex::new((std::time::Instant::now(), SystemTime::now(), Gaps::default()))
        });
    let mut reading = LAST_READING.lock().unwrap_or_else(PoisonError::into_inner);
    let (monotonic, wall, mut gaps) = *reading;
    let if_long = |gap: Duration| if gap >= MIN_GAP { gap } else { Duration::ZERO };
    gaps.monotonic += if_long(monotonic.elapsed());
    gaps.wall += if_long(wall.elapsed().unwrap_or_default());
    *reading = (std::time::Instant::now(), SystemTime::now(), gaps);
    gaps
}

/// Measures the time for which this process has run.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    started: Instant,
    earlier_gaps: Gaps,
}

impl Stopwatch {
    /// Starts one now.
    pub fn start() -> Self {
        Self { earlier_gaps: gaps(), started: Instant::now() }
    }

    /// The time since its start, without suspensions.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed().saturating_sub(gaps().monotonic - self.earlier_gaps.monotonic)
    }

    /// How long the process or the machine has been suspended since its start.
    pub fn suspended(&self) -> Duration {
        gaps().wall - self.earlier_gaps.wall
    }

    /// Completes once [`Self::elapsed`] has reached `duration`.
    pub async fn reach(self, duration: Duration) {
        while let Some(left) = duration.checked_sub(self.elapsed()).filter(|it| !it.is_zero()) {
            tokio::time::sleep(left).await;
        }
    }
}

/// The output of `work`, or `None` once it has taken `limit`, suspensions apart.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let expiry = Stopwatch::start().reach(limit);
    tokio::select! {
        biased;
        output = work => Some(output),
        () = expiry => None,
    }
}

/// The timeout that the variable `name` sets, in whole seconds up to `max`. It is `default` if the
/// variable is empty or not set.
pub fn configured_timeout(name: &str, default: Duration, max: Duration) -> Result<Duration> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(default);
    };
    let max = max.as_secs();
    let seconds = text.to_str().and_then(|text| text.parse().ok());
    let seconds = seconds.filter(|seconds| (1..=max).contains(seconds));
    seconds
        .map(Duration::from_secs)
        .with_context(|| format!("{name} must be a whole number of seconds from 1 to {max}"))
}
