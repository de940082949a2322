//! Writes a reply of Anthropic's Messages API.

use serde_json::{Value, json};

use super::{Answer, halves, list, string, with};
use crate::Usage;

pub(super) fn body(answer: &Answer) -> Value {
    let Answer { request, reply, .. } = answer;
    let mut content = Vec::new();
    if let Some(thinking) = &reply.reasoning
        && request.body["thinking"]["type"] != "disabled"
    {
        let signature = answer.prompt.sign(thinking);
        content.push(json!({"type": "thinking", "thinking": thinking, "signature": signature}));
    }
    content.extend(reply.text.iter().map(|text| json!({"type": "text", "text": text})));
    for (index, call) in reply.calls.iter().enumerate() {
        let id = answer.id("toolu", index);
        let input: Value = serde_json::from_str(&call.input).unwrap_or_default();
        content.push(json!({"type": "tool_use", "id": id, "name": call.name, "input": input}));
    }
    let Usage { input, cached, cache_written, output } = answer.usage;
    json!({
        "id": answer.id("msg", 0), "type": "message", "role": "assistant",
        "model": request.body["model"], "content": content,
        "stop_reason": if reply.calls.is_empty() { "end_turn" } else { "tool_use" },
        "stop_sequence": null,
        "usage": {
            "input_tokens": input - cached - cache_written,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": cache_written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": cache_written, "ephemeral_1h_input_tokens": 0,
            },
            "output_tokens": output,
        },
    })
}

pub(super) fn events(answer: &Answer) -> Vec<Value> {
    let message = body(answer);
    let usage = with(&message["usage"], json!({"output_tokens": 1}));
    let empty = with(&message, json!({"content": [], "stop_reason": null, "usage": usage}));
    let mut events =
        vec![json!({"type": "message_start", "message": empty}), json!({"type": "ping"})];
    for (index, block) in list(&message["content"]).iter().enumerate() {
        let (start, deltas) = split(block);
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        for delta in deltas {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": null},
        "usage": {"output_tokens": answer.usage.output},
    }));
    events.push(json!({"type": "message_stop"}));
    events
}

/// The block as it starts, and the deltas that complete it.
fn split(block: &Value) -> (Value, Vec<Value>) {
    let deltas = |kind: &str, field: &str, text: &str| {
        halves(text).map(|half| json!({"type": kind, field: half})).to_vec()
    };
    match string(&block["type"]) {
        "thinking" => {
            let mut deltas = deltas("thinking_delta", "thinking", string(&block["thinking"]));
            deltas.push(json!({"type": "signature_delta", "signature": block["signature"]}));
            (with(block, json!({"thinking": "", "signature": ""})), deltas)
        }
        "text" => {
            (with(block, json!({"text": ""})), deltas("text_delta", "text", string(&block["text"])))
        }
        _ => {
            let deltas = deltas("input_json_delta", "partial_json", &block["input"].to_string());
            (with(block, json!({"input": {}})), deltas)
        }
    }
}
