//! The model's server: which API format to speak to it, and one exchange with it over HTTP.

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Response, Url};
use serde_json::Value;

use super::anthropic::Anthropic;
use super::api::Api;
use super::chat::Chat;
use super::error::ModelError;
use super::message::{CallIds, Reply};
use super::responses::Responses;
use super::{Settings, stream, variable};
use crate::clock::Clock;
use crate::http;
use crate::workspace::Variables;

const APIS: [&dyn Api; 3] = [&Chat, &Responses, &Anthropic];
/// A stream takes a few hundred bytes for each token.
const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// Longer than the gateway may take to ask its provider.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);

/// Whether the variable `name` holds an API key for the model.
pub(crate) fn is_api_key(name: &str) -> bool {
    APIS.iter().any(|api| api.variables()[1] == name)
}

pub(super) struct Endpoint {
    pub api: &'static dyn Api,
    client: reqwest::Client,
    root: String,
    /// How long the server may be silent.
    timeout: Duration,
    clock: Clock,
}

impl Endpoint {
    pub fn new(variables: &Variables, settings: &Settings, clock: Clock) -> Result<Self, String> {
        let api = choose_api(variables)?;
        let [url_variable, key_variable] = api.variables();
        let base = variable(variables, url_variable);
        let key = variable(variables, key_variable);
        if base.or(key).is_none() {
            let hint = format!("set {key_variable} or {url_variable}");
            return Err(format!("there is no way to reach the model: {hint}"));
        }
        let root = api.root(base.map(|base| base.trim_end_matches('/')));
        let client =
            http::client_builder(&root).map_err(|cause| format!("{url_variable} {cause}"))?;
        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        for (header, value) in api.headers(key, settings) {
            let invalid = |_| format!("the {header} header has a character that HTTP forbids");
            headers.insert(header, value.parse().map_err(invalid)?);
        }
        let client = client.default_headers(headers).build();
        let client = client.map_err(|error| ModelError::from(error).to_string())?;
        let timeout = Duration::from_secs(settings.timeout_sec.into());
        Ok(Self { api, client, root, timeout, clock })
    }

    /// Moves from chat completions to the Responses API if `error` asks for that, and returns
    /// whether it did. The two share their URL's root and their key.
    pub fn switch_api(&mut self, error: &ModelError) -> bool {
        let must_switch = self.api.name() == Chat.name() && error.refuses_with("v1/responses");
        if must_switch {
            self.api = &Responses;
        }
        must_switch
    }

    /// Looks something up that the agent can do without, so any failure is just `None`.
    pub async fn get(&self, path: &str) -> Option<Value> {
        let request = self.client.get(format!("{}{path}", self.root)).timeout(LOOKUP_TIMEOUT);
        let lookup = async { self.read(request.send().await?).await };
        serde_json::from_str(&self.clock.until_deadline(lookup).await?.ok()?).ok()
    }

    /// Makes one request for a reply.
    pub async fn post(&self, body: Bytes, ids: CallIds) -> Result<Reply, ModelError> {
        let request = self.client.post(format!("{}{}", self.root, self.api.path())).body(body);
        let response = self.wait(request.send()).await?;
        let headers = response.headers().clone();
        let reply = async { self.api.reply(&self.parse(self.read(response).await?).await?, ids) };
        reply.await.map_err(|error| error.with_retry_advice(&headers))
    }

    /// The body decides whether this is a stream, since some servers ignore `stream` and some
    /// mislabel what they send.
    async fn parse(&self, text: String) -> Result<Value, ModelError> {
        let body = match serde_json::from_str(&text) {
            Ok(body) => body,
            Err(_) => stream::assemble(self.api, text).await?,
        };
        ModelError::check_inside(&body)?;
        Ok(body)
    }

    async fn read(&self, mut response: Response) -> Result<String, ModelError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.wait(response.chunk()).await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_RESPONSE_BYTES {
                return Err(ModelError::transient("the response is over 64 MiB"));
            }
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if !response.status().is_success() {
            return Err(ModelError::from_status(response.status().as_u16(), &text));
        }
        Ok(text)
    }

    /// Waits for the server's next bytes. Time that the gateway spends waiting out a fault does not
    /// count toward the timeout, because drydock adds it to the deadline.
    async fn wait<T>(
        &self,
        next: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, ModelError> {
        match self.clock.timeout(self.timeout, next).await {
            Some(result) => Ok(result?),
            None => Err(ModelError::transient(format!("timed out after {:?}", self.timeout))),
        }
    }
}

fn choose_api(variables: &Variables) -> Result<&'static dyn Api, String> {
    let find = |name: &str| APIS.into_iter().find(|api| api.name() == name.trim());
    let offered = variable(variables, "LLM_API_FORMATS").unwrap_or_default();
    if let Some(api) = offered.split(',').find_map(find) {
        return Ok(api);
    }
    if let Some(name) = variable(variables, "LLM_API_FORMAT") {
        let known = APIS.map(Api::name).join(", ");
        return find(name).ok_or(format!("LLM_API_FORMAT is `{name}`, not one of {known}"));
    }
    let root = Url::parse(&Chat.root(variable(variables, "OPENAI_BASE_URL")));
    let is_openai = root.is_ok_and(|url| {
        // A region has a host of its own, such as eu.api.openai.com.
        format!(".{}", url.host_str().unwrap_or_default()).ends_with(".api.openai.com")
    });
    Ok(if is_openai { &Responses } else { &Chat })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_format_that_both_sides_speak_is_chosen() {
        let [chat, responses, anthropic] = APIS.map(Api::name);
        for (formats, format, url, expected) in [
            ("openai_responses,openai_chat_completions", chat, "http://127.0.0.1", responses),
            ("gemini, anthropic_messages", chat, "", anthropic),
            ("gemini", chat, "", chat),
            ("", chat, "https://api.openai.com/v1", chat),
            ("", "", "", responses),
            ("", "", "https://eu.api.openai.com/v1", responses),
            ("", "", "https://api.openai.com.example/v1", chat),
        ] {
            let variables = [
                ("LLM_API_FORMATS", formats),
                ("LLM_API_FORMAT", format),
                ("OPENAI_BASE_URL", url),
            ];
            let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
            assert_eq!(choose_api(&variables).unwrap().name(), expected, "{variables:?}");
        }
    }
}
