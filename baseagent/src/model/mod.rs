//! Asks the model, in either API, and tries again where that can help.

mod anthropic;
mod failure;
mod message;
mod openai;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::{anthropic::Anthropic, message::CallIds, openai::OpenAi};
pub(crate) use self::{
    failure::{Failure, FailureKind},
    message::{End, Reply, ToolCall, Turn, Usage},
    openai::tool_definition,
};
use crate::{http, registry::Spec};

/// The values of `LLM_API_FORMAT`. The first is the default.
const APIS: [(&str, &dyn Api); 2] =
    [("openai_chat_completions", &OpenAi), ("anthropic_messages", &Anthropic)];
const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// The `[model]` table.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    context_window: usize,
    /// The part of the window that is kept for the reply.
    max_output_tokens: usize,
    /// Whether the model takes pictures.
    pub vision: bool,
    retries: u32,
    timeout_sec: u32,
    /// Anthropic's beta features.
    betas: Vec<String>,
    /// Mark where Anthropic should cache the prompt.
    cache_breakpoints: bool,
    /// More fields for every request, such as `temperature`.
    extra: Map<String, Value>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            context_window: 200_000,
            max_output_tokens: 32_000,
            vision: true,
            retries: 8,
            timeout_sec: 900,
            betas: Vec::new(),
            cache_breakpoints: true,
            extra: Map::new(),
        }
    }
}

impl Settings {
    /// How many tokens a prompt may have.
    pub(crate) fn usable_tokens(&self) -> usize {
        self.context_window.saturating_sub(self.max_output_tokens)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let reserved = ["messages", "stream"].into_iter().find(|key| self.extra.contains_key(*key));
        match reserved {
            Some(key) => Err(format!("model.extra may not set `{key}`")),
            None if self.usable_tokens() < 1000 || self.max_output_tokens == 0 => Err(format!(
                "model.max_output_tokens ({}) must be at least 1 and leave 1000 tokens of \
                 model.context_window ({})",
                self.max_output_tokens, self.context_window
            )),
            None if self.timeout_sec == 0 => Err("model.timeout_sec must be at least 1".into()),
            None => Ok(()),
        }
    }
}

/// One provider's way to spell a conversation.
trait Api: Sync {
    /// The variables that hold the base URL and the key.
    fn variables(&self) -> [&'static str; 2];
    fn url(&self, base: Option<&str>) -> String;
    fn headers(&self, key: Option<&str>, settings: &Settings) -> Vec<(&'static str, String)>;
    /// A request's fields other than its messages, and the messages that come before any turn.
    fn preamble(&self, system: &str, tools: &[Spec], settings: &Settings) -> (Value, Vec<Value>);
    fn messages(&self, turn: &Turn, breakpoint: bool) -> Vec<Value>;
    fn reply(&self, body: &Value, ids: CallIds) -> Result<Reply, Failure>;
}

/// Whether the variable `name` holds a key to the model.
pub(crate) fn is_key(name: &str) -> bool {
    APIS.iter().any(|(_, api)| api.variables()[1] == name)
}

pub(crate) struct Model {
    pub name: String,
    /// How many replies there have been, and what they used.
    pub calls: u64,
    pub usage: Usage,
    api: &'static dyn Api,
    client: reqwest::Client,
    url: String,
    headers: HeaderMap,
    /// Dollars for a million input, cached and output tokens.
    price: Option<[f64; 3]>,
    settings: Settings,
}

impl Model {
    pub(crate) fn new(
        variables: &BTreeMap<String, String>,
        settings: &Settings,
    ) -> Result<Self, String> {
        let get = |name| variables.get(name).map(|text| text.trim()).filter(|t| !t.is_empty());
        let name = get("LLM_MODEL").ok_or("no model is named: pass -m, or set LLM_MODEL")?;
        let format = get("LLM_API_FORMAT").unwrap_or(APIS[0].0);
        let Some((_, api)) = APIS.into_iter().find(|(known, _)| *known == format) else {
            let [(first, _), (second, _)] = APIS;
            return Err(format!("LLM_API_FORMAT is `{format}`, not {first} or {second}"));
        };
        let [url_name, key_name] = api.variables();
        if get(url_name).or(get(key_name)).is_none() {
            return Err(format!("there is no way to reach {name}: set {key_name} or {url_name}"));
        }
        let url = api.url(get(url_name).map(|base| base.trim_end_matches('/')));
        let client = http::client(&url).map_err(|cause| format!("{url_name} {cause}"))?;
        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        for (header, value) in api.headers(get(key_name), settings) {
            let invalid = |_| format!("the {header} header has a character that HTTP forbids");
            headers.insert(header, value.parse().map_err(invalid)?);
        }
        Ok(Self {
            name: name.into(),
            calls: 0,
            usage: Usage::default(),
            api,
            client: client.build().map_err(|error| Failure::from(error).to_string())?,
            url,
            headers,
            price: get("LLM_PRICE").map(read_price).transpose()?,
            settings: settings.clone(),
        })
    }

    /// The model's next reply. A transient failure comes back only once the retries are spent.
    pub(crate) async fn ask(
        &mut self,
        system: &str,
        tools: &[Spec],
        turns: &[Turn],
    ) -> Result<Reply, Failure> {
        let (body, mut attempt) = (Bytes::from(self.body(system, tools, turns)), 0);
        let mut reply = loop {
            let mut asked_for = None;
            match self.send(body.clone(), &mut asked_for).await {
                Err(failure)
                    if failure.kind == FailureKind::Transient
                        && attempt < self.settings.retries =>
                {
                    let wait = asked_for.unwrap_or_else(|| failure::backoff(attempt));
                    tokio::time::sleep(wait).await;
                    attempt += 1;
                }
                outcome => break outcome?,
            }
        };
        let Usage { input, cached, output, cost_usd } = &mut reply.usage;
        if let (None, Some(price)) = (&cost_usd, self.price) {
            let tokens = [input.saturating_sub(*cached), *cached, *output];
            *cost_usd = Some(tokens.iter().zip(price).map(|(n, usd)| *n as f64 * usd / 1e6).sum());
        }
        self.calls += 1;
        self.usage += reply.usage;
        Ok(reply)
    }

    fn body(&self, system: &str, tools: &[Spec], turns: &[Turn]) -> String {
        let (mut fields, first) = self.api.preamble(system, tools, &self.settings);
        fields["model"] = self.name.as_str().into();
        for (name, value) in &self.settings.extra {
            fields[name] = value.clone();
        }
        let list = |messages: Vec<Value>| messages.iter().map(|one| format!("{one},")).collect();
        let mut body = fields.to_string();
        body.pop();
        body.extend([r#","messages":["#.to_owned(), list(first)]);
        // The last turn's breakpoint writes the cache; the one before finds the last step's.
        let marked = if self.settings.cache_breakpoints { 2 } else { 0 };
        let (settled, latest) = turns.split_at(turns.len().saturating_sub(marked));
        for turn in settled {
            body += turn.encoded.get_or_init(|| list(self.api.messages(turn, false)));
        }
        body.extend(latest.iter().map(|turn| list(self.api.messages(turn, true))));
        body.pop();
        body + "]}"
    }

    async fn send(&self, body: Bytes, wait: &mut Option<Duration>) -> Result<Reply, Failure> {
        let request = self.client.post(&self.url).headers(self.headers.clone()).body(body);
        let timeout = Duration::from_secs(self.settings.timeout_sec.into());
        let mut response = request.timeout(timeout).send().await?;
        *wait = failure::retry_after(response.headers());
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_RESPONSE_BYTES {
                return Err(Failure::transient("the response is over 16 MiB"));
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        if !response.status().is_success() {
            return Err(Failure::from_status(response.status().as_u16(), &text));
        }
        match serde_json::from_str::<Value>(&text) {
            Ok(body) if body["error"].is_null() => self.api.reply(&body, CallIds::new(self.calls)),
            Ok(body) => Err(Failure::inside_success(&body)),
            Err(_) => Err(Failure::transient(format!("the response is not JSON: {text:.200}"))),
        }
    }
}

fn read_price(text: &str) -> Result<[f64; 3], String> {
    let amount = |part: &str| part.trim().parse().ok().filter(|usd| (0.0..f64::MAX).contains(usd));
    let amounts: Option<Vec<f64>> = text.split(',').map(amount).collect();
    amounts.and_then(|amounts| amounts.try_into().ok()).ok_or_else(|| {
        format!("LLM_PRICE is `{text}`, not input,cached,output in dollars a million tokens")
    })
}
