//! Tasks that are not on this machine: a git URL is fetched, and Harbor's registry is refused.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::git;
use drydock_core::host;

/// The folder that `path` stands for: itself, or for a git URL a checkout in the user's cache.
pub fn local(path: &Path) -> Result<PathBuf> {
    let Some(url) = path.to_str().filter(|text| git::is_url(text)) else {
        return Ok(path.to_owned());
    };
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = named
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("there is no folder to cache tasks in; set XDG_CACHE_HOME")?;
    let folder = fs_err::canonicalize(git::cached(url, &cache.join("drydock/datasets"))?)?;

    // Through such a link, a stranger's task could hand this machine's files to an agent.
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
