//! The connection to the provider: its address, its key, and a probe of whether it works.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use drydock_core::{KnownProvider, ModelConfig, OrLog, text};
use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::warn;

use crate::answer::Progress;
use crate::format;
use crate::format::Format;
use crate::outcome::Fault;
use crate::request::Request;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PROBE_BYTES: usize = 1 << 20;
/// Rate limits are mostly counted by the minute.
const MAX_PROBE_WAIT: Duration = Duration::from_secs(60);
/// A shorter key is a placeholder such as `EMPTY`, and hiding it would garble answers.
const MIN_SECRET_LENGTH: usize = 8;

pub struct Provider {
    client: Client,
    base: Url,
    config: ModelConfig,
    /// The format of a probe, which is the one that agents are told to use.
    format: &'static Format,
    key: Option<SecretString>,
    /// The key as it is, and as it would appear in JSON and in a URL.
    key_forms: Vec<SecretString>,
}

impl Provider {
    pub fn new(config: &ModelConfig, key: Option<SecretString>) -> Result<Self> {
        let base = config.url()?;
        let key = key.as_ref().map(|key| key.expose_secret().trim()).filter(|key| !key.is_empty());
        let name = config.key_name();
        if let (Some(name), None) = (name, key) {
            bail!("the model needs a key: export {name}, or put it in .env or an --env-file");
        }
        ensure!(
            key.is_none_or(|key| key.bytes().all(|byte| matches!(byte, b' '..=b'~'))),
            "{} holds a line break or another character that no key has",
            name.unwrap_or("the key")
        );
        // This fails only if a crypto provider is installed already, and any of them will do.
        #[allow(deprecated, reason = "ring builds in seconds, and the alternative in minutes")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder()
            .user_agent(concat!("drydock/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if is_loopback(&base) {
            client = client.no_proxy();
        }
        if base.scheme() == "http" {
            // Loading the system's certificates takes longer than the rest of a job's start.
            client = client.tls_certs_only([]);
        }
        let provider = Self {
            client: client.build().context("cannot set up the connection to the provider")?,
            base,
            config: config.clone(),
            format: format::configured(config)?,
            key: key.map(SecretString::from),
            key_forms: key.map(key_forms).unwrap_or_default(),
        };
        ensure!(
            provider.redact(provider.base.to_string()) == provider.base.as_str(),
            "the base URL is saved with the results, so it may not hold the key"
        );
        Ok(provider)
    }

    /// Sends a request with the key added. An error is a message that is safe to show.
    pub async fn send(&self, request: &Request) -> Result<Response, String> {
        let Request { format, body, headers, .. } = request;
        let mut request = self.client.post(self.endpoint(format)).body(body.clone());
        request = request.header(CONTENT_TYPE, "application/json");
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        if let Some(key) = self.key.as_ref().map(ExposeSecret::expose_secret) {
            if let (Some(name), Ok(mut value)) = (format.key_header, HeaderValue::from_str(key)) {
                value.set_sensitive(true);
                request = request.header(name, value);
            }
            // Other servers that speak Anthropic's format may want the key as a bearer token too.
            let is_anthropic = self.config.provider == Some(KnownProvider::Anthropic);
            if format.key_header.is_none() || !is_anthropic {
                request = request.bearer_auth(key);
            }
        }
        request.send().await.map_err(|error| self.describe(error))
    }

    /// The URL for `format`. `/v1` is added to a bare host, and wherever the format's SDKs add it.
    fn endpoint(&self, format: &Format) -> Url {
        let base = self.base.path().trim_end_matches('/');
        let lacks_version = base.is_empty() || format.sdk_adds_v1 && !base.ends_with("/v1");
        let mut url = self.base.clone();
        url.set_path(&[base, if lacks_version { "/v1" } else { "" }, format.path].concat());
        url
    }

    /// `text` without the key.
    pub fn redact(&self, mut text: String) -> String {
        for form in self.key_forms.iter().map(ExposeSecret::expose_secret) {
            if text.contains(form) {
                text = text.replace(form, "[redacted]");
            }
        }
        text
    }

    /// What went wrong with a connection, without the address or the key.
    pub fn describe(&self, error: reqwest::Error) -> String {
        let error = anyhow::Error::from(error.without_url());
        self.redact(format!("the connection to the provider failed: {}", error.root_cause()))
    }

    /// Sends a small request of drydock's own, and returns the fault if the provider does not work.
    ///
    /// A failed call does not show that the provider is down, since the agent may have sent a bad
    /// request. The agent may also have used up the rate limit, so a 429 is retried once.
    pub async fn probe(&self) -> Option<Fault> {
        let outcome = (|| self.probe_once())
            .retry(ConstantBuilder::new().with_max_times(1))
            .adjust(|(_, wait), default_wait| default_wait.and(*wait))
            .notify(|_, wait| warn!(?wait, "the provider rate-limited the probe; trying again"));
        outcome.await.err().map(|(fault, _)| fault)
    }

    /// An error is the fault, and how long to wait if another try may succeed.
    async fn probe_once(&self) -> Result<(), (Fault, Option<Duration>)> {
        let model = format!("{} at {}", self.config.name, self.base);
        let reply = timeout(PROBE_TIMEOUT, self.send_probe()).await;
        let (status, retry_after, body) = reply
            .unwrap_or_else(|_| Err(format!("no reply in {} s", PROBE_TIMEOUT.as_secs())))
            .map_err(|error| (Fault::Outage(format!("{model} is unavailable: {error}")), None))?;
        let answer = self.format.read_body(&body);
        let reply = format!("HTTP {status}: {}", error_summary(&body));
        let key_problem = match self.config.key_name() {
            Some(name) => &format!("refused the key in {name}"),
            None => "wants a key; name its variable with --api-key-name",
        };
        let fault = match status {
            200..300 if answer.progress == Progress::Done && !answer.failed => return Ok(()),
            // A provider that rejects the probe as a bad request is still up.
            400 | 422 => return Ok(()),
            401..=403 => Fault::WrongKey(format!("{model} {key_problem} ({reply})")),
            _ => Fault::Outage(format!("{model} is unavailable ({reply})")),
        };
        let wait = Duration::from_secs(retry_after.unwrap_or(1)).min(MAX_PROBE_WAIT);
        Err((fault, (status == 429).then_some(wait)))
    }

    /// Returns the status, the `Retry-After` seconds and the body of the reply to a probe.
    async fn send_probe(&self) -> Result<(u16, Option<u64>, String), String> {
        let format = self.format;
        // OpenAI's own models want the newest name for the limit, and other servers the oldest.
        let is_openai = self.config.provider == Some(KnownProvider::OpenAi);
        let names = format.length_fields;
        let length_field = if is_openai { names[names.len() - 1] } else { names[0] };
        let messages = json!([{"role": "user", "content": "Say OK."}]);
        let body = json!({format.conversation_field: messages, length_field: 16}).to_string();
        let request = Request::new(format, &HeaderMap::new(), body.as_bytes(), &self.config.name);
        let response = self.send(&request.map_err(|error| error.to_string())?).await?;
        let status = response.status().as_u16();
        let retry_after = retry_after(&response);
        let body = Limited::new(reqwest::Body::from(response), MAX_PROBE_BYTES).collect().await;
        let body = body.or_log("reading a probe's reply").ok_or("its reply broke off")?.to_bytes();
        Ok((status, retry_after, self.redact(String::from_utf8_lossy(&body).into_owned())))
    }
}

/// The seconds that the provider asks its clients to wait.
pub fn retry_after(response: &Response) -> Option<u64> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()
}

/// The message of an error body, as one short line fit for a terminal.
fn error_summary(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let message = json["error"]["message"].as_str().unwrap_or(body);
    text::printable(&text::shorten(message.trim(), 300)).replace('\n', " ")
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The forms of `key` to redact.
fn key_forms(key: &str) -> Vec<SecretString> {
    let in_json = key.replace('\\', r"\\").replace('"', "\\\"");
    let in_url = key.bytes().map(|byte| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    });
    let mut forms = vec![in_json.replace('/', r"\/"), in_json, key.into(), in_url.collect()];
    forms.dedup();
    forms.into_iter().filter(|_| key.len() >= MIN_SECRET_LENGTH).map(Into::into).collect()
}
