//! Values that are read again once their files have changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

/// A number that changes when any of these files or folders does. Links are followed.
pub fn stamp(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for path in paths {
        let found = path.as_ref().metadata().ok();
        found.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())).hash(&mut hasher);
    }
    hasher.finish()
}

/// The last value that could be read, with the [`stamp`] of its files.
pub struct Cached<T>(Mutex<(Option<u64>, Arc<T>)>);

impl<T> Cached<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new((None, Arc::new(value))))
    }

    pub fn last(&self) -> Arc<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }

    /// The value as its files have it now. `stamp` must have been taken before this call.
    pub fn get(&self, stamp: u64, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if cached.0 != Some(stamp) {
            *cached = (Some(stamp), Arc::new(read()?));
        }
        Ok(cached.1.clone())
    }
}
