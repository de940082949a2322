//! The three wire formats that the gateway speaks.

use serde::{Deserialize, Serialize};

/// A model API. The names are Harbor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Format {
    /// OpenAI's chat completions
    #[serde(rename = "openai_chat_completions")]
    #[value(name = "openai_chat_completions")]
    Chat,
    /// OpenAI's responses
    #[serde(rename = "openai_responses")]
    #[value(name = "openai_responses")]
    Responses,
    /// Anthropic's messages
    #[serde(rename = "anthropic_messages")]
    #[value(name = "anthropic_messages")]
    Messages,
}

impl Format {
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
