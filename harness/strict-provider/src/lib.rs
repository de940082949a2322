//! A scripted model server for tests, which refuses what a real provider would refuse.
//!
//! It serves OpenAI's chat completions, OpenAI's Responses and Anthropic's messages, streamed or
//! not, and also `/models` and Anthropic's `count_tokens`. The `/v1` of a path is optional. It runs
//! on a thread of its own until it is dropped, so blocking and async tests can both use it.
//!
//! ```
//! use drydock_strict_provider::{Options, Reply, StrictProvider};
//! use serde_json::json;
//!
//! let provider = StrictProvider::start(Options::new("the-key", 200_000), |request| {
//!     match request.tool_results.len() {
//!         0 => Reply::call("Bash", json!({"command": "ls"})).with_reasoning("Look first."),
//!         _ => Reply::text("Done."),
//!     }
//! });
//! // Run an agent against `provider.url()` here.
//! assert_eq!(provider.violations(), [""; 0]);
//! ```
//!
//! A request that breaks a rule gets the provider's error, never reaches the script, and is listed
//! in [`StrictProvider::violations`]. The rules of each format are in its file under `format/`.
//! They come from the providers' SDKs, documentation and reported errors, and have not been
//! compared with a hosted provider. Unknown fields are ignored.
//!
//! To run a command, Claude Code 2.1 offers `Bash` with `{"command": ...}`. Codex 0.173 offers
//! `exec_command` with `{"cmd": ...}` to a model that it does not know. To its default model it
//! offers the custom tool `exec`, which takes `text(await tools.exec_command({cmd: "ls"}))`.
//!
//! A token is four bytes of text, and a picture is 1,000 tokens. The server stores no responses, so
//! it refuses `previous_response_id`.

mod format;
mod prompt;
mod refusal;
mod script;
mod server;
mod service;

use std::iter::Sum;
use std::sync::Arc;

pub use self::script::{Reply, Request};
use self::server::Server;
use self::service::Service;

/// An API that the server speaks. The path of a request decides which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `/v1/chat/completions`
    Chat,
    /// `/v1/responses`
    Responses,
    /// `/v1/messages`
    Anthropic,
}

/// Whose rules apply to chat completions, in addition to those that all providers share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChatDialect {
    /// Only the shared rules.
    #[default]
    Common,
    /// OpenAI's current models refuse `max_tokens`, and tools unless `reasoning_effort` is `none`.
    OpenAi,
    /// A `user` message may not follow a `tool` message.
    Mistral,
    /// The `reasoning_content` of a message with tool calls must come back. Kimi has the same rule.
    DeepSeek,
    /// The thought signature of a message's first tool call must come back.
    Gemini,
    /// Claude through OpenRouter. `reasoning_details` are bound to all that precedes them, and the
    /// prompt is cached only up to a `cache_control` marker.
    OpenRouterClaude,
}

/// The provider and the model that the server stands for.
#[derive(Clone, Debug)]
pub struct Options {
    /// The API key that requests must have.
    pub key: String,
    /// The most tokens that a prompt may have.
    pub context_window: u64,
    /// The highest limit on output tokens that a request may set.
    pub max_output_tokens: u64,
    /// The name that `/models` lists. A request may name any model.
    pub model: String,
    /// More rules for chat completions.
    pub chat_dialect: ChatDialect,
}

impl Options {
    /// A model named `scripted` that may be asked for 128,000 output tokens.
    pub fn new(key: &str, context_window: u64) -> Self {
        Self {
            key: key.into(),
            context_window,
            max_output_tokens: 128_000,
            model: "scripted".into(),
            chat_dialect: ChatDialect::Common,
        }
    }
}

/// The tokens that the server reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The whole prompt, including `cached` and `cache_written`.
    pub input: u64,
    /// The part of the prompt that was read from the cache.
    pub cached: u64,
    /// The part of the prompt that was written to the cache.
    pub cache_written: u64,
    /// The whole reply, including its reasoning.
    pub output: u64,
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), |total, usage| Self {
            input: total.input + usage.input,
            cached: total.cached + usage.cached,
            cache_written: total.cache_written + usage.cache_written,
            output: total.output + usage.output,
        })
    }
}

/// A request for a reply, and what became of it.
#[derive(Clone, Debug)]
pub struct Call {
    /// What the client sent.
    pub request: Arc<Request>,
    /// The HTTP status of the response.
    pub status: u16,
    /// All zero unless the status is 200.
    pub usage: Usage,
}

/// A running server. Dropping it stops the server.
pub struct StrictProvider {
    server: Server,
    service: Arc<Service>,
}

impl StrictProvider {
    /// Listens on a free port of 127.0.0.1. `script` writes the reply to each request that keeps
    /// the rules. It may block, and it may be called from several threads at once.
    pub fn start(
        options: Options,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let service = Arc::new(Service::new(options, Box::new(script)));
        Self { server: Server::start(service.clone()).expect("a loopback port is free"), service }
    }

    /// The server's root, such as `http://127.0.0.1:40000`. OpenAI's SDKs need `/v1` added.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// Every request for a reply so far, answered or refused, in the order that they ended.
    pub fn calls(&self) -> Vec<Call> {
        self.service.record().calls.clone()
    }

    /// The tokens of all calls together.
    pub fn usage(&self) -> Usage {
        self.service.record().calls.iter().map(|call| call.usage).sum()
    }

    /// The path and the error message of each request that broke a rule. A panic in the script is
    /// listed too. A prompt that is too long is not: see [`Self::overflows`].
    pub fn violations(&self) -> Vec<String> {
        self.service.record().violations.clone()
    }

    /// How many prompts were refused for being longer than the context window.
    pub fn overflows(&self) -> usize {
        self.service.record().overflows
    }
}
