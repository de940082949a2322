//! The wire formats that the gateway speaks, one to a file.
//!
//! To add a format, write a module with a [`Format`] and its [`Codec`], and list it in [`FORMATS`].

mod chat;
mod gemini;
mod messages;
mod responses;
mod wire;

use anyhow::{Context, Result};
use drydock_core::{KnownProvider, ModelConfig};
use hyper::HeaderMap;

pub use self::wire::{Codec, Endpoint, Format, Purpose};

/// Every format that the gateway serves.
pub const FORMATS: &[&Format] = &[CHAT, RESPONSES, MESSAGES, GEMINI];

pub(crate) const CHAT: &Format = &chat::FORMAT;
pub(crate) const RESPONSES: &Format = &responses::FORMAT;
pub(crate) const MESSAGES: &Format = &messages::FORMAT;
pub(crate) const GEMINI: &Format = &gemini::FORMAT;

/// The name and the description of each format that `--api-format` takes.
pub fn api_formats() -> impl Iterator<Item = (&'static str, &'static str)> {
    FORMATS.iter().map(|format| (format.name, format.description))
}

/// The format that agents are told to use.
pub(crate) fn configured(config: &ModelConfig) -> Result<&'static Format> {
    match (&config.api_format, config.provider) {
        (Some(name), _) => named(name),
        (None, Some(KnownProvider::Anthropic)) => Ok(MESSAGES),
        (None, _) => Ok(CHAT),
    }
}

/// The formats that the provider is known to speak, best first. There is at least one.
pub(crate) fn spoken(config: &ModelConfig) -> Result<Vec<&'static Format>> {
    Ok(match (&config.api_format, config.known_provider()) {
        (Some(name), _) => vec![named(name)?],
        (None, Some(KnownProvider::OpenAi)) => vec![RESPONSES, CHAT],
        (None, Some(KnownProvider::Anthropic)) => vec![MESSAGES],
        (None, Some(KnownProvider::Gemini)) => vec![GEMINI, CHAT],
        (None, Some(KnownProvider::OpenRouter)) => vec![CHAT, RESPONSES, MESSAGES],
        (None, Some(KnownProvider::DeepSeek) | None) => vec![CHAT],
    })
}

/// The endpoint at `path`, which has no version in front. It may name any model.
pub(crate) fn endpoint_at(path: &str) -> Option<Endpoint> {
    let is_at = |endpoint: &Endpoint| match endpoint.path.split_once("{model}") {
        Some((before, after)) => path.starts_with(before) && path.ends_with(after),
        None => endpoint.path == path,
    };
    FORMATS.iter().flat_map(|format| format.endpoints()).find(is_at)
}

pub(crate) fn named(name: &str) -> Result<&'static Format> {
    FORMATS.iter().copied().find(|format| format.name == name).with_context(|| {
        let names: Vec<_> = FORMATS.iter().map(|format| format.name).collect();
        format!("unknown variant `{name}`, expected one of `{}`", names.join("`, `"))
    })
}

/// The format in which to answer a request whose path is no format's.
pub(crate) fn guess(headers: &HeaderMap) -> &'static Format {
    if headers.contains_key(messages::VERSION_HEADER) {
        MESSAGES
    } else if headers.contains_key(gemini::KEY_HEADER) {
        GEMINI
    } else {
        CHAT
    }
}
