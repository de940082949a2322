//! OpenAI's Responses API. The provider stores nothing, so its reasoning comes back encrypted and
//! is sent again with the rest of the conversation.

use serde_json::{Value, json};

use super::api::{Api, Preamble, items, joined};
use super::dialect::Dialect;
use super::error::ModelError;
use super::message::{CallIds, EndReason, Reply, ToolCall, Turn, Usage};
use super::stream::{list_in, merge, take};
use crate::Output;
use crate::tool::ToolSpec;

pub(super) struct Responses;

impl Api for Responses {
    fn name(&self) -> &'static str {
        "openai_responses"
    }

    fn path(&self) -> &'static str {
        "/responses"
    }

    fn messages_field(&self) -> &'static str {
        "input"
    }

    fn preamble(&self, system: &str, tools: &[ToolSpec], _: &Dialect) -> Preamble {
        let include = ["reasoning.encrypted_content"];
        let mut fields = json!({"instructions": system, "store": false, "include": include});
        if !tools.is_empty() {
            fields["tools"] = tools.iter().map(tool_definition).collect();
        }
        (fields, Vec::new())
    }

    fn messages(&self, turn: &Turn, _: &Dialect, _breakpoint: bool) -> Vec<Value> {
        let mut messages = turn.reply_messages();
        messages.extend(turn.calls_and_results().map(result_item));
        messages.extend(turn.note.iter().map(|note| json!({"role": "user", "content": note})));
        messages
    }

    /// The last event holds the whole response. Some servers leave its output empty, so the
    /// finished items are collected too.
    fn add_event(&self, body: &mut Value, mut event: Value) -> bool {
        match event["type"].as_str().unwrap_or_default() {
            "response.output_item.done" => {
                list_in(body, "output").push(take(&mut event, "item"));
                false
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                if !items(&event["response"]["output"]).is_empty() {
                    take(body, "output");
                }
                if event["response"].is_object() {
                    merge(body, take(&mut event, "response"));
                }
                true
            }
            _ => false,
        }
    }

    fn reply(&self, body: &Value, mut ids: CallIds) -> Result<Reply, ModelError> {
        let status = body["status"].as_str().unwrap_or("completed");
        if !body["output"].is_array() || !matches!(status, "completed" | "incomplete") {
            return Err(ModelError::transient(format!("the response is {status}, with no reply")));
        }
        let output = items(&body["output"]);
        let parts = |kind: &'static str, field: &'static str| {
            let of_kind = output.iter().filter(move |item| item["type"] == kind);
            of_kind.flat_map(move |item| items(&item[field]))
        };
        let refusal = joined(parts("message", "content"), "refusal");
        let text = joined(parts("message", "content"), "text") + &refusal;
        let reasoning =
            joined(parts("reasoning", "summary").chain(parts("reasoning", "content")), "text");
        let end = match body["incomplete_details"]["reason"].as_str() {
            Some("content_filter") => EndReason::Refused,
            _ if !refusal.is_empty() => EndReason::Refused,
            _ if status == "incomplete" => EndReason::Truncated,
            _ => EndReason::Complete,
        };
        let mut raw = items_to_send_back(output);
        let calls = raw.iter_mut().filter(|item| item["type"] == "function_call");
        let calls =
            calls.map(|call| ToolCall::from_function(ids.ensure(&mut call["call_id"]), call));
        let calls = calls.collect();
        let usage = Usage::from_openai(&body["usage"], "input_tokens", "output_tokens");
        Ok(Reply { raw, text, reasoning, calls, end, usage })
    }
}

/// Leaves out what a request may not hold: an empty message, reasoning that nothing follows, and
/// reasoning that is only an id, which the provider would have to look up.
fn items_to_send_back(output: &[Value]) -> Vec<Value> {
    let mut kept = output.to_vec();
    kept.retain(|item| match item["type"].as_str() {
        Some("message") => !joined(items(&item["content"]), "text").trim().is_empty(),
        Some("reasoning") => {
            item["encrypted_content"].is_string() || !items(&item["content"]).is_empty()
        }
        other => other.is_some(),
    });
    while kept.pop_if(|item| item["type"] == "reasoning").is_some() {}
    // An item's id ties it to the reasoning before it, so without that it goes back as a new item.
    if !kept.iter().any(|item| item["type"] == "reasoning") && kept.len() < output.len() {
        kept.iter_mut().for_each(|item| _ = take(item, "id"));
    }
    kept
}

/// `strict` is on unless it is turned off, and would make every optional argument required.
fn tool_definition(ToolSpec { name, description, parameters, .. }: &ToolSpec) -> Value {
    json!({
        "type": "function", "name": name, "description": description, "parameters": parameters,
        "strict": false,
    })
}

fn result_item((call, result): (&ToolCall, &Output)) -> Value {
    let mut output = json!(result.to_string());
    if !result.pictures.is_empty() {
        let text = json!({"type": "input_text", "text": output});
        let pictures = result.pictures.iter();
        let pictures = pictures.map(|one| json!({"type": "input_image", "image_url": one.url()}));
        output = [text].into_iter().chain(pictures).collect();
    }
    json!({"type": "function_call_output", "call_id": call.id, "output": output})
}
