//! Reads one call from a record, for a person to inspect. Sealed secrets stay sealed.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use drydock_core::transcript::{CallError, lines};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::format;
use crate::pictures::pictures_in;
use crate::record::{Call, Reply};

/// A call with its whole request, most of which the record has on earlier lines.
#[derive(Serialize)]
pub struct RecordedCall {
    path: String,
    /// The request's body, without the model's name.
    request: BTreeMap<String, Box<RawValue>>,
    /// What the gateway took out of the request, and why.
    removed: Vec<String>,
    reply: Reply,
    errors: Vec<CallError>,
    duration_ms: u64,
}

/// The call on `line` of the record at `path`, counting from 1, if the record has that line.
pub fn read_call(path: &Path, line: usize) -> Result<Option<RecordedCall>> {
    // The first pass finds which lines hold a part of the request, so that no others are kept.
    let outline = |call: Result<Call>| call.map(|it| (it.continues, it.settings.is_some()));
    let outlines = lines(path)?.take(line).map(outline).collect::<Result<Vec<_>>>()?;
    if line == 0 || outlines.len() < line {
        return Ok(None);
    }
    let with_settings = outlines.iter().rposition(|(_, has_settings)| *has_settings);
    // For each line, how many of its own messages the request has.
    let mut used = vec![0; line];
    let mut next = Some((line - 1, usize::MAX));
    while let Some((place, wanted)) = next {
        let prefix = outlines[place].0.filter(|prefix| (1..=place).contains(&prefix.line));
        let inherited = prefix.map_or(0, |prefix| prefix.messages);
        used[place] = wanted.saturating_sub(inherited);
        next = prefix.map(|prefix| (prefix.line - 1, inherited.min(wanted)));
    }

    let mut request = BTreeMap::new();
    let mut messages = Vec::new();
    let mut last = None;
    for (place, call) in lines::<Call>(path)?.take(line).enumerate() {
        let call = call?;
        if let Some(settings) = call.settings.as_deref().filter(|_| with_settings == Some(place)) {
            request = serde_json::from_str(settings.get())?;
        }
        messages.extend(call.messages.iter().take(used[place]).cloned());
        last = Some(call);
    }
    let Call { format, path, removed, reply, errors, duration_ms, .. } =
        last.context("the record was replaced")?;
    let format = format::named(&format)?;
    request.insert(format.conversation_field.to_owned(), to_raw_value(&messages)?);
    let path = path.unwrap_or_else(|| format.path.to_owned());
    Ok(Some(RecordedCall { path, request, removed, reply, errors, duration_ms }))
}

/// The bytes of a [`Picture`](drydock_core::transcript::Picture) in the record at `path`, if it is there.
pub fn read_picture(path: &Path, line: usize, number: usize) -> Result<Option<Vec<u8>>> {
    let Some(place) = line.checked_sub(1) else { return Ok(None) };
    let Some(call) = lines::<Call>(path)?.nth(place).transpose()? else { return Ok(None) };
    let parse = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).unwrap_or_default();
    let messages = Vec::from_iter(call.messages.iter().map(|message| parse(message)));
    let picture = messages.iter().flat_map(pictures_in).nth(number);
    Ok(picture.and_then(|picture| BASE64_STANDARD.decode(picture.base64).ok()))
}
