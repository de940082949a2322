//! The control: a request of drydock's own, which shows whether the provider works.
//!
//! A failed call does not show that the provider is at fault, since the agent may have sent a bad
//! request. The control holds none of the agent's text. It has the shape of the failed request
//! only as far as any honest request might, because a provider that is short of credit or capacity
//! may still answer a tiny one.

use std::time::Duration;

use drydock_core::awake;
use drydock_core::{Cause, Failure, KnownProvider};
use hyper::HeaderMap;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::attempt::Attempt;
use crate::format::{CHAT, Format, Purpose};
use crate::provider::Provider;
use crate::provider_error::{Kind, ProviderError, Suspect};
use crate::record::{Ending, Reply};
use crate::request::Request;
use crate::sink::ResponseSink;

const PROMPT: &str = "This is a test of the connection. Reply with the word OK.";
const PADDING: &str = " This sentence only makes the test longer.";
/// LiteLLM and Harbor take these for the kind of server, and leave them out of the model's name.
const DROPPED_PREFIXES: [&str; 9] = [
    "openai",
    "anthropic",
    "gemini",
    "openrouter",
    "deepseek",
    "hosted_vllm",
    "ollama",
    "ollama_chat",
    "litellm_proxy",
];
const MAX_TIMEOUT: Duration = Duration::from_secs(60);

/// The format and the size of a control.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    format: &'static Format,
    bytes: usize,
    length_limit: Option<u64>,
    streamed: bool,
    has_tool: bool,
}

impl Shape {
    /// Every working model accepts this. A reasoning model may refuse any limit on length.
    pub fn smallest(format: &'static Format) -> Self {
        Self { format, bytes: 0, length_limit: None, streamed: false, has_tool: false }
    }

    /// The smallest request that has a tool.
    pub fn with_tool(format: &'static Format) -> Self {
        Self { has_tool: true, ..Self::smallest(format) }
    }

    /// The control for a `request` that met `error`.
    pub fn after(request: &Request, error: &ProviderError) -> Self {
        let Request { format, length_limit, streamed, .. } = *request;
        let bytes = request.body.len();
        let is_plausible = bytes <= 1 << 20 && length_limit.is_none_or(|limit| limit <= 64_000);
        match (error.kind, error.status) {
            // An account with little credit refuses only the requests that might cost more.
            (_, Some(402)) if is_plausible => {
                Self { format, bytes, length_limit, streamed, has_tool: false }
            }
            (Kind::RateLimit | Kind::Transient, Some(_)) | (_, Some(402)) => {
                let length_limit = length_limit.map(|limit| limit.min(4096));
                Self { format, bytes: bytes.min(16 << 10), length_limit, streamed, has_tool: false }
            }
            _ => Self { streamed, ..Self::smallest(format) },
        }
    }
}

/// What a control showed.
#[derive(Clone)]
pub enum Finding {
    Works,
    /// It failed in a way that may pass. The `failure` stands if it does not pass, once the provider
    /// has answered nothing for `silence`.
    Failing {
        failure: Failure,
        silence: Duration,
    },
}

/// A job's latest control.
#[derive(Default)]
pub struct Controls(Mutex<Option<Sent>>);

struct Sent {
    at: Instant,
    shape: Shape,
    finding: Result<Finding, Failure>,
}

impl Provider {
    /// Sends a control. An error means that the provider refuses the key, the account or the model.
    ///
    /// Controls go one at a time, and calls that ask for the same one meanwhile share it.
    pub async fn control(&self, shape: Shape) -> Result<Finding, Failure> {
        let shape = Shape { format: self.control_format(shape.format), ..shape };
        let smallest = Shape::smallest(shape.format);
        let asked = Instant::now();
        let mut latest = self.controls.0.lock().await;
        if let Some(shared) = latest.as_ref().filter(|it| it.at >= asked && it.shape == shape) {
            return shared.finding.clone();
        }
        let at = Instant::now();
        let mut outcome = self.send_control(shape).await;
        // The model may have a short context, or want another name for the limit on length.
        let is_bad_request = |error: &ProviderError| matches!(error.status, Some(400 | 413 | 422));
        if shape != smallest && outcome.as_ref().is_err_and(is_bad_request) {
            outcome = self.send_control(smallest).await;
        }
        let finding = outcome.map_or_else(|error| self.explain(&error), |()| Ok(Finding::Works));
        *latest = Some(Sent { at, shape, finding: finding.clone() });
        finding
    }

    /// Fails if the provider refuses tools or streaming as such, where `request` uses them.
    pub async fn check_features(&self, request: &Request) -> Result<(), Failure> {
        if !request.streamed && !request.has_tools {
            return Ok(());
        }
        // A model may take tools in one of its provider's formats, and not in another.
        let is_spoken = self.formats.contains(&request.format);
        let format = if is_spoken { request.format } else { self.control_format(request.format) };
        let shape = Shape {
            streamed: request.streamed,
            has_tool: request.has_tools,
            ..Shape::smallest(format)
        };
        match self.send_control(shape).await {
            Err(error) if error.kind == Kind::Refusal => Err(Cause::ProviderRefused.because(format!(
                "{} refuses drydock's own request too if that streams or has a tool, as the agent's does; \
                 {} ({})",
                self.config.name, self.advice_on_tools(format), error.message
            ))),
            _ => Ok(()),
        }
    }

    /// What to do about a model that refuses tools in `format`.
    pub fn advice_on_tools(&self, format: &Format) -> &'static str {
        if format == CHAT && self.config.known_provider() == Some(KnownProvider::OpenAi) {
            "use --api-format openai_responses with an agent that speaks it, or another model"
        } else {
            "choose another model"
        }
    }

    /// A remark for a message about a model that the server lacks. It may be empty.
    pub fn remark_on_name(&self) -> String {
        let name = &self.config.name;
        match name.split_once('/') {
            Some((prefix, rest))
                if self.config.provider.is_none() && DROPPED_PREFIXES.contains(&prefix) =>
            {
                format!(
                    "; with --base-url the server gets all of `{name}`, where Harbor and LiteLLM would \
                 drop `{prefix}/`, so try -m {rest}"
                )
            }
            _ => String::new(),
        }
    }

    /// The format for a control, after a call in the format `used`. An agent must not be able to
    /// stop the job by picking one that the provider lacks.
    fn control_format(&self, used: &'static Format) -> &'static Format {
        let spoken = if self.formats.contains(&used) { used } else { self.formats[0] };
        self.health.working_format().unwrap_or(spoken)
    }

    async fn send_control(&self, shape: Shape) -> Result<(), ProviderError> {
        let limit = self.retry_timeout.clamp(Duration::from_secs(2), MAX_TIMEOUT);
        self.send_own(&self.own_request(shape, PROMPT)?, limit).await.map(drop)
    }

    /// Sends a request of drydock's own once, and waits for at most `limit`.
    pub async fn send_own(
        &self,
        request: &Request,
        limit: Duration,
    ) -> Result<Reply, ProviderError> {
        let mut attempt = Attempt::new(self, request);
        let whole = async {
            attempt.begin().await?;
            attempt.pass_on(&mut ResponseSink::discarding()).await
        };
        let no_reply = || ProviderError::new(Kind::Transient, format!("no reply in {limit:?}"));
        let outcome = awake::timeout(limit, whole).await.unwrap_or_else(|| Err(no_reply()));
        let reply = attempt.finish(if outcome.is_ok() { Ending::Complete } else { Ending::Failed });
        outcome.map(|()| reply)
    }

    /// A request of drydock's own. It gets the organizer's effort and fields, as an agent's does.
    pub fn own_request(&self, shape: Shape, prompt: &str) -> Result<Request, ProviderError> {
        let format = shape.format;
        let padding = PADDING.repeat(shape.bytes.div_ceil(PADDING.len()));
        let message = format.codec.user_message(&format!("{prompt}{padding}"));
        let mut body = json!({format.conversation_field: [message]});
        let mut endpoint = format.endpoint();
        match format.endpoints().find(|endpoint| endpoint.purpose == Purpose::Stream) {
            Some(streaming) if shape.streamed => endpoint = streaming,
            Some(_) => {}
            None => body["stream"] = shape.streamed.into(),
        }
        if shape.has_tool {
            body["tools"] = json!([format.codec.sample_tool()]);
        }
        if let Some(limit) = shape.length_limit.or(format.requires_length.then_some(1024)) {
            // OpenAI's own models want the newest name for the limit, and other servers the oldest.
            let is_openai = self.config.known_provider() == Some(KnownProvider::OpenAi);
            let names = format.length_fields;
            let name = if is_openai { names[names.len() - 1] } else { names[0] };
            match format.settings_field {
                Some(field) => body[field][name] = limit.into(),
                None => body[name] = limit.into(),
            }
        }
        Request::new(endpoint, &HeaderMap::new(), body.to_string().as_bytes(), &self.config)
            .map_err(|error| ProviderError::new(Kind::Transient, error.to_string()))
    }

    fn explain(&self, error: &ProviderError) -> Result<Finding, Failure> {
        let model = format!("{} at {}", self.config.name, self.base);
        let reply = &error.message;
        if error.kind != Kind::Refusal && error.suspect.is_none() {
            let message = format!("{model} is unavailable ({reply})");
            // An agent can use up a rate limit, so that must outlast any window that it is counted in.
            let silence = self.retry_timeout * if error.kind == Kind::RateLimit { 3 } else { 1 };
            return Ok(Finding::Failing { failure: Cause::ProviderDown.because(message), silence });
        }
        let problem = match (error.status, self.config.key_name()) {
            (Some(401 | 403), Some(name)) => &format!("refused the key in {name}"),
            (Some(401 | 403), None) => "wants a key; name its variable with --api-key-name",
            (Some(402 | 429), _) => "wants more credit",
            (Some(404), _) => {
                "refuses drydock's own request too; check the model's name, the address, and with \
                 `drydock doctor -m` that the server speaks the agent's API format"
            }
            _ => {
                "refuses drydock's own request too; check the model's name, the key and the credit"
            }
        };
        let is_about_key = matches!(error.suspect, Some(Suspect::Key | Suspect::Credit));
        let remark = if is_about_key { String::new() } else { self.remark_on_name() };
        Err(Cause::ProviderRefused.because(format!("{model} {problem} ({reply}){remark}")))
    }
}
