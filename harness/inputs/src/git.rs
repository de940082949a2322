//! Gets the files of one commit of a git repository. No hook, filter or other code from the
//! repository runs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drydock_core::host::{self, Command, Stderr};
use drydock_core::{digest, secret, text};

use crate::submission::Scratch;

const PROTOCOLS: [&str; 5] = ["https", "http", "ssh", "git", "file"];
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// A small repository can describe an enormous tree, so the tree is measured before it is written.
const MAX_FILES: usize = 200_000;
const MAX_BYTES: u64 = 8 << 30;

/// Whether `text` reads as a git URL: `https://host/path`, `user@host:path` and the like.
pub fn is_url(text: &str) -> bool {
    Address::parse(text).is_some()
}

/// If `url` has a password or a token, has that redacted from now on. The URL need not be valid.
pub fn note_login(url: &str) {
    if secret::without_login(url) != url {
        secret::remember("GIT_URL", url);
    }
}

/// The repository's own name: `repo` for `https://host/owner/repo.git@v1`.
pub fn name(url: &str) -> Option<&str> {
    let path = Address::parse(url)?.repository.split('?').next()?.trim_end_matches('/');
    path.trim_end_matches(".git").trim_end_matches('/').rsplit(['/', ':']).next()
}

/// Writes the files of `url` into `dest`, with no `.git` folder. The URL may end in `@ref` or
/// `#ref`, for a branch, a tag or a commit. Submodules are not fetched, and git never prompts.
pub fn checkout(url: &str, dest: &Path) -> Result<()> {
    note_login(url);
    let shown = host::hosts_only(url);
    let address = Address::parse(url).with_context(|| format!("{shown} is not a git URL"))?;
    let store = Scratch::new()?;
    let git = Git { store: store.path(), deadline: Instant::now() + TIME_LIMIT };
    let commit = git.fetch(&address).with_context(|| format!("cannot fetch {shown}"))?;
    git.write(&commit, dest).with_context(|| format!("cannot check out {shown}"))
}

/// Like [`checkout`], but returns a folder below `cache` that is written once for each commit. A
/// branch or a tag is looked up on the server every time. A full hash that is already cached needs
/// no server.
pub fn cached(url: &str, cache: &Path) -> Result<PathBuf> {
    note_login(url);
    let shown = host::hosts_only(url);
    let address = Address::parse(url).with_context(|| format!("{shown} is not a git URL"))?;
    // Jobs store this path, and a hash of the login would let a reader test guesses at it.
    let home = cache.join(&digest::of_bytes(secret::without_login(url))[..16]);
    let name = name(url).filter(|name| !name.trim_matches('.').is_empty()).unwrap_or("repository");
    let folder_of = |commit: &str| home.join(commit).join(name);
    let is_hash = address.reference.chars().all(|c| c.is_ascii_hexdigit());
    if is_hash && folder_of(address.reference).is_dir() {
        return Ok(folder_of(address.reference));
    }
    let store = home.join("store.git");
    fs_err::create_dir_all(&store)?;
    let lock = fs_err::File::create(home.join("store.lock"))?;
    lock.file().lock()?;
    let git = Git { store: &store, deadline: Instant::now() + TIME_LIMIT };
    let commit = git.fetch(&address).with_context(|| format!("cannot fetch {shown}"))?;
    if !folder_of(&commit).is_dir() {
        // With a ref on this commit, the next fetch downloads only what is new.
        git.run(&["update-ref", "refs/cached", &commit])?;
        let partial = tempfile::tempdir_in(&home)?;
        git.write(&commit, &partial.path().join(name))
            .with_context(|| format!("cannot check out {shown}"))?;
        fs_err::rename(partial.path(), home.join(&commit))?;
    }
    Ok(folder_of(&commit))
}

/// A git URL, split from the `@ref` or `#ref` at its end.
#[derive(Debug, PartialEq)]
struct Address<'a> {
    repository: &'a str,
    reference: &'a str,
}

impl<'a> Address<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix("git+").unwrap_or(text);
        let path = match text.split_once("://") {
            Some((scheme, rest)) if PROTOCOLS.contains(&scheme) => &rest[rest.find('/')?..],
            Some(_) => return None,
            None => {
                let (login, path) = text.split_once(':')?;
                let plain = |c: char| c.is_ascii_alphanumeric() || "@._-".contains(c);
                let is_login = login.contains('@') && login.chars().all(plain);
                (is_login && !login.starts_with('-') && !path.starts_with(':')).then_some(path)?
            }
        };
        let Some((_, reference)) = path.split_once('#').or_else(|| path.split_once('@')) else {
            return Some(Self { repository: text, reference: "HEAD" });
        };
        Some(Self { repository: &text[..text.len() - reference.len() - 1], reference })
    }
}

/// A bare repository to fetch into, and the deadline for all commands on it.
struct Git<'a> {
    store: &'a Path,
    deadline: Instant,
}

impl Git<'_> {
    /// Fetches what `address` names, and returns the commit's hash.
    fn fetch(&self, address: &Address) -> Result<String> {
        let Address { repository, reference } = *address;
        let plain = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
        let is_name = reference.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && reference.chars().all(plain);
        let shown = text::printable(reference);
        ensure!(is_name, "`{shown}` is not the name of a branch, a tag or a commit");
        self.run(&["init", "--quiet", "--bare", "--template="])?;
        let quiet_fetch = ["fetch", "--quiet", "--no-recurse-submodules"];
        let fetch = |arguments: &[&str]| self.run(&[&quiet_fetch, arguments].concat());
        let found = match fetch(&["--depth=1", "--", repository, reference]) {
            Ok(_) => "FETCH_HEAD",
            // Servers cannot look up a shortened hash, so fetch the whole history and look it up
            // here.
            Err(error) if reference.chars().all(|c| c.is_ascii_hexdigit()) => {
                tracing::debug!("a shallow fetch failed, so fetching all history: {error}");
                fetch(&["--tags", "--", repository, "+refs/heads/*:refs/remotes/origin/*"])?;
                reference
            }
            Err(error) => return Err(error),
        };
        let commit = self.run(&["rev-parse", "--verify", &format!("{found}^{{commit}}")]);
        Ok(commit.with_context(|| format!("it has no commit {reference}"))?.trim().to_owned())
    }

    fn write(&self, commit: &str, dest: &Path) -> Result<()> {
        let listing = self.run(&["ls-tree", "-r", "-t", "--long", commit]);
        let listing = listing.context("its files are too many or too deep to list")?;
        let sizes = listing.lines().filter_map(|line| line.split_whitespace().nth(3)?.parse().ok());
        let bytes = sizes.fold(0, u64::saturating_add);
        let fits = listing.lines().count() <= MAX_FILES && bytes <= MAX_BYTES;
        ensure!(fits, "it holds more than {MAX_FILES} files or {} GiB", MAX_BYTES >> 30);
        fs_err::create_dir_all(dest)?;
        // The user's git settings are ignored. `.gitattributes` then has no filter program to run,
        // and line endings are the same for everyone.
        let mut command = self.command(&["read-tree", "--reset", "-u", commit]);
        command.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]);
        self.output(command.env("GIT_WORK_TREE", std::path::absolute(dest)?))?;
        Ok(())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command
            .args(["-c", "core.hooksPath=/dev/null", "-c", "maintenance.auto=false"])
            .args(arguments)
            .env("GIT_DIR", self.store)
            .env("GIT_ALLOW_PROTOCOL", PROTOCOLS.join(":"))
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", ""), ("GCM_INTERACTIVE", "never")])
            .envs([("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
        // These are set when drydock is itself started from a git hook.
        for name in ["GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
            command.env_remove(name);
        }
        command
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        self.output(&mut self.command(arguments))
    }

    fn output(&self, command: &mut Command) -> Result<String> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let finished = host::output_blocking(command, Stderr::Capture, time_left)?;
        let stderr = text::abridge(&text::printable(finished.stderr.trim()), 500);
        ensure!(finished.status.success(), "git failed: {stderr}");
        Ok(finished.stdout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_at_sign_in_the_login_is_not_a_ref() {
        for (url, repository, reference) in [
            ("https://me@host/a/repo.git", "https://me@host/a/repo.git", "HEAD"),
            ("git+https://me:pw@host/repo/@fix/x", "https://me:pw@host/repo/", "fix/x"),
            ("git@host:repo.git@v1", "git@host:repo.git", "v1"),
            ("ssh://git@host:22/@a/repo#v1", "ssh://git@host:22/@a/repo", "v1"),
        ] {
            assert_eq!(Address::parse(url), Some(Address { repository, reference }));
            assert_eq!(name(url), Some("repo"));
        }
    }

    #[test]
    fn paths_classes_and_remote_helpers_are_not_urls() {
        for text in ["a/b", "a.b:Class", "./a@b:c", "ext::true", "a@b::c", "-a@b:c", "ftp://h/x"] {
            assert!(!is_url(text), "{text}");
        }
    }
}
