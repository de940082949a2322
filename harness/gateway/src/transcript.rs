//! A record read as a conversation, the same whatever its format.

use std::{collections::HashSet, path::Path};

use anyhow::Result;
use serde_json::{Value, value::RawValue};

use super::{
    answer::Answer,
    json::{items, string},
    record::Call,
};
use drydock_core::transcript::{Exchange, Prompt};

/// Reads the record at `path`, which may be absent.
pub fn read_exchanges(path: &Path) -> Result<Vec<Exchange>> {
    let (mut exchanges, mut prompts) = (Vec::new(), Vec::new());
    // A message is recorded again when it or one before it changes, if only by a cache marker.
    let mut seen = HashSet::new();
    for call in drydock_core::transcript::read_lines::<Call>(path)? {
        let placed = placed_prompts(&call).filter(|placed| seen.insert(placed.clone()));
        prompts.extend(placed.map(|(_, prompt)| prompt));
        if call.reply.usage.calls > 0 {
            let read = if call.reply.streamed { Answer::streamed } else { Answer::whole };
            let answer = read(call.format, &call.reply.body);
            exchanges.push(Exchange {
                started_at: call.started_at,
                prompts: std::mem::take(&mut prompts),
                text: answer.text,
                reasoning: answer.reasoning,
                tool_calls: answer.tool_calls.into_values().collect(),
                usage: call.reply.usage,
            });
        }
    }
    Ok(exchanges)
}

/// The prompts on one line of the record, each with its place in the conversation.
fn placed_prompts(call: &Call) -> impl Iterator<Item = (usize, Prompt)> {
    let parse = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).unwrap_or_default();
    let settings = call.settings.as_deref().map(parse).unwrap_or_default();
    let system = text_of(&settings["system"]) + &text_of(&settings["instructions"]);
    let system = (!system.is_empty()).then_some((0, Prompt::System(system)));
    let places = call.continues.map_or(0, |beginning| beginning.messages)..;
    system.into_iter().chain(places.zip(&call.messages).flat_map(move |(place, message)| {
        prompts_in(&parse(message)).into_iter().map(move |prompt| (place, prompt))
    }))
}

/// The prompts in a message. The model's own words are taken from its answers instead.
fn prompts_in(message: &Value) -> Vec<Prompt> {
    let result =
        |id: &Value, output: &Value| Prompt::ToolResult(string(id).into(), text_of(output));
    let content = &message["content"];
    match (message, string(&message["role"])) {
        (Value::String(text), _) => vec![Prompt::User(text.clone())],
        (_, "system" | "developer") => vec![Prompt::System(text_of(content))],
        (_, "tool") => vec![result(&message["tool_call_id"], content)],
        (_, "user") => {
            let results = items(content).iter().filter(|block| block["type"] == "tool_result");
            let results = results.map(|block| result(&block["tool_use_id"], &block["content"]));
            let text = Some(text_of(content)).filter(|text| !text.is_empty());
            results.chain(text.map(Prompt::User)).collect()
        }
        _ if !message["output"].is_null() => vec![result(&message["call_id"], &message["output"])],
        _ => Vec::new(),
    }
}

/// The text of a string or of a list of parts. An image or a file is only named.
fn text_of(content: &Value) -> String {
    let parts = items(content).iter().filter(|part| part["type"] != "tool_result");
    let texts = parts.map(|part| match part["text"].as_str() {
        Some(text) => text.to_owned(),
        None => format!("[{}]", string(&part["type"])),
    });
    content.as_str().map_or_else(|| texts.collect::<Vec<_>>().join("\n"), str::to_owned)
}
