//! How long an engine gets to answer a call, or to come back once it has gone.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, Result, anyhow};

use super::PATIENCE;

const VARIABLE: &str = "DRYDOCK_ENGINE_TIMEOUT";

/// For an engine's first answer, which a user is waiting for.
pub(crate) const GREETING: Duration = Duration::from_secs(20);

/// What `call` gives, or an error once it has taken `limit`.
pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(limit, call).await;
    answer.unwrap_or_else(|_| Err(anyhow!("no answer within {} s", limit.as_secs())))
}

pub fn engine_timeout() -> Duration {
    static CHOSEN: LazyLock<Duration> = LazyLock::new(|| configured_timeout().unwrap_or(PATIENCE));
    *CHOSEN
}

/// [`patience`], or what is wrong with its setting.
pub fn configured_timeout() -> Result<Duration> {
    let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(PATIENCE);
    };
    let most = PATIENCE.as_secs();
    let seconds = text.to_str().and_then(|text| text.parse().ok());
    let seconds = seconds.filter(|seconds| (1..=most).contains(seconds));
    seconds
        .map(Duration::from_secs)
        .with_context(|| format!("{VARIABLE} must be a whole number of seconds from 1 to {most}"))
}
