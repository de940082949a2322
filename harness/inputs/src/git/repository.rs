//! A repository's place in the user's cache.
//!
//! | in the repository's cache folder | holds |
//! | --- | --- |
//! | `refs/KEY` | the commit that a branch or a tag last stood for |
//! | `COMMIT/NAME` | all the files of a commit |
//! | `parts/COMMIT/` | single tasks and files of a commit, and lists of its tasks |
//! | `store.git`, `parts.git` | git's objects, so that a later fetch downloads only what is new |
//!
//! Each of these appears whole, by a rename, and a commit's files never change. So readers take no
//! lock, and a process that is killed leaves nothing that another would trust.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_core::{OrLog, host};

use super::{Address, Git, check_reference, folder_name, note_login};
use crate::cache::{self, FetchOptions};
use crate::submission::Scratch;

const WORK_PREFIX: &str = "work-";
/// Makes `git fetch` leave out the content of files.
pub(super) const NO_CONTENT: &str = "--filter=blob:none";

/// A remote repository, which is read through the cache.
pub struct Repository<'a> {
    pub(super) url: &'a str,
    pub(super) home: PathBuf,
    options: &'a FetchOptions,
}

impl<'a> Repository<'a> {
    /// `url` has no ref at its end.
    pub fn new(url: &'a str, options: &'a FetchOptions) -> Result<Self> {
        note_login(url);
        Ok(Self { url, home: cache::folder_for(url)?, options })
    }

    pub fn url(&self) -> &str {
        self.url
    }

    pub(super) fn shown(&self) -> String {
        host::hosts_only(self.url)
    }

    /// The full hash of a branch, a tag or a commit. A branch or a tag is looked up on the server
    /// every time, unless the run is offline.
    pub fn resolve(&self, reference: &str) -> Result<String> {
        check_reference(reference)?;
        if is_full_hash(reference) {
            return Ok(reference.to_ascii_lowercase());
        }
        let memo = self.home.join("refs").join(cache::key(reference));
        let known = std::fs::read_to_string(&memo).ok().filter(|commit| is_full_hash(commit));
        // A shortened hash means the same for ever.
        let is_settled = |commit: &String| self.is_offline() || commit.starts_with(reference);
        if let Some(commit) = known.filter(is_settled) {
            return Ok(commit);
        }
        if self.is_offline() {
            return Err(cache::miss(&format!("{reference} of {}", self.shown())));
        }
        let commit = self.look_up(reference);
        let commit = commit.with_context(|| format!("cannot fetch {}", self.shown()))?;
        cache::write(&memo, commit.as_bytes()).or_log("caching what a ref stands for");
        Ok(commit)
    }

    /// A repository on this machine can be read with the cable out.
    fn is_offline(&self) -> bool {
        self.options.offline && !self.url.starts_with("file://")
    }

    fn look_up(&self, reference: &str) -> Result<String> {
        let scratch = Scratch::new()?;
        let git = Git::new(scratch.path());
        let peeled = format!("{reference}^{{}}");
        let listing = git.run(&["ls-remote", "--", self.url, reference, &peeled])?;
        // This is git's own order. A tag with a message is listed twice, and `^{}` marks its commit.
        let names = ["", "refs/", "refs/tags/", "refs/heads/"]
            .into_iter()
            .flat_map(|prefix| [format!("\t{prefix}{peeled}"), format!("\t{prefix}{reference}")]);
        let mut found =
            names.filter_map(|name| listing.lines().find_map(|it| it.strip_suffix(&name)));
        if let Some(commit) = found.find(|commit| is_full_hash(commit)) {
            return Ok(commit.to_owned());
        }
        let may_be_hash = reference.chars().all(|c| c.is_ascii_hexdigit());
        ensure!(may_be_hash, "it has no branch or tag {reference}");
        git.fetch(&Address { repository: self.url, reference }, &[NO_CONTENT])
    }

    /// The folder with all the files of `commit`.
    pub fn whole(&self, commit: &str) -> Result<PathBuf> {
        let name = folder_name(self.url, "");
        let folder = self.home.join(commit).join(name);
        let write = |git: &Git, work: &Path| {
            self.fetch_commit(git, commit, &[])?;
            let files = work.join("files");
            git.write(commit, &files)
                .with_context(|| format!("cannot check out {}", self.shown()))?;
            move_into_place(&files, &folder)
        };
        self.fill("store.git", &format!("the commit {commit:.12}"), || folder.is_dir(), write)?;
        Ok(folder)
    }

    /// Has `write` put `what` in the cache, unless `is_cached` says that it is there. `write` gets
    /// the store named `store`, and an empty folder on the cache's file system.
    pub(super) fn fill(
        &self,
        store: &str,
        what: &str,
        is_cached: impl Fn() -> bool,
        write: impl FnOnce(&Git, &Path) -> Result<()>,
    ) -> Result<()> {
        if is_cached() {
            return Ok(());
        }
        if self.is_offline() {
            return Err(cache::miss(&format!("{what} of {}", self.shown())));
        }
        self.options.events.preparing(format!("fetching {what} of {}", self.shown()));
        fs_err::create_dir_all(&self.home)?;
        let lock = fs_err::File::create(self.home.join("store.lock"))?;
        lock.file().lock()?;
        if is_cached() {
            return Ok(());
        }
        for entry in fs_err::read_dir(&self.home)?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(WORK_PREFIX.as_bytes()) {
                fs_err::remove_dir_all(entry.path()).or_log("removing a dead drydock's files");
            }
        }
        // The store is moved away while it is in use, and put back only if all went well. So a git
        // that fails or is killed cannot leave its locks or half a commit for the next.
        let work = tempfile::Builder::new().prefix(WORK_PREFIX).tempdir_in(&self.home)?;
        let (at_rest, in_use) = (self.home.join(store), work.path().join(store));
        if at_rest.is_dir() {
            fs_err::rename(&at_rest, &in_use)?;
        }
        write(&Git::new(&in_use), work.path())?;
        Ok(fs_err::rename(in_use, at_rest)?)
    }

    /// Fetches `commit`, unless the store has it.
    pub(super) fn fetch_commit(&self, git: &Git, commit: &str, flags: &[&str]) -> Result<()> {
        let marker = format!("refs/fetched/{commit}");
        if git.store.join(&marker).exists() {
            return Ok(());
        }
        let fetched = git.fetch(&Address { repository: self.url, reference: commit }, flags);
        fetched.with_context(|| format!("cannot fetch {}", self.shown()))?;
        // With a ref on this commit, the next fetch downloads only what is new.
        git.run(&["update-ref", &marker, commit]).map(drop)
    }
}

pub(super) fn move_into_place(written: &Path, place: &Path) -> Result<()> {
    fs_err::create_dir_all(place.parent().unwrap_or(place))?;
    Ok(fs_err::rename(written, place)?)
}

fn is_full_hash(text: &str) -> bool {
    text.len() == 40 && text.chars().all(|c| c.is_ascii_hexdigit())
}
