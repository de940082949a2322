//! What a verifier asked the cache for, and what came of it.

use std::collections::BTreeSet;
use std::fmt;

use drydock_core::{DownloadTotals, text};
use reqwest::Url;
use serde::Serialize;

use super::package_hosts::{host_of, origin_of};
use super::request::Key;

/// How the names of apt's and conda's lists begin.
const LIST_NAMES: [&str; 6] =
    ["InRelease", "Release", "Packages", "Translation-", "repodata", "current_repodata"];

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The task's record answered it.
    Cached,
    /// It was downloaded for the record.
    Recorded,
    /// It went out, and its answer was not kept.
    Forwarded,
    /// Its client gave up, or was ended, before there was an answer.
    Unanswered,
    /// It could have been recorded, but the record lacks it.
    Missing,
    /// It cannot be recorded, and may not go out.
    Refused,
    /// It would have gone out, but drydock is offline.
    Offline,
    /// Its server is down, or broke off.
    Failed,
    /// The cache is full, damaged or not writable.
    CacheFailed,
    /// The client refused drydock's certificate.
    Untrusted,
    /// The client hung up during the TLS handshake, which is how some refuse a certificate.
    HungUp,
    /// It can only work if drydock leaves its connection closed.
    NeedsTunnel,
}

/// Why a request got no answer from its server or the record.
#[derive(Clone, Debug)]
pub struct Fault {
    pub outcome: Outcome,
    pub why: String,
}

impl Fault {
    pub fn new(outcome: Outcome, why: impl Into<String>) -> Self {
        Self { outcome, why: why.into() }
    }
}

/// One request. It is a line of a trial's `downloads.jsonl`.
#[derive(Clone, Debug, Serialize)]
pub struct Exchange {
    /// Its method, which is `CONNECT` for a connection that drydock did not look into.
    pub method: String,
    /// Its URL.
    #[serde(serialize_with = "as_text")]
    pub url: Url,
    /// How it ended.
    pub outcome: Outcome,
    /// The status of its server's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The hash of that answer's body, if the cache has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// The size of that body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Why it got no answer, or a wrong one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Its answer was meant for the record.
    #[serde(skip)]
    pub is_for_record: bool,
    /// What it waited for, if it was held while the task's record was made.
    #[serde(skip)]
    pub(super) awaited: Option<Key>,
}

fn as_text<S: serde::Serializer>(url: &Url, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&shown(url, 2000))
}

/// Secrets go before the text is cut, since a part of one would not be found.
fn shown(url: &Url, limit: usize) -> String {
    let without_login = drydock_core::secret::without_login(url.as_str());
    text::shorten(&drydock_core::secret::redact(&without_login), limit)
}

impl Exchange {
    pub(super) fn new(method: &hyper::Method, url: &Url) -> Self {
        Self {
            method: text::shorten(method.as_str(), 20),
            url: url.clone(),
            outcome: Outcome::Unanswered,
            status: None,
            sha256: None,
            bytes: None,
            error: None,
            is_for_record: false,
            awaited: None,
        }
    }

    pub(super) fn fail(&mut self, fault: &Fault) {
        self.outcome = fault.outcome;
        self.error = Some(fault.why.clone());
    }

    /// Its URL's host.
    pub fn host(&self) -> &str {
        host_of(&self.url)
    }

    /// Its URL's scheme, host and port.
    pub fn origin(&self) -> String {
        origin_of(&self.url)
    }

    fn was_answered(&self) -> bool {
        matches!(self.outcome, Outcome::Cached | Outcome::Recorded | Outcome::Forwarded)
    }

    /// Whether it got an answer that is no error.
    pub fn succeeded(&self) -> bool {
        self.was_answered() && self.error.is_none() && self.status.is_none_or(|status| status < 400)
    }

    /// What it is one way to get, if clients are known to try several. They ask one index after
    /// another for a package's page, and try a few names for a repository's list.
    fn goal(&self) -> Option<String> {
        let url = self.url.as_str().split('?').next()?;
        if let Some(page) = url.strip_suffix('/') {
            return Some(format!("the page of {}", page.rsplit('/').next()?));
        }
        let (folder, name) = url.rsplit_once('/')?;
        let is_list = LIST_NAMES.iter().any(|start| name.starts_with(start));
        let wheel = url.strip_suffix(".metadata").unwrap_or(url);
        match is_list {
            true => Some(format!("the list in {folder}")),
            false => wheel.ends_with(".whl").then(|| wheel.to_owned()),
        }
    }
}

/// For example, "https://example.org/a.sh: the server answered 404".
impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !matches!(self.method.as_str(), "GET" | "CONNECT") {
            write!(f, "{} ", self.method)?;
        }
        write!(f, "{}: ", shown(&self.url, 200))?;
        match (&self.error, self.status) {
            (Some(error), _) => f.write_str(error),
            (None, Some(status)) => write!(f, "the server answered {status}"),
            (None, None) => f.write_str("the tests stopped waiting for it"),
        }
    }
}

/// The requests of one try's verifiers, in order.
#[derive(Clone, Default)]
pub struct Log(pub Vec<Exchange>);

impl Log {
    /// The requests that may be why the tests failed.
    ///
    /// An error in the record is none of them. It is there only if the client had another way, or
    /// the reference solution passed in spite of it.
    pub fn troubles(&self) -> Vec<&Exchange> {
        let successes = Vec::from_iter(self.0.iter().filter(|it| it.succeeded()));
        let urls = BTreeSet::from_iter(successes.iter().map(|it| (&it.method, &it.url)));
        let origins = BTreeSet::from_iter(successes.iter().map(|it| it.origin()));
        let files = successes.iter().filter(|it| it.status.is_some_and(|status| status < 300));
        let goals = BTreeSet::from_iter(files.filter_map(|file| file.goal()));
        let is_trouble = |exchange: &&Exchange| match exchange.outcome {
            Outcome::Cached => false,
            _ if exchange.succeeded() => false,
            Outcome::HungUp => !origins.contains(&exchange.origin()),
            Outcome::Untrusted | Outcome::NeedsTunnel => true,
            _ if urls.contains(&(&exchange.method, &exchange.url)) => false,
            Outcome::Recorded | Outcome::Forwarded => {
                !exchange.goal().is_some_and(|it| goals.contains(&it))
            }
            _ => true,
        };
        self.0.iter().filter(is_trouble).take(100).collect()
    }

    /// The first of [`Self::troubles`] with one of these outcomes.
    pub fn first(&self, outcomes: &[Outcome]) -> Option<&Exchange> {
        self.troubles().into_iter().find(|exchange| outcomes.contains(&exchange.outcome))
    }

    /// The first download for the record that never arrived, through an outage or a fault of the cache.
    pub fn first_lost(&self) -> Option<&Exchange> {
        let is_lost = |it: &&Exchange| matches!(it.outcome, Outcome::Failed | Outcome::CacheFailed);
        self.troubles().into_iter().filter(|it| it.is_for_record).find(is_lost)
    }

    /// The totals for a trial's record.
    pub fn totals(&self) -> DownloadTotals {
        let count = |outcomes: &[Outcome]| {
            self.0.iter().filter(|exchange| outcomes.contains(&exchange.outcome)).count() as u64
        };
        DownloadTotals {
            cached: count(&[Outcome::Cached]),
            recorded: count(&[Outcome::Recorded]),
            forwarded: count(&[Outcome::Forwarded]),
            unanswered: self.0.iter().filter(|it| !it.was_answered()).count() as u64,
            bytes: self.0.iter().filter_map(|exchange| exchange.bytes).sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_no_trouble_if_the_client_found_another_way() {
        for (failed, succeeded, is_trouble) in [
            ("https://a.test/whl/pytest/", "https://b.test/simple/pytest/", false),
            ("http://a.test/d/InRelease", "http://a.test/d/Release", false),
            ("http://a.test/n/repodata_shards.zst", "http://a.test/n/repodata.json", false),
            ("http://a.test/d/install.sh", "http://a.test/d/other.sh", true),
            ("http://a.test/d/install.sh", "http://b.test/d/install.sh", true),
            ("https://a.test/simple/pytest-json-ctrf/", "https://a.test/simple/pytest/", true),
            ("http://a.test/p/python3.11_1.deb", "http://a.test/p/python3.11-minimal_1.deb", true),
            ("https://a.test/a.whl.metadata", "https://a.test/a.whl", false),
            ("http://a.test/d/InRelease", "http://a.test/e/Release", true),
        ] {
            let exchange = |url: &str, status| Exchange {
                outcome: Outcome::Recorded,
                status: Some(status),
                ..Exchange::new(&hyper::Method::GET, &url.parse().unwrap())
            };
            let log = Log(vec![exchange(failed, 404), exchange(succeeded, 200)]);
            assert_eq!(!log.troubles().is_empty(), is_trouble, "{failed}");
        }
    }
}
