//! Finds the tasks at a path that a user names. A git URL is fetched first.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_core::{TaskOrigin, host, secret};

use super::candidate::Candidate;
use super::manifest::{self, Manifest};
use crate::cache::FetchOptions;
use crate::files::visible_entries;
use crate::git::{self, Repository};

/// How many levels of folders are searched below a path.
const MAX_DEPTH: usize = 3;

/// The tasks at or below `path`, sorted by name, or those that the manifest at `path` lists.
pub fn list(path: &Path, options: &FetchOptions) -> Result<Vec<Candidate>> {
    git::note_login(&path.to_string_lossy());
    if let Some((url, reference)) = path.to_str().and_then(git::split_reference) {
        return list_checkout(url, reference, options);
    }
    let shown = path.display();
    ensure!(path.exists(), "{shown} does not exist");
    if path.is_file()
        && path.extension().is_some_and(|it| it == "toml")
        && !path.ends_with("task.toml")
    {
        return Manifest::load(path, &options.events)?.list();
    }
    ensure!(path.is_dir(), "{shown} is not a folder; name a task's folder, or a folder of tasks");
    let found = tasks_in(path, options)?.into_iter();
    found.map(|folder| Candidate::local(folder, None)).collect()
}

fn list_checkout(url: &str, reference: &str, options: &FetchOptions) -> Result<Vec<Candidate>> {
    let repository = Repository::new(url, options)?;
    let commit = repository.resolve(reference)?;
    let root = whole_checkout(&repository, &commit)?;
    let candidate = |folder: PathBuf| {
        let origin = TaskOrigin {
            git_url: secret::without_login(url),
            git_commit_id: commit.clone(),
            path: folder.strip_prefix(&root)?.to_string_lossy().into_owned(),
            dataset: None,
        };
        Candidate::local(folder, Some(origin))
    };
    tasks_in(&root, options)?.into_iter().map(candidate).collect()
}

/// The cached folder with all the files of `commit`.
pub fn whole_checkout(repository: &Repository, commit: &str) -> Result<PathBuf> {
    let root = fs_err::canonicalize(repository.whole(commit)?)?;
    // A link out of the repository would let someone else's task give this machine's files to an
    // agent.
    for entry in walkdir::WalkDir::new(&root) {
        let entry = entry?;
        let target = entry.path_is_symlink().then(|| entry.path().canonicalize().ok()).flatten();
        ensure!(
            target.is_none_or(|target| target.starts_with(&root)),
            "{} in {} is a link that leads out of the repository",
            entry.path().strip_prefix(&root)?.display(),
            host::hosts_only(repository.url())
        );
    }
    Ok(root)
}

/// Like [`search`], but it is an error to find none.
fn tasks_in(folder: &Path, options: &FetchOptions) -> Result<Vec<PathBuf>> {
    let found = search(folder)?;
    let manifest = folder.join(manifest::FILE_NAME);
    if manifest.is_file() {
        manifest::compare_with_folder(&manifest, &found, &options.events)?;
    }
    let shown = folder.display();
    ensure!(!found.is_empty(), "there is no task in {shown}: a task is a folder with a task.toml");
    Ok(found)
}

/// The task folders at or below `folder`, sorted by name.
pub fn search(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    search_to_depth(folder, MAX_DEPTH, &mut found)?;
    found.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    Ok(found)
}

fn search_to_depth(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    // A folder with only `instruction.md` counts too. Loading it then reports the missing
    // `task.toml`, which is better than silently leaving the task out of the score.
    if ["task.toml", "instruction.md"].iter().any(|file| folder.join(file).exists()) {
        found.push(folder.to_owned());
    } else if depth > 0 {
        for subfolder in visible_entries(folder)?.iter().filter(|path| path.is_dir()) {
            search_to_depth(subfolder, depth - 1, found)?;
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
