//! Remembers results that depend on one file, for as long as that file is provably unchanged.
//!
//! The proof is the file's change time, which every write moves and no program can set. Nothing
//! is invalidated, so it does not matter who writes: a tool, a command or a background process.

use std::{num::NonZeroUsize, sync::Mutex};

use drydock_bridge::{Entry, Kind};
use lru::LruCache;
use serde::Serialize;

use super::Output;
use crate::workspace::lock;

const ENTRIES: NonZeroUsize = NonZeroUsize::new(64).expect("not zero");
const SECOND_NS: i64 = 1_000_000_000;

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct CacheStats {
    hits: u64,
    misses: u64,
    hit_rate: f64,
}

/// A call, and the state of its file just before it ran.
#[derive(Hash, PartialEq, Eq)]
pub(super) struct Key {
    call: String,
    path: String,
    inode: u64,
    size: u64,
    changed_ns: i64,
}

impl Key {
    /// `None` if the file could change without its change time showing it.
    pub(super) fn new(call: String, file: Entry) -> Option<Self> {
        // A second write within one tick of the filesystem's clock gets the same time. A tick is
        // at most 10 ms, or 2 s on a filesystem that keeps whole seconds.
        let tick = if file.changed_ns % SECOND_NS == 0 { 3 * SECOND_NS } else { SECOND_NS / 20 };
        let settled = file.observed_ns.saturating_sub(file.changed_ns) > tick;
        let generated =
            file.size == 0 || ["/proc/", "/sys/"].iter().any(|root| file.path.starts_with(root));
        let Entry { path, inode, size, changed_ns, kind, .. } = file;
        (kind == Kind::File && settled && !generated).then_some(Self {
            call,
            path,
            inode,
            size,
            changed_ns,
        })
    }
}

pub(super) struct Cache(Mutex<(LruCache<Key, Output>, CacheStats)>);

impl Cache {
    pub(super) fn new() -> Self {
        Self(Mutex::new((LruCache::new(ENTRIES), CacheStats::default())))
    }

    /// A call with no key counts as a miss.
    pub(super) fn get(&self, key: Option<&Key>) -> Option<Output> {
        let (entries, stats) = &mut *lock(&self.0);
        let found = key.and_then(|key| entries.get(key)).cloned();
        *(if found.is_some() { &mut stats.hits } else { &mut stats.misses }) += 1;
        stats.hit_rate = stats.hits as f64 / (stats.hits + stats.misses) as f64;
        found
    }

    pub(super) fn put(&self, key: Key, output: Output) {
        lock(&self.0).0.put(key, output);
    }

    pub(super) fn stats(&self) -> CacheStats {
        lock(&self.0).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_older_than_its_clock_tick_has_a_key() {
        let has_key = |path: &str, changed_ns: i64, age_ms: i64| {
            let file = Entry {
                path: path.into(),
                kind: Kind::File,
                size: 1,
                mode: 0o644,
                inode: 1,
                modified_ns: 0,
                changed_ns,
                observed_ns: changed_ns + age_ms * 1_000_000,
                target: None,
            };
            Key::new(String::new(), file).is_some()
        };
        assert!(has_key("/a", 7, 100) && has_key("/a", SECOND_NS, 4000));
        assert!(!has_key("/a", 7, 10) && !has_key("/a", 7, -9000));
        assert!(!has_key("/a", SECOND_NS, 1900) && !has_key("/sys/a", 7, 9000));
    }
}
