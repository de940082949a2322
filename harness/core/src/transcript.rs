//! What an agent did in a trial: its model calls, in a form that is the same for every wire format,
//! and its commands.

use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::usage::Usage;

/// The name of the record of model calls in a trial's folder, one to a line.
pub const MODEL_CALLS_FILE: &str = "model-calls.jsonl";

/// Reads a [`MODEL_CALLS_FILE`]. The gateway provides this, since only it knows the wire formats.
pub type ReadExchanges = fn(&Path) -> Result<Vec<Exchange>>;

/// One call by the agent.
pub struct Exchange {
    /// When the agent made the call.
    pub started_at: Timestamp,
    /// The messages of the request that no earlier request had.
    pub prompts: Vec<Prompt>,
    /// What the model wrote.
    pub text: String,
    /// What the provider showed of its reasoning.
    pub reasoning: String,
    /// The tools that it asked for.
    pub tool_calls: Vec<ToolCall>,
    /// What the call used. If it counts no call, the model never answered.
    pub usage: Usage,
    /// What went wrong on the way, in order.
    pub errors: Vec<CallError>,
}

/// An error that a model call met.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallError {
    /// When it came.
    pub at: Timestamp,
    /// Such as "HTTP 429: slow down".
    pub message: String,
    /// What became of the call.
    pub handling: Handling,
}

/// What the gateway did about an error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handling {
    /// It kept the error from the agent, to send the request again.
    Retried,
    /// It passed the provider's error to the agent.
    Failed,
    /// The error is the gateway's own, and the provider never saw the request.
    Refused,
}

/// A message to the model.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Prompt {
    /// The system prompt.
    System(String),
    /// A user message.
    User(String),
    /// A tool's result: the [`ToolCall::id`] and the output.
    ToolResult(String, String),
}

/// A tool that the model asked for.
#[derive(Debug, Default, PartialEq)]
pub struct ToolCall {
    /// What the tool's result will refer to.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments as the model wrote them, which may not be valid JSON.
    pub arguments: String,
}

/// The name of the log of [`Command`]s in a trial's folder, one to a line.
pub const COMMANDS_FILE: &str = "commands.jsonl";

/// A command that the agent ran in the task's container.
#[derive(Default, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// When the agent asked for it.
    pub started_at: Timestamp,
    /// How long it ran.
    pub duration_ms: u64,
    /// The shell command.
    pub command: String,
    /// `None` if it did not exit by itself.
    pub exit_code: Option<i32>,
    /// It was stopped at its time limit.
    pub timed_out: bool,
    /// As much of its output as was kept.
    pub output: String,
}

/// Reads a file of one JSON value a line. A file that is absent has no lines.
pub fn read_lines<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let file = match fs_err::File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => BufReader::new(file?),
    };
    let parse = |(number, line): (usize, std::io::Result<String>)| {
        serde_json::from_str(&line?)
            .with_context(|| format!("{}:{number} is damaged", path.display()))
    };
    (1..).zip(file.lines()).map(parse).collect()
}
