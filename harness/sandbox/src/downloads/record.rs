//! A task's record: the answer that each of its verifier's requests got the first time.

use std::collections::{BTreeMap, BTreeSet};

use hyper::header::HeaderMap;
use serde::{Deserialize, Serialize};

use super::request::Key;

/// The version of a record's format.
pub const FORMAT: u32 = 1;

/// These describe one delivery of a file, or would give a client state of its own.
const UNRECORDED_HEADERS: [&str; 8] = [
    "accept-ranges",
    "age",
    "alt-svc",
    "content-length",
    "date",
    "expires",
    "set-cookie",
    "strict-transport-security",
];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// The task's name, for a person who looks at the cache.
    pub task: String,
    /// The reference runs whose downloads are all here.
    pub runs: BTreeSet<String>,
    /// The images that it was begun with, and those with which a reference run has shown it to work.
    pub images: BTreeSet<String>,
    /// The networks with which the solution has passed.
    pub passed_with: BTreeSet<String>,
    pub tls: Tls,
    #[serde(with = "as_list")]
    pub answers: BTreeMap<Key, Answer>,
}

/// What reference runs have learned about the verifier's TLS clients.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tls {
    /// The least that makes them accept drydock's certificates.
    pub trust: Trust,
    /// The origins whose connections cannot be opened, even so.
    pub tunnelled: BTreeSet<String>,
}

/// How far a container is changed to trust drydock's certificates. Each step reaches more clients,
/// and is more likely to be noticed by a test.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// No file is changed.
    #[default]
    Unchanged,
    /// The system's certificate store has drydock's authority, and installers are pointed at it.
    System,
    /// Also the variables are set that override a program's own choice of certificates.
    Overriding,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    #[serde(flatten)]
    pub head: Head,
    /// The hash of the body, which is also its file's name.
    pub sha256: String,
    pub bytes: u64,
}

/// An answer without its body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// The size that the server stated. In answer to `HEAD`, it is that of a body that was not sent.
    pub length: Option<u64>,
}

impl Head {
    pub fn new(status: u16, all: &HeaderMap) -> Self {
        let kept = all.iter().filter(|(name, _)| !UNRECORDED_HEADERS.contains(&name.as_str()));
        let headers = kept
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())))
            .collect();
        let length = all.get("content-length").and_then(|it| it.to_str().ok()?.parse().ok());
        Self { status, headers, length }
    }

    /// Where it redirects to.
    pub fn location(&self) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == "location").map(|(_, value)| value.as_str())
    }
}

impl Answer {
    /// Whether a client would do the same with either answer.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.head.status, &self.sha256, self.head.location())
            == (other.head.status, &other.sha256, other.head.location())
    }
}

impl Record {
    /// The answer to exactly this request, or else to one that differs only in its headers.
    /// The agent may have upgraded a client, and the recorded answer is the best that there is.
    pub fn closest(&self, key: &Key) -> Option<(&Key, &Answer)> {
        let is_like = |other: &Key| {
            let is_same_method =
                other.method == key.method || other.method == "GET" && key.method == "HEAD";
            is_same_method && other.body_sha256 == key.body_sha256
        };
        let same_url = self.starting_at(&key.url).take_while(|(other, _)| other.url == key.url);
        self.answers.get_key_value(key).or_else(|| same_url.into_iter().find(|it| is_like(it.0)))
    }

    /// Its first request to `origin`, such as `https://pypi.org`.
    pub fn first_from(&self, origin: &str) -> Option<&Key> {
        let prefix = format!("{origin}/");
        self.starting_at(&prefix)
            .next()
            .map(|(key, _)| key)
            .filter(|key| key.url.starts_with(&prefix))
    }

    fn starting_at(&self, url: &str) -> impl Iterator<Item = (&Key, &Answer)> + use<'_> {
        let (method, body_sha256, headers) = Default::default();
        self.answers.range(Key { url: url.to_owned(), method, body_sha256, headers }..)
    }
}

/// JSON has no maps whose keys are objects.
mod as_list {
    use serde::{Deserializer, Serializer};

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Entry<K, A> {
        request: K,
        answer: A,
    }

    pub fn serialize<S: Serializer>(map: &BTreeMap<Key, Answer>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(map.iter().map(|(request, answer)| Entry { request, answer }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<Key, Answer>, D::Error> {
        let entries = Vec::<Entry<Key, Answer>>::deserialize(from)?;
        Ok(entries.into_iter().map(|entry| (entry.request, entry.answer)).collect())
    }
}
