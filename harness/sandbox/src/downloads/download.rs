//! One download into the cache. Any number of clients can read it while it arrives.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::log::{Fault, Outcome};
use super::record::{Answer, Head};
use super::request::Recordable;
use super::store::Store;
use super::upstream::{BrokenRequest, STALL_TIMEOUT, UntrustedServer, Upstream, describe};

/// For how many seconds a redirect or an error is shared with later requests. A redirect may lead to
/// a signed address that soon expires.
const SHORT_LIFE_SECONDS: u64 = 30;

#[derive(Clone)]
pub struct Download {
    pub progress: watch::Receiver<Progress>,
    began: Instant,
    _task: Arc<AbortOnDropHandle<()>>,
}

#[derive(Clone)]
pub enum Progress {
    Waiting,
    /// The file has this many bytes so far.
    Arriving(Arc<Head>, Arc<File>, u64),
    Ended(Result<Arc<Answer>, Fault>),
}

impl Download {
    pub fn start(request: Recordable, upstream: Arc<Upstream>, store: Arc<Store>) -> Self {
        let (sender, progress) = watch::channel(Progress::Waiting);
        let work = async move {
            let ended = receive(&request, &upstream, store, &sender).await;
            sender.send_replace(Progress::Ended(ended.map(Arc::new)));
        };
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        Self { progress, began: Instant::now(), _task: Arc::new(task) }
    }

    /// Whether a new request for the same thing should share this download.
    pub fn is_reusable(&self) -> bool {
        match &*self.progress.borrow() {
            Progress::Waiting | Progress::Arriving(..) => true,
            Progress::Ended(Err(_)) => false,
            Progress::Ended(Ok(answer)) => {
                answer.head.status == 200 || self.began.elapsed().as_secs() < SHORT_LIFE_SECONDS
            }
        }
    }

    /// Waits until `is_enough` accepts its progress, or it has ended.
    pub async fn wait_for(&mut self, is_enough: impl Fn(&Progress) -> bool) -> Progress {
        let reached =
            self.progress.wait_for(|it| matches!(it, Progress::Ended(_)) || is_enough(it));
        let stopped = |_| Progress::Ended(Err(Fault::new(Outcome::Failed, "it was stopped")));
        reached.await.map_or_else(stopped, |progress| progress.clone())
    }

    pub async fn end(&mut self) -> Result<Arc<Answer>, Fault> {
        loop {
            if let Progress::Ended(ended) = self.wait_for(|_| false).await {
                return ended;
            }
        }
    }
}

/// The fault that an upstream server's error is.
pub fn upstream_fault(error: anyhow::Error) -> Fault {
    let outcome = match &error {
        error if error.is::<UntrustedServer>() => Outcome::NeedsTunnel,
        error if error.is::<BrokenRequest>() => Outcome::Refused,
        _ => Outcome::Failed,
    };
    Fault::new(outcome, format!("{error:#}"))
}

async fn receive(
    request: &Recordable,
    upstream: &Upstream,
    store: Arc<Store>,
    progress: &watch::Sender<Progress>,
) -> Result<Answer, Fault> {
    let mut response = upstream.download(request).await.map_err(upstream_fault)?;
    let head = Arc::new(Head::new(response.status().as_u16(), response.headers()));
    let stated_bytes = response.content_length().unwrap_or(0);
    let (mut new, reader) = on_disk(&store, move |store| {
        let new = store.begin()?;
        store.check_room(stated_bytes)?;
        let reader = Arc::new(new.file.reopen()?);
        Ok((new, reader))
    })
    .await?;
    loop {
        progress.send_replace(Progress::Arriving(head.clone(), reader.clone(), new.bytes));
        let next = timeout(STALL_TIMEOUT, response.chunk()).await.context("the download stalled");
        let next = next.and_then(|chunk| chunk.map_err(describe)).map_err(upstream_fault)?;
        let Some(chunk) = next else { break };
        new = on_disk(&store, move |store| {
            new.append(&chunk)?;
            store.check_room(new.bytes)?;
            Ok(new)
        })
        .await?;
    }
    let bytes = new.bytes;
    let sha256 = on_disk(&store, move |store| store.finish(new)).await?;
    Ok(Answer { head: Head::clone(&head), sha256, bytes })
}

/// Does work on the cache's folder, off the async threads.
pub async fn on_disk<T: Send + 'static>(
    store: &Arc<Store>,
    work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
) -> Result<T, Fault> {
    let store = store.clone();
    let done = spawn_blocking(move || work(&store)).await.unwrap_or_else(|it| Err(it.into()));
    done.map_err(|error| Fault::new(Outcome::CacheFailed, format!("{error:#}")))
}
