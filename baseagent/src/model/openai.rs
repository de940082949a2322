//! OpenAI's chat completions, and the many servers that imitate them.

use serde_json::{Value, json};

use super::api::{Api, Preamble, Settings};
use super::error::ModelError;
use super::message::{CallIds, EndReason, Reply, ToolCall, Turn, Usage};
use crate::tool::ToolSpec;

pub(super) struct OpenAi;

/// A tool as this API describes it, which trajectories also use.
pub(crate) fn tool_definition(ToolSpec { name, description, parameters, .. }: &ToolSpec) -> Value {
    let function = json!({"name": name, "description": description, "parameters": parameters});
    json!({"type": "function", "function": function})
}

impl Api for OpenAi {
    fn variables(&self) -> [&'static str; 2] {
        ["OPENAI_BASE_URL", "OPENAI_API_KEY"]
    }

    fn url(&self, base: Option<&str>) -> String {
        format!("{}/chat/completions", base.unwrap_or("https://api.openai.com/v1"))
    }

    fn headers(&self, key: Option<&str>, _: &Settings) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }

    /// No limit on output tokens is sent. Servers disagree on the name of that field, and refuse a
    /// value that is too high.
    fn preamble(&self, system: &str, tools: &[ToolSpec], _: &Settings) -> Preamble {
        let tools: Vec<_> = tools.iter().map(tool_definition).collect();
        let fields = if tools.is_empty() { json!({}) } else { json!({"tools": tools}) };
        (fields, vec![json!({"role": "system", "content": system})])
    }

    fn messages(&self, turn: &Turn, _breakpoint: bool) -> Vec<Value> {
        let mut messages = Vec::from_iter(turn.assistant_message());
        let mut pictures = Vec::new();
        for (call, result) in turn.calls_and_results() {
            let content = result.to_string();
            messages.push(json!({"role": "tool", "tool_call_id": call.id, "content": content}));
            // A tool message takes only text, so pictures follow in a message from the user.
            for picture in &result.pictures {
                let (media_type, data) = (picture.format.to_mime_type(), picture.base64());
                let url = format!("data:{media_type};base64,{data}");
                pictures.push(json!({"type": "text", "text": format!("From {}:", call.id)}));
                pictures.push(json!({"type": "image_url", "image_url": {"url": url}}));
            }
        }
        if !pictures.is_empty() {
            messages.push(json!({"role": "user", "content": pictures}));
        }
        messages.extend(turn.note.iter().map(|note| json!({"role": "user", "content": note})));
        messages
    }

    fn reply(&self, body: &Value, mut ids: CallIds) -> Result<Reply, ModelError> {
        let choice = &body["choices"][0];
        if !choice["error"].is_null() {
            return Err(ModelError::inside_success(&choice["error"]));
        }
        let refused = choice["message"]["refusal"].as_str().is_some_and(|text| !text.is_empty());
        let end = match choice["finish_reason"].as_str() {
            Some(reason @ ("error" | "insufficient_system_resource")) => {
                return Err(ModelError::transient(format!("the reply ended with `{reason}`")));
            }
            Some("length") => EndReason::Truncated,
            Some("content_filter") => EndReason::Refused,
            _ if refused => EndReason::Refused,
            _ => EndReason::Complete,
        };
        let Some(mut message) = choice["message"].as_object().cloned() else {
            return Err(ModelError::transient("the response has no choices"));
        };
        message.insert("role".into(), "assistant".into());
        let mut calls = Vec::new();
        if let Some(Value::Array(listed)) = message.get_mut("tool_calls") {
            listed.retain(|call| call["function"].is_object());
            calls.extend(listed.iter_mut().map(|call| read_call(call, &mut ids)));
        }
        if calls.is_empty() {
            message.remove("tool_calls");
        }
        let raw = Value::Object(message);
        let usage = &body["usage"];
        let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
        let usage = Usage {
            input: usage["prompt_tokens"].as_u64().unwrap_or(0),
            cached: cached.or(usage["prompt_cache_hit_tokens"].as_u64()).unwrap_or(0),
            output: usage["completion_tokens"].as_u64().unwrap_or(0),
            cost_usd: usage["cost"].as_f64(),
        };
        let text = match &raw["content"] {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            content => content.as_str().or(raw["refusal"].as_str()).unwrap_or_default().into(),
        };
        let reasoning = raw["reasoning_content"].as_str().or(raw["reasoning"].as_str());
        Ok(Reply { text, reasoning: reasoning.unwrap_or_default().into(), raw, calls, end, usage })
    }
}

/// Reads a tool call. It also repairs `call` in place, because the call goes back in the next
/// request and a server refuses a missing id or arguments that are not a JSON object.
fn read_call(call: &mut Value, ids: &mut CallIds) -> ToolCall {
    let id = ids.ensure(call);
    call["type"] = "function".into();
    let function = &mut call["function"];
    let arguments = match &function["arguments"] {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let is_object = serde_json::from_str(&arguments).is_ok_and(|value: Value| value.is_object());
    function["arguments"] = if is_object { arguments.as_str() } else { "{}" }.into();
    ToolCall { id, name: function["name"].as_str().unwrap_or_default().into(), arguments }
}
