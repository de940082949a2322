//! Reads a record as a conversation, in a form that is the same for every wire format.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use drydock_core::transcript::{Exchange, Prompt, read_lines};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::answer::Answer;
use crate::format::{self, FORMATS, Format, Purpose};
use crate::json::{string, text_of};
use crate::record::Call;

/// Reads the record at `path`. A missing file is a record of no calls.
pub fn read_exchanges(path: &Path) -> Result<Vec<Exchange>> {
    let mut exchanges = Vec::new();
    let mut prompts = Vec::new();
    // The record repeats a message whenever it or an earlier one changes, even by a cache marker.
    let mut seen = HashSet::new();
    for call in read_lines::<Call>(path)? {
        let endpoint = call.path.as_deref().and_then(format::endpoint_at);
        if endpoint.is_some_and(|endpoint| endpoint.purpose == Purpose::Count) {
            continue;
        }
        let unseen = numbered_prompts(&call).filter(|numbered| seen.insert(numbered.clone()));
        prompts.extend(unseen.map(|(_, prompt)| prompt));
        let is_answered = call.reply.usage.calls > 0;
        if is_answered || !call.errors.is_empty() {
            let read = if call.reply.streamed { Format::read_stream } else { Format::read_body };
            let format = format::named(&call.format)?;
            let answer =
                if is_answered { read(format, &call.reply.body) } else { Answer::default() };
            exchanges.push(Exchange {
                started_at: call.started_at,
                prompts: std::mem::take(&mut prompts),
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

/// The prompts on one line of the record, each with its message's position in the conversation.
fn numbered_prompts(call: &Call) -> impl Iterator<Item = (usize, Prompt)> {
    let parse = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).unwrap_or_default();
    let settings = call.settings.as_deref().map(parse).unwrap_or_default();
    let system_fields = FORMATS.iter().filter_map(|format| format.system_field);
    let system = system_fields.map(|field| &settings[field]);
    let system: String = system.map(|it| text_of(it.get("parts").unwrap_or(it))).collect();
    let system = (!system.is_empty()).then_some((0, Prompt::System(system)));
    let positions = call.continues.map_or(0, |prefix| prefix.messages)..;
    system.into_iter().chain(positions.zip(&call.messages).flat_map(move |(position, message)| {
        prompts_in(&parse(message)).into_iter().map(move |prompt| (position, prompt))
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
