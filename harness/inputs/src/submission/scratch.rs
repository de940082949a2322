//! Temporary folders that do not pile up when drydock is killed.
//!
//! All of a process's scratch folders are inside one folder in `TMPDIR`, in which the process holds
//! a lock. The system releases the lock however the process ends, so a later drydock can tell which
//! folders are abandoned. One lock serves them all, because a challenge may have more submissions
//! than a process may have open files.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use drydock_core::OrLog;
use tempfile::TempDir;

const PREFIX: &str = "drydock-submission-";
const LOCK: &str = "lock";

/// A temporary folder that only this user can enter. It is removed when this value is dropped, or
/// by the next drydock if this one is killed.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _parent: Arc<ProcessFolder>,
}

impl Scratch {
    /// Makes an empty folder.
    pub fn new() -> io::Result<Self> {
        let make = || {
            let parent = ProcessFolder::shared()?;
            Ok(Self { folder: private_folder(parent.folder.path(), "")?, _parent: parent })
        };
        make().map_err(|error: io::Error| {
            io::Error::new(error.kind(), format!("cannot make a folder in TMPDIR: {error}"))
        })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

#[derive(Debug)]
struct ProcessFolder {
    folder: TempDir,
    _lock: File,
}

impl ProcessFolder {
    /// The folder of this process. It lasts as long as any [`Scratch`] in it.
    fn shared() -> io::Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<ProcessFolder>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(existing) = current.upgrade().filter(|it| it.folder.path().is_dir()) {
            return Ok(existing);
        }
        let temporary = std::env::temp_dir();
        sweep(&temporary);
        let new = Arc::new(Self::new(&temporary)?);
        *current = Arc::downgrade(&new);
        Ok(new)
    }

    fn new(parent: &Path) -> io::Result<Self> {
        let folder = private_folder(parent, PREFIX)?;
        // The file gets its name only once it is locked, so that no sweep finds it unlocked. On a
        // file system without locks, the folder is never swept.
        let unnamed = folder.path().join("lock.new");
        let lock = File::create(&unnamed)?;
        if lock.lock().or_log("locking a temporary folder").is_some() {
            fs_err::rename(unnamed, folder.path().join(LOCK))?;
        }
        Ok(Self { folder, _lock: lock })
    }
}

fn private_folder(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    let mode = Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix(prefix).permissions(mode).tempdir_in(parent)
}

/// Removes the folders in `parent` that this user's dead processes left.
fn sweep(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user);
        if is_ours
            && let Ok(lock) = File::options().write(true).open(entry.path().join(LOCK))
            && lock.try_lock().is_ok()
        {
            fs_err::remove_dir_all(entry.path()).or_log("removing a dead drydock's files");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{chown, symlink};

    use super::*;

    #[test]
    fn a_sweep_removes_only_this_users_abandoned_folders() {
        let parent = tempfile::tempdir().unwrap();
        let abandoned = |name: &str| {
            let folder = parent.path().join(name);
            fs_err::create_dir(&folder).unwrap();
            fs_err::write(folder.join(LOCK), "").unwrap();
            folder
        };
        let dead = abandoned("drydock-submission-dead");
        let live = ProcessFolder::new(parent.path()).unwrap();
        let unrelated = abandoned("unrelated");
        let link = parent.path().join("drydock-submission-link");
        symlink(&unrelated, &link).unwrap();
        let starting = private_folder(parent.path(), PREFIX).unwrap();
        let foreign = abandoned("drydock-submission-foreign");
        // Only root can give a folder away.
        let is_foreign = chown(&foreign, Some(54321), None).is_ok();

        sweep(parent.path());
        assert!(!dead.exists());
        assert!(live.folder.path().exists() && starting.path().exists());
        assert!(link.join(LOCK).exists());
        assert_eq!(foreign.exists(), is_foreign);
    }
}
