//! Why a request is not answered, and each format's way of saying so.

use serde_json::{Value, json};

use crate::Format;

pub(crate) struct Refusal {
    pub status: u16,
    pub message: String,
    /// OpenAI's `error.code`.
    pub code: Option<&'static str>,
}

/// Refuses the request with status 400 and the message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::refusal::Refusal::new(400, format!($($message)+)));
        }
    };
}
pub(crate) use require;

impl Refusal {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), code: None }
    }

    pub fn overflow(format: Format, tokens: u64, window: u64) -> Self {
        let message = match format {
            Format::Anthropic => format!("prompt is too long: {tokens} tokens > {window} maximum"),
            Format::Responses => "Your input exceeds the context window of this model. Please \
                                  adjust your input and try again."
                .into(),
            Format::Chat => format!(
                "This model's maximum context length is {window} tokens. However, your messages \
                 resulted in {tokens} tokens. Please reduce the length of the messages."
            ),
        };
        Self { code: Some("context_length_exceeded"), ..Self::new(400, message) }
    }

    pub fn body(&self, format: Format) -> Value {
        let Self { status, message, code } = self;
        let kind = match (format, status) {
            (Format::Anthropic, 401) => "authentication_error",
            (Format::Anthropic, 404) => "not_found_error",
            (Format::Anthropic, 413) => "request_too_large",
            (Format::Anthropic, 529) => "overloaded_error",
            (Format::Anthropic, 500..) => "api_error",
            (_, 429) => "rate_limit_error",
            (_, 500..) => "server_error",
            _ => "invalid_request_error",
        };
        if format == Format::Anthropic {
            return json!({"type": "error", "error": {"type": kind, "message": message}});
        }
        json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
    }
}
