//! Writes a chat completion.

use serde_json::{Value, json};

use super::{Answer, halves, list, string, with};
use crate::prompt::digest;
use crate::{ChatDialect, Usage};

pub(super) fn body(answer: &Answer) -> Value {
    let choice = json!({
        "index": 0, "message": message(answer), "logprobs": null,
        "finish_reason": finish_reason(answer),
    });
    with(&envelope(answer, "chat.completion"), json!({"choices": [choice], "usage": usage(answer)}))
}

pub(super) fn chunks(answer: &Answer) -> Vec<Value> {
    let envelope = envelope(answer, "chat.completion.chunk");
    let chunk = |delta: Value, finish_reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        with(&envelope, json!({"choices": [choice]}))
    };
    let mut chunks: Vec<_> = deltas(answer).into_iter().map(|delta| chunk(delta, None)).collect();
    chunks.push(chunk(json!({}), Some(finish_reason(answer))));
    if answer.request.body["stream_options"]["include_usage"] == true {
        chunks.push(with(&envelope, json!({"choices": [], "usage": usage(answer)})));
    }
    chunks
}

fn envelope(answer: &Answer, object: &str) -> Value {
    let model = &answer.request.body["model"];
    json!({"id": answer.id("chatcmpl", 0), "object": object, "created": 1, "model": model})
}

fn finish_reason(answer: &Answer) -> &'static str {
    if answer.reply.calls.is_empty() { "stop" } else { "tool_calls" }
}

fn usage(answer: &Answer) -> Value {
    let Usage { input, cached, cache_written, output } = answer.usage;
    json!({
        "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output,
        "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": cache_written},
    })
}

fn message(answer: &Answer) -> Value {
    let mut message = json!({"role": "assistant", "content": answer.reply.text});
    let mut calls = Vec::new();
    for (index, call) in answer.reply.calls.iter().enumerate() {
        let id = answer.id("call", index);
        let function = json!({"name": call.name, "arguments": call.input});
        calls.push(json!({"id": id, "type": "function", "function": function}));
        if answer.dialect == ChatDialect::Gemini && index == 0 {
            calls[0]["extra_content"] = json!({"google": {"thought_signature": digest(id)}});
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    match (answer.dialect, &answer.reply.reasoning) {
        (ChatDialect::Common | ChatDialect::DeepSeek, Some(text)) => {
            message["reasoning_content"] = json!(text);
        }
        (ChatDialect::OpenRouterClaude, Some(text)) => {
            message["reasoning"] = json!(text);
            message["reasoning_details"] = json!([{
                "type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0,
                "text": text, "signature": answer.prompt.sign(text),
            }]);
        }
        _ => {}
    }
    message
}

fn deltas(answer: &Answer) -> Vec<Value> {
    let message = message(answer);
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    for detail in list(&message["reasoning_details"]) {
        let head = json!({"type": detail["type"], "format": detail["format"], "index": 0});
        let texts = halves(string(&detail["text"])).map(|half| json!({"text": half}));
        for fields in texts.into_iter().chain([json!({"signature": detail["signature"]})]) {
            deltas.push(json!({"reasoning_details": [with(&head, fields)]}));
        }
    }
    for field in ["reasoning", "reasoning_content", "content"] {
        if let Some(text) = message[field].as_str() {
            deltas.extend(halves(text).map(|half| json!({field: half})));
        }
    }
    for (index, call) in list(&message["tool_calls"]).iter().enumerate() {
        // Gemini sends each call whole, and with no index.
        if answer.dialect == ChatDialect::Gemini {
            deltas.push(json!({"tool_calls": [call]}));
            continue;
        }
        let function = with(&call["function"], json!({"arguments": ""}));
        let start = with(call, json!({"index": index, "function": function}));
        deltas.push(json!({"tool_calls": [start]}));
        for half in halves(string(&call["function"]["arguments"])) {
            deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]}));
        }
    }
    deltas
}
