//! What the gateway needs to know about a wire format.

use drydock_core::transcript::Prompt;
use drydock_core::{Effort, ModelConfig};
use serde_json::{Value, json};

use crate::answer::{Answer, Progress};
use crate::fields::Fields;
use crate::{json, sse};

/// A model API, such as OpenAI's chat completions.
pub struct Format {
    /// The name in `--api-format` and in records. The names are Harbor's.
    pub name: &'static str,
    /// What `--help` says of the format.
    pub description: &'static str,
    /// The path at which the model answers, after the version. `{model}` stands for its name.
    pub path: &'static str,
    /// The format's other paths.
    pub other_paths: &'static [(&'static str, Purpose)],
    /// The version, such as `/v1`, if the format's SDKs add it to the base URL themselves.
    pub added_version: Option<&'static str>,
    /// The header that carries the key, if the format's SDKs do not send it as a bearer token.
    pub key_header: Option<&'static str>,
    /// The header that lists the betas which a request wants.
    pub beta_header: Option<&'static str>,
    /// The headers that every request gets.
    pub fixed_headers: &'static [(&'static str, &'static str)],
    /// The agent's headers that are forwarded.
    pub passed_headers: &'static [&'static str],
    /// Fields are in camel case, and the provider takes them in snake case too.
    pub camel_case: bool,
    /// The request field that holds the limits on the output, if they are not at the top.
    pub settings_field: Option<&'static str>,
    /// The request field that holds the conversation.
    pub conversation_field: &'static str,
    /// The request field that holds the system prompt, if that is not one of the messages.
    pub system_field: Option<&'static str>,
    /// The request fields that limit the output's length, with the newest name last.
    pub length_fields: &'static [&'static str],
    /// A request must have one of those fields.
    pub requires_length: bool,
    /// If a stream reports its usage only on request: the field, and the flag in it, that ask.
    pub usage_option: Option<(&'static str, &'static str)>,
    /// The code that reads and writes the format.
    pub codec: &'static dyn Codec,
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// What a request to one of a format's paths asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// An answer. It is streamed if the body says so.
    Answer,
    /// An answer that is streamed because of its path.
    Stream,
    /// A shorter form of the conversation, which costs tokens as an answer does.
    Compact,
    /// The number of the request's tokens, which is free.
    Count,
}

/// One of a format's paths.
#[derive(Clone, Copy)]
pub struct Endpoint {
    /// The format.
    pub format: &'static Format,
    /// The path, as [`Format::path`] writes it.
    pub path: &'static str,
    /// What it is for.
    pub purpose: Purpose,
}

/// Reads and writes one wire format. The default methods follow OpenAI's conventions.
///
/// [`Format`] reads the usage and the `error` field, which all formats share, before it calls these.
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
    fn error_body(&self, _status: u16, kind: &str, message: &str) -> Value {
        json!({"error": {"type": kind, "code": kind, "message": message, "param": null}})
    }

    /// The event that reports an error, whose `body` is JSON, in a stream.
    fn error_event(&self, body: &str) -> String {
        format!("event: error\ndata: {body}\n\n")
    }

    /// A user's message, for a request of drydock's own.
    fn user_message(&self, text: &str) -> Value {
        json!({"role": "user", "content": text})
    }

    /// A tool named `note` that does nothing, for a request of drydock's own.
    fn sample_tool(&self) -> Value {
        let parameters = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        json!({"type": "function", "function": {"name": "note", "parameters": parameters}})
    }

    /// Makes `request` ask for `effort`, in place of whatever it asks for.
    fn set_effort(
        &self,
        request: &mut Fields<'_>,
        effort: Effort,
        model: &ModelConfig,
    ) -> serde_json::Result<()>;
}

impl Format {
    /// The endpoint at [`Self::path`].
    pub fn endpoint(&'static self) -> Endpoint {
        Endpoint { format: self, path: self.path, purpose: Purpose::Answer }
    }

    /// All of the format's endpoints.
    pub fn endpoints(&'static self) -> impl Iterator<Item = Endpoint> {
        let other = move |&(path, purpose)| Endpoint { format: self, path, purpose };
        [self.endpoint()].into_iter().chain(self.other_paths.iter().map(other))
    }

    /// Reads a body that was not streamed.
    pub fn read_body(&self, body: &str) -> Answer {
        let mut answer = Answer::default();
        if let Some(body @ Value::Object(_)) = json::parse_lenient(body) {
            answer.progress = Progress::Done;
            answer.failed = !body["error"].is_null();
            answer.read_usage(&body);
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
            answer.read_usage(parent);
        }
        self.codec.read_event(answer, &event);
        self.codec.is_usage_event(&event) && !answer.failed
    }
}
