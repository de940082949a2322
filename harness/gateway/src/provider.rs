//! The one provider: its address, its key, and whether it works.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{
    StatusCode,
    header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER},
};
use reqwest::{Client, Response, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    answer::{Answer, Progress},
    format::Format,
    session::Fault,
};
use drydock_core::model::{KnownProvider, ModelConfig};
use drydock_core::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PROBE_REPLY: usize = 1 << 20;
/// Rate limits are mostly counted by the minute.
const MAX_PROBE_PAUSE_SECONDS: u64 = 60;
/// A shorter key is a placeholder such as `EMPTY`, and hiding it would garble answers.
const SHORTEST_SECRET: usize = 8;

pub struct Provider {
    client: Client,
    base: Url,
    config: ModelConfig,
    key: Option<SecretString>,
    /// The key as it is, and as it would appear in JSON and in a URL.
    spellings: Vec<SecretString>,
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
            key: key.map(SecretString::from),
            spellings: key.map(spellings).unwrap_or_default(),
        };
        ensure!(
            provider.redact(provider.base.to_string()) == provider.base.as_str(),
            "the base URL is saved with the results, so it may not hold the key"
        );
        Ok(provider)
    }

    /// Sends a request, with no header of the agent's but `betas`. An error is safe to show.
    pub async fn send(
        &self,
        format: Format,
        body: Bytes,
        betas: &[String],
    ) -> Result<Response, String> {
        let mut request = self.client.post(self.endpoint(format)).body(body);
        request = request.header(CONTENT_TYPE, "application/json");
        let key = self.key.as_ref().map(ExposeSecret::expose_secret);
        if format == Format::Messages {
            request = request.header("anthropic-version", "2023-06-01");
            if !betas.is_empty() {
                request = request.header("anthropic-beta", betas.join(","));
            }
            if let Some(mut key) = key.and_then(|key| HeaderValue::from_str(key).ok()) {
                key.set_sensitive(true);
                request = request.header("x-api-key", key);
            }
        }
        // Of the servers that take Anthropic's format, the others may want the key as a bearer.
        let is_anthropic = self.config.provider == Some(KnownProvider::Anthropic);
        if let Some(key) = key.filter(|_| !(is_anthropic && format == Format::Messages)) {
            request = request.bearer_auth(key);
        }
        request.send().await.map_err(|error| self.describe(error))
    }

    /// Anthropic's SDKs take a base URL without `/v1`, and OpenAI's take one with it.
    fn endpoint(&self, format: Format) -> Url {
        let base = self.base.path().trim_end_matches('/');
        let lacks_version = base.is_empty() || format == Format::Messages && !base.ends_with("/v1");
        let mut url = self.base.clone();
        url.set_path(&[base, if lacks_version { "/v1" } else { "" }, format.path()].concat());
        url
    }

    /// `text` without the key.
    pub fn redact(&self, mut text: String) -> String {
        for spelling in self.spellings.iter().map(ExposeSecret::expose_secret) {
            if text.contains(spelling) {
                text = text.replace(spelling, "[redacted]");
            }
        }
        text
    }

    /// What went wrong with a connection, without the address or the key.
    pub fn describe(&self, error: reqwest::Error) -> String {
        let error = anyhow::Error::from(error.without_url());
        self.redact(format!("the connection to the provider failed: {}", error.root_cause()))
    }

    /// Finds out with a minimal request of drydock's own whether the provider works. An agent's
    /// failed call proves nothing, since the agent may have made it fail.
    pub async fn probe(&self) -> Option<Fault> {
        let mut outcome = self.ask().await;
        // The agent may have used up the rate limit, so that gets time to pass.
        if let Ok((StatusCode::TOO_MANY_REQUESTS, pause, _)) = outcome {
            sleep(Duration::from_secs(pause.unwrap_or(1).min(MAX_PROBE_PAUSE_SECONDS))).await;
            outcome = self.ask().await;
        }
        let place = format!("{} at {}", self.config.name, self.base);
        let (status, body) = match outcome {
            Ok((status, _, body)) => (status, body),
            Err(error) => return Some(Fault::Outage(format!("{place} is unavailable: {error}"))),
        };
        let answer = Answer::whole(Format::of(&self.config), &body);
        let said = format!("HTTP {}: {}", status.as_u16(), gist(&body));
        match (status.as_u16(), self.config.key_name()) {
            (200..300, _) if answer.progress == Progress::Done && !answer.failed => None,
            // It dislikes the probe, so it is up.
            (400 | 422, _) => None,
            (401..=403, Some(name)) => {
                Some(Fault::WrongKey(format!("{place} refused the key in {name} ({said})")))
            }
            (401..=403, None) => Some(Fault::WrongKey(format!(
                "{place} wants a key; name its variable with --api-key-name ({said})"
            ))),
            _ => Some(Fault::Outage(format!("{place} is unavailable ({said})"))),
        }
    }

    /// The status, `Retry-After` and body of the reply to the smallest useful request.
    async fn ask(&self) -> Result<(StatusCode, Option<u64>, String), String> {
        let format = Format::of(&self.config);
        let length = match (format, self.config.provider) {
            (Format::Responses, _) => "max_output_tokens",
            (Format::Chat, Some(KnownProvider::OpenAi)) => "max_completion_tokens",
            _ => "max_tokens",
        };
        let request = json!({
            "model": self.config.name,
            format.conversation_field(): [{"role": "user", "content": "Say OK."}],
            length: 16,
        });
        let exchange = async {
            let response = self.send(format, request.to_string().into(), &[]).await?;
            let (status, pause) = (response.status(), retry_after(&response));
            let body = Limited::new(reqwest::Body::from(response), MAX_PROBE_REPLY).collect().await;
            let body = body.map_err(|_| "its reply broke off")?.to_bytes();
            Ok((status, pause, self.redact(String::from_utf8_lossy(&body).into_owned())))
        };
        let late = |_| format!("no reply in {} s", PROBE_TIMEOUT.as_secs());
        timeout(PROBE_TIMEOUT, exchange).await.map_err(late)?
    }
}

/// The seconds that the provider asks its clients to wait.
pub fn retry_after(response: &Response) -> Option<u64> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()
}

/// The message of an error body, as one short line fit for a terminal.
fn gist(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let message = json["error"]["message"].as_str().unwrap_or(body);
    text::printable(&text::shorten(message.trim(), 300)).replace('\n', " ")
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn spellings(key: &str) -> Vec<SecretString> {
    let in_json = key.replace('\\', r"\\").replace('"', "\\\"");
    let in_url = key.bytes().map(|byte| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    });
    let mut spellings = vec![in_json.replace('/', r"\/"), in_json, key.into(), in_url.collect()];
    spellings.dedup();
    spellings.into_iter().filter(|_| key.len() >= SHORTEST_SECRET).map(Into::into).collect()
}
