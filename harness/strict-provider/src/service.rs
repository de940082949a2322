//! Routes a request, checks it, asks the script, and records the call.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hyper::Response;
use hyper::http::request::Parts;
use serde_json::{Value, json};

use crate::format::{Answer, Issued};
use crate::prompt::Prompt;
use crate::refusal::{Refusal, require};
use crate::{Call, Format, Options, Reply, Request, Usage};

/// Anthropic's Python SDK 2 sends the second, and older clients the first.
const ANTHROPIC_VERSIONS: [&str; 2] = ["2023-06-01", "2026-10-21"];

type Script = Box<dyn Fn(&Request) -> Reply + Send + Sync>;

pub(crate) struct Service {
    options: Options,
    script: Script,
    record: Mutex<Record>,
}

#[derive(Default)]
pub(crate) struct Record {
    pub calls: Vec<Call>,
    pub violations: Vec<String>,
    pub overflows: usize,
    cache: HashSet<u64>,
    issued: Issued,
}

impl Service {
    pub fn new(options: Options, script: Script) -> Self {
        Self { options, script, record: Mutex::default() }
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn respond(&self, head: Parts, body: &[u8]) -> Response<String> {
        let path = head.uri.path();
        let route = path.strip_prefix("/v1").unwrap_or(path);
        let format = match route {
            "/chat/completions" => Format::Chat,
            "/responses" => Format::Responses,
            "/messages" | "/messages/count_tokens" => Format::Anthropic,
            _ if head.headers.contains_key("anthropic-version") => Format::Anthropic,
            _ => Format::Chat,
        };
        let body = serde_json::from_slice(body).unwrap_or_default();
        let request = Arc::new(format.read(head.headers, body));
        let result = match (head.method.as_str(), route) {
            ("POST", "/chat/completions" | "/responses" | "/messages") => {
                let result = self.complete(path, &request);
                let (status, usage) = match &result {
                    Ok((_, usage)) => (200, *usage),
                    Err(refusal) => (refusal.status, Usage::default()),
                };
                self.record().calls.push(Call { request, status, usage });
                result.map(|(response, _)| response)
            }
            ("POST", "/messages/count_tokens") => self
                .check(path, &request)
                .map(|prompt| json_response(200, &json!({"input_tokens": prompt.tokens}))),
            ("GET", _) if route.starts_with("/models") => self.models(path, route, &request),
            // This status makes Codex give up its WebSocket at once.
            ("GET", "/responses") => Err(Refusal::new(426, "WebSockets are not supported.")),
            (method, _) => Err(Refusal::new(404, format!("Invalid URL ({method} {path})"))),
        };
        result.unwrap_or_else(|refusal| json_response(refusal.status, &refusal.body(format)))
    }

    fn complete(
        &self,
        path: &str,
        request: &Request,
    ) -> Result<(Response<String>, Usage), Refusal> {
        let prompt = self.check(path, request)?;
        let window = self.options.context_window;
        if prompt.tokens > window {
            self.record().overflows += 1;
            return Err(Refusal::overflow(request.format, prompt.tokens, window));
        }
        let reply = catch_unwind(AssertUnwindSafe(|| (self.script)(request)))
            .map_err(|_| self.violation(path, Refusal::new(400, "The test's script panicked.")))?;
        if let Some((status, message)) = reply.error {
            return Err(Refusal::new(status, message));
        }
        let mut record = self.record();
        let usage = Usage { output: reply.tokens(), ..prompt.use_cache(&mut record.cache) };
        let number = record.issued.add(&reply);
        drop(record);

        let dialect = self.options.chat_dialect;
        let answer = Answer { request, prompt: &prompt, reply: &reply, usage, number, dialect };
        let response = if request.body["stream"] == true {
            response(200, "text/event-stream", request.format.stream(&answer))
        } else {
            json_response(200, &request.format.body(&answer))
        };
        Ok((response, usage))
    }

    /// Applies every rule but the context window, and records a violation.
    fn check(&self, path: &str, request: &Request) -> Result<Prompt, Refusal> {
        let checked = self.authenticate(request).and_then(|()| {
            require!(request.body.is_object(), "The request body is not a JSON object.");
            require!(request.body["model"].is_string(), "model: Field required");
            if request.format == Format::Anthropic && !path.ends_with("/count_tokens") {
                require!(request.body["max_tokens"].is_u64(), "max_tokens: Field required");
            }
            let most = self.options.max_output_tokens;
            for field in ["max_tokens", "max_completion_tokens", "max_output_tokens"] {
                let asked = request.body[field].as_u64().unwrap_or(0);
                require!(
                    asked <= most,
                    "{field}: {asked} > {most}, which is the maximum allowed number of output tokens"
                );
            }
            request.format.check(request, self.options.chat_dialect, &self.record().issued)
        });
        checked.map_err(|refusal| self.violation(path, refusal))
    }

    fn violation(&self, path: &str, refusal: Refusal) -> Refusal {
        self.record().violations.push(format!("{path}: {}", refusal.message));
        refusal
    }

    /// Anthropic's format takes the key in either header. Some of its hosts refuse both at once.
    fn authenticate(&self, request: &Request) -> Result<(), Refusal> {
        let key = &self.options.key;
        let is_anthropic = request.format == Format::Anthropic;
        let is_valid = match (request.header("x-api-key"), request.header("authorization")) {
            (given, "") if is_anthropic => given == key,
            (given, _) if is_anthropic && !given.is_empty() => {
                return Err(Refusal::new(401, "Send either x-api-key or Authorization, not both."));
            }
            (_, given) => given.strip_prefix("Bearer ") == Some(key),
        };
        if !is_valid {
            let refusal = Refusal::new(401, "Incorrect API key provided.");
            return Err(Refusal { code: Some("invalid_api_key"), ..refusal });
        }
        require!(
            !is_anthropic || ANTHROPIC_VERSIONS.contains(&request.header("anthropic-version")),
            "anthropic-version: header is required, and must be one of {ANTHROPIC_VERSIONS:?}"
        );
        Ok(())
    }

    /// Describes the model in Anthropic's words, or else in OpenRouter's, since OpenAI's own list
    /// has no limits.
    fn models(
        &self,
        path: &str,
        route: &str,
        request: &Request,
    ) -> Result<Response<String>, Refusal> {
        self.authenticate(request).map_err(|refusal| self.violation(path, refusal))?;
        let Options { model, context_window, max_output_tokens, .. } = &self.options;
        let entry = match request.format {
            Format::Anthropic => json!({
                "type": "model", "id": model, "display_name": model,
                "created_at": "2026-01-01T00:00:00Z",
                "max_input_tokens": context_window, "max_tokens": max_output_tokens,
            }),
            _ => json!({
                "object": "model", "id": model, "created": 0, "owned_by": "drydock",
                "context_length": context_window,
                "top_provider": {"max_completion_tokens": max_output_tokens},
            }),
        };
        let body = match route.strip_prefix("/models/") {
            None => json!({"object": "list", "data": [entry], "has_more": false}),
            Some(name) if name == model => entry,
            Some(name) => return Err(Refusal::new(404, format!("There is no model `{name}`."))),
        };
        Ok(json_response(200, &body))
    }
}

fn json_response(status: u16, body: &Value) -> Response<String> {
    response(status, "application/json", body.to_string())
}

fn response(status: u16, content_type: &str, body: String) -> Response<String> {
    let response = Response::builder().status(status).header("content-type", content_type);
    response.body(body).expect("the script's status is an HTTP status")
}
