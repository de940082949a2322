//! Reads changed files in one container, and makes the same changes in another.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, PermissionsExt, lchown, symlink};
use std::path::Path;

use drydock_bridge::{local_path, path_text};
use drydock_guest::{Applied, ApplyChanges, Change, ChangeKind, ReadParts, Removed};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps};

const MAX_REMOVED: usize = 20;

pub fn read(read: &ReadParts) -> Vec<u8> {
    let mut joined = Vec::new();
    for (path, offset, length) in &read.parts {
        let end = joined.len() + length;
        _ = open(&local_path(path), OFlags::RDONLY).and_then(|mut file| {
            file.seek(SeekFrom::Start(*offset))?;
            file.take(*length as u64).read_to_end(&mut joined)
        });
        joined.resize(end, 0);
    }
    joined
}

pub fn apply(apply: &ApplyChanges) -> Applied {
    let mut applied = Applied::default();
    for (change, offset, bytes) in &apply.parts {
        applied.failures +=
            usize::from(make(change, *offset, bytes, &mut applied.removed).is_err());
    }
    applied.removed.truncate(MAX_REMOVED);
    applied
}

fn make(change: &Change, offset: u64, bytes: &[u8], gone: &mut Vec<String>) -> io::Result<()> {
    let path = &local_path(&change.path);
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let stays = offset > 0 || is_folder && matches!(change.kind, ChangeKind::Folder { .. });
    if !stays {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        // A mounted file such as `/etc/hosts` cannot be removed, and is written over instead.
        _ = remove(path);
    }
    let mut outcome = Ok(());
    match &change.kind {
        ChangeKind::File { size } => {
            let file = open(path, OFlags::WRONLY | OFlags::CREATE)?;
            file.write_all_at(bytes, offset)?;
            if offset + (bytes.len() as u64) < *size {
                return Ok(());
            }
            file.set_len(*size)?;
        }
        ChangeKind::Folder { removed } => {
            fs::create_dir_all(path)?;
            outcome = remove_entries(path, removed, gone);
        }
        ChangeKind::Link { target } => symlink(local_path(target), path)?,
        ChangeKind::Pipe => rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
    }
    lchown(path, Some(change.owner.0), Some(change.owner.1))?;
    if !matches!(change.kind, ChangeKind::Link { .. }) {
        fs::set_permissions(path, Permissions::from_mode(change.mode))?;
    }
    let time = Timespec { tv_sec: change.modified.0, tv_nsec: change.modified.1.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    outcome
}

fn remove_entries(folder: &Path, removed: &Removed, gone: &mut Vec<String>) -> io::Result<()> {
    let mut unwanted = BTreeSet::new();
    match removed {
        Removed::Names(names) => unwanted.extend(names.iter().map(|name| local_path(name))),
        Removed::AllBut(names) => {
            unwanted.extend(fs::read_dir(folder)?.flatten().map(|it| it.file_name().into()));
            names.iter().for_each(|name| _ = unwanted.remove(&local_path(name)));
        }
    }
    gone.extend(unwanted.iter().take(MAX_REMOVED).map(|name| path_text(&folder.join(name))));
    unwanted.iter().try_for_each(|name| remove(&folder.join(name)))
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// A process may have put a link or a pipe in the file's place since it was listed.
fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?.into())
}
