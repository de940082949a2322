//! The three wire formats that the gateway speaks.

use drydock_core::model::{KnownProvider, ModelConfig};
use serde::{Deserialize, Serialize};

/// A model API. The names are Harbor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// OpenAI's chat completions
    #[serde(rename = "openai_chat_completions")]
    Chat,
    /// OpenAI's responses
    #[serde(rename = "openai_responses")]
    Responses,
    /// Anthropic's messages
    #[serde(rename = "anthropic_messages")]
    Messages,
}

/// The name and the description of each format that `--api-format` takes.
pub fn api_formats() -> impl Iterator<Item = (&'static str, &'static str)> {
    [
        (Format::Chat.name(), "OpenAI's chat completions"),
        (Format::Responses.name(), "OpenAI's responses"),
        (Format::Messages.name(), "Anthropic's messages"),
    ]
    .into_iter()
}

/// Checks that `config` names a format that the gateway speaks, if it names one.
pub fn check_api_format(config: &ModelConfig) -> anyhow::Result<()> {
    if let Some(name) = &config.api_format {
        serde_json::from_value::<Format>(name.as_str().into())?;
    }
    Ok(())
}

impl Format {
    /// The format that agents are told to use.
    pub fn of(config: &ModelConfig) -> Self {
        let named =
            config.api_format.as_deref().and_then(|name| serde_json::from_value(name.into()).ok());
        named.unwrap_or(match config.provider {
            Some(KnownProvider::Anthropic) => Self::Messages,
            _ => Self::Chat,
        })
    }

    /// The format served at `path`, which comes after any `/v1`.
    pub fn at(path: &str) -> Option<Self> {
        [Self::Chat, Self::Responses, Self::Messages].into_iter().find(|it| it.path() == path)
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai_chat_completions",
            Self::Responses => "openai_responses",
            Self::Messages => "anthropic_messages",
        }
    }

    /// The field of a request that holds the conversation.
    pub fn conversation_field(self) -> &'static str {
        match self {
            Self::Chat | Self::Messages => "messages",
            Self::Responses => "input",
        }
    }
}
