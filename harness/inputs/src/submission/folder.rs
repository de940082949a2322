//! A submission that is a folder.

use std::{os::unix::fs::PermissionsExt, path::Path};

use anyhow::anyhow;
use walkdir::{DirEntry, WalkDir};

use super::{
    Code, Intake, LoadError, left_out,
    refusal::excerpt,
    snapshot::{self, Entry, MAX_PATH_BYTES, Snapshot},
};

/// How far a folder with no agent in it is searched for one that is merely misplaced.
const HINT_DEPTH: usize = 3;
const HINT_ENTRIES: usize = 2000;

/// Copies the folder at `root`, but for what is left out.
pub fn stage(root: &Path, intake: &Intake) -> Result<Snapshot, LoadError> {
    let has = |path: &str| root.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir());
    let relative = |found: &DirEntry| {
        found.path().strip_prefix(root).unwrap_or(found.path()).to_string_lossy().into_owned()
    };
    let walk = |depth| {
        let walk = WalkDir::new(root).min_depth(1).max_depth(depth).sort_by_file_name();
        walk.into_iter().filter_entry(|found| {
            !(left_out::by_name(&found.file_name().to_string_lossy())
                || found.file_type().is_dir() && left_out::by_content(&relative(found), has))
        })
    };

    let Some(limits) = intake.limits(has) else {
        // A folder that cannot be read has not been found wanting.
        fs_err::read_dir(root)?;
        let found = walk(HINT_DEPTH).flatten().take(HINT_ENTRIES);
        let paths: Vec<_> = found.map(|found| relative(&found)).collect();
        return Err(intake.no_entry_point(paths.iter().map(String::as_str)));
    };
    let mut entries = Vec::new();
    for found in walk(usize::MAX) {
        let found = found.map_err(anyhow::Error::from)?;
        let path = relative(&found);
        if !found.file_type().is_dir() {
            entries.push(describe(&found, path)?);
        } else if path.len() > MAX_PATH_BYTES {
            // Refused now, since the walk itself would fail further down.
            snapshot::admit_path(&path, limits)?;
        }
        if entries.len() > limits.max_files {
            break;
        }
    }
    snapshot::admit(entries.iter(), limits)?;

    let snapshot = Snapshot::new()?;
    for entry in &entries {
        let path = root.join(&entry.path);
        let unreadable = |error| anyhow!("cannot copy {}: {error}", path.display()).into();
        snapshot.add(entry, fs_err::File::open(&path)?, unreadable)?;
    }
    Ok(snapshot)
}

fn describe(found: &DirEntry, path: String) -> Result<Entry, LoadError> {
    if !found.file_type().is_file() {
        return Err(snapshot::not_a_file(&path, found.file_type().is_symlink()));
    }
    // Such a name would come back from a ZIP as another.
    let is_utf8 = found.path().iter().rev().take(found.depth()).all(|name| name.to_str().is_some());
    if !is_utf8 || path.contains('\\') {
        let path = excerpt(&path);
        return Err(Code::UnsafePath.because(format!("{path} has a backslash or is not UTF-8")));
    }
    let metadata = fs_err::symlink_metadata(found.path())?;
    Ok(Entry {
        path: snapshot::clean_path(&path)?,
        size: metadata.len(),
        executable: metadata.permissions().mode() & 0o111 != 0,
    })
}
