//! Talks to a challenge's server. Every request here may be repeated, so one that gets no answer is.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use drydock_core::secret;
use drydock_runner::inputs::dataset;
use drydock_server::hosting::api::Problem;
use reqwest::header::{AUTHORIZATION, HeaderValue, RETRY_AFTER};
use reqwest::{Method, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;

use crate::output::say;

const TOKEN_VARIABLE: &str = "DRYDOCK_TOKEN";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time for an answer, besides the time that the server allows for sending the request's body.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_BYTES_PER_SECOND: u64 = 16_000;
/// How long to keep trying a server that has answered before, as across its restart.
const RETRY_TIME: Duration = Duration::from_secs(60);
/// How long to keep trying one that has not. Its address is more likely wrong.
const FIRST_RETRY_TIME: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// Why a request has no result.
pub enum Failure {
    /// The server said no, and would say so again.
    Refused(StatusCode, Problem),
    /// It did not answer, or is too busy. It may have said how long to wait.
    Unavailable(String, Option<Duration>),
    /// What answered is no drydock, cannot be trusted, or wants another address.
    Strange(String),
}

pub struct Client {
    http: reqwest::Client,
    server: Url,
    authorization: HeaderValue,
    has_answered: std::cell::Cell<bool>,
}

impl Client {
    pub fn new(server: &str) -> Result<Self> {
        let (server, is_local) = parse_server(server)?;
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        let token = token.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        ensure!(!token.is_empty(), "set {TOKEN_VARIABLE} to the token that the organizer gave you");
        secret::note(TOKEN_VARIABLE, token);
        let authorization = HeaderValue::from_str(&format!("Bearer {token}")).ok();
        let mut authorization = authorization.context(format!("{TOKEN_VARIABLE} is no token"))?;
        authorization.set_sensitive(true);

        // This fails only if a crypto provider is installed already, and any of them will do.
        #[allow(deprecated, reason = "ring builds in seconds, and the alternative in minutes")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A redirect, or a proxy for plain HTTP, would take the token or the code somewhere else.
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("drydock/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if is_local {
            http = http.no_proxy();
        }
        if server.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build()?, server, authorization, has_answered: false.into() })
    }

    /// The address of one of the server's pages.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.server.origin().ascii_serialization())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        Ok(self.send(Method::GET, path, Bytes::new()).await?.1)
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<(StatusCode, T), Failure> {
        let patience = if self.has_answered.get() { RETRY_TIME } else { FIRST_RETRY_TIME };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(MAX_PAUSE)
            .with_total_delay(Some(patience))
            .without_max_times();
        let mut has_said = false;
        (|| self.send_once(method.clone(), path, body.clone()))
            .retry(pauses)
            .when(|failure| matches!(failure, Failure::Unavailable(..)))
            .adjust(|failure, pause| match failure {
                Failure::Unavailable(_, Some(asked)) => Some(pause?.max(MAX_PAUSE.min(*asked))),
                _ => pause,
            })
            .notify(|failure, _| {
                if let Failure::Unavailable(why, _) = failure
                    && !std::mem::replace(&mut has_said, true)
                {
                    say(format!("{why}; trying again for {} s", patience.as_secs()));
                }
            })
            .await
    }

    async fn send_once<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<(StatusCode, T), Failure> {
        let server = self.url("");
        let silent = |error: reqwest::Error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            // rustls' error is wrapped in I/O errors that do not give it as their source.
            if cause.starts_with("invalid peer certificate") {
                let hint = "for a private CA, set SSL_CERT_FILE";
                return Failure::Strange(format!("{server} cannot be trusted: {cause}; {hint}"));
            }
            if cause.starts_with("received corrupt message") {
                return Failure::Strange(format!(
                    "{server} does not speak TLS; on this machine, use http://"
                ));
            }
            Failure::Unavailable(format!("{server} does not answer: {cause}"), None)
        };
        let sending = Duration::from_secs(body.len() as u64 / MIN_BYTES_PER_SECOND);
        let request = self.http.request(method, self.url(path)).timeout(ANSWER_TIMEOUT + sending);
        let request = request.header(AUTHORIZATION, self.authorization.clone()).body(body);
        let mut response = request.send().await.map_err(silent)?;
        self.has_answered.set(true);
        let status = response.status();
        let wait =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let mut bytes = Vec::new();
        while bytes.len() < MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(silent)?
        {
            bytes.extend(chunk);
        }

        let strange =
            || Failure::Strange(format!("{server} answered {status}, and not as drydock does"));
        if status.is_success() {
            return Ok((status, serde_json::from_slice(&bytes).map_err(|_| strange())?));
        }
        let is_passing = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        Err(match serde_json::from_slice::<Problem>(&bytes) {
            Ok(problem) if !is_passing || problem.error == "over_quota" => {
                Failure::Refused(status, problem)
            }
            Ok(problem) => Failure::Unavailable(problem.message, wait.map(Duration::from_secs)),
            Err(_) if is_passing => {
                Failure::Unavailable(format!("{server} answered {status}"), None)
            }
            Err(_) => strange(),
        })
    }
}

/// Also says whether the server is on this machine.
fn parse_server(text: &str) -> Result<(Url, bool)> {
    let url = Url::parse(text.trim()).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
    let url = url.context("--server needs a whole address, such as https://cup.example")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "--server takes no login; the token goes in {TOKEN_VARIABLE}"
    );
    let is_local = dataset::is_local(url.as_str());
    ensure!(
        is_local || url.scheme() == "https",
        "{} would get your token in clear; use https://, or forward its port to this machine with ssh",
        url.origin().ascii_serialization()
    );
    Ok((url, is_local))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_only_for_this_machine() {
        for server in
            ["http://localhost:1", "http://127.0.0.2/team", "http://[::1]:1", "https://a.example"]
        {
            assert!(parse_server(server).is_ok(), "{server}");
        }
        let refused = [
            "http://a.example",
            "HTTP://192.0.2.1:7374",
            "http://localhost.a.example",
            "http://127.0.0.1.a.example",
            "http://127.0.0.1@a.example",
            "https://ada:token@a.example",
            "a.example:7374",
            "ftp://localhost",
        ];
        for server in refused {
            assert!(parse_server(server).is_err(), "{server}");
        }
    }
}
