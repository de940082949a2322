//! Caches results that depend on one file, for as long as that file is unchanged.
//!
//! The key includes the file's change time (ctime), which every write moves and no program can set.
//! No entry needs to be invalidated, so it does not matter whether a tool, a command or a
//! background process writes the file.

use std::num::NonZeroUsize;
use std::sync::Mutex;

use drydock_bridge::{Entry, Kind};
use lru::LruCache;
use serde::Serialize;

use crate::Output;
use crate::workspace::lock;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(64).expect("not zero");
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
        // Two writes within one tick of the filesystem's clock get the same change time, so a file
        // must be older than a tick. A tick is at most 10 ms, or 2 s on a filesystem that keeps
        // whole seconds. With a margin, that is 50 ms or 3 s.
        let tick = if file.changed_ns % SECOND_NS == 0 { 3 * SECOND_NS } else { SECOND_NS / 20 };
        let too_recent = file.observed_ns.saturating_sub(file.changed_ns) <= tick;
        let generated =
            file.size == 0 || ["/proc/", "/sys/"].iter().any(|root| file.path.starts_with(root));
        if file.kind != Kind::File || too_recent || generated {
            return None;
        }
        let Entry { path, inode, size, changed_ns, .. } = file;
        Some(Self { call, path, inode, size, changed_ns })
    }
}

pub(crate) struct Cache(Mutex<(LruCache<Key, Output>, CacheStats)>);

impl Cache {
    pub(super) fn new() -> Self {
        Self(Mutex::new((LruCache::new(CAPACITY), CacheStats::default())))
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

    pub(crate) fn stats(&self) -> CacheStats {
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
