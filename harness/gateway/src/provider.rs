//! The connection to the provider: its address and its key, and what a job's trials share of it.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use drydock_core::{KnownProvider, ModelConfig, awake};
use hyper::HeaderMap;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use jiff::Timestamp;
use reqwest::{Client, Response, Url, redirect};
use tokio::sync::OnceCell;

use crate::billing::Billing;
use crate::control::Controls;
use crate::credentials::Credentials;
use crate::format::{self, CHAT, Format, GEMINI, Purpose};
use crate::health::Health;
use crate::listing::ModelLimits;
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
    /// The formats that it is known to speak, best first. There is at least one.
    pub formats: Vec<&'static Format>,
    /// How long a failing request is retried before the gateway asks whose fault that is.
    pub retry_timeout: Duration,
    pub health: Health,
    pub controls: Controls,
    pub billing: Billing,
    pub limits: OnceCell<ModelLimits>,
    credentials: Credentials,
    /// Whether the server wants a bearer token in place of a format's own header for the key.
    wants_bearer: OnceLock<bool>,
}

impl Provider {
    pub fn new(
        config: &ModelConfig,
        base: Url,
        credentials: Credentials,
        billing: Billing,
        retry_timeout: Duration,
    ) -> Result<Self> {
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
            formats: format::spoken(config)?,
            retry_timeout,
            health: Health::default(),
            controls: Controls::default(),
            billing,
            limits: OnceCell::new(),
            credentials,
            wants_bearer: match config.known_provider() {
                Some(provider) => (provider == KnownProvider::OpenRouter).into(),
                None => OnceLock::new(),
            },
        };
        ensure!(
            provider.redact(provider.base.to_string()) == provider.base.as_str(),
            "the base URL is saved with the results, so it may not hold the key"
        );
        Ok(provider)
    }

    /// Sends a request with the key added.
    pub async fn send(&self, request: &Request) -> Result<Response, ProviderError> {
        let mut url = self.url(request.format, request.path);
        if request.purpose == Purpose::Stream {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        let headers = request.headers.iter().map(|(name, value)| (*name, value.as_str()));
        self.exchange(request.format, url, headers, Some(&request.body)).await
    }

    /// Posts `body`, or gets `url` if there is none.
    ///
    /// The key goes in one header only, since Bedrock refuses two. That is the format's own, but
    /// some servers, such as vLLM, take only a bearer token. So if an unknown server refuses the
    /// key, it is tried as a bearer token, and the way that works is kept.
    pub async fn exchange<'a>(
        &self,
        format: &Format,
        url: Url,
        headers: impl Iterator<Item = (&'static str, &'a str)>,
        body: Option<&Bytes>,
    ) -> Result<Response, ProviderError> {
        let headers = self.all_headers(format, headers);
        let send = async |key_header| {
            let request = match body {
                Some(body) => self
                    .client
                    .post(url.clone())
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.clone()),
                None => self.client.get(url.clone()),
            };
            let key = HeaderMap::from_iter(self.credentials.key_header(key_header));
            request
                .headers(key)
                .headers(headers.clone())
                .send()
                .await
                .map_err(|it| self.describe(it))
        };
        if format.key_header.is_none() || !self.credentials.has_key() {
            return send(None).await;
        }
        if let Some(wants_bearer) = self.wants_bearer.get() {
            return send(format.key_header.filter(|_| !wants_bearer)).await;
        }
        let mut response = send(format.key_header).await?;
        let is_refused = matches!(response.status().as_u16(), 401 | 403);
        if is_refused {
            response = send(None).await?;
        }
        // A server may list its models to anybody.
        if response.status().is_success() && body.is_some() {
            _ = self.wants_bearer.set(is_refused);
        }
        Ok(response)
    }

    /// A request's `own` headers with the organizer's, which replace them. Betas are joined.
    fn all_headers<'a>(
        &self,
        format: &Format,
        own: impl Iterator<Item = (&'static str, &'a str)>,
    ) -> HeaderMap {
        let mut headers = self.credentials.headers.clone();
        for (name, value) in own {
            let value = match headers.get(name) {
                None => HeaderValue::from_str(value),
                Some(fixed) if format.beta_header == Some(name) => {
                    HeaderValue::from_bytes(&[fixed.as_bytes(), b",", value.as_bytes()].concat())
                }
                Some(_) => continue,
            };
            if let Ok(value) = value {
                headers.insert(name, value);
            }
        }
        headers
    }

    /// The URL of `path` in `format`. A version is added to a bare host, and wherever the format's
    /// SDKs add one.
    pub fn url(&self, format: &Format, path: &str) -> Url {
        let mut base = self.base.path().trim_end_matches('/');
        // Google keeps its chat completions below its own API.
        let is_google = self.config.known_provider() == Some(KnownProvider::Gemini);
        if is_google {
            base = base.trim_end_matches("/openai");
        }
        let has_version = ["/v1", "/v1beta", "/v1alpha"].iter().any(|it| base.ends_with(it));
        let version = match if is_google { GEMINI.added_version } else { format.added_version } {
            Some(version) if !has_version => version,
            None if base.is_empty() => "/v1",
            _ => "",
        };
        let folder = if is_google && format == CHAT { "/openai" } else { "" };
        let path = path.replace("{model}", self.config.name.trim_start_matches("models/"));
        let mut url = self.base.clone();
        url.set_path(&[base, version, folder, &path].concat());
        url
    }

    /// `text` without the key, or any other secret that requests carry.
    pub fn redact(&self, text: String) -> String {
        self.credentials.redact(text)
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

/// How long the provider asks its clients to wait. `Retry-After` holds seconds or a date.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let header = |name: &str| response.headers().get(name)?.to_str().ok();
    if let Some(Ok(milliseconds)) = header("retry-after-ms").map(str::parse::<f64>)
        && let Ok(wait) = Duration::try_from_secs_f64(milliseconds / 1000.0)
    {
        return Some(wait);
    }
    let text = header(RETRY_AFTER.as_str())?;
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
