//! Finds task folders under the paths that a user names. A git URL is fetched first.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use drydock_core::{host, text};
use etcetera::base_strategy::{BaseStrategy, Xdg};
use globset::GlobMatcher;

use crate::files::visible_entries;
use crate::git;

/// How many levels of folders are searched below a path.
const MAX_DEPTH: usize = 3;

/// Which of the tasks found to use.
#[derive(Clone, Default)]
pub struct Filter {
    /// If this is not empty, only the tasks whose name matches one of these globs.
    pub include_task_name: Vec<GlobMatcher>,
    /// None of the tasks whose name matches one of these.
    pub exclude_task_name: Vec<GlobMatcher>,
    /// At most this many tasks, the first by name.
    pub n_tasks: Option<std::num::NonZeroUsize>,
}

/// The task folders at or below `paths`, sorted by name. A path may be a git URL.
pub fn discover(paths: &[PathBuf], filter: &Filter) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let path = local_folder(path)?;
        let shown = path.display();
        ensure!(path.exists(), "{shown} does not exist");
        let is_folder = path.is_dir();
        ensure!(is_folder, "{shown} is not a folder; name a task's folder, or a folder of tasks");
        let before = found.len();
        search(&path, MAX_DEPTH, &mut found)?;
        let has_tasks = found.len() > before;
        ensure!(has_tasks, "there is no task in {shown}: a task is a folder with a task.toml");
    }
    let mut named =
        found.into_iter().map(|path| Ok((name_of(&path)?, path))).collect::<Result<Vec<_>>>()?;
    named.sort();
    named.dedup_by(|a, b| a.0 == b.0 && a.1.canonicalize().ok() == b.1.canonicalize().ok());

    let Filter { include_task_name: included, exclude_task_name: excluded, n_tasks } = filter;
    for glob in included {
        let has_match = named.iter().any(|(name, _)| glob.is_match(name));
        ensure!(has_match, "no task's name matches {:?}", glob.glob().glob());
    }
    let matches = |globs: &[GlobMatcher], name: &str| globs.iter().any(|glob| glob.is_match(name));
    named.retain(|(name, _)| included.is_empty() || matches(included, name));
    named.retain(|(name, _)| !matches(excluded, name));
    ensure!(!named.is_empty(), "every task is excluded");
    let namesakes = named.windows(2).find(|pair| pair[0].0 == pair[1].0);
    if let Some([(name, first), (_, second)]) = namesakes {
        bail!("two tasks are named {name:?}: {} and {}", first.display(), second.display());
    }
    named.truncate(n_tasks.map_or(usize::MAX, usize::from));
    Ok(named.into_iter().map(|(_, path)| path).collect())
}

/// The folder of the only task at `path`.
pub fn discover_one(path: &Path, filter: &Filter) -> Result<PathBuf> {
    let mut found = discover(&[path.to_owned()], filter)?;
    let count = text::count(found.len(), "task");
    let is_single = found.len() == 1;
    ensure!(is_single, "there are {count} there; name one's folder, or pick it with -i NAME");
    Ok(found.remove(0))
}

fn search(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    // A folder with only `instruction.md` counts too. Loading it then reports the missing
    // `task.toml`, which is better than silently leaving the task out of the score.
    if ["task.toml", "instruction.md"].iter().any(|file| folder.join(file).exists()) {
        found.push(folder.to_owned());
    } else if depth > 0 {
        for subfolder in visible_entries(folder)?.iter().filter(|path| path.is_dir()) {
            search(subfolder, depth - 1, found)?;
        }
    }
    Ok(())
}

/// The name of the task in `folder`.
pub fn name_of(folder: &Path) -> Result<String> {
    // A path such as `.` or `..` has no name until it is resolved.
    let real = if folder.file_name().is_some() { folder } else { &fs_err::canonicalize(folder)? };
    let name = real.file_name().and_then(|name| name.to_str());
    Ok(name.with_context(|| format!("the name of {} is not UTF-8", folder.display()))?.to_owned())
}

/// Returns `path` itself or, if it is a git URL, a checkout in the user's cache.
fn local_folder(path: &Path) -> Result<PathBuf> {
    git::note_login(&path.to_string_lossy());
    let Some(url) = path.to_str().filter(|text| git::is_url(text)) else {
        return Ok(path.to_owned());
    };
    // The XDG layout is used on macOS too: `$XDG_CACHE_HOME`, or else `~/.cache`.
    let cache = Xdg::new().context("there is no folder to cache tasks in; set HOME")?.cache_dir();
    let folder = fs_err::canonicalize(git::cached(url, &cache.join("drydock/datasets"))?)?;

    // A link out of the repository would let someone else's task give this machine's files to an
    // agent.
    for entry in walkdir::WalkDir::new(&folder) {
        let entry = entry?;
        let target = entry.path_is_symlink().then(|| entry.path().canonicalize().ok()).flatten();
        ensure!(
            target.is_none_or(|target| target.starts_with(&folder)),
            "{} in {} is a link that leads out of the repository",
            entry.path().strip_prefix(&folder)?.display(),
            host::hosts_only(url)
        );
    }
    Ok(folder)
}
