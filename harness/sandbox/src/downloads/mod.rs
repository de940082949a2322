//! The download cache, which serves a verifier's downloads from its task's record.
//!
//! A record is made in *reference runs*, which have no agent's code in them. Only a [`Session`] in
//! [`Mode::Recording`] adds to one. Every other session can only read it.
//!
//! | modules | their job |
//! | --- | --- |
//! | `container`, `authority`, `apt` | lead a container's programs to the proxy, and make them trust it |
//! | `connections`, `proxy`, `reply` | take connections, decide what each request gets, and answer it |
//! | `request`, `package_hosts` | what can be recorded |
//! | `upstream`, `mirrors`, `download` | reach the real servers |
//! | `session`, `log` | what one try asked for, and what that adds to the record |
//! | `record`, `store`, `upkeep` | the cache on disk |

mod apt;
mod authority;
mod connections;
mod container;
mod download;
mod log;
mod mirrors;
mod package_hosts;
mod proxy;
mod record;
mod reply;
mod request;
mod session;
mod store;
mod upkeep;
mod upstream;
mod web_page;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use drydock_core::digest;
use tokio::sync::{Mutex, OnceCell};

pub use self::container::Served;
use self::download::{Download, on_disk};
use self::log::Fault;
pub use self::log::{Exchange, Log, Outcome};
pub(crate) use self::proxy::UNLISTED;
use self::request::{Key, Recordable};
pub use self::session::{Mode, RecordName, Reference, RunEnd, Session, Wanted};
use self::store::Store;
pub use self::upkeep::*;
use self::upstream::Upstream;

/// Ends the id of a record that is being made anew. The old one stays in use until it is complete.
pub const REFRESH_SUFFIX: &str = "-refresh";

/// One job's use of the cache. Its trials share each download, and each check of a file's hash.
pub struct DownloadCache {
    store: Arc<Store>,
    offline: bool,
    upstream: Arc<Upstream>,
    downloads: Mutex<BTreeMap<Key, Download>>,
    /// Whether each file is intact, by its hash.
    checked: Mutex<BTreeMap<String, Arc<OnceCell<bool>>>>,
}

impl DownloadCache {
    /// The user's cache. If `offline`, it sends nothing out.
    pub fn open(offline: bool) -> Result<Arc<Self>> {
        let (upstream, downloads, checked) = Default::default();
        let store = Arc::new(Store::of_user()?);
        Ok(Arc::new(Self { store, offline, upstream, downloads, checked }))
    }

    /// Starts a download, or joins the one that another trial has started.
    async fn download(&self, request: Recordable) -> Download {
        let mut downloads = self.downloads.lock().await;
        if let Some(download) = downloads.get(&request.key).filter(|it| it.is_reusable()) {
            return download.clone();
        }
        let key = request.key.clone();
        let download = Download::start(request, self.upstream.clone(), self.store.clone());
        downloads.insert(key, download.clone());
        download
    }

    /// Makes sure that the file with this hash is intact. If it is not, the request with this key
    /// and this body fetches it again.
    async fn check(&self, sha256: &str, key: &Key, body: Bytes) -> Result<(), Fault> {
        let cell = self.checked.lock().await.entry(sha256.to_owned()).or_default().clone();
        let hash = sha256.to_owned();
        let check = || on_disk(&self.store, move |store| Ok(store.is_intact(&hash)));
        if *cell.get_or_try_init(check).await? {
            return Ok(());
        }
        let damaged = |remedy: &str| {
            Fault::new(
                Outcome::CacheFailed,
                format!("its cached copy is missing or damaged{remedy}"),
            )
        };
        if self.offline {
            return Err(damaged("; `drydock fetch` repairs it"));
        }
        if key.body_sha256.is_some() && body.is_empty() {
            return Err(damaged("; a trial repairs it, or `drydock fetch --refresh`"));
        }
        let request = Recordable::of(key).map_err(|error| damaged(&format!(": {error}")))?;
        let again = self.download(Recordable { body, ..request }).await.end().await;
        if again.map_err(|fault| damaged(&format!(", and {}", fault.why)))?.sha256 != sha256 {
            return Err(damaged(
                ", and the server's has changed; `drydock fetch --refresh` records the task anew",
            ));
        }
        Ok(())
    }

    /// Identifies the answers that the record with this id has now.
    pub fn hash_of_record(&self, id: &str) -> Result<String> {
        let answers = Vec::from_iter(self.store.read(id)?.answers);
        Ok(digest::of_bytes(serde_json::to_vec(&answers)?))
    }

    /// Removes a record, if there is one. Its files stay until the cache is pruned.
    pub fn remove_record(&self, id: &str) -> Result<()> {
        let path = self.store.record_path(id);
        if path.exists() {
            fs_err::remove_file(path)?;
        }
        Ok(())
    }

    /// Removes what an earlier refresh left of these new records. Fails if a job is using the cache.
    pub fn begin_refresh(&self, records: &[RecordName]) -> Result<()> {
        let _lock = self.store.lock_for_removal()?;
        let paths = records.iter().map(|name| self.store.record_path(&name.id));
        Ok(paths.filter(|path| path.exists()).try_for_each(fs_err::remove_file)?)
    }

    /// Puts a complete record in the place of the one that it refreshes. Fails if the solution has
    /// passed only with the old one.
    pub fn end_refresh(&self, name: &RecordName) -> Result<()> {
        let (old, new) = (name.id.trim_end_matches(REFRESH_SUFFIX), &*name.id);
        let has_passed =
            |id| self.store.read(id).is_ok_and(|it| it.passed_with.contains(&name.networks));
        if has_passed(old) && !has_passed(new) {
            fs_err::remove_file(self.store.record_path(new))?;
            bail!(
                "the solution has passed with the old record, and does not with a new one, so the \
                 old one stays; see why with `drydock run -a oracle` and another XDG_CACHE_HOME"
            );
        }
        Ok(fs_err::rename(self.store.record_path(new), self.store.record_path(old))?)
    }
}
