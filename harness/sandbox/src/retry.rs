//! Repeats work that failed, with a warning in the log each time.

use anyhow::{Error, Result};
use backon::{Backoff, Retryable};

/// Runs `attempt`, and runs it again after each of `pauses` for as long as it fails with an error
/// that `should_retry` accepts.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    pauses: impl Backoff,
    should_retry: impl FnMut(&Error) -> bool,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    let warn = |error: &Error, pause| tracing::warn!("retrying in {pause:?}: {error:#}");
    attempt.retry(pauses).when(should_retry).notify(warn).await
}
