//! Which requests can be recorded, and what tells one from another.

use std::collections::BTreeMap;

use anyhow::Result;
use bytes::Bytes;
use drydock_core::{digest, secret, text};
use hyper::Method;
use hyper::header::{HeaderMap, HeaderName};
use reqwest::Url;
use serde::{Deserialize, Serialize};

/// The headers that choose between answers at one URL.
const VARYING_HEADERS: [&str; 4] = ["accept", "content-encoding", "content-type", "git-protocol"];
const MAX_HEADER_BYTES: usize = 500;
/// A request with one of these would get a part of a file, nothing, or an encoding that another
/// client cannot read.
const NARROWING_HEADERS: [&str; 7] = [
    "accept-encoding",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "range",
];

/// What a request is recorded under.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub url: String,
    pub method: String,
    /// The hash of a request's body. Only git's requests have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_sha256: Option<String>,
    pub headers: BTreeMap<String, String>,
}

/// A request that only reads, and that anybody could make.
#[derive(Clone)]
pub struct Recordable {
    pub key: Key,
    pub method: Method,
    pub url: Url,
    /// The client's headers, but for those that would narrow the answer.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Recordable {
    pub fn new(method: Method, url: Url, mut headers: HeaderMap, body: Bytes) -> Self {
        for name in NARROWING_HEADERS.into_iter().chain(["host"]) {
            headers.remove(name);
        }
        let varying = |name: &str| {
            let value = headers.get(name)?.to_str().ok()?;
            Some((name.to_owned(), text::shorten(value, MAX_HEADER_BYTES)))
        };
        let key = Key {
            url: url.to_string(),
            method: method.to_string(),
            body_sha256: (!body.is_empty()).then(|| digest::of_bytes(&body)),
            headers: VARYING_HEADERS.into_iter().filter_map(varying).collect(),
        };
        Self { key, method, url, headers, body }
    }

    /// The request that was recorded under `key`, but for its body. It has nothing that the sender
    /// of a later request chose.
    pub fn of(key: &Key) -> Result<Self> {
        let parse = |(name, value): (&String, &String)| {
            anyhow::Ok((name.parse::<HeaderName>()?, value.parse()?))
        };
        let headers: Result<HeaderMap> = key.headers.iter().map(parse).collect();
        let (method, url, headers) = (key.method.parse()?, key.url.parse()?, headers?);
        Ok(Self { key: key.clone(), method, url, headers, body: Bytes::new() })
    }
}

/// Why a request cannot be recorded, if it cannot.
pub fn obstacle(method: &Method, url: &Url, headers: &HeaderMap) -> Option<&'static str> {
    // git asks for a repository's objects with a POST, which changes nothing.
    let is_git_fetch = method == Method::POST && url.path().ends_with("/git-upload-pack");
    if !matches!(*method, Method::GET | Method::HEAD) && !is_git_fetch {
        return Some("only downloads can be recorded");
    }
    if headers.contains_key("upgrade") {
        return Some("a change of protocol cannot be recorded");
    }
    let holds_secret = |text: &str| secret::redact(text) != text;
    let is_credential = |name: &str| {
        ["authorization", "cookie", "key", "token"].iter().any(|ending| name.ends_with(ending))
    };
    let has_login = !url.username().is_empty() || url.password().is_some();
    let has_credential = headers.iter().any(|(name, value)| {
        is_credential(name.as_str()) || holds_secret(&String::from_utf8_lossy(value.as_bytes()))
    });
    (has_login || has_credential || holds_secret(url.as_str()))
        .then_some("a request with credentials is not recorded")
}

/// Removes the headers that are about one connection, and not about the message.
pub fn remove_connection_headers(headers: &mut HeaderMap) {
    for name in [
        "connection",
        "expect",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
    ] {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_reads_are_recorded() {
        secret::remember("INDEX_KEY", "known-to-drydock");
        for (method, url, header, is_recorded) in [
            ("GET", "https://a.test/x?y", ("range", "bytes=0-1"), true),
            ("HEAD", "http://a.test/", ("npm-auth-type", "web"), true),
            ("POST", "https://a.test/r.git/git-upload-pack", ("accept", "*/*"), true),
            ("POST", "https://a.test/r.git/git-receive-pack", ("accept", "*/*"), false),
            ("PUT", "https://a.test/x", ("accept", "*/*"), false),
            ("GET", "https://a.test/x", ("authorization", "Basic eDp5"), false),
            ("GET", "https://a.test/x", ("x-api-key", "k"), false),
            ("GET", "https://a.test/x", ("cookie", "a=b"), false),
            ("GET", "https://a.test/x", ("x-other", "known-to-drydock"), false),
            ("GET", "https://a.test/x?k=known-to-drydock", ("accept", "*/*"), false),
            ("GET", "https://me:pw@a.test/x", ("accept", "*/*"), false),
            ("GET", "https://a.test/x", ("upgrade", "websocket"), false),
        ] {
            let headers = [(header.0.parse().unwrap(), header.1.parse().unwrap())];
            let headers = HeaderMap::from_iter(headers);
            let obstacle = obstacle(&method.parse().unwrap(), &url.parse().unwrap(), &headers);
            assert_eq!(obstacle.is_none(), is_recorded, "{method} {url} {header:?}");
        }
    }
}
