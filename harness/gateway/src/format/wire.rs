//! What the gateway needs to know about a wire format.

use drydock_core::transcript::Prompt;
use hyper::HeaderMap;
use serde_json::{Value, json};

use crate::answer::{Answer, Progress};
use crate::{json, sse};

/// A model API, such as OpenAI's chat completions.
///
/// Compatible servers take one format's fields in another. So a request in any format may use the
/// fields that any format lists here.
pub struct Format {
    /// The name in `--api-format` and in records. The names are Harbor's.
    pub name: &'static str,
    /// What `--help` says of the format.
    pub description: &'static str,
    /// The path of the endpoint, after `/v1`.
    pub path: &'static str,
    /// The format's SDKs expect a base URL without `/v1`, and add that themselves.
    pub sdk_adds_v1: bool,
    /// The header that carries the key, if the format's SDKs do not send it as a bearer token.
    pub key_header: Option<&'static str>,
    /// The request field that holds the conversation.
    pub conversation_field: &'static str,
    /// The request field that holds the system prompt, if that is not one of the messages.
    pub system_field: Option<&'static str>,
    /// The request fields that limit the output's length, with the newest name last.
    pub length_fields: &'static [&'static str],
    /// A request must have one of those fields.
    pub requires_length: bool,
    /// The format's own settings, which are forwarded unchecked. None of them may let an agent
    /// reach the web, another model or a higher price.
    pub setting_fields: &'static [&'static str],
    /// If a stream reports its usage only on request: the field, and the flag in it, that ask.
    pub usage_option: Option<(&'static str, &'static str)>,
    /// The code that reads and writes the format.
    pub codec: &'static dyn Codec,
}

/// Reads and writes one wire format. The default methods follow OpenAI's conventions.
///
/// [`Format`] reads the `usage` and `error` fields, which all formats share, before it calls these.
pub trait Codec: Sync {
    /// Adds the content of a body that was not streamed to `answer`.
    fn read_body(&self, answer: &mut Answer, body: &Value);

    /// Adds the content of a stream's next event to `answer`, and updates its progress.
    fn read_event(&self, answer: &mut Answer, event: &Value);

    /// Whether `event` is the one that [`Format::usage_option`] adds to a stream.
    fn is_usage_event(&self, _event: &Value) -> bool {
        false
    }

    /// The tool results in one message of a conversation.
    fn tool_results(&self, message: &Value) -> Vec<Prompt>;

    /// The body of an error, in the shape that the format's SDKs expect.
    fn error_body(&self, kind: &str, message: &str) -> Value {
        json!({"error": {"type": kind, "code": kind, "message": message, "param": null}})
    }

    /// A tool that does nothing, for a request of drydock's own.
    fn sample_tool(&self) -> Value {
        let parameters = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        json!({"type": "function", "function": {"name": "note", "parameters": parameters}})
    }

    /// The headers to send to the provider, apart from the key. `from_agent` is untrusted.
    fn headers(&self, _from_agent: &HeaderMap) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

impl Format {
    /// Reads a body that was not streamed.
    pub fn read_body(&self, body: &str) -> Answer {
        let mut answer = Answer::default();
        if let Some(body @ Value::Object(_)) = json::parse_lenient(body) {
            answer.progress = Progress::Done;
            answer.failed = !body["error"].is_null();
            answer.read_usage(&body["usage"]);
            self.codec.read_body(&mut answer, &body);
        }
        answer
    }

    /// Reads a whole stream.
    pub fn read_stream(&self, body: &str) -> Answer {
        let mut answer = Answer::default();
        let mut events = sse::EventBuffer::default();
        events.push(body.as_bytes());
        while let Some(event) = events.pop() {
            self.read_event(&mut answer, &event);
        }
        answer
    }

    /// Adds a stream's next event to `answer`. Returns whether it held nothing but the usage.
    pub fn read_event(&self, answer: &mut Answer, event: &str) -> bool {
        let data = sse::data(event);
        if data == sse::DONE {
            answer.progress = Progress::Done;
        }
        let Some(event) = json::parse_lenient(&data) else { return false };
        answer.failed |= !event["error"].is_null() || event["type"] == "error";
        for parent in [&event, &event["message"], &event["response"]] {
            answer.read_usage(&parent["usage"]);
        }
        self.codec.read_event(answer, &event);
        self.codec.is_usage_event(&event) && !answer.failed
    }
}

/// `name` without the date that versions it: `bash_20250124` gives `bash`.
pub fn without_date(name: &str) -> &str {
    name.trim_end_matches(|character| matches!(character, '0'..='9' | '-' | '_'))
}
