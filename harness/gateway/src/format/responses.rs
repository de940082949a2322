//! OpenAI's responses.

use drydock_core::transcript::Prompt;
use drydock_core::{Effort, ModelConfig};
use serde_json::{Value, json};

use super::wire::{Codec, Format, Purpose};
use crate::answer::{Answer, Progress};
use crate::fields::Fields;
use crate::json::{items, string, text_of};

pub const FORMAT: Format = Format {
    name: "openai_responses",
    description: "OpenAI's responses",
    path: "/responses",
    other_paths: &[
        ("/responses/compact", Purpose::Compact),
        ("/responses/input_tokens", Purpose::Count),
    ],
    added_version: None,
    key_header: None,
    beta_header: Some("openai-beta"),
    fixed_headers: &[],
    // Codex says in these how its request is laid out.
    passed_headers: &["x-codex-beta-features", "x-openai-internal-codex-responses-lite"],
    camel_case: false,
    settings_field: None,
    conversation_field: "input",
    system_field: Some("instructions"),
    length_fields: &["max_output_tokens"],
    requires_length: false,
    usage_option: None,
    codec: &Responses,
};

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
                // A compacted conversation repeats the user's messages.
                "message" if item["role"] == "user" => {}
                "compaction" => answer.text += "[compaction]",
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

    fn set_effort(
        &self,
        request: &mut Fields<'_>,
        effort: Effort,
        _: &ModelConfig,
    ) -> serde_json::Result<()> {
        let set = |fields: &mut Fields<'_>| {
            fields.edit("reasoning", |reasoning| {
                reasoning.remove("mode");
                reasoning.set("effort", effort)
            })
        };
        // An item of the conversation may change the effort from there on.
        let changes_effort = |item: &Value| item["reasoning"].get("effort").is_some();
        request.edit_items("input", changes_effort, set)?;
        set(request)
    }

    fn tool_results(&self, item: &Value) -> Vec<Prompt> {
        let is_message = matches!(string(&item["role"]), "system" | "developer" | "user" | "tool");
        if is_message || item["output"].is_null() {
            return Vec::new();
        }
        vec![Prompt::ToolResult(string(&item["call_id"]).into(), text_of(&item["output"]))]
    }
}
