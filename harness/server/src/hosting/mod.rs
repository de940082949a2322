//! `drydock serve`: a front door to a challenge. It scores nothing and stores nothing of its own. An upload
//! becomes a file in the submissions folder and a line of the ledger, and batches do the rest.
//!
//! | module | its job |
//! | --- | --- |
//! | [`api`] | what the API takes and gives |
//! | `listener`, `guard`, `limits`, `containers`, `auth` | who gets an answer at all |
//! | `routes` | the addresses, and what each one answers |
//! | `state`, `ledger_queue` | what the requests and the two loops below share |
//! | `scorer` | the loop that runs a batch whenever there is news |
//! | `boards` | the loop that keeps each phase's leaderboard ready to send |
//! | `team_status`, `overview`, `metrics` | what a team, the organizer and Prometheus are told |

pub mod api;
mod auth;
mod boards;
mod cached;
mod containers;
mod document;
mod error;
mod guard;
mod ledger_queue;
mod limits;
mod listener;
mod metrics;
mod overview;
mod routes;
mod scorer;
mod state;
mod team_status;

use std::fs::TryLockError;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use drydock_core::Ledger;
use drydock_runner::inputs::challenge::clear_uploads;
use drydock_runner::{Destination, Harness, HostedChallenge, RunOptions};
use ipnet::IpNet;
use tokio::runtime::Runtime;

use self::state::Shared;

/// In the ledger's folder. Two servers would each think that they alone decide what runs.
const LOCK: &str = "server.lock";
const MAX_HTTP_THREADS: usize = 4;

/// What to serve, and how.
pub struct Settings {
    /// The challenge's file.
    pub challenge: PathBuf,
    /// Where its jobs go.
    pub destination: Destination,
    /// Where to listen.
    pub address: SocketAddr,
    /// The reverse proxies, besides those on this machine, whose `X-Forwarded-For` is believed.
    pub proxies: Vec<IpNet>,
}

/// The server of one challenge.
pub struct Host {
    shared: Arc<Shared>,
    listener: std::net::TcpListener,
    _lock: fs_err::File,
}

impl Host {
    /// Checks the challenge, reads where it stands, and starts to listen. It needs no engine yet.
    pub fn open(harness: Harness, settings: Settings, options: RunOptions) -> Result<Self> {
        let Settings { challenge: file, destination, address, proxies } = settings;
        let (hosted, challenge) = HostedChallenge::new(harness, file, destination, &options)?;
        fs_err::create_dir_all(&hosted.ledger_folder)?;
        let lock = fs_err::File::create(hosted.ledger_folder.join(LOCK))?;
        match lock.file().try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another drydock is serving {}", hosted.file.display())
            }
            locked => locked.with_context(|| format!("cannot lock {}", lock.path().display()))?,
        }
        Ledger::open(&hosted.ledger_folder)?.save()?;
        fs_err::File::open(&hosted.ledger_folder)?.sync_all()?;
        clear_uploads(&challenge)?;
        let listener =
            listener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        hosted.keep_agents_from(listener.local_addr()?.port());
        let shared = Arc::new(Shared::new(hosted, challenge, proxies, options)?);
        boards::refresh(&shared)?;
        Ok(Self { shared, listener, _lock: lock })
    }

    /// Where it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Answers requests and scores entries until the options' `cancel` is cancelled.
    pub async fn serve(self) -> Result<()> {
        let Self { shared, listener, _lock } = self;
        let router = routes::router(&shared)?;
        let http = HttpThreads::start()?;
        let answering = http.spawn(listener::accept(listener, router, shared.clone()));
        tokio::select! {
            () = scorer::run(&shared) => Ok(()),
            () = boards::keep_fresh(&shared) => Ok(()),
            failed = answering => failed?,
        }
    }
}

/// Requests have threads of their own, so that neither they nor the trials can hold the other up.
struct HttpThreads(Option<Runtime>);

impl HttpThreads {
    fn start() -> Result<Self> {
        let threads = std::thread::available_parallelism()?.get().min(MAX_HTTP_THREADS);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Ok(Self(Some(builder.worker_threads(threads).thread_name("http").enable_all().build()?)))
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let _entered = self.0.as_ref().map(Runtime::enter);
        tokio::spawn(work)
    }
}

impl Drop for HttpThreads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
