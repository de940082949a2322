//! Decides what each request gets: the record's answer, a download, its server's answer, or a refusal.

use std::fs::File;
use std::io;
use std::sync::Arc;

use drydock_core::{Reach, VerifierAccess};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use reqwest::{Body, Url};
use tokio::net::lookup_host;

use super::apt;
use super::download::{Progress, on_disk, upstream_fault};
use super::log::{Exchange, Fault, Outcome};
use super::mirrors::index_behind_alias;
use super::package_hosts::{host_of, is_package_host, origin_of};
use super::record::{Answer, Head};
use super::reply::{self, Response, Source};
use super::request::{Key, Recordable, obstacle};
use super::session::Session;
use super::upstream::is_outage;
use crate::proxy::is_local;
use crate::sandbox::Dialer;

/// The most that git may say about the objects that it wants.
const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The cache, as one verifier sees it.
pub struct Proxy {
    pub session: Arc<Session>,
    pub access: VerifierAccess,
    pub container: Dialer,
    /// The container has installed packages over a network, since its image was built.
    pub has_newer_packages: bool,
}

impl Proxy {
    /// Whether the cache deals with requests for `url`. It passes others on, or refuses them.
    pub async fn serves(&self, url: &Url) -> bool {
        let is_recorded = self.access.package_hosts && self.session.has_origin(&origin_of(url));
        is_recorded || self.may_record(url).await
    }

    async fn may_record(&self, url: &Url) -> bool {
        let is_listed = |url: &Url| {
            self.access.names(host_of(url)) || self.access.package_hosts && is_package_host(url)
        };
        if is_listed(&index_behind_alias(url).unwrap_or_else(|| url.clone())) {
            return true;
        }
        let cache = &self.session.cache;
        if self.access.package_hosts && self.session.state().redirects.contains(&origin_of(url)) {
            if cache.offline {
                return true;
            }
            let found = lookup_host((host_of(url), 0)).await;
            if !found.into_iter().flatten().any(|address| is_local(address.ip())) {
                return true;
            }
        }
        cache.upstream.mirrors.index_at(url).is_some_and(|index| is_listed(&index))
    }

    /// Whether the verifier's policy lets a request for `url` go out.
    pub fn is_allowed_out(&self, url: &Url) -> bool {
        match self.access.reach {
            Reach::Record => false,
            Reach::NamedHosts => {
                self.access.names(host_of(&index_behind_alias(url).unwrap_or_else(|| url.clone())))
            }
            Reach::Anywhere => true,
        }
    }

    pub fn may_go_out(&self, url: &Url) -> bool {
        self.is_allowed_out(url) && !self.session.cache.offline
    }

    /// The fault of a request that does not go out. `outcome` and `why` hold unless only being
    /// offline keeps it in.
    pub fn kept_in(&self, url: &Url, outcome: Outcome, why: &str) -> Fault {
        if self.is_allowed_out(url) {
            Fault::new(Outcome::Offline, "it is not in the cache, and drydock is offline")
        } else {
            Fault::new(outcome, why)
        }
    }

    /// Logs a fault, and tells the client.
    pub fn refuse(&self, place: usize, url: &Url, fault: &Fault) -> Response {
        self.session.update(place, |exchange| exchange.fail(fault));
        let status = match fault.outcome {
            Outcome::Missing | Outcome::Refused | Outcome::Offline => StatusCode::FORBIDDEN,
            _ => StatusCode::BAD_GATEWAY,
        };
        reply::message(status, &format!("{}: {}", host_of(url), fault.why))
    }

    /// Answers a request for a `url` that the cache [serves](Self::serves).
    pub async fn answer(self: &Arc<Self>, url: Url, request: Request<Incoming>) -> Response {
        let place = self.session.begin(Exchange::new(request.method(), &url));
        let answered = self.try_answer(&url, request, place).await;
        answered.unwrap_or_else(|fault| self.refuse(place, &url, &fault))
    }

    async fn try_answer(
        self: &Arc<Self>,
        url: &Url,
        request: Request<Incoming>,
        place: usize,
    ) -> Result<Response, Fault> {
        let (asked, body) = request.into_parts();
        // A mirror's pages may link to its own address, which must be known by then.
        if index_behind_alias(url).is_some() && !self.session.cache.offline {
            self.session.cache.upstream.mirrors.load_for(url).await;
        }
        if let Some(why) = obstacle(&asked.method, url, &asked.headers) {
            if !self.may_go_out(url) {
                return Err(self.kept_in(url, Outcome::Refused, why));
            }
            if asked.headers.contains_key("upgrade") && url.scheme() == "https" {
                return Err(Fault::new(Outcome::NeedsTunnel, why));
            }
            if !asked.method.is_safe()
                && let Ok(host) = host_of(url).parse()
            {
                self.session.note_changed(host);
            }
            return self.forward(url, asked, Body::wrap(body), place).await;
        }
        let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
        let body =
            body.map_err(|error| Fault::new(Outcome::Refused, error.to_string()))?.to_bytes();
        // A service that this try has changed must be asked how it is now.
        let is_changed = self.session.may_have_changed(host_of(url));
        if is_changed && !is_package_host(url) && self.may_go_out(url) {
            return self.forward(url, asked, body.into(), place).await;
        }

        let request =
            Recordable::new(asked.method.clone(), url.clone(), asked.headers.clone(), body);
        let mut found = self.session.find(&request.key);
        if found.is_none() && self.may_record(url).await {
            if self.session.is_recording() {
                return self.record(request, &asked, place).await;
            }
            if self.may_go_out(url) {
                self.session.note_miss();
            } else {
                found = self.session.wait_for(&request.key, place).await;
            }
        }
        if let Some((key, _)) = &found
            && self.needs_todays_list(&request)
        {
            if !self.may_go_out(url) {
                self.session.state().gave_old_lists = true;
            } else if let Some(response) = self.download_again(key).await? {
                return Ok(self.relay(response, place));
            }
        }
        match found {
            Some(found) => self.replay(&request, found, &asked, place).await,
            None if self.may_go_out(url) => {
                self.forward(url, asked, request.body.into(), place).await
            }
            None if self.session.is_recording() => {
                Err(self.kept_in(url, Outcome::Refused, UNLISTED))
            }
            None => Err(self.kept_in(url, Outcome::Missing, "it is not in the task's record")),
        }
    }

    /// apt does not downgrade, so with old lists it cannot install beside a newer package. A
    /// recording keeps to the record, since it must ask for what later trials will.
    fn needs_todays_list(&self, request: &Recordable) -> bool {
        self.has_newer_packages && apt::is_for_list(request) && !self.session.is_recording()
    }

    /// Today's answer to a recorded request, unless its server no longer has one.
    async fn download_again(&self, key: &Key) -> Result<Option<reqwest::Response>, Fault> {
        let download = async { self.session.cache.upstream.download(&Recordable::of(key)?).await };
        let response = download.await.map_err(upstream_fault)?;
        Ok((!response.status().is_client_error()).then_some(response))
    }

    async fn replay(
        &self,
        request: &Recordable,
        (key, answer): (Key, Answer),
        asked: &Parts,
        place: usize,
    ) -> Result<Response, Fault> {
        let Answer { head, sha256, bytes } = answer;
        self.session.cache.check(&sha256, &key, request.body.clone()).await?;
        let file = self.open(sha256.clone()).await?;
        self.session.update(place, |exchange| {
            exchange.sha256 = Some(sha256);
            exchange.bytes = Some(bytes);
        });
        let source = Source { file, length: Some(bytes), download: None };
        self.respond(&request.url, asked, &head, source, (place, Outcome::Cached))
    }

    async fn record(
        &self,
        request: Recordable,
        asked: &Parts,
        place: usize,
    ) -> Result<Response, Fault> {
        let url = request.url.clone();
        let mut download = self.session.record(request, place).await;
        let (head, source) = match download.wait_for(|it| !matches!(it, Progress::Waiting)).await {
            Progress::Arriving(head, file, _) => {
                (Head::clone(&head), Source { file, length: head.length, download: Some(download) })
            }
            Progress::Waiting | Progress::Ended(_) => {
                let answer = download.end().await?;
                let file = self.open(answer.sha256.clone()).await?;
                (answer.head.clone(), Source { file, length: Some(answer.bytes), download: None })
            }
        };
        self.respond(&url, asked, &head, source, (place, Outcome::Recorded))
    }

    async fn open(&self, sha256: String) -> Result<Arc<File>, Fault> {
        on_disk(&self.session.cache.store, move |store| {
            Ok(Arc::new(fs_err::File::open(store.file_path(&sha256))?.into()))
        })
        .await
    }

    fn respond(
        &self,
        url: &Url,
        asked: &Parts,
        head: &Head,
        source: Source,
        (place, outcome): (usize, Outcome),
    ) -> Result<Response, Fault> {
        if let Some(target) = head.location().and_then(|location| url.join(location).ok()) {
            self.session.state().redirects.insert(origin_of(&target));
        }
        self.session.update(place, |exchange| {
            exchange.outcome = outcome;
            exchange.status = Some(head.status);
        });
        reply::from_file(&asked.method, &asked.headers, head, source)
            .map_err(|error| Fault::new(Outcome::CacheFailed, format!("{error:#}")))
    }

    /// Passes a request on, and keeps nothing of its answer.
    async fn forward(
        self: &Arc<Self>,
        url: &Url,
        asked: Parts,
        body: Body,
        place: usize,
    ) -> Result<Response, Fault> {
        let upstream = &self.session.cache.upstream;
        let sent = upstream.send(asked.method, url, asked.headers, body).await;
        Ok(self.relay(sent.map_err(upstream_fault)?, place))
    }

    /// Gives the client a server's answer as it arrives.
    fn relay(&self, response: reqwest::Response, place: usize) -> Response {
        let response = hyper::Response::from(response);
        self.note_forwarded(place, response.status());
        let session = self.session.clone();
        let broke_off = move |error: reqwest::Error| {
            let fault = upstream_fault(super::upstream::describe(error));
            session.update(place, |exchange| exchange.fail(&fault));
            io::Error::other(fault.why)
        };
        response.map(|body| body.map_err(broke_off).boxed_unsync())
    }

    pub fn note_forwarded(&self, place: usize, status: StatusCode) {
        self.session.update(place, |exchange| {
            exchange.outcome = if is_outage(status) { Outcome::Failed } else { Outcome::Forwarded };
            exchange.status = Some(status.as_u16());
        });
    }
}

/// Why a host is refused.
pub const UNLISTED: &str = "the tests may not reach this host";
