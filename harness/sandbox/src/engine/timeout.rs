//! How long an engine gets to answer a call, or to come back once it has gone.

use std::time::Duration;

use anyhow::{Result, anyhow};
use drydock_core::awake;

const VARIABLE: &str = "DRYDOCK_ENGINE_TIMEOUT";

/// The deadline of one call to an engine or a registry. [`engine_timeout`] may be set shorter.
pub(crate) const API_TIMEOUT: Duration = Duration::from_secs(120);
/// The deadline of an engine's first answer, which a user is waiting for.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns the result of `call`, or an error once it has taken `limit`.
pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = awake::timeout(limit, call).await;
    answer.unwrap_or_else(|| Err(anyhow!("no answer within {} s", limit.as_secs())))
}

/// How long an engine gets to answer: `DRYDOCK_ENGINE_TIMEOUT` seconds, or else two minutes.
pub fn engine_timeout() -> Duration {
    configured_timeout().unwrap_or(API_TIMEOUT)
}

/// Like [`engine_timeout`], but fails if the variable's value is not valid.
pub fn configured_timeout() -> Result<Duration> {
    awake::configured_timeout(VARIABLE, API_TIMEOUT, API_TIMEOUT)
}
