//! Fetches tasks that are given as a git URL.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_core::host;
use etcetera::base_strategy::{BaseStrategy, Xdg};

use crate::git;

/// Returns `path` itself or, if it is a git URL, a checkout in the user's cache.
pub fn local(path: &Path) -> Result<PathBuf> {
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
