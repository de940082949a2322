//! What the server keeps of each job that a page has asked for: its results, and the index of its page.
//!
//! Nothing runs on a timer. A request makes the job's [`Watch`] look at the folder, and read on a
//! thread of its own whatever has changed.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{Read, read_to_string};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use drydock_core::{JobResults, LiveResults};
use drydock_report::served;
use tokio::sync::watch;

use crate::folder::{CONFIG, JOB_FILES, Job, open_within, stamp};

/// The results of about this many trials are kept in memory, at some 2 KB each. A job that is
/// larger is kept alone.
const MAX_HELD_TRIALS: usize = 60_000;
/// If a job's results take longer than this to read, its page opens without waiting for the rest.
const FIRST_PAGE_WAIT: Duration = Duration::from_millis(100);
/// A page that already has its scores is left the cores for this long, before the reading goes on.
const DRAWING_TIME: Duration = Duration::from_millis(500);
/// A request waits this long for a newer index, and then gets the one that there is.
const UPDATE_WAIT: Duration = Duration::from_millis(50);
/// After an update, a job is left alone for ten times as long as that took, up to this limit.
const MAX_PAUSE: Duration = Duration::from_secs(3);
/// Two changes that are closer together than this may give a folder the same time.
const CLOCK_STEP: Duration = Duration::from_secs(2);
const MAX_STORED_PAGE_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub struct Catalog {
    /// With the time at which each was last asked for.
    watches: Mutex<HashMap<PathBuf, (Arc<Watch>, Instant)>>,
}

pub struct Watch {
    job: Job,
    shown: watch::Sender<Shown>,
    reader: Arc<tokio::sync::Mutex<Reader>>,
}

/// What a job's page is to show.
#[derive(Clone, Default)]
pub struct Shown {
    /// The page's index, or why the job cannot be read. It is `None` until one of them is known.
    pub index: Option<Result<Bytes, String>>,
    /// It changes when `index` does.
    pub version: String,
    /// How many results have been found and not yet read.
    pub unread: usize,
}

#[derive(Default)]
struct Reader {
    /// `None` until they are read, and after they have made room for another job's.
    results: Option<LiveResults>,
    plan_stamp: u64,
    /// The folder's stamp at the last update, if no later change can have the same.
    stamp: Option<u64>,
    paused_until: Option<Instant>,
}

impl Catalog {
    /// The job's watch, which begins an update if it is idle.
    pub fn watch(self: &Arc<Self>, job: &Job) -> Arc<Watch> {
        let watch = self.find(job);
        if let Ok(mut reader) = watch.reader.clone().try_lock_owned()
            && reader.paused_until.is_none_or(|time| time <= Instant::now())
        {
            let (catalog, watch) = (self.clone(), watch.clone());
            tokio::task::spawn_blocking(move || watch.update(&mut reader, &catalog));
        }
        watch
    }

    /// Calls `work` with the whole results of two jobs, which may be the same. This blocks.
    pub fn with_results<T>(
        &self,
        jobs: [&Job; 2],
        work: impl FnOnce([&JobResults; 2]) -> Result<T>,
    ) -> Result<T> {
        // Every caller locks in one order, so that two cannot wait for each other.
        let mut watches = Vec::from(jobs.map(|job| self.find(job)));
        watches.sort_by_key(|watch| watch.job.path.clone());
        watches.dedup_by_key(|watch| watch.job.path.clone());
        let mut readers = Vec::from_iter(watches.iter().map(|watch| watch.reader.blocking_lock()));
        let mut read = Vec::new();
        for (watch, reader) in watches.iter().zip(&mut readers) {
            if reader.results.is_none() {
                reader.stamp = None;
            }
            watch.update(reader, self);
            let failure = || watch.shown.borrow().index.clone().and_then(Result::err);
            read.push(
                reader.results.as_mut().with_context(|| failure().unwrap_or_default())?.results(),
            );
        }
        work(jobs.map(|job| read[usize::from(job.path != read[0].path)]))
    }

    fn find(&self, job: &Job) -> Arc<Watch> {
        let mut watches = self.watches.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Watch { job: job.clone(), shown: Default::default(), reader: Arc::default() };
        let watch = watches.remove(&job.path).map_or_else(|| Arc::new(new()), |(watch, _)| watch);
        watches.insert(job.path.clone(), (watch.clone(), Instant::now()));
        watch
    }

    /// Drops the results of the idle jobs that were asked for longest ago, so that `trials` more fit.
    fn make_room(&self, trials: usize) {
        let watches = self.watches.lock().unwrap_or_else(PoisonError::into_inner);
        let mut watches = Vec::from_iter(watches.values().cloned());
        watches.sort_by_key(|(_, asked_at)| std::cmp::Reverse(*asked_at));
        let mut held = trials;
        for (watch, _) in watches {
            let Ok(mut reader) = watch.reader.try_lock() else { continue };
            held += reader.results.as_ref().map_or(0, LiveResults::count_held);
            if held > MAX_HELD_TRIALS {
                reader.results = None;
            }
        }
    }
}

impl Watch {
    /// What there is to show, after a short wait for an update that is under way.
    pub async fn shown(&self) -> Shown {
        drop(tokio::time::timeout(UPDATE_WAIT, self.reader.lock()).await);
        self.shown.borrow().clone()
    }

    /// The page's index and its version. The first request for a job waits until there is one.
    pub async fn index(&self) -> Result<(Bytes, String)> {
        let mut shown = self.shown.subscribe();
        if shown.borrow().index.is_some() {
            self.shown().await;
        }
        let Shown { index, version, .. } = shown.wait_for(|it| it.index.is_some()).await?.clone();
        Ok((index.context("the job has no index")?.map_err(|why| anyhow!(why))?, version))
    }

    fn update(&self, reader: &mut Reader, catalog: &Catalog) {
        let began = Instant::now();
        let path = &self.job.path;
        let now = stamp(path, &[&JOB_FILES[..], &[""]].concat());
        if reader.stamp == Some(now) {
            return;
        }
        reader.stamp = (!has_just_changed(path)).then_some(now);
        // A plan that was edited by hand can break the rules that scoring counts on, and requests are waiting.
        let index = catch_unwind(AssertUnwindSafe(|| self.read(reader, catalog)));
        let index = index.unwrap_or_else(|_| Err(anyhow!("the job's files contradict each other")));
        let index = index.inspect_err(|_| reader.results = None);
        self.show(index.map_err(|error| format!("{error:#}")), 0);
        reader.paused_until = Some(Instant::now() + (10 * began.elapsed()).min(MAX_PAUSE));
    }

    /// Reads what is new, and returns the page's index.
    fn read(&self, reader: &mut Reader, catalog: &Catalog) -> Result<Vec<u8>> {
        let began = Instant::now();
        let plan_stamp = stamp(&self.job.path, &[CONFIG]);
        if std::mem::replace(&mut reader.plan_stamp, plan_stamp) != plan_stamp {
            reader.results = None;
        }
        let results = match &mut reader.results {
            Some(results) => results,
            absent => absent.insert(LiveResults::open(&self.job.path)?),
        };
        results.look()?;
        catalog.make_room(results.count_held());
        loop {
            results.read_some();
            let unread = results.count_unread();
            if unread == 0 {
                return served::index(results.results(), false);
            }
            if self.shown.borrow().index.is_none() && began.elapsed() > FIRST_PAGE_WAIT {
                if let Some(stored) = self.stored_index() {
                    self.show(Ok(stored), unread);
                    std::thread::sleep(DRAWING_TIME);
                } else {
                    self.show(Ok(served::index(results.results(), true)?), unread);
                }
            }
            self.shown.send_modify(|shown| shown.unread = unread);
        }
    }

    /// The index in the job's `report.html`, if drydock has not worked on the job since it wrote that.
    fn stored_index(&self) -> Option<Vec<u8>> {
        let file = open_within(&self.job.path, served::PAGE_FILE).ok()?;
        let planned_at = self.job.path.join(CONFIG).metadata().ok()?.modified().ok()?;
        if file.metadata().ok()?.modified().ok()? < planned_at || self.job.is_running() {
            return None;
        }
        let page = read_to_string(file.take(MAX_STORED_PAGE_BYTES)).ok()?;
        Some(served::stored_index(&page)?.into())
    }

    fn show(&self, index: Result<Vec<u8>, String>, unread: usize) {
        let version =
            format!("{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(&index));
        self.shown.send_replace(Shown { index: Some(index.map(Bytes::from)), version, unread });
    }
}

/// Whether `folder` changed so lately that its next change may leave its time as it is.
pub fn has_just_changed(folder: &Path) -> bool {
    let age = folder.metadata().and_then(|it| it.modified()).map(|time| time.elapsed());
    matches!(age, Ok(Ok(age)) if age < CLOCK_STEP)
}
