//! The errors that callers tell apart from all others.

/// The engine, its machine or a registry failed. No image's author is to blame.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Unavailable(pub anyhow::Error);

/// No engine answered. Nothing could run, though the input may be fine.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct NoEngine(pub anyhow::Error);
