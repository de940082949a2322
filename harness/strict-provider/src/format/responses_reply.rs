//! Writes a reply of OpenAI's Responses API.

use serde_json::{Value, json};

use super::responses_rules::encrypt;
use super::{Answer, halves, list, string, tools, with};
use crate::Usage;
use crate::prompt::text_tokens;

pub(super) fn body(answer: &Answer) -> Value {
    let request = &answer.request.body;
    let Usage { input, cached, cache_written, output } = answer.usage;
    let reasoning = answer.reply.reasoning.as_deref().map_or(0, text_tokens);
    json!({
        "id": answer.id("resp", 0), "object": "response", "created_at": 1, "status": "completed",
        "model": request["model"], "output": items(answer), "error": null,
        "incomplete_details": null, "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        "usage": {
            "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": cache_written},
            "output_tokens_details": {"reasoning_tokens": reasoning},
        },
    })
}

fn items(answer: &Answer) -> Vec<Value> {
    let mut items = Vec::new();
    if let Some(text) = &answer.reply.reasoning {
        items.push(json!({
            "type": "reasoning", "id": answer.id("rs", 0),
            "summary": [{"type": "summary_text", "text": text}],
            "encrypted_content": encrypt(answer.number, text),
        }));
    }
    if let Some(text) = &answer.reply.text {
        items.push(json!({
            "type": "message", "id": answer.id("msg", 0), "role": "assistant", "status": "completed",
            "content": [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}],
        }));
    }
    let offered = tools::offered(&answer.request.body);
    for (index, call) in answer.reply.calls.iter().enumerate() {
        let (kind, prefix, field) = if call.is_custom {
            ("custom_tool_call", "ctc", "input")
        } else {
            ("function_call", "fc", "arguments")
        };
        let mut item = json!({
            "type": kind, "id": answer.id(prefix, index), "call_id": answer.id("call", index),
            "name": call.name, field: call.input, "status": "completed",
        });
        let tool = offered.iter().find(|tool| tool.name == call.name);
        if let Some(namespace) = tool.and_then(|tool| tool.namespace) {
            item["namespace"] = namespace.into();
        }
        items.push(item);
    }
    items
}

pub(super) fn events(answer: &Answer) -> Vec<Value> {
    let response = body(answer);
    let started = with(&response, json!({"status": "in_progress", "output": [], "usage": null}));
    let mut events = vec![
        event("created", json!({"response": started})),
        event("in_progress", json!({"response": started})),
    ];
    for (index, item) in list(&response["output"]).iter().enumerate() {
        let (empty, steps) = split(item);
        let added = json!({"output_index": index, "item": with(item, empty)});
        events.push(event("output_item.added", added));
        let place = json!({"output_index": index, "item_id": item["id"]});
        events.extend(steps.into_iter().map(|step| with(&place, step)));
        events.push(event("output_item.done", json!({"output_index": index, "item": item})));
    }
    events.push(event("completed", json!({"response": response})));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

fn event(name: &str, fields: Value) -> Value {
    with(&json!({"type": format!("response.{name}")}), fields)
}

/// The fields that differ when the item is added, and the events that complete it.
fn split(item: &Value) -> (Value, Vec<Value>) {
    match string(&item["type"]) {
        "reasoning" => {
            let names = ["reasoning_summary_part", "reasoning_summary_text"];
            let events = part_events(names, &item["summary"][0], &json!({"summary_index": 0}));
            (json!({"summary": [], "encrypted_content": null}), events)
        }
        "message" => {
            let place = json!({"content_index": 0, "logprobs": []});
            let events = part_events(["content_part", "output_text"], &item["content"][0], &place);
            (json!({"content": [], "status": "in_progress"}), events)
        }
        kind => {
            let field = if kind == "function_call" { "arguments" } else { "input" };
            let events = text_events(&format!("{kind}_{field}"), field, string(&item[field]));
            let events = events.iter().map(|event| with(event, json!({"name": item["name"]})));
            (json!({field: "", "status": "in_progress"}), events.collect())
        }
    }
}

fn part_events([part_name, text_name]: [&str; 2], part: &Value, place: &Value) -> Vec<Value> {
    let empty = with(part, json!({"text": ""}));
    let mut events = vec![event(&format!("{part_name}.added"), json!({"part": empty}))];
    events.extend(text_events(text_name, "text", string(&part["text"])));
    events.push(event(&format!("{part_name}.done"), json!({"part": part})));
    events.into_iter().map(|event| with(place, event)).collect()
}

fn text_events(name: &str, field: &str, text: &str) -> Vec<Value> {
    let deltas = halves(text).map(|half| event(&format!("{name}.delta"), json!({"delta": half})));
    deltas.into_iter().chain([event(&format!("{name}.done"), json!({field: text}))]).collect()
}
