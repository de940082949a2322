//! OpenAI's chat completions, and the many servers that imitate them.

use serde_json::{Value, json};

use super::api::{Api, Preamble, add_cache_breakpoint, items, joined, text_block};
use super::dialect::Dialect;
use super::error::ModelError;
use super::message::{CallIds, EndReason, Reply, ToolCall, Turn, Usage};
use super::stream::{list_in, merge, take};
use crate::tool::ToolSpec;

pub(super) struct Chat;

/// A tool as this API describes it, which trajectories also use.
pub(crate) fn tool_definition(ToolSpec { name, description, parameters, .. }: &ToolSpec) -> Value {
    let function = json!({"name": name, "description": description, "parameters": parameters});
    json!({"type": "function", "function": function})
}

impl Api for Chat {
    fn name(&self) -> &'static str {
        "openai_chat_completions"
    }

    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    /// No limit on output tokens is sent. Servers disagree on the name of that field, and refuse a
    /// value that is too high.
    fn preamble(&self, system: &str, tools: &[ToolSpec], dialect: &Dialect) -> Preamble {
        let mut fields = json!({});
        if !tools.is_empty() {
            fields["tools"] = tools.iter().map(tool_definition).collect();
        }
        if dialect.stream {
            fields["stream_options"] = json!({"include_usage": true});
        }
        let mut content = content(system, dialect);
        if dialect.cache_breakpoints {
            add_cache_breakpoint(&mut content);
        }
        (fields, vec![json!({"role": "system", "content": content})])
    }

    fn messages(&self, turn: &Turn, dialect: &Dialect, breakpoint: bool) -> Vec<Value> {
        let mut messages = turn.reply_messages();
        let mut pictures = Vec::new();
        for (call, result) in turn.calls_and_results() {
            let content = content(&result.to_string(), dialect);
            messages.push(json!({"role": "tool", "tool_call_id": call.id, "content": content}));
            // A tool message takes only text, so pictures follow in a message from the user.
            for picture in &result.pictures {
                pictures.push(text_block(&format!("From {}:", call.id)));
                pictures.push(json!({"type": "image_url", "image_url": {"url": picture.url()}}));
            }
        }
        let from_user = if pictures.is_empty() {
            turn.note.as_deref().map(|note| content(note, dialect))
        } else {
            Some(pictures.into_iter().chain(turn.note.as_deref().map(text_block)).collect())
        };
        if let Some(content) = from_user {
            // An empty reply is not sent, so the last message may be the previous turn's result.
            let follows_tool = messages.last().is_none_or(|last| last["role"] == "tool");
            if dialect.is_mistral && turn.reply.is_some() && follows_tool {
                messages.push(json!({"role": "assistant", "content": "Noted."}));
            }
            messages.push(json!({"role": "user", "content": content}));
        }
        if let Some(last) = messages.last_mut().filter(|_| breakpoint && dialect.is_claude) {
            add_cache_breakpoint(&mut last["content"]);
        }
        messages
    }

    fn add_event(&self, body: &mut Value, mut event: Value) -> bool {
        merge(body, json!({"usage": take(&mut event, "usage")}));
        let Some(mut piece) = event["choices"].get(0).filter(|c| c.is_object()).cloned() else {
            return false;
        };
        let choices = list_in(body, "choices");
        choices.resize(1, json!({"message": {}}));
        add_delta(&mut choices[0]["message"], take(&mut piece, "delta"));
        let end = json!({"finish_reason": piece["finish_reason"], "error": piece["error"]});
        merge(&mut choices[0], end);
        piece["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty())
    }

    fn reply(&self, body: &Value, mut ids: CallIds) -> Result<Reply, ModelError> {
        let choice = &body["choices"][0];
        ModelError::check_inside(choice)?;
        let mut message = choice["message"].clone();
        let refusal = message["refusal"].as_str().unwrap_or_default().to_owned();
        let end = match choice["finish_reason"].as_str() {
            Some(reason @ ("error" | "insufficient_system_resource" | "network_error")) => {
                return Err(ModelError::transient(format!("the reply ended with `{reason}`")));
            }
            // z.ai reports a prompt that is too long as a reply that ends for this reason.
            Some(reason @ "model_context_window_exceeded") => {
                return Err(ModelError::from_status(200, reason));
            }
            Some("length" | "model_length") => EndReason::Truncated,
            Some("content_filter") => EndReason::Refused,
            _ if !refusal.is_empty() => EndReason::Refused,
            _ => EndReason::Complete,
        };
        if !message.is_object() {
            return Err(ModelError::transient("the response has no choices"));
        }
        message["role"] = "assistant".into();
        let mut listed = items(&take(&mut message, "tool_calls")).to_vec();
        listed.retain(|call| call["function"].is_object());
        let calls = listed.iter_mut().map(|call| read_call(call, &mut ids)).collect();
        if !listed.is_empty() {
            message["tool_calls"] = listed.into();
        }
        let text = match &message["content"] {
            Value::String(text) => text.clone(),
            parts => joined(items(parts), "text"),
        } + &refusal;
        let reasoning = message["reasoning_content"].as_str().or(message["reasoning"].as_str());
        let reasoning = reasoning.unwrap_or_default().into();
        let usage = Usage::from_openai(&body["usage"], "prompt_tokens", "completion_tokens");
        Ok(Reply { raw: vec![message], text, reasoning, calls, end, usage })
    }
}

/// Claude gets a list of blocks, because a cache marker goes on a block. It always gets one, so
/// that a message stays the same when the marker moves on.
fn content(text: &str, dialect: &Dialect) -> Value {
    if dialect.is_claude { json!([text_block(text)]) } else { text.into() }
}

fn add_delta(message: &mut Value, mut delta: Value) {
    if !delta.is_object() {
        return;
    }
    for piece in items(&take(&mut delta, "tool_calls")) {
        // Gemini gives its calls no index, or the same one, so a new id also starts a new call.
        let id = piece["id"].as_str().filter(|id| !id.is_empty());
        let calls = list_in(message, "tool_calls");
        let is_named =
            id.is_none() && piece["index"].is_null() && piece["function"]["name"].is_string();
        let started = calls.iter_mut().rfind(|call| {
            !is_named && call["index"] == piece["index"] && id.is_none_or(|id| call["id"] == id)
        });
        match started {
            Some(call) => merge(call, piece.clone()),
            None => calls.push(piece.clone()),
        }
    }
    // OpenRouter sends a block of reasoning in pieces. Its signature, or its encrypted data, ends it.
    for piece in items(&take(&mut delta, "reasoning_details")) {
        let blocks = list_in(message, "reasoning_details");
        let open = blocks.last_mut().filter(|block| {
            let is_sealed =
                !(joined([&**block], "signature") + &joined([&**block], "data")).is_empty();
            !is_sealed && block["type"] == piece["type"] && block["index"] == piece["index"]
        });
        match open {
            Some(block) => merge(block, piece.clone()),
            None => blocks.push(piece.clone()),
        }
    }
    // Mistral mixes lists of blocks, for reasoning, with plain text.
    if message["content"].is_array() || delta["content"].is_array() {
        for content in [&mut message["content"], &mut delta["content"]] {
            if let Some(text) = content.as_str() {
                *content = if text.is_empty() { json!([]) } else { json!([text_block(text)]) };
            }
        }
    }
    merge(message, delta);
}

fn read_call(call: &mut Value, ids: &mut CallIds) -> ToolCall {
    // Only a stream's pieces have an index, and some servers refuse it in a request.
    take(call, "index");
    call["type"] = "function".into();
    let id = ids.ensure(&mut call["id"]);
    ToolCall::from_function(id, &mut call["function"])
}
