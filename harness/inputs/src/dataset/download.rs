//! Downloads a `registry.json`, and keeps a copy for runs that are offline.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_core::{OrLog, host};
use reqwest::header::{ETAG, IF_NONE_MATCH};
use reqwest::{Client, StatusCode, Url};

use crate::cache::{self, FetchOptions};

const MAX_BYTES: usize = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// A registry's text, with the tag by which its server can tell that it has not changed.
struct Copy {
    etag: String,
    text: String,
}

/// The text at `url`. It is cached only if `check` accepts it, so that a portal's login page cannot
/// replace a good copy.
pub fn registry(
    url: &str,
    options: &FetchOptions,
    check: impl Fn(&str) -> Result<()>,
) -> Result<String> {
    let shown = format!("the registry {}", host::hosts_only(url));
    let address = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let address = address.with_context(|| format!("{shown} is not an http or https URL"))?;
    // One file holds the tag and then the text, so that the two always belong together.
    let file = cache::folder_for(url)?.join("registry");
    let cached = std::fs::read_to_string(&file).ok().and_then(|content| {
        let (etag, text) = content.split_once('\n')?;
        Some(Copy { etag: etag.to_owned(), text: text.to_owned() })
    });
    if options.offline {
        return cached.map(|copy| copy.text).ok_or_else(|| cache::miss(&shown));
    }

    options.events.preparing(format!("reading {shown}"));
    let etag = cached.as_ref().map(|copy| &*copy.etag).filter(|etag| !etag.is_empty());
    match (get_blocking(address, etag), cached) {
        (Ok(Some(Copy { etag, text })), _) => {
            check(&text).with_context(|| shown.clone())?;
            cache::write(&file, format!("{etag}\n{text}").as_bytes()).or_log("caching a registry");
            Ok(text)
        }
        (Ok(None), Some(copy)) => Ok(copy.text),
        (Ok(None), None) => bail!("cannot download {shown}: the server sent nothing"),
        (Err(error), Some(_)) => {
            bail!("cannot download {shown}: {error:#}; with --offline, the cached copy is used")
        }
        (Err(error), None) => Err(error.context(format!("cannot download {shown}"))),
    }
}

/// Whether `url` names this machine.
pub fn is_local(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        url.scheme() == "file" || is_loopback
    })
}

fn get_blocking(url: Url, etag: Option<&str>) -> Result<Option<Copy>> {
    // A thread that already drives a runtime cannot start another, so this takes a new thread.
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(get(url, etag))
    };
    let joined = std::thread::scope(|scope| scope.spawn(work).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Returns `None` if the file still has the tag `etag`.
async fn get(url: Url, etag: Option<&str>) -> Result<Option<Copy>> {
    // This fails only if a crypto provider is installed already, and any of them will do.
    #[allow(deprecated, reason = "ring builds in seconds, and the alternative in minutes")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder()
        .user_agent(concat!("drydock/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIME_LIMIT);
    if is_local(url.as_str()) {
        client = client.no_proxy();
    }
    let mut request = client.build()?.get(url);
    if let Some(etag) = etag {
        request = request.header(IF_NONE_MATCH, etag);
    }
    // The URL may hold a token.
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    if response.status() == StatusCode::NOT_MODIFIED {
        return Ok(None);
    }
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    let etag = response.headers().get(ETAG).and_then(|etag| etag.to_str().ok());
    let etag = etag.unwrap_or_default().to_owned();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
    }
    let text = String::from_utf8(body).map_err(|_| anyhow!("it is not UTF-8 text"))?;
    Ok(Some(Copy { etag, text: text.trim_start_matches('\u{feff}').to_owned() }))
}
