//! What the borrowed modules need of files that would bring in heavy dependencies. None parses.

use std::fmt;

pub mod format {
    #[derive(Clone, Copy, Debug)]
    pub enum Format {
        Chat,
        Responses,
        Messages,
    }
}

pub mod text {
    pub fn shorten(text: &str, limit: usize) -> String {
        format!("{text:.limit$}")
    }
}

#[derive(Debug)]
pub struct ToolError {
    message: String,
    pub fatal: bool,
}

impl ToolError {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), fatal: false }
    }
}

impl From<drydock_bridge::Error> for ToolError {
    fn from(error: drydock_bridge::Error) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}
