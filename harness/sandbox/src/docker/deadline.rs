//! Deadlines and second tries for calls to the engine.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryFutureExt;
use tokio::time::{Instant, sleep};

use super::ApiError;
use crate::engine::timeout::{engine_timeout, within};

/// Gives a call its deadline, and says what was being done if it fails.
pub(super) async fn api<T>(
    doing: &str,
    call: impl Future<Output = Result<T, ApiError>>,
) -> Result<T> {
    let answer = within(engine_timeout(), call.err_into()).await;
    answer.with_context(|| format!("the engine failed while {doing}"))
}

/// Repeats `work` while the engine is away, for as long as a job would wait for it. An engine that
/// is there and refuses is asked three times.
pub(super) async fn persist<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    let (mut refusals, mut gives_up) = (0, None);
    loop {
        let error = match work().await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        if let Some(ApiError::DockerResponseServerError { .. }) = error.downcast_ref() {
            refusals += 1;
        }
        let now = Instant::now();
        if refusals == 3 || now >= *gives_up.get_or_insert(now + engine_timeout()) {
            return Err(error);
        }
        sleep(Duration::from_millis(500)).await;
    }
}
