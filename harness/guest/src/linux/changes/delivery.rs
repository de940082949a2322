//! Checks that the tests are as drydock sent them, if some process kept running while they came in.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use drydock_bridge::{Request, local_path};
use rustix::fs::OFlags;

use super::watch::{REWARDS, TESTS};

pub struct Delivery {
    /// The change time of each file that was in `/tests` beforehand.
    before: HashMap<PathBuf, (i64, i64)>,
    /// Its key is secret, so no process can make other bytes with the same hash.
    hashers: RandomState,
    files: HashMap<PathBuf, DefaultHasher>,
    links: HashMap<PathBuf, PathBuf>,
}

impl Delivery {
    pub fn begin() -> Self {
        let (hashers, files, links) = Default::default();
        Self { before: change_times().collect(), hashers, files, links }
    }

    /// Notes what a request of drydock's puts in `/tests`.
    pub fn note(&mut self, request: &Request) {
        match request {
            Request::WriteFile(write) if local_path(&write.path).starts_with(TESTS) => {
                let path = local_path(&write.path);
                let earlier = self.files.remove(&path).filter(|_| write.append);
                let mut hasher = earlier.unwrap_or_else(|| self.hashers.build_hasher());
                hasher.write(&write.data);
                self.files.insert(path, hasher);
            }
            Request::Symlink(link) => {
                self.files.remove(&local_path(&link.path));
                self.links.insert(local_path(&link.path), local_path(&link.target));
            }
            _ => {}
        }
    }

    /// The tests and rewards that something else has written since [`Self::begin`].
    pub fn written_by_others(&self) -> Vec<PathBuf> {
        let is_sent = |path: &Path| {
            self.files.contains_key(path)
                || self
                    .links
                    .get(path)
                    .is_some_and(|it| fs::read_link(path).is_ok_and(|to| to == *it))
        };
        let others = change_times()
            .filter(|(path, time)| !is_sent(path) && self.before.get(path) != Some(time))
            .map(|(path, _)| path);
        let altered =
            self.files.iter().filter(|(path, sent)| self.hash(path).ok() != Some(sent.finish()));
        let rewards = ["reward.txt", "reward.json"].map(|name| Path::new(REWARDS).join(name));
        let rewards = rewards.into_iter().filter(|path| path.symlink_metadata().is_ok());
        others.chain(altered.map(|(path, _)| path.clone())).chain(rewards).collect()
    }

    fn hash(&self, path: &Path) -> io::Result<u64> {
        // A pipe or a device may have taken its place.
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(path)?;
        let length = file.metadata()?.len();
        let mut rest = file.take(length);
        let mut hasher = self.hashers.build_hasher();
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = rest.read(&mut buffer)? {
            hasher.write(&buffer[..count]);
        }
        Ok(hasher.finish())
    }
}

fn change_times() -> impl Iterator<Item = (PathBuf, (i64, i64))> {
    let entries = walkdir::WalkDir::new(TESTS).into_iter().flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).filter_map(|entry| {
        let status = entry.metadata().ok()?;
        Some((entry.into_path(), (status.ctime(), status.ctime_nsec())))
    })
}
