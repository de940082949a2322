//! Tasks that are not on this machine: a git URL is fetched, and Harbor's registry is refused.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{git, subprocess};

/// Harbor's flags for tasks that are elsewhere, so that whoever types one learns what to do.
#[derive(clap::Args, Default)]
pub struct RegistryFlags {
    #[arg(short, long, hide = true, value_parser = refuse)]
    dataset: Option<String>,
    #[arg(short, long, hide = true, value_parser = refuse)]
    task: Option<String>,
    #[arg(long, hide = true, value_parser = refuse)]
    registry_url: Option<String>,
    #[arg(long, hide = true, value_parser = refuse)]
    registry_path: Option<String>,
    #[arg(long, hide = true, value_parser = refuse)]
    repo: Option<String>,
    #[arg(long, hide = true, value_parser = refuse)]
    task_git_url: Option<String>,
    #[arg(long, hide = true, value_parser = refuse)]
    task_git_commit: Option<String>,
}

fn refuse(_: &str) -> Result<String, &'static str> {
    Err(
        "drydock does not support Harbor's registry or its git flags; as PATH, name a folder of tasks or a git URL@REF",
    )
}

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
            subprocess::hosts_only(url)
        );
    }
    Ok(folder)
}
