//! How long an engine gets to answer a call, or to come back once it has gone.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, Result};

use super::PATIENCE;

const VARIABLE: &str = "DRYDOCK_ENGINE_TIMEOUT";

pub fn patience() -> Duration {
    static CHOSEN: LazyLock<Duration> = LazyLock::new(|| chosen_patience().unwrap_or(PATIENCE));
    *CHOSEN
}

/// [`patience`], or what is wrong with its setting.
pub fn chosen_patience() -> Result<Duration> {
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
