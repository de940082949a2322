//! The cache's folder.
//!
//! `records/` has a JSON file for each task. `files/` has every body once, named by its SHA-256.
//! Each appears by a rename, and a record is written after its files, so a kill loses nothing that
//! was complete. No file names this machine or this folder, so a copy works anywhere.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use drydock_core::{OrLog, write_whole};
use etcetera::base_strategy::{BaseStrategy, Xdg};
use ring::digest::{Context as Hasher, SHA256};
use tempfile::NamedTempFile;

use super::record::{FORMAT, Record};

const LIMIT_VARIABLE: &str = "DRYDOCK_CACHE_LIMIT_MB";
const DEFAULT_LIMIT_MB: u64 = 50_000;
/// A partial file that has not grown for this long was left by a killed process.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub const RECORDS: &str = "records";
pub const FILES: &str = "files";
pub const PARTIAL: &str = "partial";

pub struct Store {
    pub root: PathBuf,
    pub limit_bytes: u64,
    /// A shared lock on the folder, which keeps it from being pruned.
    in_use: OnceLock<File>,
    /// The size of the files when this process first wrote one, and what it has written since.
    used_bytes: OnceLock<AtomicU64>,
}

impl Store {
    /// The user's cache. Nothing is made until there is something to keep.
    pub fn of_user() -> Result<Self> {
        let root = Xdg::new().context("cannot find the home folder")?.cache_dir();
        let limit_mb = match std::env::var(LIMIT_VARIABLE) {
            Ok(text) if !text.is_empty() => text.trim().parse().with_context(|| {
                format!("{LIMIT_VARIABLE} must be a whole number of megabytes, not {text:?}")
            })?,
            _ => DEFAULT_LIMIT_MB,
        };
        Ok(Self::at(root.join("drydock/downloads"), limit_mb.saturating_mul(1 << 20)))
    }

    pub fn at(root: PathBuf, limit_bytes: u64) -> Self {
        Self { root, limit_bytes, in_use: OnceLock::new(), used_bytes: OnceLock::new() }
    }

    pub fn record_path(&self, id: &str) -> PathBuf {
        self.root.join(RECORDS).join(format!("{id}.json"))
    }

    pub fn file_path(&self, sha256: &str) -> PathBuf {
        self.root.join(FILES).join(sha256)
    }

    /// A task's record, which is empty if none was made yet. This counts as a use of it.
    pub fn read(&self, id: &str) -> Result<Record> {
        let path = self.record_path(id);
        if !path.exists() {
            return Ok(Record::default());
        }
        self.hold()?;
        // A cache that is read-only can still be used.
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        read_record(&path)
    }

    /// Changes a record, while no other process does.
    pub fn update<T>(&self, id: &str, change: impl FnOnce(&mut Record) -> T) -> Result<T> {
        let folder = self.make_folder(RECORDS)?;
        let lock = File::open(folder)?;
        lock.lock()?;
        let mut record = Record { format: FORMAT, ..self.read(id)? };
        let outcome = change(&mut record);
        write_whole(&self.record_path(id), serde_json::to_vec_pretty(&record)?)?;
        Ok(outcome)
    }

    /// Begins a file. It is removed again unless it is given to [`Self::finish`].
    pub fn begin(&self) -> Result<NewFile> {
        let folder = self.make_folder(PARTIAL)?;
        self.make_folder(FILES)?;
        self.used_bytes.get_or_init(|| {
            let is_abandoned = |entry: &Listed| entry.age > ABANDONED_AFTER;
            for entry in self.list(PARTIAL).into_iter().filter(is_abandoned) {
                fs_err::remove_file(entry.path).or_log("removing a partial download");
            }
            AtomicU64::new(self.list(FILES).iter().map(|entry| entry.bytes).sum())
        });
        let mut builder = tempfile::Builder::new();
        let file = builder.permissions(Permissions::from_mode(0o644)).tempfile_in(folder)?;
        Ok(NewFile { file, hasher: Hasher::new(&SHA256), bytes: 0 })
    }

    /// Fails if the cache has no room for a file of this size.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let used = self.used_bytes.get().map_or(0, |used| used.load(Relaxed));
        ensure!(
            used.saturating_add(bytes) <= self.limit_bytes,
            "the download cache has reached its limit of {} MB; run `drydock cache prune`, or raise \
             {LIMIT_VARIABLE}",
            self.limit_bytes >> 20
        );
        Ok(())
    }

    /// Gives a complete file its place, and returns its hash.
    pub fn finish(&self, NewFile { file, hasher, bytes }: NewFile) -> Result<String> {
        let sha256 = hex(hasher);
        let path = self.file_path(&sha256);
        if !path.exists() {
            self.check_room(bytes)?;
            self.used_bytes.get().inspect(|used| _ = used.fetch_add(bytes, Relaxed));
        }
        // A file of this name is replaced, since it may be damaged.
        file.persist(path)?;
        Ok(sha256)
    }

    /// Whether the file with this hash is there, and has that hash.
    pub fn is_intact(&self, sha256: &str) -> bool {
        let hash = || {
            let mut file = fs_err::File::open(self.file_path(sha256))?;
            let mut hasher = Hasher::new(&SHA256);
            let mut buffer = vec![0; 256 << 10];
            while let length @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..length]);
            }
            io::Result::Ok(hex(hasher))
        };
        hash().or_log("reading a cached file").is_some_and(|actual| actual == sha256)
    }

    /// Locks the whole cache, unless a job is using it. Returns `None` if there is no cache.
    pub fn lock_for_removal(&self) -> Result<Option<File>> {
        if !self.root.exists() {
            return Ok(None);
        }
        let lock = File::open(&self.root)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => {
                bail!("a job is using {}; try again when it has ended", self.root.display())
            }
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// The files in one of the cache's folders.
    pub fn list(&self, folder: &str) -> Vec<Listed> {
        let entries = std::fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        let describe = |entry: std::fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
            Some(Listed { path: entry.path(), bytes: metadata.len(), age })
        };
        entries.filter_map(describe).collect()
    }

    fn make_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        fs_err::create_dir_all(&folder)?;
        self.hold()?;
        Ok(folder)
    }

    fn hold(&self) -> Result<()> {
        if self.in_use.get().is_none() {
            let lock = File::open(&self.root)?;
            lock.lock_shared()?;
            _ = self.in_use.set(lock);
        }
        Ok(())
    }
}

pub struct Listed {
    pub path: PathBuf,
    pub bytes: u64,
    /// The time since it was last written or, for a record, used.
    pub age: Duration,
}

/// A file that is being downloaded.
pub struct NewFile {
    pub file: NamedTempFile,
    hasher: Hasher,
    pub bytes: u64,
}

impl NewFile {
    pub fn append(&mut self, data: &[u8]) -> io::Result<()> {
        io::Write::write_all(&mut self.file, data)?;
        self.hasher.update(data);
        self.bytes += data.len() as u64;
        Ok(())
    }
}

pub fn read_record(path: &Path) -> Result<Record> {
    let bytes = fs_err::read(path)?;
    let parse = || {
        let record: Record = serde_json::from_slice(&bytes)?;
        ensure!(record.format <= FORMAT, "it needs a newer drydock");
        let is_hash =
            |text: &str| text.len() == 64 && text.bytes().all(|it| it.is_ascii_hexdigit());
        ensure!(
            record.answers.values().all(|it| is_hash(&it.sha256)),
            "a file's hash is malformed"
        );
        Ok(record)
    };
    parse().with_context(|| {
        format!("{} cannot be used; `drydock fetch --refresh` makes it anew", path.display())
    })
}

fn hex(hasher: Hasher) -> String {
    hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
