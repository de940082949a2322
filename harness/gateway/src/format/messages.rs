//! Anthropic's messages.

use drydock_core::transcript::Prompt;
use hyper::HeaderMap;
use serde_json::{Value, json};

use super::wire::{Codec, Format, without_date};
use crate::answer::{Answer, Progress};
use crate::json::{items, string, text_of};

pub const FORMAT: Format = Format {
    name: "anthropic_messages",
    description: "Anthropic's messages",
    path: "/messages",
    sdk_adds_v1: true,
    key_header: Some("x-api-key"),
    conversation_field: "messages",
    system_field: Some("system"),
    length_fields: &["max_tokens"],
    requires_length: true,
    setting_fields: &["output_config", "output_format", "stop_sequences", "thinking"],
    usage_option: None,
    codec: &Messages,
};

/// Anthropic's SDKs send this header with every request.
pub const VERSION_HEADER: &str = "anthropic-version";

/// The values of `anthropic-beta` that are forwarded, without their dates. None of them changes
/// the price, or what the model can reach.
#[rustfmt::skip]
const BETAS: &[&str] = &[
    "prompt-caching", "interleaved-thinking", "fine-grained-tool-streaming", "effort",
    "token-efficient-tools", "structured-outputs", "output-128k", "computer-use",
    "claude-code", "context-management", "per-turn-control", "mid-conversation-tool-changes",
    "thinking-token-count", "advanced-tool-use", "thinking-display-updates",
    "thinking-binding-controls",
];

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

    fn error_body(&self, kind: &str, message: &str) -> Value {
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }

    fn sample_tool(&self) -> Value {
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        json!({"name": "note", "input_schema": schema})
    }

    fn headers(&self, from_agent: &HeaderMap) -> Vec<(&'static str, String)> {
        let lists = from_agent.get_all("anthropic-beta").iter().flat_map(|list| list.to_str());
        let betas = lists.flat_map(|list| list.split(',')).map(str::trim);
        let betas: Vec<_> = betas.filter(|beta| BETAS.contains(&without_date(beta))).collect();
        let mut headers = vec![(VERSION_HEADER, "2023-06-01".to_owned())];
        if !betas.is_empty() {
            headers.push(("anthropic-beta", betas.join(",")));
        }
        headers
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
