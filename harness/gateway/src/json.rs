//! Parsing of untrusted JSON, such that no other parser can read it differently.

use std::{cell::Cell, collections::BTreeMap, fmt};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, value::RawValue};

/// A parsed value is many times the size of `0,`, so the size of the text is not bound enough.
const MAX_VALUES: usize = 250_000;
/// How far down [`salvage`] looks for the part at fault. Each level reads the text again.
const SALVAGE_DEPTH: usize = 5;

/// Parses `text`, refusing a key that appears twice in an object: the gateway might check one of
/// the two and the provider obey the other.
pub fn parse(text: &[u8]) -> serde_json::Result<Value> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    let value = Strict { values: &Cell::new(0) }.deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

/// Reads any JSON, with `null` for the parts that [`parse`] refuses, such as one nested too deeply.
///
/// An answer repeats JSON that the agent chose, which must not hide the usage next to it.
pub fn salvage(text: &str) -> Option<Value> {
    parse(text.as_bytes()).ok().or_else(|| {
        // No `RawValue` may hold an object that starts with this key, so it is renamed.
        let text = text.replace("$serde_json::private::RawValue\"", "RawValue\"");
        let whole: &RawValue = serde_json::from_str(&text).ok()?;
        Some(salvage_parts(whole.get(), SALVAGE_DEPTH))
    })
}

fn salvage_parts(text: &str, depth: usize) -> Value {
    let Some(depth) = depth.checked_sub(1) else { return Value::Null };
    let read = |part: &RawValue| {
        parse(part.get().as_bytes()).unwrap_or_else(|_| salvage_parts(part.get(), depth))
    };
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        return fields.into_iter().map(|(key, part)| (key, read(part))).collect();
    }
    let items = serde_json::from_str::<Vec<&RawValue>>(text);
    items.map_or(Value::Null, |items| items.into_iter().map(read).collect())
}

/// The items of an array; nothing for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string; empty for any other value.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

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
