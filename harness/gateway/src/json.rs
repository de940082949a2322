//! Parses untrusted JSON, and refuses what another parser could read differently.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// Limits memory. A parsed value is many times the size of `0,`, so the text's size is not enough.
const MAX_VALUES: usize = 250_000;
/// How deep [`parse_lenient`] looks for the part that fails. Each level reads the text again.
const LENIENT_DEPTH: usize = 5;

/// Parses `text`. A key that appears twice in an object is an error, since the gateway might check
/// one of the two values and the provider obey the other.
pub fn parse(text: &[u8]) -> serde_json::Result<Value> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    let value = Strict { values: &Cell::new(0) }.deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

/// Reads any JSON, with `null` for the parts that [`parse`] refuses, such as one nested too deeply.
///
/// An answer may repeat JSON that the agent chose, such as a tool's schema. If that made the whole
/// answer unreadable, the agent could hide its usage.
pub(crate) fn parse_lenient(text: &str) -> Option<Value> {
    parse(text.as_bytes()).ok().or_else(|| {
        // serde_json reserves this key, and cannot read a `RawValue` that starts with it.
        let text = text.replace("$serde_json::private::RawValue\"", "RawValue\"");
        let whole: &RawValue = serde_json::from_str(&text).ok()?;
        Some(parse_parts(whole.get(), LENIENT_DEPTH))
    })
}

fn parse_parts(text: &str, depth: usize) -> Value {
    let Some(depth) = depth.checked_sub(1) else { return Value::Null };
    let read = |part: &RawValue| {
        parse(part.get().as_bytes()).unwrap_or_else(|_| parse_parts(part.get(), depth))
    };
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        return fields.into_iter().map(|(key, part)| (key, read(part))).collect();
    }
    let items = serde_json::from_str::<Vec<&RawValue>>(text);
    items.map_or(Value::Null, |items| items.into_iter().map(read).collect())
}

/// The items of an array; nothing for any other value.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string; empty for any other value.
pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `name` as Google writes it: `top_p` gives `topP`.
pub(crate) fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}

/// The text of a message's content, which is a string or a list of parts. A part with no text is
/// shown as its type, such as `[image]`. Tool results are left out.
pub(crate) fn text_of(content: &Value) -> String {
    let is_result = |part: &&Value| {
        let keys = ["functionResponse", "function_response"];
        part["type"] == "tool_result" || keys.iter().any(|key| part[key].is_object())
    };
    let parts = items(content).iter().filter(|part| !is_result(part));
    let texts = parts.map(|part| match part["text"].as_str() {
        Some(text) => text.to_owned(),
        None => format!("[{}]", part["type"].as_str().unwrap_or("file")),
    });
    content.as_str().map_or_else(|| texts.collect::<Vec<_>>().join("\n"), str::to_owned)
}

/// Builds a [`Value`], while it counts values and looks for repeated keys.
#[derive(Clone, Copy)]
struct Strict<'a> {
    values: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            return Err(Error::custom(format!("more than {MAX_VALUES} values")));
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| array.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = object.next_key::<String>()? {
            if fields.contains_key(&key) {
                return Err(Error::custom(format!("the key `{key}` appears twice")));
            }
            fields.insert(key, object.next_value_seed(self)?);
        }
        Ok(fields.into())
    }
}
