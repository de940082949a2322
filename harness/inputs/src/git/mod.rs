//! Gets the files of one commit of a git repository. No hook, filter or other code from the
//! repository runs.
//!
//! [`checkout`] writes a fresh copy. Tasks come through a cache instead (`repository`), either
//! whole or a few folders at a time (`folders`).

mod folders;
mod repository;

use std::path::{Component, Path};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use drydock_core::host::{self, Command, Stderr};
use drydock_core::{secret, text};

pub(crate) use self::folders::is_lfs_pointer;
pub(crate) use self::repository::Repository;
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
    let git = Git::new(store.path());
    let commit = git.fetch(&address, &[]).with_context(|| format!("cannot fetch {shown}"))?;
    git.write(&commit, dest).with_context(|| format!("cannot check out {shown}"))
}

/// Splits a git URL from the `@ref` or `#ref` at its end, which is `HEAD` if it has none.
pub(crate) fn split_reference(url: &str) -> Option<(&str, &str)> {
    Address::parse(url).map(|address| (address.repository, address.reference))
}

/// Checks a repository's address that has no ref at its end. A local folder becomes a `file://` URL.
pub(crate) fn repository_url(text: &str) -> Result<String> {
    note_login(text);
    if is_url(text) {
        return Ok(text.trim_start_matches("git+").to_owned());
    }
    let folder = Path::new(text).canonicalize().ok().filter(|path| path.is_dir());
    let folder = folder.with_context(|| format!("{} is not a git URL", host::hosts_only(text)))?;
    Ok(format!("file://{}", folder.to_string_lossy().replace('%', "%25")))
}

/// Spells a path in a repository as git does, with no `.` or `..`. The root is the empty path.
pub(crate) fn inner_path(path: &Path) -> Result<String> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part.to_string_lossy()),
            Component::CurDir => {}
            Component::ParentDir if parts.pop().is_some() => {}
            _ => bail!("the path {path:?} must be relative, and stay inside the repository"),
        }
    }
    ensure!(!parts.iter().any(|part| part.contains('\0')), "the path {path:?} holds a NUL");
    Ok(parts.join("/"))
}

/// The name of the folder `path` in the repository `url`. The root has the repository's name.
pub(crate) fn folder_name<'a>(url: &'a str, path: &'a str) -> &'a str {
    let own = path.rsplit('/').next().filter(|name| !name.is_empty());
    own.or(name(url).filter(|name| !name.trim_matches('.').is_empty())).unwrap_or("repository")
}

fn check_reference(reference: &str) -> Result<()> {
    let plain = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
    let is_name = reference.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && reference.chars().all(plain);
    let shown = text::printable(reference);
    ensure!(is_name, "`{shown}` is not the name of a branch, a tag or a commit");
    Ok(())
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

impl<'a> Git<'a> {
    fn new(store: &'a Path) -> Self {
        Self { store, deadline: Instant::now() + TIME_LIMIT }
    }

    /// Fetches what `address` names, and returns the commit's hash. `flags` are for `git fetch`.
    fn fetch(&self, address: &Address, flags: &[&str]) -> Result<String> {
        let Address { repository, reference } = *address;
        check_reference(reference)?;
        self.run(&["init", "--quiet", "--bare", "--template="])?;
        let fetch = |arguments: &[&str]| self.fetch_from(repository, &[flags, arguments].concat());
        let found = match fetch(&["--depth=1", "origin", reference]) {
            Ok(()) => "FETCH_HEAD",
            // Servers cannot look up a shortened hash, and some no hash at all. So fetch the whole
            // history and look it up here.
            Err(error) if reference.chars().all(|c| c.is_ascii_hexdigit()) => {
                tracing::debug!("a shallow fetch failed, so fetching all history: {error}");
                let all =
                    ["--unshallow", "--tags", "origin", "+refs/heads/*:refs/remotes/origin/*"];
                fetch(if self.store.join("shallow").exists() { &all } else { &all[1..] })?;
                reference
            }
            Err(error) => return Err(error),
        };
        let commit = self.run(&["rev-parse", "--verify", &format!("{found}^{{commit}}")]);
        Ok(commit.with_context(|| format!("it has no commit {reference}"))?.trim().to_owned())
    }

    fn fetch_from(&self, url: &str, arguments: &[&str]) -> Result<()> {
        let fetch = ["fetch", "--quiet", "--no-recurse-submodules", "--no-tags"];
        self.run_with_origin(url, &[&fetch, arguments].concat()).map(drop)
    }

    /// Runs a command to which `url` is the remote `origin`. The store's own settings never hold
    /// the URL, since it may have a password, and so no other command can reach the server.
    fn run_with_origin(&self, url: &str, arguments: &[&str]) -> Result<String> {
        self.run(&[&["-c", &format!("remote.origin.url={url}")], arguments].concat())
    }

    fn write(&self, commit: &str, dest: &Path) -> Result<()> {
        self.check_size(commit, &[])?;
        fs_err::create_dir_all(dest)?;
        self.run_in_tree(dest, &["read-tree", "--reset", "-u", commit]).map(drop)
    }

    /// Refuses a commit that is too large to write. If `paths` are given, only they count.
    fn check_size(&self, commit: &str, paths: &[&str]) -> Result<()> {
        let list = ["--literal-pathspecs", "ls-tree", "-r", "-t", "--long", commit, "--"];
        let listing = self.run(&[&list, paths].concat());
        let listing = listing.context("its files are too many or too deep to list")?;
        let sizes = listing.lines().filter_map(|line| line.split_whitespace().nth(3)?.parse().ok());
        let bytes = sizes.fold(0, u64::saturating_add);
        let fits = listing.lines().count() <= MAX_FILES && bytes <= MAX_BYTES;
        ensure!(fits, "it holds more than {MAX_FILES} files or {} GiB", MAX_BYTES >> 30);
        Ok(())
    }

    /// Runs a command that works on the files in `tree`.
    fn run_in_tree(&self, tree: &Path, arguments: &[&str]) -> Result<String> {
        // The user's git settings are ignored. `.gitattributes` then has no filter program to run,
        // and line endings are the same for everyone.
        let mut command = self.command_in_tree(tree, arguments)?;
        self.output(
            command.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]),
        )
    }

    fn command_in_tree(&self, tree: &Path, arguments: &[&str]) -> Result<Command> {
        let mut command = self.command(arguments);
        command.env("GIT_DIR", std::path::absolute(self.store)?);
        command.env("GIT_WORK_TREE", std::path::absolute(tree)?).current_dir(tree);
        Ok(command)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command
            .args(["-c", "core.hooksPath=/dev/null", "-c", "maintenance.auto=false"])
            .args(arguments)
            .envs([("GIT_DIR", self.store.as_os_str()), ("GIT_NO_LAZY_FETCH", "1".as_ref())])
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
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_inner_path_stays_inside(path in "(\\.\\.|[a./]){0,10}") {
            if let Ok(inner) = inner_path(Path::new(&path)) {
                let is_plain = inner.split('/').all(|part| !["", ".", ".."].contains(&part));
                prop_assert!(!path.starts_with('/') && (inner.is_empty() || is_plain));
            }
        }
    }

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
