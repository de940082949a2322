//! Puts a streamed reply together from its server-sent events.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use sse_stream::SseStream;

use super::api::Api;
use super::error::ModelError;

/// The fields whose text arrives in pieces. Any other text, such as an id, arrives whole and may be
/// repeated.
const TEXT_FIELDS: &[&str] = &[
    "arguments",
    "content",
    "partial_json",
    "reasoning",
    "reasoning_content",
    "refusal",
    "summary",
    "text",
    "thinking",
];

/// Returns the response as it would be without streaming. A stream that stops early is an error,
/// however much of the reply it holds.
pub(super) async fn assemble(api: &dyn Api, text: String) -> Result<Value, ModelError> {
    let start = format!("{text:.200}");
    // Some servers leave out the blank line after the last event.
    let bytes = Ok::<_, Infallible>(Bytes::from(text + "\n\n"));
    let mut events = SseStream::from_bytes_stream(stream::iter([bytes]));
    let mut body = json!({});
    let mut is_whole = false;
    while let Some(Ok(event)) = events.next().await {
        let data = event.data.unwrap_or_default();
        if data.trim() == "[DONE]" {
            is_whole = true;
        } else if !data.trim().is_empty() {
            let unreadable =
                |_| ModelError::transient(format!("an event is not JSON: {data:.200}"));
            let event = serde_json::from_str(&data).map_err(unreadable)?;
            ModelError::check_inside(&event)?;
            is_whole |= api.add_event(&mut body, event);
        }
    }
    if !is_whole {
        return Err(ModelError::transient(format!("not JSON, and not a whole stream: {start}")));
    }
    Ok(body)
}

/// Adds a piece of a value to what came before it. Lists and the text of [`TEXT_FIELDS`] grow,
/// and anything else is replaced, unless the piece is null or empty.
pub(super) fn merge(whole: &mut Value, piece: Value) {
    match (whole, piece) {
        (Value::Object(whole), Value::Object(piece)) => {
            for (field, value) in piece {
                let is_text = TEXT_FIELDS.contains(&field.as_str());
                match (whole.entry(field).or_insert(Value::Null), value) {
                    (Value::String(text), Value::String(more)) if is_text => *text += &more,
                    (Value::String(_), Value::String(more)) if more.is_empty() => {}
                    (whole, piece) => merge(whole, piece),
                }
            }
        }
        (Value::Array(blocks), Value::Array(pieces)) => {
            for piece in pieces {
                let is_prose = piece["type"] == "text" || piece["type"] == "thinking";
                match blocks.last_mut() {
                    Some(last) if is_prose && last["type"] == piece["type"] => merge(last, piece),
                    _ => blocks.push(piece),
                }
            }
        }
        (_, Value::Null) => {}
        (whole, piece) => *whole = piece,
    }
}

/// The list in a field of `object`. It is made if the field holds anything else.
pub(super) fn list_in<'a>(object: &'a mut Value, field: &str) -> &'a mut Vec<Value> {
    if !object[field].is_array() {
        merge(object, json!({field: []}));
    }
    object[field].as_array_mut().expect("the field was just made a list")
}

/// Takes a field out of `object`, or gives null.
pub(super) fn take(object: &mut Value, field: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
}

#[cfg(test)]
mod tests;
