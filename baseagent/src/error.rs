//! The error of a tool call.

use std::fmt;

use drydock_bridge::ErrorKind;

pub(crate) type Result<T, E = ToolError> = std::result::Result<T, E>;

/// A call that failed. The model reads the message and carries on, unless the environment is gone.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    pub(crate) message: String,
    /// The environment is gone, so the run must end.
    pub(crate) fatal: bool,
}

impl ToolError {
    /// An error for the model. Say what to do instead.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), fatal: false }
    }
}

impl From<drydock_bridge::Error> for ToolError {
    fn from(error: drydock_bridge::Error) -> Self {
        Self { fatal: error.kind == ErrorKind::Closed, message: error.message }
    }
}

impl From<String> for ToolError {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

/// Returns early with a [`ToolError`]. It takes the arguments of `format!`.
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::ToolError::new(format!($($message)*))) };
}
pub(crate) use bail;
