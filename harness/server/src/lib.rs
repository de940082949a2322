//! drydock's two servers. [`hosting`] takes a challenge's uploads and scores them. The rest of this crate
//! is the [`Viewer`], which serves a folder of jobs to a browser while they run.
//!
//! The viewer only reads, and takes no job's lock. Its page is `drydock-report`'s. It polls the routes under `/api` for what has changed.
//!
//! | module | its job |
//! | --- | --- |
//! | `guard` | which requests are answered at all, and the headers that protect every answer |
//! | `routes` | the addresses, and what each one answers |
//! | `folder` | turns names from a request into paths and open files inside the folder |
//! | `catalog`, `job_list` | what is kept in memory of each job |
//! | `running`, `search`, `files` | a job's running trials, a search of its trials, and one trial's files |

mod catalog;
mod error;
mod files;
mod folder;
mod guard;
pub mod hosting;
mod job_list;
mod routes;
mod running;
mod search;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::catalog::Catalog;
use self::error::ApiError;
use self::folder::Folder;
use self::job_list::JobList;

/// How many requests may read trials' records at once. Each may hold a whole record in memory.
const READERS: usize = 4;

/// The server behind `drydock view`.
pub struct Viewer {
    folder: Folder,
    catalog: Arc<Catalog>,
    job_list: JobList,
    readers: Arc<Semaphore>,
}

impl Viewer {
    /// A viewer of `folder`, which is a job or holds jobs. It need not exist yet.
    pub fn of(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: Folder::new(folder)?,
            catalog: Arc::default(),
            job_list: JobList::default(),
            readers: Arc::new(Semaphore::new(READERS)),
        })
    }

    /// Answers requests until this future is dropped. There is no login, so `listener` should be on
    /// loopback.
    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        // A large job is then being read while the user opens the browser.
        if let Some(job) = self.folder.own_job().and_then(|name| self.folder.job(&name).ok()) {
            self.catalog.watch(&job);
        }
        Ok(axum::serve(listener, routes::router(Arc::new(self))).await?)
    }

    /// Runs `work`, which reads trials' records, on a thread that may block.
    async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = self.readers.clone().acquire_owned().await?;
        self.look(move |viewer| {
            let _permit = permit;
            work(viewer)
        })
        .await
    }

    /// Like [`Self::read`] for work that needs little memory, and so waits for nothing.
    async fn look<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let viewer = self.clone();
        tokio::task::spawn_blocking(move || work(&viewer)).await?
    }
}
