//! Checks an agent's request before it goes to the provider.
//!
//! Providers keep adding ways to reach the web, another model or a more expensive tier. So the
//! gateway lists the fields and tools that are allowed, and refuses all others. The lists here
//! apply to every wire format, and each [`Format`] adds its own fields to them.

use std::collections::BTreeMap;

use bytes::Bytes;
use drydock_core::Usage;
use hyper::HeaderMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::format::{FORMATS, Format, without_date};
use crate::json::{self, items};

/// Settings that are forwarded unchecked: those that formats share, and those that compatible
/// servers add.
#[rustfmt::skip]
const SETTING_FIELDS: &[&str] = &[
    // Tools and the shape of the output.
    "tool_choice", "parallel_tool_calls", "verbosity", "grammar", "json_schema", "stream",
    "stream_options", "usage", "logprobs", "top_logprobs",
    // Sampling.
    "n", "temperature", "top_p", "top_k", "top_a", "min_p", "typical_p", "seed", "stop",
    "logit_bias", "frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty",
    // Reasoning.
    "reasoning", "include_reasoning", "enable_thinking", "chat_template_kwargs",
    // Caching and bookkeeping.
    "cache_control", "cache_prompt", "prompt_cache_key", "prompt_cache_retention", "transforms",
    "prompt_cache_options", "store", "metadata", "user", "safety_identifier", "session_id",
    "client_metadata", "context_management",
];

/// These fields are removed, since the organizer chooses who answers and at which tier.
const IGNORED_FIELDS: &[&str] = &["model", "provider", "service_tier"];

/// The types of tool that the agent runs itself, without the dates that Anthropic's end in.
#[rustfmt::skip]
const CLIENT_TOOLS: &[&str] = &[
    "function", "custom", "local_shell", "apply_patch", "computer_use_preview",
    "bash", "text_editor", "computer", "memory", "namespace", "tool_search",
];

/// The most tokens that an answer is assumed to have.
const MAX_OUTPUT_TOKENS: u64 = 128_000;
const MAX_CHOICES: u64 = 16;

/// A request that has been checked, and may go to the provider.
#[derive(Clone)]
pub struct Request {
    pub format: &'static Format,
    /// The JSON to send. Values keep the agent's own bytes, since the order of a schema's keys
    /// affects what the model writes.
    pub body: Bytes,
    /// The headers to send, apart from the key.
    pub headers: Vec<(&'static str, String)>,
    /// The gateway asked for an extra event with the usage, which the agent does not expect.
    pub hides_usage: bool,
    pub streamed: bool,
    pub has_tools: bool,
    /// The agent's limit on the answer's length, in tokens.
    pub length_limit: Option<u64>,
    max_output_tokens: u64,
}

impl Request {
    /// Checks an agent's request and addresses it to `model`.
    pub fn new(
        format: &'static Format,
        headers: &HeaderMap,
        body: &[u8],
        model: &str,
    ) -> Result<Self, ApiError> {
        let malformed =
            |error| ApiError::Invalid(format!("the request is not valid JSON: {error}"));
        let request = json::parse(body).map_err(malformed)?;
        let allowed = allowed_fields(&request).map_err(ApiError::Invalid)?;
        let usage_option = format.usage_option.filter(|_| request["stream"] == true);

        let model = to_raw_value(model).map_err(malformed)?;
        let with_usage;
        let mut fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(body).map_err(malformed)?;
        fields.retain(|name, _| allowed.contains(&name.as_str()));
        fields.insert("model".into(), &model);
        if let Some((field, flag)) = usage_option {
            with_usage = to_raw_value(&json!({flag: true})).map_err(malformed)?;
            fields.insert(field.into(), &with_usage);
        }
        let mut body = Vec::with_capacity(body.len() + 256);
        serde_json::to_writer(&mut body, &fields).map_err(malformed)?;

        let length_fields = FORMATS.iter().flat_map(|format| format.length_fields);
        let length_limit = length_fields.filter_map(|name| request[name].as_u64()).max();
        let length = length_limit.filter(|length| (1..MAX_OUTPUT_TOKENS).contains(length));
        let choices = request["n"].as_u64().unwrap_or(1);
        Ok(Self {
            format,
            body: body.into(),
            headers: format.codec.headers(headers),
            hides_usage: usage_option.is_some_and(|(field, flag)| request[field][flag] != true),
            streamed: request["stream"] == true,
            has_tools: !items(&request["tools"]).is_empty(),
            length_limit,
            max_output_tokens: length.unwrap_or(MAX_OUTPUT_TOKENS) * choices,
        })
    }

    /// The most that the call should use. It counts each byte of the request as a token.
    pub fn worst_case(&self) -> Usage {
        let input_tokens = self.body.len() as u64;
        Usage { calls: 1, input_tokens, output_tokens: self.max_output_tokens, ..Usage::default() }
    }
}

/// The names of the fields to forward, or why the request is refused.
fn allowed_fields(request: &Value) -> Result<Vec<&str>, String> {
    let mut allowed = Vec::new();
    for (name, value) in request.as_object().ok_or("the request must be a JSON object")? {
        let name = name.as_str();
        match name {
            "tools" => check_tools(value)?,
            // Some servers take the strings "true" and "9", which the gateway would meter wrongly.
            "stream" if !value.is_boolean() && !value.is_null() => {
                return Err("`stream` must be true or false".into());
            }
            "n" if !value.is_null() && !matches!(value.as_u64(), Some(1..=MAX_CHOICES)) => {
                return Err(format!("`n` must be from 1 to {MAX_CHOICES}"));
            }
            _ if is_content(name) => check_content(value)?,
            _ if is_setting(name) => {}
            _ if IGNORED_FIELDS.contains(&name) || is_turned_off(value) => continue,
            _ => {
                return Err(format!(
                    "`{name}` is not forwarded: a call may use only the chosen model, and only on \
                     what the request itself holds"
                ));
            }
        }
        allowed.push(name);
    }
    Ok(allowed)
}

/// Whether a field holds what the model reads, and so may point at something to fetch.
fn is_content(name: &str) -> bool {
    name == "prediction"
        || FORMATS.iter().any(|it| it.conversation_field == name || it.system_field == Some(name))
}

fn is_setting(name: &str) -> bool {
    let lists = FORMATS.iter().flat_map(|format| [format.length_fields, format.setting_fields]);
    lists.chain([SETTING_FIELDS]).any(|list| list.contains(&name))
}

fn is_turned_off(value: &Value) -> bool {
    value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty)
}

/// Refuses tools that the provider would run. Some servers ignore the case of keys, so this does
/// too.
fn check_tools(tools: &Value) -> Result<(), String> {
    if !tools.is_array() && !tools.is_null() {
        return Err("`tools` must be an array".into());
    }
    for tool in items(tools) {
        let tool = tool.as_object().ok_or("a tool must be an object")?;
        for (_, kind) in tool.iter().filter(|(key, _)| key.eq_ignore_ascii_case("type")) {
            if !kind.is_null() && !CLIENT_TOOLS.contains(&without_date(json::string(kind))) {
                let rule = "only tools that the agent runs itself are";
                return Err(format!("the tool type {kind} is not forwarded: {rule}"));
            }
        }
        // A namespace holds more tools.
        for (_, inner) in tool.iter().filter(|(key, _)| key.eq_ignore_ascii_case("tools")) {
            check_tools(inner)?;
        }
        // Google's built-in tools have no type and no name, as in `{"google_search": {}}`.
        if !tool.contains_key("type") && !tool.contains_key("name") {
            return Err("a tool must have a `type` or a `name`".into());
        }
    }
    Ok(())
}

/// Refuses content that the provider would fetch from the web or from its own storage.
fn check_content(content: &Value) -> Result<(), String> {
    let Value::Object(fields) = content else {
        return items(content).iter().try_for_each(check_content);
    };
    for (key, value) in fields {
        match key.to_ascii_lowercase().as_str() {
            // A past tool call's arguments and a plain document are only text to the provider.
            "arguments" => {}
            "input" if content["type"] == "tool_use" => {}
            "data" if content["type"] == "text" => {}
            "tools" => check_tools(value)?,
            // An object with nothing but an id stands for a stored item.
            key if points_outside(key, value) || key == "id" && fields.len() == 1 => {
                return Err(format!(
                    "`{key}` points outside the request, which is not forwarded; send the content \
                     itself, an image or a file as a data: URL"
                ));
            }
            _ => check_content(value)?,
        }
    }
    Ok(())
}

fn points_outside(key: &str, value: &Value) -> bool {
    let Value::String(text) = value else {
        return items(value).iter().any(|item| points_outside(key, item));
    };
    let is_inline = text.starts_with("data:");
    match key {
        "type" => text == "item_reference",
        "file_id" => true,
        // These hold bare base64 for some servers, and an address for others.
        "data" | "file_data" | "image" | "images" | "video" | "audio" => {
            !is_inline && text.contains(':')
        }
        _ => !is_inline && (key.ends_with("url") || key.ends_with("uri")),
    }
}
