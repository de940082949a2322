//! OpenAI's responses.

use drydock_core::transcript::Prompt;
use hyper::HeaderMap;
use serde_json::{Value, json};

use super::wire::{Codec, Format};
use crate::answer::{Answer, Progress};
use crate::json::{items, string, text_of};

pub const FORMAT: Format = Format {
    name: "openai_responses",
    description: "OpenAI's responses",
    path: "/responses",
    sdk_adds_v1: false,
    key_header: None,
    conversation_field: "input",
    system_field: Some("instructions"),
    length_fields: &["max_output_tokens"],
    requires_length: false,
    setting_fields: &["max_tool_calls", "text", "include", "truncation"],
    usage_option: None,
    codec: &Responses,
};

/// Codex says in these how its request is laid out.
const CODEX_HEADERS: [&str; 2] =
    ["x-codex-beta-features", "x-openai-internal-codex-responses-lite"];

struct Responses;

impl Codec for Responses {
    /// A stream's last event holds the whole body too, which replaces the pieces read before it.
    fn read_body(&self, answer: &mut Answer, body: &Value) {
        let output = items(&body["output"]);
        if !output.is_empty() {
            (answer.text, answer.reasoning, answer.tool_calls) = Default::default();
        }
        for (index, item) in (0..).zip(output) {
            let parts = items(&item["summary"]).iter().chain(items(&item["content"]));
            let texts = parts.map(|part| string(&part["text"]));
            match string(&item["type"]) {
                "message" => answer.text.extend(texts),
                "reasoning" => answer.reasoning.extend(texts),
                _ => {
                    let arguments = item["arguments"].as_str().unwrap_or(string(&item["input"]));
                    let name = item.get("name").unwrap_or(&item["type"]);
                    answer.add_to_tool_call(index, &item["call_id"], name, arguments);
                }
            }
        }
    }

    fn read_event(&self, answer: &mut Answer, event: &Value) {
        let index = event["output_index"].as_u64().unwrap_or(0);
        let delta = string(&event["delta"]);
        match string(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" => answer.text += delta,
            "reasoning_text.delta" | "reasoning_summary_text.delta" => answer.reasoning += delta,
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                answer.add_to_tool_call(index, &event["item_id"], &Value::Null, delta);
            }
            kind @ ("completed" | "incomplete" | "failed") => {
                answer.progress = Progress::Done;
                answer.failed |= kind == "failed";
                self.read_body(answer, &event["response"]);
            }
            _ => {}
        }
    }

    fn sample_tool(&self) -> Value {
        let parameters = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        json!({"type": "function", "name": "note", "parameters": parameters})
    }

    fn headers(&self, from_agent: &HeaderMap) -> Vec<(&'static str, String)> {
        let header = |name| Some((name, from_agent.get(name)?.to_str().ok()?.to_owned()));
        CODEX_HEADERS.into_iter().filter_map(header).collect()
    }

    fn tool_results(&self, item: &Value) -> Vec<Prompt> {
        let is_message = matches!(string(&item["role"]), "system" | "developer" | "user" | "tool");
        if is_message || item["output"].is_null() {
            return Vec::new();
        }
        vec![Prompt::ToolResult(string(&item["call_id"]).into(), text_of(&item["output"]))]
    }
}
