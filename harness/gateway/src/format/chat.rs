//! OpenAI's chat completions, which most other providers and local servers also speak.

use drydock_core::transcript::Prompt;
use drydock_core::{Effort, KnownProvider, ModelConfig};
use serde_json::Value;

use super::wire::{Codec, Format};
use crate::answer::{Answer, Progress};
use crate::fields::Fields;
use crate::json::{items, string, text_of};

pub const FORMAT: Format = Format {
    name: "openai_chat_completions",
    description: "OpenAI's chat completions",
    path: "/chat/completions",
    other_paths: &[],
    added_version: None,
    key_header: None,
    beta_header: None,
    fixed_headers: &[],
    passed_headers: &[],
    camel_case: false,
    settings_field: None,
    conversation_field: "messages",
    system_field: None,
    length_fields: &["max_tokens", "max_completion_tokens"],
    requires_length: false,
    usage_option: Some(("stream_options", "include_usage")),
    codec: &Chat,
};

struct Chat;

/// The fields by which one server or another is told how long to reason.
const THINKING_SETTINGS: [&str; 5] =
    ["reasoning_effort", "thinking", "enable_thinking", "thinking_budget", "thinking_token_budget"];

impl Codec for Chat {
    fn read_body(&self, answer: &mut Answer, body: &Value) {
        read_message(answer, &body["choices"][0]["message"]);
        answer.failed |= items(&body["choices"]).iter().any(has_failed);
    }

    fn read_event(&self, answer: &mut Answer, event: &Value) {
        for choice in items(&event["choices"]) {
            answer.failed |= has_failed(choice);
            if choice["index"].as_u64().unwrap_or(0) == 0 {
                read_message(answer, &choice["delta"]);
            }
            if !string(&choice["finish_reason"]).is_empty() {
                answer.progress = answer.progress.max(Progress::Stopped);
            }
        }
    }

    fn is_usage_event(&self, event: &Value) -> bool {
        event["usage"].is_object() && items(&event["choices"]).is_empty()
    }

    fn set_effort(
        &self,
        request: &mut Fields<'_>,
        effort: Effort,
        model: &ModelConfig,
    ) -> serde_json::Result<()> {
        // Gemini refuses an effort beside its own setting for thinking, which is in this field.
        request.remove("extra_body");
        let remove_settings = |fields: &mut Fields<'_>| {
            fields.retain(|name| !THINKING_SETTINGS.contains(&name));
            Ok(())
        };
        remove_settings(request)?;
        if request.has("chat_template_kwargs") {
            request.edit("chat_template_kwargs", remove_settings)?;
        }
        let is_openrouter = model.known_provider() == Some(KnownProvider::OpenRouter);
        if is_openrouter || request.has("reasoning") {
            request.edit("reasoning", |reasoning| {
                reasoning.remove("max_tokens");
                reasoning.remove("enabled");
                reasoning.set("effort", effort)
            })?;
        }
        if is_openrouter { Ok(()) } else { request.set("reasoning_effort", effort) }
    }

    fn tool_results(&self, message: &Value) -> Vec<Prompt> {
        if message["role"] != "tool" {
            return Vec::new();
        }
        let id = string(&message["tool_call_id"]);
        vec![Prompt::ToolResult(id.into(), text_of(&message["content"]))]
    }
}

/// Whether the provider gave up on an answer. OpenRouter and DeepSeek say so in the choice.
fn has_failed(choice: &Value) -> bool {
    !choice["error"].is_null()
        || matches!(string(&choice["finish_reason"]), "error" | "insufficient_system_resource")
}

/// Reads a message, or a streamed piece of one.
fn read_message(answer: &mut Answer, message: &Value) {
    answer.text.push_str(string(&message["content"]));
    let reasoning = message["reasoning_content"].as_str().or(message["reasoning"].as_str());
    answer.reasoning.push_str(reasoning.unwrap_or_default());
    for (position, call) in (0..).zip(items(&message["tool_calls"])) {
        let index = call["index"].as_u64().unwrap_or(position);
        let arguments = string(&call["function"]["arguments"]);
        answer.add_to_tool_call(index, &call["id"], &call["function"]["name"], arguments);
    }
}
