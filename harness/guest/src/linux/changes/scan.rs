//! Finds changed files by their inodes' change times, which no process can set.
//!
//! An overlay filesystem copies a folder into its writable layer before anything below it changes,
//! and that gives the folder a new change time. So a folder that is older than the container is not
//! entered, and a scan takes time for what has changed, not for the size of the image.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use drydock_bridge::{local_path, path_text};
use drydock_guest::{Change, ChangeKind, MAX_CHANGES, Removed, TrackChanges};
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags};
use rustix::time::{ClockId, clock_gettime};

use super::mounts;

/// The kernel's and the guest's own folders.
const SKIPPED: [&str; 5] = ["/proc", "/sys", "/dev/pts", "/dev/mqueue", "/.drydock"];
/// Some filesystems round their times.
const ROUNDING: Duration = Duration::from_secs(2);

/// The container before the agent's first turn.
pub struct Baseline {
    started_at: Duration,
    taken_at: Duration,
    /// Whether each mount is an overlay.
    mounts: HashMap<PathBuf, bool>,
    skipped: HashSet<PathBuf>,
    /// Folders to enter, whatever their age. The engine makes mount points before the guest starts.
    entered: HashSet<PathBuf>,
    folders: HashMap<PathBuf, Folder>,
}

struct Folder {
    access: (u16, u32, u32),
    names: BTreeSet<OsString>,
}

/// An entry that a walk has come to.
struct Found<'a> {
    path: &'a Path,
    status: Statx,
    is_new: bool,
    /// The entries of a folder that the walk enters.
    names: Option<&'a BTreeSet<OsString>>,
}

impl Baseline {
    pub fn take(started_at: SystemTime, track: &TrackChanges) -> Self {
        let mounts = mounts::list();
        let skipped = SKIPPED.into_iter().chain(track.skipped.iter().map(String::as_str));
        let read_only = mounts.iter().filter(|it| it.is_read_only && it.path.parent().is_some());
        let expected = track.expected.iter().map(|path| local_path(path));
        let ends = Vec::from_iter(expected.chain(mounts.iter().map(|it| it.path.clone())));
        let mut baseline = Self {
            started_at: since_epoch(started_at).saturating_sub(ROUNDING),
            taken_at: since_epoch(SystemTime::now()),
            skipped: skipped.map(local_path).chain(read_only.map(|it| it.path.clone())).collect(),
            entered: ends.iter().flat_map(|path| path.ancestors()).map(Path::to_owned).collect(),
            mounts: mounts.into_iter().map(|mount| (mount.path, mount.is_overlay)).collect(),
            folders: HashMap::new(),
        };
        let mut folders = HashMap::new();
        baseline.walk(false, |Found { path, status, names, .. }| {
            let folder =
                names.map(|names| Folder { access: access(&status), names: names.clone() });
            folders.extend(folder.map(|folder| (path.to_owned(), folder)));
            true
        });
        baseline.folders = folders;
        // File times come from a clock that moves in ticks, and has to get past that moment first.
        let coarse = || Duration::try_from(clock_gettime(ClockId::RealtimeCoarse));
        for _ in 0..100 {
            if coarse().is_ok_and(|now| now <= baseline.taken_at) {
                std::thread::sleep(Duration::from_micros(500));
            }
        }
        baseline
    }

    /// Lists the changes, and stops at one more than [`MAX_CHANGES`].
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        self.walk(true, |found| {
            changes.extend(self.change(&found));
            changes.len() <= MAX_CHANGES
        });
        changes
    }

    fn change(&self, Found { path, status, is_new, names }: &Found) -> Option<Change> {
        // What is in a renamed folder keeps its times, and is new.
        if !is_new && changed_at(status) <= self.taken_at {
            return None;
        }
        let text = |name: &OsString| path_text(Path::new(name));
        let kind = match file_type(status) {
            FileType::RegularFile => ChangeKind::File { size: status.stx_size },
            FileType::Symlink => ChangeKind::Link { target: path_text(&fs::read_link(path).ok()?) },
            FileType::Fifo => ChangeKind::Pipe,
            FileType::Directory => {
                let names = (*names)?;
                let removed = match self.folders.get(*path) {
                    _ if *is_new => Removed::Names(Vec::new()),
                    Some(old) if old.access == access(status) && old.names.is_subset(names) => {
                        return None;
                    }
                    Some(old) => Removed::Names(old.names.difference(names).map(text).collect()),
                    None => Removed::AllBut(names.iter().map(text).collect()),
                };
                ChangeKind::Folder { removed }
            }
            _ => return None,
        };
        Some(Change {
            path: path_text(path),
            kind,
            mode: u32::from(status.stx_mode) & 0o7777,
            owner: (status.stx_uid, status.stx_gid),
            modified: (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec),
            is_new: *is_new,
        })
    }

    /// Visits every entry that can have changed, parents first, until `visit` returns false.
    fn walk(&self, with_files: bool, mut visit: impl FnMut(Found) -> bool) {
        let mut pending = vec![(PathBuf::from("/"), false, false)];
        while let Some((path, is_new, is_overlay)) = pending.pop() {
            // A FUSE overlay would otherwise answer with a folder's times from before it was copied.
            let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
            let Ok(status) = rustix::fs::statx(CWD, &path, flags, StatxFlags::BASIC_STATS) else {
                continue;
            };
            let is_overlay = self.mounts.get(&path).copied().unwrap_or(is_overlay);
            let is_untouched = is_overlay && !is_new && changed_at(&status) < self.started_at;
            let mut names = None;
            if file_type(&status) == FileType::Directory
                && (!is_untouched || self.entered.contains(&path))
            {
                let before = self.folders.get(&path);
                let names = names.insert(BTreeSet::new());
                for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
                    let name = entry.file_name();
                    let is_new = is_new || before.is_some_and(|it| !it.names.contains(&name));
                    let is_wanted = with_files || entry.file_type().is_ok_and(|it| it.is_dir());
                    if is_wanted && !self.skipped.contains(&entry.path()) {
                        pending.push((entry.path(), is_new, is_overlay));
                    }
                    names.insert(name);
                }
            }
            if !visit(Found { path: &path, status, is_new, names: names.as_ref() }) {
                return;
            }
        }
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn changed_at(status: &Statx) -> Duration {
    Duration::new(status.stx_ctime.tv_sec.max(0) as u64, status.stx_ctime.tv_nsec)
}

fn file_type(status: &Statx) -> FileType {
    FileType::from_raw_mode(status.stx_mode.into())
}

fn access(status: &Statx) -> (u16, u32, u32) {
    (status.stx_mode, status.stx_uid, status.stx_gid)
}
