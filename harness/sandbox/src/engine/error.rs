//! The error that callers tell apart from all others.

/// No engine answered. Nothing could run, though the input may be fine.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct NoEngine(pub anyhow::Error);
