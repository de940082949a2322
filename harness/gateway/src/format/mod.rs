//! The wire formats that the gateway speaks, one to a file.
//!
//! To add a format, write a module with a [`Format`] and its [`Codec`], and list it in [`FORMATS`].

mod chat;
mod messages;
mod responses;
mod wire;

use anyhow::{Context, Result};
use drydock_core::{KnownProvider, ModelConfig};
use hyper::HeaderMap;

pub(crate) use self::wire::without_date;
pub use self::wire::{Codec, Format};

/// Every format that the gateway serves.
pub const FORMATS: &[&Format] = &[&chat::FORMAT, &responses::FORMAT, &messages::FORMAT];

/// The name and the description of each format that `--api-format` takes.
pub fn api_formats() -> impl Iterator<Item = (&'static str, &'static str)> {
    FORMATS.iter().map(|format| (format.name, format.description))
}

/// Checks that `config` names a format that the gateway speaks, if it names one.
pub fn check_api_format(config: &ModelConfig) -> Result<()> {
    configured(config).map(drop)
}

/// The format that agents are told to use.
pub(crate) fn configured(config: &ModelConfig) -> Result<&'static Format> {
    match (&config.api_format, config.provider) {
        (Some(name), _) => named(name),
        (None, Some(KnownProvider::Anthropic)) => Ok(&messages::FORMAT),
        (None, _) => Ok(&chat::FORMAT),
    }
}

pub(crate) fn named(name: &str) -> Result<&'static Format> {
    FORMATS.iter().copied().find(|format| format.name == name).with_context(|| {
        let names: Vec<_> = FORMATS.iter().map(|format| format.name).collect();
        format!("unknown variant `{name}`, expected one of `{}`", names.join("`, `"))
    })
}

/// The format in which to answer a request whose path is no format's.
pub(crate) fn guess(headers: &HeaderMap) -> &'static Format {
    if headers.contains_key(messages::VERSION_HEADER) { &messages::FORMAT } else { &chat::FORMAT }
}
