//! Detects changes that could influence a verifier that runs in the container where the agent
//! worked.
//!
//! It compares inode change times, which no process can set, so it need not hash or watch any file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use drydock_guest::Findings;

/// The most paths reported for each kind of change.
const MAX_EXAMPLES: usize = 20;
const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// File times come from a clock that may lag by one timer tick.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The inode number and change time of each path in a folder.
type Snapshot = BTreeMap<PathBuf, (u64, Duration)>;

/// The state of the relevant files when the agent's turn began.
pub struct Baseline {
    taken_at: Duration,
    tests: Snapshot,
    rewards: Snapshot,
    executables: BTreeSet<PathBuf>,
}

impl Baseline {
    pub fn take() -> Self {
        Self {
            taken_at: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
            tests: snapshot("/tests"),
            rewards: snapshot("/logs/verifier"),
            executables: executables(),
        }
    }

    pub fn changes(self) -> Findings {
        let names: BTreeSet<_> =
            self.executables.iter().filter_map(|path| path.file_name()).collect();
        let is_new = |found: std::io::Result<Metadata>| {
            found.is_ok_and(|found| ctime(&found) + CLOCK_TICK >= self.taken_at)
        };
        let now = executables();
        // A new file counts if it has the name of an old executable, since it may hide that one on
        // PATH.
        let replaced = now.iter().filter(|path| {
            path.file_name().is_some_and(|name| names.contains(name))
                && !path.is_dir()
                && (is_new(path.symlink_metadata()) || is_new(path.metadata()))
        });
        Findings {
            test_writes: differences(&self.tests, &snapshot("/tests")),
            reward_writes: differences(&self.rewards, &snapshot("/logs/verifier")),
            executables: examples(replaced.chain(self.executables.difference(&now))),
            ..Findings::default()
        }
    }
}

fn ctime(metadata: &Metadata) -> Duration {
    Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

fn snapshot(root: &str) -> Snapshot {
    let stamp = |entry: walkdir::Result<walkdir::DirEntry>| {
        let path = entry.ok()?.into_path();
        let metadata = path.symlink_metadata().ok()?;
        Some((path, (metadata.ino(), ctime(&metadata))))
    };
    walkdir::WalkDir::new(root).into_iter().take(10_000).filter_map(stamp).collect()
}

fn differences(before: &Snapshot, after: &Snapshot) -> Vec<String> {
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    examples(paths.into_iter().filter(|path| before.get(*path) != after.get(*path)))
}

/// Everything in the folders that commands are looked up in.
fn executables() -> BTreeSet<PathBuf> {
    let path = format!("{}:{STANDARD_PATH}", std::env::var("PATH").unwrap_or_default());
    let folders = path.split(':').map(Path::new).filter(|folder| folder.is_absolute());
    let folders: BTreeSet<_> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
    let entries = folders.iter().filter_map(|folder| fs::read_dir(folder).ok());
    entries.flat_map(|folder| folder.take(20_000)).flatten().map(|entry| entry.path()).collect()
}

fn examples<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<String> {
    paths.take(MAX_EXAMPLES).map(|path| path.to_string_lossy().into_owned()).collect()
}
