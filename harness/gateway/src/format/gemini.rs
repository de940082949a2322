//! Google's own API for Gemini.

use drydock_core::transcript::Prompt;
use drydock_core::{Effort, ModelConfig};
use serde_json::{Value, json};

use super::wire::{Codec, Format, Purpose};
use crate::answer::{Answer, Progress};
use crate::fields::Fields;
use crate::json::{items, string};

pub const FORMAT: Format = Format {
    name: "google_generate_content",
    description: "Google's own API for Gemini",
    path: "/models/{model}:generateContent",
    other_paths: &[
        ("/models/{model}:streamGenerateContent", Purpose::Stream),
        ("/models/{model}:countTokens", Purpose::Count),
    ],
    added_version: Some("/v1beta"),
    key_header: Some(KEY_HEADER),
    beta_header: None,
    fixed_headers: &[],
    passed_headers: &[],
    camel_case: true,
    settings_field: Some("generationConfig"),
    conversation_field: "contents",
    system_field: Some("systemInstruction"),
    length_fields: &["maxOutputTokens", "max_output_tokens"],
    requires_length: false,
    usage_option: None,
    codec: &Gemini,
};

pub const KEY_HEADER: &str = "x-goog-api-key";

struct Gemini;

impl Codec for Gemini {
    fn read_body(&self, answer: &mut Answer, body: &Value) {
        self.read_event(answer, body);
    }

    /// An event has the shape of a whole body. No event marks the end of the stream.
    fn read_event(&self, answer: &mut Answer, event: &Value) {
        let mut has_stopped = !event["promptFeedback"]["blockReason"].is_null();
        for candidate in items(&event["candidates"]) {
            has_stopped |= !string(&candidate["finishReason"]).is_empty();
            if candidate["index"].as_u64().unwrap_or(0) == 0 {
                items(&candidate["content"]["parts"])
                    .iter()
                    .for_each(|part| read_part(answer, part));
            }
        }
        if has_stopped {
            answer.progress = answer.progress.max(Progress::Stopped);
        }
    }

    fn tool_results(&self, message: &Value) -> Vec<Prompt> {
        let result = |part: &Value| {
            let result = part.get("functionResponse").or(part.get("function_response"))?;
            Some(Prompt::ToolResult(string(call_id(result)).into(), result["response"].to_string()))
        };
        items(&message["parts"]).iter().filter_map(result).collect()
    }

    fn error_body(&self, status: u16, kind: &str, message: &str) -> Value {
        json!({"error": {"code": status, "status": kind.to_uppercase(), "message": message}})
    }

    /// Google's SDKs read nothing but `data` lines.
    fn error_event(&self, body: &str) -> String {
        format!("data: {body}\n\n")
    }

    fn user_message(&self, text: &str) -> Value {
        json!({"role": "user", "parts": [{"text": text}]})
    }

    fn sample_tool(&self) -> Value {
        let parameters = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        json!({"functionDeclarations": [{"name": "note", "parameters": parameters}]})
    }

    fn set_effort(
        &self,
        request: &mut Fields<'_>,
        effort: Effort,
        model: &ModelConfig,
    ) -> serde_json::Result<()> {
        // Gemini 2.5 takes a number of tokens, and later models a level.
        let (key, value) = match (effort, model.name.contains("gemini-2.5")) {
            (Effort::None, _) => ("thinkingBudget", json!(0)),
            (Effort::Minimal | Effort::Low, true) => ("thinkingBudget", json!(1024)),
            (Effort::Medium, true) => ("thinkingBudget", json!(8192)),
            (_, true) => ("thinkingBudget", json!(24_576)),
            (Effort::Max, false) => ("thinkingLevel", json!("XHIGH")),
            (level, false) => ("thinkingLevel", json!(level.to_string().to_uppercase())),
        };
        request.edit("generationConfig", |settings| {
            settings.use_camel_case()?;
            settings.edit("thinkingConfig", |thinking| {
                thinking.use_camel_case()?;
                thinking.remove("thinkingBudget");
                thinking.remove("thinkingLevel");
                thinking.set(key, value)
            })
        })
    }
}

fn read_part(answer: &mut Answer, part: &Value) {
    let written = if part["thought"] == true { &mut answer.reasoning } else { &mut answer.text };
    written.push_str(string(&part["text"]));
    if let call @ Value::Object(_) = &part["functionCall"] {
        let arguments = call.get("args").map(Value::to_string).unwrap_or_default();
        let index = answer.tool_calls.len() as u64;
        answer.add_to_tool_call(index, call_id(call), &call["name"], &arguments);
    }
}

/// What ties a result to its call. Older models give a call no id.
fn call_id(call: &Value) -> &Value {
    call.get("id").unwrap_or(&call["name"])
}
