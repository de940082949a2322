//! Runs slow synchronous work without holding up the trials of other jobs.

use anyhow::Result;

/// Runs `work` on a thread where it may block. What it logs stays in the caller's span.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await?
}
