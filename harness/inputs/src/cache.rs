//! The user's cache of registries and of tasks from git.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drydock_core::{Events, digest, secret};
use etcetera::base_strategy::{BaseStrategy, Xdg};

/// How to get tasks that are not on this machine.
#[derive(Clone, Default)]
pub struct FetchOptions {
    /// Ask no server. Registries, branches and tags are what an earlier run cached.
    pub offline: bool,
    /// Who hears of downloads and warnings.
    pub events: Events,
}

/// The folder in which everything from `url` is cached. It may not exist yet.
pub fn folder_for(url: &str) -> Result<PathBuf> {
    // The XDG layout is used on macOS too: `$XDG_CACHE_HOME`, or else `~/.cache`.
    let cache = Xdg::new().context("there is no folder to cache tasks in; set HOME")?.cache_dir();
    // Jobs store this path, and a hash of the login would let a reader test guesses at it.
    Ok(cache.join("drydock/datasets").join(key(&secret::without_login(url))))
}

/// A file name that stands for `text`, whatever characters that has.
pub fn key(text: &str) -> String {
    digest::of_bytes(text)[..16].to_owned()
}

/// Writes a file so that another process sees either all of it or its old content.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    if std::fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let folder = path.parent().context("a cached file needs a folder")?;
    fs_err::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// The error for something that `--offline` cannot find in the cache.
pub fn miss(what: &str) -> anyhow::Error {
    anyhow::anyhow!("{what} is not in the cache; run this once without --offline")
}
