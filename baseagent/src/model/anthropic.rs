//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::api::{Api, Preamble, Settings};
use super::error::ModelError;
use super::message::{CallIds, EndReason, Reply, ToolCall, Turn, Usage};
use crate::Output;
use crate::tool::ToolSpec;

pub(super) struct Anthropic;

impl Api for Anthropic {
    fn variables(&self) -> [&'static str; 2] {
        ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"]
    }

    fn url(&self, base: Option<&str>) -> String {
        let root = base.map_or("https://api.anthropic.com", |base| base.trim_end_matches("/v1"));
        format!("{root}/v1/messages")
    }

    fn headers(&self, key: Option<&str>, settings: &Settings) -> Vec<(&'static str, String)> {
        let mut headers = vec![("anthropic-version", "2023-06-01".to_owned())];
        headers.extend(key.map(|key| ("x-api-key", key.into())));
        if !settings.betas.is_empty() {
            headers.push(("anthropic-beta", settings.betas.join(",")));
        }
        headers
    }

    fn preamble(&self, system: &str, tools: &[ToolSpec], settings: &Settings) -> Preamble {
        let mut system = vec![text_block(system)];
        add_cache_breakpoint(&mut system, settings.cache_breakpoints);
        let mut fields = json!({"max_tokens": settings.max_output_tokens, "system": system});
        if !tools.is_empty() {
            fields["tools"] = tools.iter().map(tool_definition).collect();
        }
        (fields, Vec::new())
    }

    fn messages(&self, turn: &Turn, breakpoint: bool) -> Vec<Value> {
        let mut content: Vec<_> = turn.calls_and_results().map(result_block).collect();
        content.extend(turn.note.as_deref().map(text_block));
        add_cache_breakpoint(&mut content, breakpoint);
        let user = json!({"role": "user", "content": content});
        turn.assistant_message().into_iter().chain([user]).collect()
    }

    fn reply(&self, body: &Value, mut ids: CallIds) -> Result<Reply, ModelError> {
        let Some(mut blocks) = body["content"].as_array().cloned() else {
            return Err(ModelError::transient("the response has no content"));
        };
        // The API can return an empty text block, but refuses a request that contains one.
        let blank = |block: &Value| block["text"].as_str().is_some_and(|t| t.trim().is_empty());
        blocks.retain(|block| !blank(block));
        let mut calls = Vec::new();
        for block in blocks.iter_mut().filter(|block| block["type"] == "tool_use") {
            let id = ids.ensure(block);
            let arguments = block["input"].to_string();
            if !block["input"].is_object() {
                block["input"] = json!({});
            }
            let name = block["name"].as_str().unwrap_or_default().into();
            calls.push(ToolCall { id, name, arguments });
        }
        let end = match body["stop_reason"].as_str() {
            Some("max_tokens" | "model_context_window_exceeded" | "pause_turn") => {
                EndReason::Truncated
            }
            Some("refusal") => EndReason::Refused,
            _ => EndReason::Complete,
        };
        let count = |name: &str| body["usage"][name].as_u64().unwrap_or(0);
        let cached = count("cache_read_input_tokens");
        let fresh = count("input_tokens").saturating_add(count("cache_creation_input_tokens"));
        let input = fresh.saturating_add(cached);
        let output = count("output_tokens");
        let usage = Usage { input, cached, output, cost_usd: body["usage"]["cost"].as_f64() };
        let joined = |key: &str| blocks.iter().filter_map(|block| block[key].as_str()).collect();
        let raw = json!({"role": "assistant", "content": blocks});
        Ok(Reply { raw, text: joined("text"), reasoning: joined("thinking"), calls, end, usage })
    }
}

fn tool_definition(ToolSpec { name, description, parameters, .. }: &ToolSpec) -> Value {
    json!({"name": name, "description": description, "input_schema": parameters})
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn result_block((call, result): (&ToolCall, &Output)) -> Value {
    let pictures = result.pictures.iter().map(|picture| {
        let (media_type, data) = (picture.format.to_mime_type(), picture.base64());
        json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
    });
    let content: Value = [text_block(&result.to_string())].into_iter().chain(pictures).collect();
    json!({"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": result.failed})
}

/// Asks the provider to cache the prompt up to the end of `blocks`.
fn add_cache_breakpoint(blocks: &mut [Value], enabled: bool) {
    if enabled && let Some(last) = blocks.last_mut() {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
}
