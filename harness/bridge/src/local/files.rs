//! File operations. They block, so `Local` runs them off the async runtime's thread.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Read as _, Seek, Write as _};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::user::User;
use crate::ops::*;
use crate::{Error, Result, path_encoding};

/// A listing also stops at this many bytes of names, so that it always fits in one message.
const MAX_WALK_NAME_BYTES: usize = 3 << 20;
/// With no room to start with, a small file would be read in many tiny pieces.
const FIRST_READ_BYTES: usize = 32 << 10;

/// Resolves `path` against `workdir` and runs `operation` on it. Any error names the path.
pub(super) fn with_path<T>(
    workdir: &Path,
    path: &str,
    operation: impl FnOnce(PathBuf) -> io::Result<T>,
) -> Result<T> {
    operation(workdir.join(path_encoding::decode(path))).map_err(|error| Error::io(path, &error))
}

/// Opens a file, and refuses anything but a regular one. A named pipe or a device could block for
/// ever. A path under `/proc` could even lead to the guest's own connection to drydock.
pub(super) fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(file),
        metadata if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::other("not a regular file")),
    }
}

pub(super) fn stat(workdir: &Path, stat: Stat) -> Result<Option<Entry>> {
    with_path(workdir, &stat.path, |path| {
        let observed_ns = now_ns();
        let resolved = match (stat.no_follow, path.parent(), path.file_name()) {
            (true, Some(parent), Some(name)) => parent.canonicalize().map(|real| real.join(name)),
            _ => path.canonicalize(),
        };
        match resolved.and_then(|real| Ok((real.symlink_metadata()?, real))) {
            Ok((metadata, real)) => Ok(Some(entry(&real, &real, &metadata, observed_ns))),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    })
}

pub(super) fn read(workdir: &Path, read: ReadFile) -> Result<Chunk> {
    with_path(workdir, &read.path, |path| {
        let length = read.length.map_or(MAX_READ_BYTES, |length| length.min(MAX_READ_BYTES));
        let mut file = open_regular(&path, File::options().read(true))?;
        file.seek(io::SeekFrom::Start(read.offset))?;
        // Reading one extra byte shows whether the file ends here. Its size cannot be trusted for
        // that: files in `/proc` report 0.
        let mut data = Vec::with_capacity(length.min(FIRST_READ_BYTES) + 1);
        file.take(length as u64 + 1).read_to_end(&mut data)?;
        let eof = data.len() <= length;
        data.truncate(length);
        Ok(Chunk { data: data.into(), eof })
    })
}

pub(super) fn read_several(workdir: &Path, files: ReadFiles) -> Result<Vec<Chunk>> {
    let mut room = MAX_READ_BYTES;
    let chunks = files.paths.into_iter().take(MAX_READ_FILES).map_while(|path| {
        let start = ReadFile { path, length: files.length, ..ReadFile::default() };
        let mut chunk = read(workdir, start).ok()?;
        room = room.checked_sub(chunk.data.len())?;
        // Otherwise each small file would keep its `FIRST_READ_BYTES` of memory.
        chunk.data.0.shrink_to_fit();
        Some(chunk)
    });
    Ok(chunks.collect())
}

pub(super) fn write(workdir: &Path, write: WriteFile) -> Result<()> {
    with_path(workdir, &write.path, |path| {
        let mut options = File::options();
        options.write(true).create(true).append(write.append).truncate(!write.append);
        let mut file = with_parents(&path, || open_regular(&path, &mut options))?;
        file.write_all(&write.data)?;
        write.mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode)))
    })
}

/// Makes the file for [`Exec::output_file`], in place of any file or link at its path.
pub(super) fn create_output(workdir: &Path, path: &str) -> Result<File> {
    with_path(workdir, path, |path| {
        _ = fs::remove_file(&path);
        let create = || File::options().read(true).write(true).create_new(true).open(&path);
        with_parents(&path, create)
    })
}

pub(super) fn set_attributes(workdir: &Path, set: SetAttributes) -> Result<()> {
    let owner = set.owner.as_deref().map(User::find).transpose()?;
    with_path(workdir, &set.path, |path| {
        let is_link = path.symlink_metadata()?.is_symlink();
        if let Some(owner) = owner {
            std::os::unix::fs::lchown(&path, Some(owner.uid), Some(owner.gid))?;
        }
        if let Some(ns) = set.modified_ns {
            let (seconds, rest) = (ns.div_euclid(1_000_000_000), ns.rem_euclid(1_000_000_000));
            let time = Timespec { tv_sec: seconds, tv_nsec: rest as _ };
            let times = Timestamps { last_access: time, last_modification: time };
            rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        match set.mode {
            Some(mode) if !is_link => fs::set_permissions(path, Permissions::from_mode(mode)),
            _ => Ok(()),
        }
    })
}

pub(super) fn make_dir(workdir: &Path, make: MakeDir) -> Result<()> {
    with_path(workdir, &make.path, |path| {
        fs::create_dir_all(&path)?;
        make.mode.map_or(Ok(()), |mode| fs::set_permissions(path, Permissions::from_mode(mode)))
    })
}

pub(super) fn symlink(workdir: &Path, link: Symlink) -> Result<()> {
    with_path(workdir, &link.path, |path| {
        _ = fs::remove_file(&path);
        let target = path_encoding::decode(&link.target);
        with_parents(&path, || std::os::unix::fs::symlink(&target, &path))
    })
}

pub(super) fn rename(workdir: &Path, rename: Rename) -> Result<()> {
    let from = with_path(workdir, &rename.from, |from| from.symlink_metadata().map(|_| from))?;
    with_path(workdir, &rename.to, |to| with_parents(&to, || fs::rename(&from, &to)))
}

pub(super) fn remove(workdir: &Path, remove: Remove) -> Result<()> {
    with_path(workdir, &remove.path, |path| {
        let removed = match path.symlink_metadata() {
            Err(error) if is_absent(&error) => Ok(()),
            Ok(found) if found.is_dir() && remove.recursive => fs::remove_dir_all(path),
            Ok(found) if found.is_dir() => fs::remove_dir(path),
            _ => fs::remove_file(path),
        };
        // Another process may have been quicker.
        removed.or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) })
    })
}

pub(super) fn walk(workdir: &Path, walk: Walk) -> Result<Listing> {
    walk_from(workdir, WalkFrom { walk, from: String::new() })
}

pub(super) fn walk_from(workdir: &Path, WalkFrom { walk, from }: WalkFrom) -> Result<Listing> {
    with_path(workdir, &walk.path, |root| {
        fs::read_dir(&root)?;
        let limit = walk.limit.map_or(MAX_WALK_ENTRIES, |limit| limit.min(MAX_WALK_ENTRIES));
        let observed_ns = now_ns();
        let mut name_bytes = 0;
        let mut entries = Vec::new();
        let depth = walk.depth.unwrap_or(usize::MAX).max(1);
        let walker = walkdir::WalkDir::new(&root).min_depth(1).max_depth(depth);
        let mut walker = walker.sort_by_file_name().into_iter();
        let from = root.join(path_encoding::decode(&from));
        while let Some(next) = walker.next() {
            // Entries that have vanished or cannot be read are left out, as `find` does.
            let Ok(found) = next else { continue };
            // Paths compare part by part, which is the order of this walk.
            if found.path() < from.as_path() {
                if found.file_type().is_dir() && !from.starts_with(found.path()) {
                    walker.skip_current_dir();
                }
                continue;
            }
            let Ok(metadata) = found.metadata() else { continue };
            if entries.len() == limit || name_bytes > MAX_WALK_NAME_BYTES {
                return Ok(Listing { entries, truncated: true });
            }
            if metadata.is_dir() && walk.skip.iter().any(|name| found.file_name() == &**name) {
                walker.skip_current_dir();
            }
            let relative = found.path().strip_prefix(&root).unwrap_or(found.path());
            let entry = entry(found.path(), relative, &metadata, observed_ns);
            name_bytes += entry.path.len() + entry.target.as_ref().map_or(0, String::len);
            entries.push(entry);
        }
        Ok(Listing { entries, truncated: false })
    })
}

fn entry(path: &Path, reported_path: &Path, metadata: &Metadata, observed_ns: i64) -> Entry {
    let to_ns = |secs: i64, nanos| secs.saturating_mul(1_000_000_000).saturating_add(nanos);
    let kind = match metadata.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Dir,
        kind if kind.is_symlink() => Kind::Symlink,
        _ => Kind::Other,
    };
    let target = if kind == Kind::Symlink { path.read_link().ok() } else { None };
    Entry {
        path: path_encoding::encode(reported_path),
        kind,
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        inode: metadata.ino(),
        modified_ns: to_ns(metadata.mtime(), metadata.mtime_nsec()),
        changed_ns: to_ns(metadata.ctime(), metadata.ctime_nsec()),
        observed_ns,
        target: target.as_deref().map(path_encoding::encode),
    }
}

/// Tries `create`, and again after making the folders above `path` if they were missing.
fn with_parents<T>(path: &Path, mut create: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match (create(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent)?;
            create()
        }
        (outcome, _) => outcome,
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn now_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_several_files_stops_at_its_limits() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("f"), vec![0; MAX_READ_BYTES / 2]).unwrap();
        let count = |length| {
            let files = ReadFiles { paths: vec!["f".into(); 2000], length, user: None };
            read_several(folder.path(), files).unwrap().len()
        };
        assert_eq!([None, Some(1), Some(0)].map(count), [2, MAX_READ_FILES, MAX_READ_FILES]);
    }
}
