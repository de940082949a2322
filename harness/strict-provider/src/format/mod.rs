//! The three formats. Each has a file of rules for requests, and a file that writes replies.

mod anthropic_reply;
mod anthropic_rules;
mod chat_reply;
mod chat_rules;
mod responses_reply;
mod responses_rules;
mod tools;

use hyper::HeaderMap;
use serde_json::{Value, json};

use crate::prompt::Prompt;
use crate::refusal::Refusal;
use crate::{ChatDialect, Format, Reply, Request, Usage};

/// All that a format needs to write a reply.
pub(crate) struct Answer<'a> {
    pub request: &'a Request,
    pub prompt: &'a Prompt,
    pub reply: &'a Reply,
    pub usage: Usage,
    /// The reply's number in [`Issued`].
    pub number: usize,
    pub dialect: ChatDialect,
}

impl Answer<'_> {
    /// An id such as `call_7_0`, for the first call of reply 7.
    fn id(&self, prefix: &str, index: usize) -> String {
        format!("{prefix}_{}_{index}", self.number)
    }
}

/// The reasoning of each reply so far, for the rules that require it to come back.
#[derive(Default)]
pub(crate) struct Issued(Vec<Option<String>>);

impl Issued {
    /// Returns the reply's number.
    pub fn add(&mut self, reply: &Reply) -> usize {
        self.0.push(reply.reasoning.clone());
        self.0.len() - 1
    }

    /// The number and the reasoning of the reply that an id came from, if it had reasoning.
    fn reasoning(&self, id: &str) -> Option<(usize, &str)> {
        let number = id.split('_').nth(1)?.parse().ok()?;
        Some((number, self.0.get::<usize>(number)?.as_deref()?))
    }
}

impl Format {
    /// Reads what a script needs from a request, whether or not it keeps the rules.
    pub(crate) fn read(self, headers: HeaderMap, body: Value) -> Request {
        let mut tool_results = Vec::new();
        let mut user_texts = Vec::from_iter(body["input"].as_str().map(String::from));
        for message in list(&body["messages"]).iter().chain(list(&body["input"])) {
            if message["role"] == "tool" {
                tool_results.push(text_of(&message["content"]));
            } else if string(&message["type"]).ends_with("_call_output") {
                tool_results.push(text_of(&message["output"]));
            } else if message["role"] == "user" {
                let blocks = list(&message["content"]).iter();
                let results = blocks.filter(|block| block["type"] == "tool_result");
                tool_results.extend(results.map(|block| text_of(&block["content"])));
                user_texts.push(text_of(&message["content"]));
            }
        }
        user_texts.retain(|text| !text.is_empty());
        let tools = tools::offered(&body).iter().map(|tool| tool.name.into()).collect();
        Request { format: self, headers, body, tools, tool_results, user_texts }
    }

    pub(crate) fn check(
        self,
        request: &Request,
        dialect: ChatDialect,
        issued: &Issued,
    ) -> Result<Prompt, Refusal> {
        tools::check(request)?;
        match self {
            Self::Chat => chat_rules::check(&request.body, dialect, issued),
            Self::Responses => responses_rules::check(&request.body, issued),
            Self::Anthropic => anthropic_rules::check(request),
        }
    }

    pub(crate) fn body(self, answer: &Answer) -> Value {
        match self {
            Self::Chat => chat_reply::body(answer),
            Self::Responses => responses_reply::body(answer),
            Self::Anthropic => anthropic_reply::body(answer),
        }
    }

    /// The reply as server-sent events.
    pub(crate) fn stream(self, answer: &Answer) -> String {
        let named = |event: &Value| format!("event: {}\ndata: {event}\n\n", string(&event["type"]));
        match self {
            Self::Chat => {
                let chunks = chat_reply::chunks(answer);
                let events = chunks.iter().map(|chunk| format!("data: {chunk}\n\n"));
                events.chain(["data: [DONE]\n\n".into()]).collect()
            }
            Self::Responses => responses_reply::events(answer).iter().map(named).collect(),
            Self::Anthropic => anthropic_reply::events(answer).iter().map(named).collect(),
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Content as a list of blocks. A string stands for one text block.
fn blocks_of(content: &Value) -> Vec<Value> {
    match content {
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        other => list(other).to_vec(),
    }
}

fn text_of(content: &Value) -> String {
    let texts = list(content).iter().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(texts).collect::<Vec<_>>().join("\n")
}

/// Whether content has a text that is empty or only white space.
fn has_blank_text(content: &Value) -> bool {
    let texts = list(content).iter().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(texts).any(|text| text.trim().is_empty())
}

/// Splits text for a stream, so that a client has to join at least two deltas.
fn halves(text: &str) -> [&str; 2] {
    let middle = (text.len() / 2..).find(|index| text.is_char_boundary(*index));
    text.split_at(middle.unwrap_or(0)).into()
}

/// A copy of `object` with `fields` added or replaced.
fn with(object: &Value, fields: Value) -> Value {
    let mut object = object.clone();
    if let (Some(object), Value::Object(fields)) = (object.as_object_mut(), fields) {
        object.extend(fields);
    }
    object
}
