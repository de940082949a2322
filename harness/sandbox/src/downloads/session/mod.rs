//! One try's use of its task's record.

mod recording;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use drydock_core::{Cause, Failure, Host};
use tokio::sync::{mpsc, oneshot};

pub use self::recording::RunEnd;
use super::DownloadCache;
use super::download::{Download, on_disk};
use super::log::{Exchange, Log};
use super::record::{Answer, Record, Tls, Trust};
use super::request::{Key, Recordable};

/// Later requests are served, but not logged.
const MAX_LOGGED: usize = 20_000;
/// So are those that come once the logged URLs have this size together.
const MAX_LOGGED_BYTES: usize = 8 << 20;
const MAX_CHANGED_HOSTS: usize = 1000;

/// Which record a try uses.
#[derive(Clone)]
pub struct RecordName {
    /// The task's name.
    pub task: String,
    /// Identifies the task's files and the processor, on any machine.
    pub id: String,
    /// Identifies the images that the tests run in.
    pub images: String,
    /// Identifies the networks that a solution gets, on which its passing may depend.
    pub networks: String,
    /// Identifies the images and all else that can change what the tests ask for. When it
    /// changes, the reference runs are repeated and add what is new.
    pub setup: String,
}

/// The agent of a run that has no submitted code in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    /// Its tests install all that the image lacks.
    Nop,
    /// Its tests get as far as they can go.
    Oracle,
}

impl Reference {
    /// The runs that complete a record. `nop` comes again if it is still missing, since an error that
    /// it got is only recorded once `oracle` has passed in spite of it.
    pub const ORDER: [Self; 3] = [Self::Nop, Self::Oracle, Self::Nop];
}

/// What a session does with a request that the record lacks.
pub enum Mode {
    /// It downloads the answer for the record.
    Recording(Reference),
    /// It holds the request, and asks for the reference runs that the record has not had.
    Waiting(mpsc::UnboundedSender<Wanted>),
    /// It does nothing about it.
    Replaying,
}

/// A request is being held until a reference run has ended.
pub struct Wanted {
    /// The run.
    pub reference: Reference,
    /// Dropping this lets the request go on.
    pub held: oneshot::Sender<()>,
}

/// One try's use of its task's record.
pub struct Session {
    pub(super) cache: Arc<DownloadCache>,
    name: RecordName,
    mode: Mode,
    expected_to_download: bool,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub record: Arc<Record>,
    /// What the record knew of the verifier's TLS clients when the first verifier began.
    tls: Option<Tls>,
    log: Log,
    url_bytes: usize,
    has_missed: bool,
    /// What a recording has fetched, each with its place in the log.
    downloads: Vec<(usize, Key, Download)>,
    /// The origins that answers have redirected to.
    pub redirects: BTreeSet<String>,
    /// The hosts that this try may have changed, so that their answers are not the record's.
    changed_hosts: Vec<Host>,
    /// When the task container's packages had last changed, before it first had a network.
    pub packages_changed_at: Option<i64>,
    /// Some of its tests ran after those packages had changed again.
    pub saw_newer_packages: bool,
    /// apt then got the record's lists, since it could not go out for today's.
    pub gave_old_lists: bool,
}

impl Session {
    /// Reads the record. `mode` is told which reference runs it has had. If the tests are
    /// `expected_to_download`, their container is made to trust the cache from the start.
    pub async fn open(
        cache: &Arc<DownloadCache>,
        name: RecordName,
        expected_to_download: bool,
        mode: impl FnOnce(&dyn Fn(Reference) -> bool) -> Mode,
    ) -> Result<Arc<Self>, Failure> {
        let record = read(cache, &name).await?;
        let mode = mode(&|reference| record.runs.contains(&name.run(reference)));
        let state = Mutex::new(State { record, ..State::default() });
        Ok(Arc::new(Self { cache: cache.clone(), name, mode, expected_to_download, state }))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How this try treats TLS clients.
    pub(super) fn tls(&self) -> Tls {
        let known = self.known_tls();
        self.state().tls.get_or_insert(known).clone()
    }

    /// How a new try would treat them.
    fn known_tls(&self) -> Tls {
        let record = self.state().record.clone();
        let downloads = self.expected_to_download || !record.answers.is_empty();
        let least = if downloads { Trust::System } else { Trust::Unchanged };
        Tls { trust: record.tls.trust.max(least), ..record.tls.clone() }
    }

    /// Makes every kind of TLS client trust the cache. That is for a run in which no test can notice.
    pub fn override_trust(&self) {
        self.state().tls = Some(Tls { trust: Trust::Overriding, ..Tls::default() });
    }

    /// Whether it adds to the record.
    pub fn is_recording(&self) -> bool {
        matches!(self.mode, Mode::Recording(_))
    }

    /// Whether the record has all that this reference run downloads.
    pub fn has_run(&self, reference: Reference) -> bool {
        self.state().record.runs.contains(&self.name.run(reference))
    }

    /// Whether the record has no answer.
    pub fn is_empty(&self) -> bool {
        self.state().record.answers.is_empty()
    }

    /// Whether the record is known to work with this try's images.
    pub fn suits_images(&self) -> bool {
        self.state().record.images.contains(&self.name.images)
    }

    /// Whether the solution has passed with the record and this try's networks, on any image.
    pub fn has_passed(&self) -> bool {
        self.state().record.passed_with.contains(&self.name.networks)
    }

    /// Whether a reference run that did not pass still shows that the record works. Its tests asked
    /// for every file, so no installer stopped early, and no solution is known to do better.
    pub fn is_shown_to_work_by(&self, log: &Log) -> bool {
        let asked = BTreeSet::from_iter(log.0.iter().map(|exchange| exchange.url.as_str()));
        let record = self.state().record.clone();
        let mut files = record.answers.iter().filter(|(_, answer)| answer.head.status == 200);
        files.all(|(key, _)| asked.contains(&*key.url)) && !self.has_passed()
    }

    /// Whether apt got the record's lists in a container that may have newer packages than they know.
    pub fn gave_old_lists(&self) -> bool {
        self.state().gave_old_lists
    }

    /// Whether a request was held, and the record has gained its answer since.
    pub fn has_awaited(&self, exchange: &Exchange) -> bool {
        exchange.awaited.as_ref().is_some_and(|key| self.find(key).is_some())
    }

    /// Whether the record has an answer from `origin`.
    pub(super) fn has_origin(&self, origin: &str) -> bool {
        self.state().record.first_from(origin).is_some()
    }

    /// Whether a new try would treat TLS clients in another way than this one did.
    pub fn tls_has_changed(&self) -> bool {
        self.known_tls() != self.tls()
    }

    /// Notes that the try may have changed `host`, which may be a service whose state the tests check.
    pub fn note_changed(&self, host: Host) {
        let hosts = &mut self.state().changed_hosts;
        if !hosts.contains(&host) && hosts.len() < MAX_CHANGED_HOSTS {
            hosts.push(host);
        }
    }

    pub(super) fn may_have_changed(&self, host: &str) -> bool {
        self.state().changed_hosts.iter().any(|changed| changed.admits(host))
    }

    /// Whether `origin` fails a request of drydock's own, for something that the record has from it.
    pub async fn is_down(&self, origin: &str) -> bool {
        let record = self.state().record.clone();
        let Some(Ok(request)) = record.first_from(origin).map(Recordable::of) else { return false };
        self.cache.upstream.download(&request).await.is_err()
    }

    pub(super) fn note_miss(&self) {
        self.state().has_missed = true;
    }

    /// Whether a request went out that a fuller record might have answered.
    pub fn has_missed(&self) -> bool {
        self.state().has_missed
    }

    /// Reads the record again, for what reference runs have added.
    pub async fn reload(&self) -> Result<(), Failure> {
        let record = read(&self.cache, &self.name).await?;
        self.state().record = record;
        Ok(())
    }

    /// Checks every file of the record, and fetches any that is damaged again. Returns how many
    /// answers the record has, and their size.
    pub async fn check_files(&self) -> Result<(usize, u64)> {
        let record = self.state().record.clone();
        for (key, answer) in &record.answers {
            let checked = self.cache.check(&answer.sha256, key, Bytes::new()).await;
            checked.map_err(|fault| anyhow!("{}: {}", key.url, fault.why))?;
        }
        Ok((record.answers.len(), record.answers.values().map(|answer| answer.bytes).sum()))
    }

    /// The requests so far.
    pub fn log(&self) -> Log {
        self.state().log.clone()
    }

    /// Logs a request, and returns its place in the log.
    pub(super) fn begin(&self, exchange: Exchange) -> usize {
        let State { log, url_bytes, .. } = &mut *self.state();
        *url_bytes += exchange.url.as_str().len();
        let place = log.0.len();
        if place < MAX_LOGGED && *url_bytes <= MAX_LOGGED_BYTES {
            log.0.push(exchange);
        }
        place
    }

    pub(super) fn update(&self, place: usize, change: impl FnOnce(&mut Exchange)) {
        if let Some(exchange) = self.state().log.0.get_mut(place) {
            change(exchange);
        }
    }

    /// The record's answer to a request, and what it is recorded under.
    pub(super) fn find(&self, key: &Key) -> Option<(Key, Answer)> {
        let record = self.state().record.clone();
        let found = match self.is_recording() {
            true => record.answers.get_key_value(key),
            false => record.closest(key),
        };
        found.map(|(key, answer)| (key.clone(), answer.clone()))
    }

    /// Holds a request until the record has its answer, or has had every reference run.
    pub(super) async fn wait_for(&self, key: &Key, place: usize) -> Option<(Key, Answer)> {
        let Mode::Waiting(wanted) = &self.mode else { return None };
        for reference in Reference::ORDER {
            if self.has_run(reference) {
                continue;
            }
            self.update(place, |exchange| exchange.awaited = Some(key.clone()));
            let (held, released) = oneshot::channel();
            wanted.send(Wanted { reference, held }).ok()?;
            _ = released.await;
            if let Some(found) = self.find(key) {
                return Some(found);
            }
        }
        None
    }
}

impl RecordName {
    fn run(&self, reference: Reference) -> String {
        format!("{reference:?} {}", self.setup).to_lowercase()
    }
}

async fn read(cache: &DownloadCache, name: &RecordName) -> Result<Arc<Record>, Failure> {
    let id = name.id.clone();
    let record = on_disk(&cache.store, move |store| store.read(&id)).await;
    record.map(Arc::new).map_err(|fault| Cause::NotRecorded.because(fault.why))
}
