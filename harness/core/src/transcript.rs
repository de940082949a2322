//! What an agent did in a trial: its model calls, in a form that is the same for every wire format,
//! and its commands.

use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::usage::Usage;

/// The name of the record of model calls in a trial's folder, one to a line.
pub const MODEL_CALLS_FILE: &str = "model-calls.jsonl";

/// Reads a [`MODEL_CALLS_FILE`]. The gateway provides this, since only it knows the wire formats.
pub type ReadExchanges = fn(&Path) -> Result<Vec<Exchange>>;

/// One call by the agent.
#[derive(Default)]
pub struct Exchange {
    /// Its line in the record, counting from 1.
    pub line: usize,
    /// When the agent made the call.
    pub started_at: Timestamp,
    /// The messages of the request that no earlier request had.
    pub prompts: Vec<Prompt>,
    /// The pictures in those messages.
    pub pictures: Vec<Picture>,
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

/// Where the record has a picture that was sent to the model.
#[derive(Clone, Serialize)]
pub struct Picture {
    /// The record's line, counting from 1.
    pub line: usize,
    /// How many pictures come before it on that line.
    pub number: usize,
    /// The [`ToolCall::id`], if it is part of a tool's result.
    #[serde(skip)]
    pub call_id: Option<String>,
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

/// The command that a model asked for, if `script` is baseagent's wrapper around one. The wrapper
/// only adds the working directory to the output, between NULs.
pub fn unwrap_command(script: &str) -> Option<String> {
    const ENDING: &str = r#"' 2>&1; set -- $?; printf '\0%s\0' "$PWD" >&2; exit $1"#;
    Some(script.strip_prefix("eval ' ")?.strip_suffix(ENDING)?.replace(r"'\''", "'"))
}

/// Reads a file of one JSON value a line. A file that is absent has no lines.
pub fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    lines(path)?.collect()
}

/// Like [`read_lines`], but it holds only one line at a time.
pub fn lines<T: DeserializeOwned>(path: &Path) -> Result<impl Iterator<Item = Result<T>>> {
    let file = match fs_err::File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        file => Some(BufReader::new(file?)),
    };
    let parse = move |(number, line): (usize, std::io::Result<String>)| {
        serde_json::from_str(&line?)
            .with_context(|| format!("{}:{number} is damaged", path.display()))
    };
    Ok((1..).zip(file.into_iter().flat_map(BufRead::lines)).map(parse))
}
