//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::Settings;
use super::api::{Api, Preamble, add_cache_breakpoint, items, joined, text_block};
use super::dialect::Dialect;
use super::error::ModelError;
use super::message::{CallIds, EndReason, Reply, ToolCall, Turn, Usage, is_thinking};
use super::stream::{list_in, merge, take};
use crate::Output;
use crate::tool::ToolSpec;

pub(super) struct Anthropic;

impl Api for Anthropic {
    fn name(&self) -> &'static str {
        "anthropic_messages"
    }

    fn variables(&self) -> [&'static str; 2] {
        ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"]
    }

    fn root(&self, base: Option<&str>) -> String {
        format!("{}/v1", base.unwrap_or("https://api.anthropic.com").trim_end_matches("/v1"))
    }

    fn path(&self) -> &'static str {
        "/messages"
    }

    fn headers(&self, key: Option<&str>, settings: &Settings) -> Vec<(&'static str, String)> {
        let mut headers = vec![("anthropic-version", "2023-06-01".to_owned())];
        headers.extend(key.map(|key| ("x-api-key", key.into())));
        if !settings.betas.is_empty() {
            headers.push(("anthropic-beta", settings.betas.join(",")));
        }
        headers
    }

    fn preamble(&self, system: &str, tools: &[ToolSpec], dialect: &Dialect) -> Preamble {
        let system = [text_block(system)];
        let mut fields = json!({"max_tokens": dialect.max_output_tokens, "system": system});
        if dialect.cache_breakpoints {
            add_cache_breakpoint(&mut fields["system"]);
        }
        if !tools.is_empty() {
            fields["tools"] = tools.iter().map(tool_definition).collect();
        }
        (fields, Vec::new())
    }

    fn messages(&self, turn: &Turn, _: &Dialect, breakpoint: bool) -> Vec<Value> {
        let results = turn.calls_and_results().map(result_block);
        let mut content: Value = results.chain(turn.note.as_deref().map(text_block)).collect();
        if breakpoint {
            add_cache_breakpoint(&mut content);
        }
        let mut messages = turn.reply_messages();
        messages.push(json!({"role": "user", "content": content}));
        messages
    }

    fn add_event(&self, body: &mut Value, mut event: Value) -> bool {
        let mut delta = take(&mut event, "delta");
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => {
                merge(body, json!({"content": [], "usage": event["message"]["usage"]}))
            }
            "content_block_start" => {
                list_in(body, "content").push(take(&mut event, "content_block"))
            }
            "content_block_delta" => {
                let index = event["index"].as_u64().unwrap_or(0) as usize;
                // The delta's other field is named after the field of the block that it continues.
                let is_citation = take(&mut delta, "type") == "citations_delta";
                if let Some(block) =
                    list_in(body, "content").get_mut(index).filter(|_| !is_citation)
                {
                    merge(block, delta);
                }
            }
            "message_delta" => {
                merge(body, json!({"stop_reason": delta["stop_reason"], "usage": event["usage"]}));
            }
            kind => return kind == "message_stop",
        }
        false
    }

    fn reply(&self, body: &Value, mut ids: CallIds) -> Result<Reply, ModelError> {
        if !body["content"].is_array() {
            return Err(ModelError::transient("the response has no content"));
        }
        let mut blocks = items(&body["content"]).to_vec();
        let reasoning = joined(&blocks, "thinking");
        // The API can return an empty text block, or end on thinking, but refuses both in a request.
        blocks.retain(|block| block["text"].as_str().is_none_or(|text| !text.trim().is_empty()));
        while blocks.pop_if(|block| is_thinking(block)).is_some() {}
        let calls = blocks.iter_mut().filter(|block| block["type"] == "tool_use");
        let calls = calls.map(|block| read_call(block, &mut ids)).collect();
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
        let text = joined(&blocks, "text");
        let raw = vec![json!({"role": "assistant", "content": blocks})];
        Ok(Reply { raw, text, reasoning, calls, end, usage })
    }
}

/// Reads a tool call, and leaves `block` as a request may hold it: with an id, and with an object
/// as its input.
fn read_call(block: &mut Value, ids: &mut CallIds) -> ToolCall {
    let arguments = match take(block, "partial_json") {
        Value::String(streamed) if !streamed.is_empty() => streamed,
        _ => block["input"].to_string(),
    };
    block["input"] = Value::Object(serde_json::from_str(&arguments).unwrap_or_default());
    let name = block["name"].as_str().unwrap_or_default().into();
    ToolCall { id: ids.ensure(&mut block["id"]), name, arguments }
}

fn tool_definition(ToolSpec { name, description, parameters, .. }: &ToolSpec) -> Value {
    json!({"name": name, "description": description, "input_schema": parameters})
}

fn result_block((call, result): (&ToolCall, &Output)) -> Value {
    let pictures = result.pictures.iter().map(|picture| {
        let (media_type, data) = (picture.format.to_mime_type(), picture.base64());
        json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
    });
    let content: Value = [text_block(&result.to_string())].into_iter().chain(pictures).collect();
    json!({"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": result.failed})
}
