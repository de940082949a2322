//! Copies a submission that is a folder.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::anyhow;
use walkdir::{DirEntry, WalkDir};

use super::entry_point::EntryPoint;
use super::ignored;
use super::refusal::{LoadError, excerpt, refuse};
use super::snapshot::{self, Entry, MAX_PATH_BYTES, Snapshot};

/// How far a folder with no agent in it is searched for one that is merely misplaced.
const HINT_DEPTH: usize = 3;
const HINT_ENTRIES: usize = 2000;

/// Copies the folder at `root`, without its ignored files.
pub fn copy(root: &Path, entry_point: &EntryPoint) -> Result<Snapshot, LoadError> {
    let has = |path: &str| root.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir());
    let relative = |found: &DirEntry| {
        found.path().strip_prefix(root).unwrap_or(found.path()).to_string_lossy().into_owned()
    };
    let walk = |depth| {
        let walk = WalkDir::new(root).min_depth(1).max_depth(depth).sort_by_file_name();
        walk.into_iter().filter_entry(|found| {
            !(ignored::by_name(&found.file_name().to_string_lossy())
                || found.file_type().is_dir() && ignored::by_content(&relative(found), has))
        })
    };

    let Some(limits) = entry_point.limits(has) else {
        // If the folder cannot be read, report that error and not a missing agent.
        fs_err::read_dir(root)?;
        let found = walk(HINT_DEPTH).flatten().take(HINT_ENTRIES);
        let paths: Vec<_> = found.map(|found| relative(&found)).collect();
        return Err(entry_point.missing(paths.iter().map(String::as_str)));
    };
    let mut entries = Vec::new();
    for found in walk(usize::MAX) {
        let found = found.map_err(anyhow::Error::from)?;
        let path = relative(&found);
        if !found.file_type().is_dir() {
            entries.push(entry_of(&found, path)?);
        } else if path.len() > MAX_PATH_BYTES {
            // Refuse it now, because the walk would fail on the even longer paths below it.
            snapshot::check_path(&path, limits)?;
        }
        if entries.len() > limits.max_files {
            break;
        }
    }
    snapshot::check_entries(entries.iter(), limits)?;

    let snapshot = Snapshot::new()?;
    for entry in &entries {
        let path = root.join(&entry.path);
        let unreadable = |error| anyhow!("cannot copy {}: {error}", path.display()).into();
        snapshot.add(entry, fs_err::File::open(&path)?, unreadable)?;
    }
    Ok(snapshot)
}

fn entry_of(found: &DirEntry, path: String) -> Result<Entry, LoadError> {
    if !found.file_type().is_file() {
        return Err(snapshot::not_a_file(&path, found.file_type().is_symlink()));
    }
    // A ZIP would not preserve a name that has a backslash or is not UTF-8.
    let is_utf8 = found.path().iter().rev().take(found.depth()).all(|name| name.to_str().is_some());
    if !is_utf8 || path.contains('\\') {
        refuse!(UnsafePath, "{} has a backslash or is not UTF-8", excerpt(&path));
    }
    let metadata = fs_err::symlink_metadata(found.path())?;
    Ok(Entry {
        path: snapshot::clean_path(&path)?,
        size: metadata.len(),
        executable: metadata.permissions().mode() & 0o111 != 0,
    })
}
