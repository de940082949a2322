//! Copies a submission that is a folder.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use walkdir::{DirEntry, WalkDir};

use super::entry_point::EntryPoint;
use super::gitignore::IgnoreRules;
use super::left_out::{LeftOut, Reason};
use super::refusal::{LoadError, excerpt, refuse};
use super::snapshot::{self, Entry, MAX_PATH_BYTES, Snapshot};
use super::{ignored, tasks_and_jobs};

/// How far a folder with no agent in it is searched for one that is merely misplaced.
const HINT_DEPTH: usize = 3;
const HINT_ENTRIES: usize = 2000;

/// Where a folder comes from, which decides what is left out of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The user works in it. Tasks, jobs and whatever git ignores are left out.
    Own,
    /// It was handed in to a challenge. It is treated as `Own`, except that a repository around it
    /// is the organizer's, and has no say in which files the agent has.
    HandedIn,
    /// Its files are already chosen, as those of a commit or a ZIP are.
    Chosen,
}

/// Copies the folder at `root`, without the files that are no part of the agent.
pub fn copy(root: &Path, entry_point: &EntryPoint, origin: Origin) -> Result<Snapshot, LoadError> {
    let root = &fs_err::canonicalize(root)?;
    let Some(limits) = entry_point.limits(|path| has(root, path)) else {
        return Err(missing_agent(root, entry_point));
    };
    let mut filter = Filter::new(root, entry_point, origin)?;
    let rules = entry_point.rules;
    let most_files = rules.python.max_files.max(rules.program.max_files);
    let mut entries = Vec::new();
    let mut left_out = Vec::new();
    let mut walk = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    while let Some(found) = walk.next() {
        let found = found.map_err(anyhow::Error::from)?;
        let path = relative(root, &found);
        let is_folder = found.file_type().is_dir();
        if let Some(reason) = filter.reason_to_leave_out(&found) {
            left_out.push(LeftOut { path: if is_folder { path + "/" } else { path }, reason });
            if is_folder {
                walk.skip_current_dir();
            }
        } else if !is_folder {
            entries.push(entry_of(&found, path)?);
        } else if path.len() > MAX_PATH_BYTES {
            // Refuse it now, because the walk would fail on the even longer paths below it.
            snapshot::check_path(&path, limits)?;
        } else {
            filter.enter(&found)?;
        }
        if entries.len() > most_files {
            snapshot::check_entries(entries.iter(), limits)?;
        }
    }

    // From here on only the files that are kept count, just as they would in a ZIP of them.
    let paths: HashSet<_> = entries.iter().map(|entry| entry.path.clone()).collect();
    let is_kept = |path: &str| paths.contains(path);
    let dropped = entries.extract_if(.., |entry| ignored::by_path(&entry.path, is_kept));
    left_out.extend(dropped.map(|entry| LeftOut { path: entry.path, reason: Reason::Always }));
    let is_agent_kept = entry_point.is_kept(|path| has(root, path), is_kept);
    let Some(limits) = entry_point.limits(is_kept).filter(|_| is_agent_kept) else {
        return Err(entry_point.left_out(&left_out));
    };
    snapshot::check_entries(entries.iter(), limits)?;

    let mut snapshot = Snapshot::new()?;
    for entry in &entries {
        let path = root.join(&entry.path);
        let unreadable = |error| anyhow!("cannot copy {}: {error}", path.display()).into();
        snapshot.add(entry, fs_err::File::open(&path)?, unreadable)?;
    }
    snapshot.left_out = left_out;
    Ok(snapshot)
}

/// The rules of git that are in force at the top of the agent's folder, whose real path is `root`.
pub fn ignore_rules(root: &Path, entry_point: &EntryPoint) -> Result<IgnoreRules, LoadError> {
    let above = IgnoreRules::above(root)?;
    let is_kept = |path: &str| has(root, path) && !above.ignores(&root.join(path), false);
    // Rules such as `*` and `!*/` ignore the whole agent without matching its folder.
    let is_agent_kept = entry_point.is_kept(|path| has(root, path), is_kept);
    let above = if is_agent_kept { above } else { above.without_patterns() };
    above.enter(root)
}

/// Decides what to leave out during a walk.
struct Filter<'a> {
    root: &'a Path,
    origin: Origin,
    task_paths: HashSet<PathBuf>,
    /// The rules of each folder from the root down to where the walk is, by depth.
    git: Vec<IgnoreRules>,
}

impl<'a> Filter<'a> {
    fn new(root: &'a Path, entry_point: &EntryPoint, origin: Origin) -> Result<Self, LoadError> {
        let git = match origin {
            Origin::Own => ignore_rules(root, entry_point)?,
            Origin::HandedIn => IgnoreRules::default().enter(root)?,
            Origin::Chosen => {
                return Ok(Self { root, origin, task_paths: HashSet::new(), git: Vec::new() });
            }
        };
        Ok(Self { root, origin, task_paths: tasks_and_jobs::task_paths(root), git: vec![git] })
    }

    fn reason_to_leave_out(&self, found: &DirEntry) -> Option<Reason> {
        let path = found.path();
        let is_folder = found.file_type().is_dir();
        if is_always_left_out(self.root, found) {
            Some(Reason::Always)
        } else if self.origin == Origin::Chosen {
            None
        } else if self.task_paths.contains(path) || self.task_paths.contains(self.root) {
            Some(Reason::Task)
        } else if is_folder && tasks_and_jobs::is_job(path) {
            Some(Reason::Job)
        } else if self.git[found.depth() - 1].ignores(path, is_folder) {
            Some(Reason::GitIgnored)
        } else {
            None
        }
    }

    /// Follows the walk into a folder that is kept.
    fn enter(&mut self, folder: &DirEntry) -> Result<(), LoadError> {
        self.git.truncate(folder.depth());
        if let Some(parent) = self.git.last() {
            self.git.push(parent.enter(folder.path())?);
        }
        Ok(())
    }
}

fn is_always_left_out(root: &Path, found: &DirEntry) -> bool {
    ignored::by_name(&found.file_name().to_string_lossy())
        || found.file_type().is_dir()
            && ignored::by_content(&relative(root, found), |path| has(root, path))
}

/// The error for a folder in which no agent was seen.
fn missing_agent(root: &Path, entry_point: &EntryPoint) -> LoadError {
    // A folder that cannot be listed, or entered, may well have an agent in it.
    if let Err(error) = fs_err::read_dir(root.join(".")) {
        return error.into();
    }
    let walk = WalkDir::new(root).min_depth(1).max_depth(HINT_DEPTH).sort_by_file_name();
    let kept = walk.into_iter().filter_entry(|found| !is_always_left_out(root, found));
    let paths: Vec<_> = kept.flatten().take(HINT_ENTRIES).map(|it| relative(root, &it)).collect();
    entry_point.missing(paths.iter().map(String::as_str))
}

fn has(root: &Path, path: &str) -> bool {
    root.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir())
}

fn relative(root: &Path, found: &DirEntry) -> String {
    found.path().strip_prefix(root).unwrap_or(found.path()).to_string_lossy().into_owned()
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
