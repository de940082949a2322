//! What an agent has changed in this container: finding it, copying it, and watching its use.

mod contents;
mod delivery;
mod mounts;
mod running;
mod scan;
mod watch;

use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::SystemTime;

use drydock_bridge::{Data, Error, ErrorKind, Request, Result};
use drydock_guest::{
    Applied, ApplyChanges, Change, ChangeKind, ChangePage, ListChanges, ReadParts, Removed,
    TestActivity, TrackChanges,
};
use tokio::sync::Mutex;

use self::delivery::Delivery;
use self::running::Activity;
use self::scan::Baseline;
use self::watch::Watch;
use super::pause;

/// About how many bytes of paths and names go into one page of the list.
const PAGE_BYTES: usize = 1 << 20;

pub struct Changes {
    started_at: SystemTime,
    state: Mutex<State>,
    /// Set from [`Self::pause`] to [`Self::watch`], if a process is not paused.
    delivery: std::sync::Mutex<Option<Delivery>>,
}

#[derive(Default)]
struct State {
    before: Option<Arc<(Baseline, Activity)>>,
    listed: Vec<Change>,
    watch: Option<Watch>,
}

impl Default for Changes {
    fn default() -> Self {
        Self {
            started_at: SystemTime::now(),
            state: Mutex::default(),
            delivery: Default::default(),
        }
    }
}

impl Changes {
    pub async fn track(&self, track: TrackChanges) -> Result<()> {
        let started_at = self.started_at;
        let before =
            blocking(move || (Baseline::take(started_at, &track), Activity::now())).await?;
        self.state.lock().await.before = Some(Arc::new(before));
        Ok(())
    }

    pub async fn list(&self, ListChanges { offset }: ListChanges) -> Result<ChangePage> {
        let mut state = self.state.lock().await;
        let before = state.before.clone();
        let before = before.ok_or_else(|| Error::new(ErrorKind::Invalid, "nothing is tracked"))?;
        let mut page = ChangePage::default();
        if offset == 0 {
            page.running = before.1.started_since();
            state.listed = blocking(move || before.0.changes()).await?;
        }
        let mut bytes = 0;
        for change in state.listed.iter().skip(offset) {
            if bytes > PAGE_BYTES {
                break;
            }
            bytes += 100 + change.path.len();
            bytes += match &change.kind {
                ChangeKind::Folder { removed: Removed::Names(names) | Removed::AllBut(names) } => {
                    names.iter().map(String::len).sum()
                }
                ChangeKind::Link { target } => target.len(),
                ChangeKind::File { .. } | ChangeKind::Pipe => 0,
            };
            page.changes.push(change.clone());
        }
        Ok(ChangePage { total: state.listed.len(), ..page })
    }

    pub async fn pause(&self) -> Result<()> {
        *self.delivery() = pause::pause().then(Delivery::begin);
        Ok(())
    }

    /// Notes a request that may bring one of the tests.
    pub fn note(&self, request: &Request) {
        if let Some(delivery) = &mut *self.delivery() {
            delivery.note(request);
        }
    }

    fn delivery(&self) -> MutexGuard<'_, Option<Delivery>> {
        self.delivery.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn watch(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        let delivery = self.delivery().take();
        state.watch = Some(Watch::begin(&std::mem::take(&mut state.listed), delivery));
        pause::resume();
        Ok(())
    }

    pub async fn end_watch(&self) -> Result<TestActivity> {
        let watch = self.state.lock().await.watch.take();
        Ok(watch.ok_or_else(|| Error::new(ErrorKind::Invalid, "nothing is watched"))?.end().await)
    }
}

pub async fn read(read: ReadParts) -> Result<Data> {
    blocking(move || contents::read(&read).into()).await
}

pub async fn apply(apply: ApplyChanges) -> Result<Applied> {
    blocking(move || contents::apply(&apply)).await
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::new(ErrorKind::Io, error))
}
