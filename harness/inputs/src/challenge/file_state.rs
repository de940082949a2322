//! What the file system says of a submission: when it arrived, and whether it has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use drydock_core::digest;
use jiff::Timestamp;
use serde::Deserialize;
use walkdir::WalkDir;

/// Which time of its files is a submission's arrival.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ArrivalClock {
    /// When they came into the folder. No sender can set that time.
    #[default]
    Received,
    /// Their modification time, which a copy from an upload server can keep.
    Modified,
}

/// The files of a submission, seen without reading them.
pub struct FileState {
    /// It changes whenever a file does, and also when the files are copied.
    pub stamp: String,
    received: Option<Timestamp>,
    modified: Option<Timestamp>,
}

impl FileState {
    pub fn of(path: &Path) -> Self {
        let time = |seconds, nanoseconds| Timestamp::new(seconds, nanoseconds as i32).ok();
        let received = |file: &Metadata| time(file.ctime(), file.ctime_nsec());
        let mut state = Self {
            stamp: String::new(),
            received: path.symlink_metadata().ok().as_ref().and_then(received),
            modified: None,
        };
        for (name, file) in walk(path) {
            state.stamp +=
                &format!("{name}\0{} {} {:?}\0", file.ino(), file.len(), received(&file));
            state.received = state.received.max(received(&file));
            if !file.is_dir() {
                state.modified = state.modified.max(time(file.mtime(), file.mtime_nsec()));
            }
        }
        Self { stamp: digest::of_bytes(state.stamp), ..state }
    }

    /// When the submission arrived, given that it was not there at `last_look`.
    pub fn arrival(&self, clock: ArrivalClock, last_look: Option<Timestamp>) -> Timestamp {
        let now = Timestamp::now();
        let time = match clock {
            // A folder of versions that is moved in keeps its files' earlier times.
            ArrivalClock::Received => self.received.map(|time| time.max(last_look.unwrap_or(time))),
            ArrivalClock::Modified => self.modified,
        };
        time.unwrap_or(now).min(now)
    }
}

/// Identifies the files of a submission that has no hash: by their content or, if that cannot be read,
/// by their names, sizes and times. Without it, a participant could hold an early place with something
/// unreadable, and later fill it with a copy of someone else's code.
pub fn fingerprint(path: &Path) -> String {
    of_content(path).unwrap_or_else(|_| of_metadata(path))
}

/// Whether the files at `path` are those that had this [`fingerprint`].
pub fn fits(fingerprint: &str, path: &Path) -> bool {
    of_metadata(path) == fingerprint || of_content(path).is_ok_and(|it| it == fingerprint)
}

fn of_content(path: &Path) -> Result<String> {
    // The prefixes keep a file from being written so that it hashes as a folder or as metadata does.
    match path.is_file() {
        true => digest::of_file(path).map(|hash| format!("file:{hash}")),
        false => digest::of_tree(path).map(|hash| format!("folder:{hash}")),
    }
}

fn of_metadata(path: &Path) -> String {
    let line = |(name, file): (String, Metadata)| {
        format!("{name}\0{} {}.{}\0", file.len(), file.mtime(), file.mtime_nsec())
    };
    let lines = String::from_iter(walk(path).filter(|(_, file)| file.is_file()).map(line));
    format!("metadata:{}", digest::of_bytes(lines))
}

/// All that can be seen at and below `path`, by relative path.
fn walk(path: &Path) -> impl Iterator<Item = (String, Metadata)> {
    WalkDir::new(path).sort_by_file_name().into_iter().flatten().filter_map(move |found| {
        let name = found.path().strip_prefix(path).unwrap_or(path).display().to_string();
        Some((name, found.path().metadata().ok()?))
    })
}
