//! Finds task folders under the paths that a user names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use globset::GlobMatcher;

use super::dataset;

/// Which of the tasks found to use.
#[derive(Clone, Default)]
pub struct Filter {
    /// Only tasks whose name matches (may be repeated)
    pub include_task_name: Vec<GlobMatcher>,
    /// Not tasks whose name matches (may be repeated)
    pub exclude_task_name: Vec<GlobMatcher>,
    /// At most this many tasks, the first by name
    pub n_tasks: Option<std::num::NonZeroUsize>,
}

/// The task folders at or below `paths`, which may be git URLs, by name.
pub fn discover(paths: &[PathBuf], filter: &Filter) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let (path, before) = (&dataset::local(path)?, found.len());
        ensure!(path.exists(), "{} does not exist", path.display());
        ensure!(
            path.is_dir(),
            "{} is not a folder; name a task's folder, or a folder of tasks",
            path.display()
        );
        search(path, 3, &mut found)?;
        ensure!(
            found.len() > before,
            "there is no task in {}: a task is a folder with a task.toml",
            path.display()
        );
    }
    let mut named =
        found.into_iter().map(|path| Ok((name_of(&path)?, path))).collect::<Result<Vec<_>>>()?;
    named.sort();
    named.dedup_by(|a, b| a.0 == b.0 && a.1.canonicalize().ok() == b.1.canonicalize().ok());

    for glob in &filter.include_task_name {
        ensure!(
            named.iter().any(|(name, _)| glob.is_match(name)),
            "no task's name matches {:?}",
            glob.glob().glob()
        );
    }
    let matches = |globs: &[GlobMatcher], name: &str| globs.iter().any(|glob| glob.is_match(name));
    named.retain(|(name, _)| {
        filter.include_task_name.is_empty() || matches(&filter.include_task_name, name)
    });
    named.retain(|(name, _)| !matches(&filter.exclude_task_name, name));
    ensure!(!named.is_empty(), "every task is excluded");
    if let Some([(name, first), (_, second)]) = named.windows(2).find(|pair| pair[0].0 == pair[1].0)
    {
        bail!("two tasks are named {name:?}: {} and {}", first.display(), second.display());
    }
    Ok(named
        .into_iter()
        .take(filter.n_tasks.map_or(usize::MAX, usize::from))
        .map(|(_, path)| path)
        .collect())
}

/// The folder of the only task at `path`.
pub fn discover_one(path: &Path, filter: &Filter) -> Result<PathBuf> {
    let mut found = discover(&[path.to_owned()], filter)?;
    let count = drydock_core::text::count(found.len(), "task");
    ensure!(
        found.len() == 1,
        "there are {count} there; name one's folder, or pick it with -i NAME"
    );
    Ok(found.remove(0))
}

fn search(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    // A task that lacks its task.toml is reported, rather than left out of the score.
    if ["task.toml", "instruction.md"].iter().any(|file| folder.join(file).exists()) {
        found.push(folder.to_owned());
    } else if depth > 0 {
        for entry in fs_err::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if entry.path().is_dir()
                && !name.as_encoded_bytes().starts_with(b".")
                && name != "__MACOSX"
            {
                search(&entry.path(), depth - 1, found)?;
            }
        }
    }
    Ok(())
}

/// The name of the task in `folder`.
pub fn name_of(folder: &Path) -> Result<String> {
    let real = if folder.file_name().is_some() {
        folder.to_owned()
    } else {
        fs_err::canonicalize(folder)?
    };
    let name = real.file_name().and_then(|name| name.to_str());
    Ok(name.with_context(|| format!("the name of {} is not UTF-8", folder.display()))?.to_owned())
}
