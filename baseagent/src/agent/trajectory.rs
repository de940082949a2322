//! The record of a run, in the Agent Trajectory Interchange Format (ATIF) v1.8.
//!
//! The file is valid JSON after every step. Each save writes only the new steps and the totals,
//! starting where the previous totals were, so a save does not get slower as the run grows.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use drydock_bridge::Handshake;
use serde_json::{Value, json};

use crate::Output;
use crate::history::Compaction;
use crate::model::{self, Model, Reply, ToolCall};
use crate::registry::CacheStats;
use crate::tool::ToolSpec;

pub(super) struct Trajectory {
    folder: PathBuf,
    /// After the first write error nothing more is recorded, but the run continues.
    file: io::Result<File>,
    /// The offset in the file at which the steps end and the totals start.
    steps_end: u64,
    /// The JSON text that the next save adds at that offset.
    unwritten: String,
    steps: u64,
    pictures: u64,
}

impl Trajectory {
    pub(super) fn create(handshake: &Handshake, model: &str, tools: &[ToolSpec]) -> Self {
        let folder = PathBuf::from(&handshake.logs_dir);
        let file = if handshake.logs_dir.is_empty() {
            Err(io::Error::other("there is no folder for logs"))
        } else {
            fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("trajectory.json")))
        };
        let agent = json!({
            "name": env!("CARGO_PKG_NAME"),
            "version": env!("CARGO_PKG_VERSION"),
            "model_name": model,
            "tool_definitions": tools.iter().map(model::tool_definition).collect::<Value>(),
        });
        let session = json!(handshake.session_id);
        let unwritten = format!(
            r#"{{"schema_version":"ATIF-v1.8","session_id":{session},"agent":{agent},"steps":["#
        );
        Self { folder, file, steps_end: 0, unwritten, steps: 0, pictures: 0 }
    }

    /// Adds a message from `system` or `user`.
    pub(super) fn message(&mut self, source: &str, text: &str) {
        self.push(json!({"source": source, "message": text}));
    }

    pub(super) fn compaction(&mut self, compaction: &Compaction) {
        let (kind, boundary, message) = match compaction {
            Compaction::Cleared { tokens } => {
                ("pruning", "truncate", format!("Cleared {tokens} tokens of old tool output."))
            }
            Compaction::Summarised { notes } => ("compaction", "replace", notes.clone()),
        };
        let extra = json!({"context_management": {"type": kind, "boundary": boundary}});
        self.push(json!({"source": "system", "message": message, "extra": extra}));
    }

    /// Adds a reply, and the results of as many of its calls as have one.
    pub(super) fn reply(&mut self, reply: &Reply, results: &[Output]) {
        let mut step = json!({
            "source": "agent",
            "message": reply.text,
            "metrics": {
                "prompt_tokens": reply.usage.input,
                "cached_tokens": reply.usage.cached,
                "completion_tokens": reply.usage.output,
                "cost_usd": reply.usage.cost_usd,
            },
        });
        if !reply.reasoning.is_empty() {
            step["reasoning_content"] = reply.reasoning.as_str().into();
        }
        if !reply.calls.is_empty() {
            let results = reply.calls.iter().zip(results).map(|(call, result)| {
                json!({"source_call_id": call.id, "content": self.content(result)})
            });
            step["observation"] = json!({"results": results.collect::<Value>()});
            step["tool_calls"] = reply.calls.iter().map(tool_call).collect();
        }
        self.push(step);
    }

    /// Writes the steps added since the last time, and the totals.
    pub(super) fn save(&mut self, model: &Model, cache: CacheStats, stop: Option<&str>) {
        let totals = json!({
            "total_prompt_tokens": model.usage.input,
            "total_cached_tokens": model.usage.cached,
            "total_completion_tokens": model.usage.output,
            "total_cost_usd": model.usage.cost_usd,
            "total_steps": self.steps,
            "extra": {"tool_cache": cache, "stop": stop},
        });
        let steps = std::mem::take(&mut self.unwritten);
        let text = format!("{steps}\n],\"final_metrics\":{totals}}}\n");
        if let Ok(file) = &self.file {
            let length = self.steps_end + text.len() as u64;
            let written = file.write_all_at(text.as_bytes(), self.steps_end);
            if let Err(error) = written.and_then(|()| file.set_len(length)) {
                self.file = Err(error);
            }
        }
        self.steps_end += steps.len() as u64;
    }

    /// Why the record is missing or incomplete.
    pub(super) fn error(&self) -> Option<String> {
        let file = self.folder.join("trajectory.json");
        self.file.as_ref().err().map(|error| format!("{}: {error}", file.display()))
    }

    fn push(&mut self, mut step: Value) {
        self.steps += 1;
        step["step_id"] = self.steps.into();
        step["timestamp"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
        self.unwritten += &format!("{}\n{step}", if self.steps > 1 { "," } else { "" });
    }

    /// A result's text, and its pictures as files beside the trajectory.
    fn content(&mut self, result: &Output) -> Value {
        if result.pictures.is_empty() || self.file.is_err() {
            return result.to_string().into();
        }
        let mut parts = vec![json!({"type": "text", "text": result.to_string()})];
        for picture in &result.pictures {
            self.pictures += 1;
            let path = format!("picture-{}.{}", self.pictures, picture.format.extensions_str()[0]);
            if fs::write(self.folder.join(&path), &picture.bytes).is_ok() {
                let source = json!({"media_type": picture.format.to_mime_type(), "path": path});
                parts.push(json!({"type": "image", "source": source}));
            }
        }
        parts.into()
    }
}

fn tool_call(call: &ToolCall) -> Value {
    let arguments = serde_json::from_str(&call.arguments).ok().filter(Value::is_object);
    let arguments = arguments.unwrap_or_else(|| json!({"unparsed": call.arguments}));
    json!({"tool_call_id": call.id, "function_name": call.name, "arguments": arguments})
}
