//! Sends the conversation to the model, in either API, and retries transient failures.

mod anthropic;
mod api;
mod error;
mod message;
mod openai;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use reqwest::Response;
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::Value;

use self::anthropic::Anthropic;
use self::api::Api;
pub(crate) use self::api::Settings;
pub(crate) use self::error::{ErrorKind, ModelError};
use self::message::CallIds;
pub(crate) use self::message::{EndReason, Reply, ToolCall, Turn, Usage};
use self::openai::OpenAi;
pub(crate) use self::openai::tool_definition;
use crate::clock::Clock;
use crate::http;
use crate::tool::ToolSpec;
use crate::workspace::Variables;

/// The values of `LLM_API_FORMAT`. The first is the default.
const APIS: [(&str, &dyn Api); 2] =
    [("openai_chat_completions", &OpenAi), ("anthropic_messages", &Anthropic)];
const MAX_RESPONSE_BYTES: usize = 16 << 20;
/// The delay before a retry. Jitter adds up to 100%, so that agents do not all retry at once: the
/// first delay is 0.25 to 0.5 s, and the range doubles until it is 15 to 30 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter();

/// Whether the variable `name` holds an API key for the model.
pub(crate) fn is_api_key(name: &str) -> bool {
    APIS.iter().any(|(_, api)| api.variables()[1] == name)
}

pub(crate) struct Model {
    pub name: String,
    /// How many replies there have been, and their total usage.
    pub calls: u64,
    pub usage: Usage,
    api: &'static dyn Api,
    client: reqwest::Client,
    url: String,
    /// Dollars for a million input, cached and output tokens.
    price: Option<[f64; 3]>,
    settings: Settings,
    clock: Clock,
}

impl Model {
    pub(crate) fn new(
        variables: &Variables,
        settings: &Settings,
        clock: Clock,
    ) -> Result<Self, String> {
        let get = |name| variables.get(name).map(|text| text.trim()).filter(|t| !t.is_empty());
        let name = get("LLM_MODEL").ok_or("no model is named: pass -m, or set LLM_MODEL")?;
        let format = get("LLM_API_FORMAT").unwrap_or(APIS[0].0);
        let Some((_, api)) = APIS.into_iter().find(|(known, _)| *known == format) else {
            let [(first, _), (second, _)] = APIS;
            return Err(format!("LLM_API_FORMAT is `{format}`, not {first} or {second}"));
        };
        let [url_variable, key_variable] = api.variables();
        if get(url_variable).or(get(key_variable)).is_none() {
            let hint = format!("set {key_variable} or {url_variable}");
            return Err(format!("there is no way to reach {name}: {hint}"));
        }
        let url = api.url(get(url_variable).map(|base| base.trim_end_matches('/')));
        let client =
            http::client_builder(&url).map_err(|cause| format!("{url_variable} {cause}"))?;
        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        for (header, value) in api.headers(get(key_variable), settings) {
            let invalid = |_| format!("the {header} header has a character that HTTP forbids");
            headers.insert(header, value.parse().map_err(invalid)?);
        }
        let client = client.default_headers(headers);
        Ok(Self {
            name: name.into(),
            calls: 0,
            usage: Usage::default(),
            api,
            client: client.build().map_err(|error| ModelError::from(error).to_string())?,
            url,
            price: get("LLM_PRICE").map(parse_price).transpose()?,
            settings: settings.clone(),
            clock,
        })
    }

    /// Asks for the model's next reply. A transient failure is returned only after all retries.
    pub(crate) async fn ask(
        &mut self,
        system: &str,
        tools: &[ToolSpec],
        turns: &[Turn],
    ) -> Result<Reply, ModelError> {
        let body = Bytes::from(self.body(system, tools, turns));
        let mut reply = (|| self.send(body.clone()))
            .retry(BACKOFF.with_max_times(self.settings.retries as usize))
            .when(|error| error.kind == ErrorKind::Transient)
            // `delay` is `None` once the retries are used up, whatever the provider asks for.
            .adjust(|error, delay| delay.map(|delay| error.retry_after.unwrap_or(delay)))
            .await?;
        reply.usage.cost_usd = reply.usage.cost_usd.or(self.estimate_cost(reply.usage));
        self.calls += 1;
        self.usage += reply.usage;
        Ok(reply)
    }

    /// The cost in dollars at `LLM_PRICE`, if that is set.
    fn estimate_cost(&self, Usage { input, cached, output, .. }: Usage) -> Option<f64> {
        let tokens = [input.saturating_sub(cached), cached, output];
        Some(tokens.iter().zip(self.price?).map(|(count, usd)| *count as f64 * usd / 1e6).sum())
    }

    /// The request as JSON. It is joined as text, so that older turns are not encoded again.
    fn body(&self, system: &str, tools: &[ToolSpec], turns: &[Turn]) -> String {
        let (mut fields, leading) = self.api.preamble(system, tools, &self.settings);
        fields["model"] = self.name.as_str().into();
        for (name, value) in &self.settings.extra {
            fields[name] = value.clone();
        }
        let encode =
            |messages: Vec<Value>| messages.iter().map(|message| format!("{message},")).collect();
        let mut body = fields.to_string();
        // Remove the closing brace.
        body.pop();
        body.extend([r#","messages":["#.to_owned(), encode(leading)]);
        // The last two turns get a cache breakpoint. The last turn's writes the provider's cache,
        // and the other reads what the previous step wrote.
        let breakpoints = if self.settings.cache_breakpoints { 2 } else { 0 };
        let (older, latest) = turns.split_at(turns.len().saturating_sub(breakpoints));
        for turn in older {
            body += turn.encoded.get_or_init(|| encode(self.api.messages(turn, false)));
        }
        body.extend(latest.iter().map(|turn| encode(self.api.messages(turn, true))));
        // Remove the last comma.
        body.pop();
        body + "]}"
    }

    /// Makes one request. Time that the gateway spends waiting out a fault does not count toward
    /// the timeout, because drydock adds it to the deadline.
    async fn send(&self, body: Bytes) -> Result<Reply, ModelError> {
        let seconds = self.settings.timeout_sec;
        let exchange = async {
            let response = self.client.post(&self.url).body(body).send().await?;
            let headers = response.headers().clone();
            self.read_reply(response).await.map_err(|error| error.with_retry_advice(&headers))
        };
        let reply = self.clock.timeout(Duration::from_secs(seconds.into()), exchange).await;
        reply.unwrap_or_else(|| Err(ModelError::transient(format!("timed out after {seconds} s"))))
    }

    async fn read_reply(&self, mut response: Response) -> Result<Reply, ModelError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_RESPONSE_BYTES {
                return Err(ModelError::transient("the response is over 16 MiB"));
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        if !response.status().is_success() {
            return Err(ModelError::from_status(response.status().as_u16(), &text));
        }
        match serde_json::from_str::<Value>(&text) {
            Ok(body) if body["error"].is_null() => self.api.reply(&body, CallIds::new(self.calls)),
            Ok(body) => Err(ModelError::inside_success(&body["error"])),
            Err(_) => Err(ModelError::transient(format!("the response is not JSON: {text:.200}"))),
        }
    }
}

fn parse_price(text: &str) -> Result<[f64; 3], String> {
    let amount = |part: &str| part.trim().parse().ok().filter(|usd| (0.0..f64::MAX).contains(usd));
    let amounts: Option<Vec<f64>> = text.split(',').map(amount).collect();
    amounts.and_then(|amounts| amounts.try_into().ok()).ok_or_else(|| {
        format!("LLM_PRICE is `{text}`, not input,cached,output in dollars a million tokens")
    })
}
