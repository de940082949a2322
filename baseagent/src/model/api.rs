//! The interface to an API format. The defaults are those of OpenAI's two formats.

use serde_json::{Value, json};

use super::Settings;
use super::dialect::Dialect;
use super::error::ModelError;
use super::message::{CallIds, Reply, Turn};
use crate::tool::ToolSpec;

/// A request's fields other than its messages, and the messages that come before any turn.
pub(super) type Preamble = (Value, Vec<Value>);

/// A wire format: how to write a request and read a response.
pub(super) trait Api: Sync {
    /// The format's name in `LLM_API_FORMAT`.
    fn name(&self) -> &'static str;

    /// The names of the variables that hold the base URL and the API key.
    fn variables(&self) -> [&'static str; 2] {
        ["OPENAI_BASE_URL", "OPENAI_API_KEY"]
    }

    /// The URL to which [`Self::path`] and `/models` are added.
    fn root(&self, base: Option<&str>) -> String {
        base.unwrap_or("https://api.openai.com/v1").into()
    }

    fn path(&self) -> &'static str;

    fn headers(&self, key: Option<&str>, _: &Settings) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }

    /// The field of a request that lists its messages.
    fn messages_field(&self) -> &'static str {
        "messages"
    }

    fn preamble(&self, system: &str, tools: &[ToolSpec], dialect: &Dialect) -> Preamble;

    /// The messages of one turn. With `breakpoint`, the provider should cache the prompt up to
    /// here.
    fn messages(&self, turn: &Turn, dialect: &Dialect, breakpoint: bool) -> Vec<Value>;

    /// Adds an event of a stream to `body`, an object that grows into the response as it would be
    /// without streaming. Returns whether the event shows that the reply is whole.
    fn add_event(&self, body: &mut Value, event: Value) -> bool;

    fn reply(&self, body: &Value, ids: CallIds) -> Result<Reply, ModelError>;
}

pub(super) fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Asks Claude to cache the prompt up to the end of `content`, which is a list of blocks.
pub(super) fn add_cache_breakpoint(content: &mut Value) {
    if let Some(last) = content.as_array_mut().and_then(|blocks| blocks.last_mut()) {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
}

/// The items of a list, or none if `value` is anything else.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// One field of each of `blocks`, joined.
pub(super) fn joined<'a>(blocks: impl IntoIterator<Item = &'a Value>, field: &str) -> String {
    blocks.into_iter().filter_map(|block| block[field].as_str()).collect()
}
