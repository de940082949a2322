//! Keeps long computations off the async runtime, which other trials may share.

use crate::ToolError;

/// Runs `work` on a thread of its own. If it panics, only the tool call fails.
pub(crate) async fn blocking<T: Send + 'static, E: Into<ToolError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(work).await.map_err(ToolError::new)?.map_err(Into::into)
}
