//! Reads a record as a conversation, in a form that is the same for every wire format.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use anyhow::Result;
use drydock_core::transcript::{Exchange, Picture, Prompt, lines};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::answer::Answer;
use crate::format::{self, FORMATS, Format, Purpose};
use crate::json::{string, text_of};
use crate::pictures::pictures_in;
use crate::record::Call;

/// Reads the record at `path`. A missing file is a record of no calls.
pub fn read_exchanges(path: &Path) -> Result<Vec<Exchange>> {
    let mut exchanges = Vec::new();
    let mut prompts = Vec::new();
    let mut pictures = Vec::new();
    // The record repeats a message whenever it or an earlier one changes, even by a cache marker.
    let mut seen = HashSet::new();
    let hasher = RandomState::new();
    for (line, call) in (1..).zip(lines::<Call>(path)?) {
        let call = call?;
        let endpoint = call.path.as_deref().and_then(format::endpoint_at);
        if endpoint.is_some_and(|endpoint| endpoint.purpose == Purpose::Count) {
            continue;
        }
        let positions = call.continues.map_or(0, |prefix| prefix.messages)..;
        let messages = Vec::from_iter(positions.zip(call.messages.iter().map(|it| parse(it))));
        let unseen =
            numbered_prompts(&call, &messages).filter(|it| seen.insert(hasher.hash_one(it)));
        prompts.extend(unseen.map(|(_, prompt)| prompt));
        let sent = messages.iter().flat_map(|(position, message)| {
            pictures_in(message).into_iter().map(move |picture| (position, picture))
        });
        for (number, (position, picture)) in sent.enumerate() {
            if seen.insert(hasher.hash_one((position, picture.base64))) {
                pictures.push(Picture { line, number, call_id: picture.call_id.map(String::from) });
            }
        }
        let is_answered = call.reply.usage.calls > 0;
        if is_answered || !call.errors.is_empty() {
            let read = if call.reply.streamed { Format::read_stream } else { Format::read_body };
            let format = format::named(&call.format)?;
            let answer =
                if is_answered { read(format, &call.reply.body) } else { Answer::default() };
            exchanges.push(Exchange {
                line,
                started_at: call.started_at,
                prompts: std::mem::take(&mut prompts),
                pictures: std::mem::take(&mut pictures),
                text: answer.text,
                reasoning: answer.reasoning,
                tool_calls: answer.tool_calls.into_values().collect(),
                usage: call.reply.usage,
                errors: call.errors,
            });
        }
    }
    Ok(exchanges)
}

fn parse(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).unwrap_or_default()
}

/// The prompts on one line of the record, each with its message's position in the conversation.
fn numbered_prompts(
    call: &Call,
    messages: &[(usize, Value)],
) -> impl Iterator<Item = (usize, Prompt)> {
    let settings = call.settings.as_deref().map(parse).unwrap_or_default();
    let system_fields = FORMATS.iter().filter_map(|format| format.system_field);
    let system = system_fields.map(|field| &settings[field]);
    let system: String = system.map(|it| text_of(it.get("parts").unwrap_or(it))).collect();
    let system = (!system.is_empty()).then_some((0, Prompt::System(system)));
    system.into_iter().chain(messages.iter().flat_map(|(position, message)| {
        prompts_in(message).into_iter().map(|prompt| (*position, prompt))
    }))
}

/// The prompts in a message. The model's own messages are skipped, since its answers hold them.
fn prompts_in(message: &Value) -> Vec<Prompt> {
    // Proxies accept one format's messages in another, so every format looks for its tool results.
    let mut prompts = Vec::from_iter(FORMATS.iter().flat_map(|it| it.codec.tool_results(message)));
    // Gemini's messages have parts, and one with no role is the user's.
    let (text, role) = match message.get("parts") {
        Some(parts) => (text_of(parts), message["role"].as_str().unwrap_or("user")),
        None => (text_of(&message["content"]), string(&message["role"])),
    };
    match (message, role) {
        (Value::String(text), _) => prompts.push(Prompt::User(text.clone())),
        (_, "system" | "developer") if !text.is_empty() => prompts.push(Prompt::System(text)),
        (_, "user") if !text.is_empty() => prompts.push(Prompt::User(text)),
        _ => {}
    }
    prompts
}
