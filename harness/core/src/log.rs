//! Logs an error that the caller will not pass on.

use std::fmt::Display;

/// Use this in place of `drop(result)` or `result.ok()`, so that no error is lost without a line
/// in the job's log.
pub trait OrLog<T> {
    /// Returns the value, or logs "`doing` failed: ERROR" as a warning and returns `None`.
    /// `doing` reads like "removing a container".
    fn or_log(self, doing: &str) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    fn or_log(self, doing: &str) -> Option<T> {
        self.inspect_err(|error| tracing::warn!("{doing} failed: {error:#}")).ok()
    }
}
