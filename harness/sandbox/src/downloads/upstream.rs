//! Sends requests to the real servers, with the user's proxy, certificates and mirrors.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use drydock_core::OrLog;
use hyper::header::{HOST, HeaderMap, HeaderValue, LOCATION, USER_AGENT};
use hyper::{Method, StatusCode};
use reqwest::{Body, Certificate, Client, Response, Url, redirect};
use tokio::sync::OnceCell;

use super::mirrors::{Mirrors, Route};
use super::request::{Recordable, remove_connection_headers};
use crate::retry::retry;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A download that makes no progress for this long has failed.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Together these stay below pip's patience of 15 s.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// Files of certificates that the user's own tools trust, beside the system's and `SSL_CERT_FILE`.
const CERTIFICATE_VARIABLES: [&str; 5] =
    ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE"];

#[derive(Default)]
pub struct Upstream {
    /// It is made on first use, since reading the system's certificates takes a while.
    client: OnceCell<Client>,
    pub mirrors: Mirrors,
}

/// This machine does not trust a server's certificate. A verifier that brings its own may.
#[derive(Debug, thiserror::Error)]
#[error("this machine does not trust its certificate ({0}); SSL_CERT_FILE can name its authority")]
pub struct UntrustedServer(String);

/// The client did not send the whole of its request.
#[derive(Debug, thiserror::Error)]
#[error("its request broke off")]
pub struct BrokenRequest;

impl Upstream {
    /// Sends a request once, whatever it is. A redirect is for the client to follow.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Body,
    ) -> Result<Response> {
        let url = match self.mirrors.route(&method, url).await {
            Route::Send(to) if to.origin() == url.origin() => to,
            Route::Send(mirror) => {
                headers.remove(HOST);
                mirror
            }
            Route::Redirect(to) => {
                let answer = hyper::Response::builder().status(StatusCode::TEMPORARY_REDIRECT);
                return Ok(answer.header(LOCATION, to).body(Bytes::new())?.into());
            }
        };
        remove_connection_headers(&mut headers);
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("drydock"));
        let build = || async { tokio::task::spawn_blocking(build_client).await? };
        let client = self.client.get_or_try_init(build).await?;
        let sent = client.request(method, url).headers(headers).body(body).send().await;
        let mut response = sent.map_err(describe)?;
        remove_connection_headers(response.headers_mut());
        Ok(response)
    }

    /// Sends a download's request, and again if the server is down or busy.
    pub async fn download(&self, request: &Recordable) -> Result<Response> {
        let attempt = || async {
            let Recordable { method, url, headers, body, .. } = request.clone();
            let send = self.send(method, &url, headers, body.into());
            let response = tokio::time::timeout(STALL_TIMEOUT, send).await;
            let response = response.context("the server does not answer")??;
            ensure!(!is_outage(response.status()), "the server answered {}", response.status());
            Ok(response)
        };
        retry(RETRY_PAUSES.into_iter(), |error| !error.is::<UntrustedServer>(), attempt).await
    }
}

/// Whether a status is about the server's state, and not about what was asked for.
pub fn is_outage(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 407 | 408 | 429)
}

/// What went wrong with a connection, without a URL that may hold a mirror's login.
pub fn describe(error: reqwest::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error.without_url());
    let mut of_hyper = error.chain().filter_map(|cause| cause.downcast_ref::<hyper::Error>());
    if of_hyper.any(hyper::Error::is_user) {
        return BrokenRequest.into();
    }
    let cause = error.root_cause().to_string();
    // rustls's error is inside nested I/O errors, which do not list it among their sources.
    if cause.contains("invalid peer certificate") {
        UntrustedServer(cause).into()
    } else {
        anyhow!(cause)
    }
}

fn build_client() -> Result<Client> {
    crate::tls::install_provider();
    let mut files = Vec::from_iter(CERTIFICATE_VARIABLES.into_iter().filter_map(std::env::var_os));
    files.sort();
    files.dedup();
    let read = |file| anyhow::Ok(Certificate::from_pem_bundle(&fs_err::read(file)?)?);
    let certificates =
        files.into_iter().filter_map(|file| read(file).or_log("reading certificates"));
    let client = Client::builder()
        .tls_certs_merge(certificates.flatten())
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate();
    client.build().context("cannot set up connections for downloads")
}
