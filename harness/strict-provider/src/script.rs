//! What a script reads and what it returns.

use hyper::HeaderMap;
use serde_json::Value;

use crate::Format;

/// A client's request for a reply.
#[derive(Debug)]
pub struct Request {
    /// The API that was called.
    pub format: Format,
    /// The HTTP headers.
    pub headers: HeaderMap,
    /// The JSON body.
    pub body: Value,
    /// The names of the offered tools. A tool in a namespace is listed by its own name, and a
    /// built-in tool that has no name by its type.
    pub tools: Vec<String>,
    /// The text of each tool result in the conversation, oldest first.
    pub tool_results: Vec<String>,
    /// The text of each user message that has any, oldest first.
    pub user_texts: Vec<String>,
}

impl Request {
    /// Whether the request offers a tool of this name.
    pub fn offers(&self, tool: &str) -> bool {
        self.tools.iter().any(|name| name == tool)
    }

    /// The value of a header, or `""` if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

/// What the model says: reasoning, then text, then tool calls. Each part is optional.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub(crate) reasoning: Option<String>,
    pub(crate) text: Option<String>,
    pub(crate) calls: Vec<ToolCall>,
    /// The status and the message of an error to send instead.
    pub(crate) error: Option<(u16, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct ToolCall {
    pub name: String,
    /// JSON arguments, or the free text of a custom tool.
    pub input: String,
    pub is_custom: bool,
}

impl Reply {
    /// A reply with only text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    /// A reply with one tool call.
    pub fn call(name: &str, arguments: Value) -> Self {
        Self::default().with_call(name, arguments)
    }

    /// A call of a custom tool, which takes free text. Only the Responses API has these.
    pub fn custom_call(name: &str, input: impl Into<String>) -> Self {
        let call = ToolCall { name: name.into(), input: input.into(), is_custom: true };
        Self { calls: vec![call], ..Self::default() }
    }

    /// An error in the shape of the request's format. It is not a violation.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self { error: Some((status, message.into())), ..Self::default() }
    }

    /// Adds a tool call.
    pub fn with_call(mut self, name: &str, arguments: Value) -> Self {
        let input = arguments.to_string();
        self.calls.push(ToolCall { name: name.into(), input, is_custom: false });
        self
    }

    /// Adds reasoning, which the format signs or encrypts, and checks when it comes back.
    pub fn with_reasoning(self, reasoning: impl Into<String>) -> Self {
        Self { reasoning: Some(reasoning.into()), ..self }
    }

    pub(crate) fn tokens(&self) -> u64 {
        let texts = self.reasoning.iter().chain(&self.text);
        let calls = self.calls.iter().flat_map(|call| [&call.name, &call.input]);
        texts.chain(calls).map(|text| crate::prompt::text_tokens(text)).sum()
    }
}
