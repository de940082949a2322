//! Anthropic's messages.

use drydock_core::transcript::Prompt;
use drydock_core::{Effort, ModelConfig};
use serde_json::{Value, json};

use super::wire::{Codec, Format, Purpose};
use crate::answer::{Answer, Progress};
use crate::fields::Fields;
use crate::json::{items, string, text_of};

pub const FORMAT: Format = Format {
    name: "anthropic_messages",
    description: "Anthropic's messages",
    path: "/messages",
    other_paths: &[("/messages/count_tokens", Purpose::Count)],
    added_version: Some("/v1"),
    key_header: Some("x-api-key"),
    beta_header: Some("anthropic-beta"),
    fixed_headers: &[(VERSION_HEADER, "2023-06-01")],
    passed_headers: &[],
    camel_case: false,
    settings_field: None,
    conversation_field: "messages",
    system_field: Some("system"),
    length_fields: &["max_tokens"],
    requires_length: true,
    usage_option: None,
    codec: &Messages,
};

/// Anthropic's SDKs send this header with every request.
pub const VERSION_HEADER: &str = "anthropic-version";

struct Messages;

impl Codec for Messages {
    fn read_body(&self, answer: &mut Answer, body: &Value) {
        for (index, block) in (0..).zip(items(&body["content"])) {
            read_block(answer, index, block);
        }
    }

    fn read_event(&self, answer: &mut Answer, event: &Value) {
        let index = event["index"].as_u64().unwrap_or(0);
        match string(&event["type"]) {
            "content_block_start" => read_block(answer, index, &event["content_block"]),
            "content_block_delta" => read_block(answer, index, &event["delta"]),
            "message_delta" => answer.progress = Progress::Stopped,
            "message_stop" => answer.progress = Progress::Done,
            _ => {}
        }
    }

    fn tool_results(&self, message: &Value) -> Vec<Prompt> {
        let result = |block: &Value| {
            Prompt::ToolResult(string(&block["tool_use_id"]).into(), text_of(&block["content"]))
        };
        let blocks = if message["role"] == "user" { items(&message["content"]) } else { &[] };
        blocks.iter().filter(|block| block["type"] == "tool_result").map(result).collect()
    }

    fn error_body(&self, _status: u16, kind: &str, message: &str) -> Value {
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }

    fn sample_tool(&self) -> Value {
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        json!({"name": "note", "input_schema": schema})
    }

    fn set_effort(
        &self,
        request: &mut Fields<'_>,
        effort: Effort,
        _: &ModelConfig,
    ) -> serde_json::Result<()> {
        let level =
            if matches!(effort, Effort::None | Effort::Minimal) { Effort::Low } else { effort };
        let set =
            |fields: &mut Fields<'_>| fields.edit("output_config", |it| it.set("effort", level));
        if effort == Effort::None {
            request.set("thinking", json!({"type": "disabled"}))?;
        }
        // A system message may change the effort from there on, and Claude Code sends one.
        let changes_effort = |message: &Value| message["output_config"].get("effort").is_some();
        request.edit_items("messages", changes_effort, set)?;
        set(request)
    }
}

/// Reads a content block, or a streamed piece of one.
fn read_block(answer: &mut Answer, index: u64, block: &Value) {
    answer.text.push_str(string(&block["text"]));
    answer.reasoning.push_str(string(&block["thinking"]));
    if block["type"] == "tool_use" || block["type"] == "input_json_delta" {
        let arguments = match &block["input"] {
            input @ Value::Object(fields) if !fields.is_empty() => &input.to_string(),
            _ => string(&block["partial_json"]),
        };
        answer.add_to_tool_call(index, &block["id"], &block["name"], arguments);
    }
}
