//! The HTTP client, for the model and for MCP servers.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Url};

const MAX_REDIRECTS: usize = 3;

/// Starts building a client that will only be used for `url`.
pub(crate) fn client_builder(url: &str) -> Result<ClientBuilder, String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("is not an http or https URL")?;
    // This fails only if the process already has a TLS crypto provider, and any provider will do.
    #[allow(deprecated, reason = "ring builds in seconds, and the alternative in minutes")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Python's MCP servers may redirect `/mcp` to `/mcp/`. A redirect to another host would carry
    // the key there, so that is not followed.
    let origin = url.origin();
    let mut builder = ClientBuilder::new().redirect(Policy::custom(move |attempt| {
        let is_safe = attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
        if is_safe { attempt.follow() } else { attempt.stop() }
    }));
    if url.scheme() == "http" {
        // An offline container has no certificates to load.
        builder = builder.tls_certs_only([]);
    }
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    Ok(builder.connect_timeout(Duration::from_secs(30)))
}
