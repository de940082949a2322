//! The connection to the provider: its address and its key, and what a job's trials share of it.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::secret::MIN_KEY_BYTES;
use drydock_core::{KnownProvider, ModelConfig, awake};
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use jiff::Timestamp;
use reqwest::{Client, Response, Url, redirect};
use secrecy::{ExposeSecret, SecretString};

use crate::billing::Billing;
use crate::budget::Budget;
use crate::control::Controls;
use crate::format;
use crate::format::Format;
use crate::health::Health;
use crate::provider_error::{Kind, ProviderError};
use crate::request::Request;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_TIMEOUT_VARIABLE: &str = "DRYDOCK_PROVIDER_TIMEOUT";
/// Rate limits are mostly counted by the minute.
const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRY_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Provider {
    client: Client,
    pub base: Url,
    pub config: ModelConfig,
    /// The format that agents are told to use.
    pub format: &'static Format,
    /// How long a failing request is retried before the gateway asks whose fault that is.
    pub retry_timeout: Duration,
    pub health: Health,
    pub controls: Controls,
    pub billing: Billing,
    key: Option<SecretString>,
    /// The key as it is, and as it would appear in JSON and in a URL.
    key_forms: Vec<SecretString>,
}

impl Provider {
    pub fn new(
        config: &ModelConfig,
        key: Option<SecretString>,
        budget: Budget,
        retry_timeout: Duration,
    ) -> Result<Self> {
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
            retry_timeout,
            health: Health::default(),
            controls: Controls::default(),
            billing: Billing::new(config.price(), budget),
            key: key.map(SecretString::from),
            key_forms: key.map(key_forms).unwrap_or_default(),
        };
        ensure!(
            provider.redact(provider.base.to_string()) == provider.base.as_str(),
            "the base URL is saved with the results, so it may not hold the key"
        );
        Ok(provider)
    }

    /// Sends a request with the key added.
    pub async fn send(&self, request: &Request) -> Result<Response, ProviderError> {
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
    pub fn describe(&self, error: reqwest::Error) -> ProviderError {
        let kind = if error.is_connect() { Kind::Unreachable } else { Kind::Transient };
        let error = anyhow::Error::from(error.without_url());
        let message = format!("the connection to the provider failed: {}", error.root_cause());
        ProviderError::new(kind, self.redact(message))
    }
}

pub fn configured_retry_timeout() -> Result<Duration> {
    awake::configured_timeout(RETRY_TIMEOUT_VARIABLE, DEFAULT_RETRY_TIMEOUT, MAX_RETRY_TIMEOUT)
}

/// How long the provider asks its clients to wait. The header holds seconds or a date.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let until = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
    until.duration_since(Timestamp::now()).try_into().ok()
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
    forms.into_iter().filter(|_| key.len() >= MIN_KEY_BYTES).map(Into::into).collect()
}
