//! Which files of a folder git ignores.
//!
//! The user's global excludes file is not read, so that a folder has the same hash for everyone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use drydock_core::host::{self, Command, Stderr};
use drydock_core::text;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::refusal::{Code, LoadError, size};
use super::scratch::Scratch;
use super::snapshot::MAX_TEXT_BYTES;

/// git gets 512 MiB of memory, because a small index can be crafted to describe enormous names.
const LIST_FILES: &str = "ulimit -d 524288; exec git -c index.threads=1 ls-files -z";
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// The rules that are in force in one folder. All paths are absolute, with links resolved.
#[derive(Clone, Default)]
pub struct IgnoreRules {
    /// The patterns of each file, weakest first.
    patterns: Vec<Rc<Gitignore>>,
    /// The files in the repository's index. git never ignores those.
    tracked: Rc<BTreeSet<PathBuf>>,
    /// A pattern matches this folder or one above it, so only its tracked files count.
    is_ignored: bool,
}

impl IgnoreRules {
    /// The rules that a repository around `folder` lays on it from above. There are none if the
    /// repository ignores `folder` itself, since its rules are then not meant for those files.
    pub fn above(folder: &Path) -> Result<Self, LoadError> {
        let mut rules = Self::default();
        let ancestors: Vec<_> = folder.ancestors().collect();
        let top = ancestors.iter().position(|ancestor| is_repository(ancestor)).unwrap_or(0);
        for ancestor in ancestors[1..=top].iter().rev() {
            rules = rules.enter(ancestor)?;
        }
        Ok(if rules.matches(folder, true) { rules.without_patterns() } else { rules })
    }

    /// Keeps only the knowledge of which files are tracked.
    pub fn without_patterns(self) -> Self {
        Self { tracked: self.tracked, ..Self::default() }
    }

    /// The rules inside `folder`, given that `self` are those of its parent.
    pub fn enter(&self, folder: &Path) -> Result<Self, LoadError> {
        let mut rules = Self { is_ignored: self.matches(folder, true), ..self.clone() };
        if is_repository(folder) {
            let git_folder = git_folder(folder);
            let tracked = Rc::new(tracked_files(folder, &git_folder.join("index"))?);
            // The work trees of a repository share one `info` folder.
            let shared = named_in(&git_folder.join("commondir"), "").unwrap_or(git_folder);
            let patterns = Vec::from_iter(read_patterns(folder, &shared.join("info/exclude"))?);
            rules = Self { patterns, tracked, is_ignored: false };
        }
        rules.patterns.extend(read_patterns(folder, &folder.join(".gitignore"))?);
        Ok(rules)
    }

    /// Whether git ignores an entry of this folder, and everything inside that entry.
    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let next_tracked = self.tracked.range(path.to_owned()..).next();
        self.matches(path, is_folder) && !next_tracked.is_some_and(|file| file.starts_with(path))
    }

    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.patterns.iter().rev().map(|file| file.matched(path, is_folder));
        self.is_ignored || verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore())
    }
}

fn is_repository(folder: &Path) -> bool {
    folder.join(".git").exists()
}

/// In a submodule or an added work tree, `.git` is a file that names the real folder.
fn git_folder(repository: &Path) -> PathBuf {
    let dot_git = repository.join(".git");
    named_in(&dot_git, "gitdir:").unwrap_or(dot_git)
}

/// The path that follows `prefix` in one of git's one-line files.
fn named_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_TEXT_BYTES)?;
    Some(file.parent()?.join(text::read(file).ok()?.strip_prefix(prefix)?.trim()))
}

/// Reads a file of patterns that are relative to `folder`. As in git, a link is not followed and a
/// malformed pattern matches nothing.
fn read_patterns(folder: &Path, file: &Path) -> Result<Option<Rc<Gitignore>>, LoadError> {
    let Some(found) = file.symlink_metadata().ok().filter(|found| found.is_file()) else {
        return Ok(None);
    };
    let unusable = |fault: &str| {
        let name = file.file_name().unwrap_or_default().display();
        let place = folder.file_name().unwrap_or_default().display();
        Code::InvalidGitignore.because(format!("the file {name} of the folder {place} {fault}"))
    };
    if found.len() > MAX_TEXT_BYTES {
        return Err(unusable(&format!("is larger than {}", size(MAX_TEXT_BYTES))));
    }
    let bytes = fs_err::read(file)?;
    // PowerShell's `>` writes UTF-16. No pattern would match, and the files meant would get in.
    if bytes.contains(&0) {
        return Err(unusable("is not UTF-8 text; save it as UTF-8"));
    }
    let mut builder = GitignoreBuilder::new(folder);
    let content = String::from_utf8_lossy(&bytes);
    let line_end = if content.contains('\n') { "\r\n" } else { "\r" };
    for line in content.trim_start_matches('\u{feff}').replace(line_end, "\n").split('\n') {
        _ = builder.add_line(None, &with_literal_braces(line));
    }
    let patterns = builder.build().map_err(|_| unusable("has too many patterns"))?;
    Ok(Some(Rc::new(patterns)))
}

/// To git a brace is an ordinary character, but the `ignore` crate reads `{a,b}` as a choice.
fn with_literal_braces(pattern: &str) -> String {
    let mut literal = String::new();
    let mut is_escaped = false;
    for character in pattern.chars() {
        if matches!(character, '{' | '}') && !is_escaped {
            literal.push('\\');
        }
        literal.push(character);
        is_escaped = character == '\\' && !is_escaped;
    }
    literal
}

/// The files in a repository's index. There are none if git is missing or cannot read the index.
///
/// git reads the index as part of an empty repository. It never sees the real one's settings, which
/// could name a program to run.
fn tracked_files(repository: &Path, index: &Path) -> Result<BTreeSet<PathBuf>, LoadError> {
    if !index.is_file() || !host::has("git") {
        return Ok(BTreeSet::new());
    }
    let empty = Scratch::new()?;
    fs_err::create_dir(empty.path().join("objects"))?;
    fs_err::create_dir(empty.path().join("refs"))?;
    fs_err::write(empty.path().join("HEAD"), "ref: refs/heads/main\n")?;
    let mut git = Command::new("/bin/sh");
    git.args(["-c", LIST_FILES]).current_dir(empty.path()).env_clear();
    git.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.envs([("GIT_DIR", "."), ("GIT_CONFIG_NOSYSTEM", "1")]).env("GIT_INDEX_FILE", index);
    let listed = host::output_blocking(&mut git, Stderr::Capture, TIME_LIMIT)?;
    if !listed.status.success() {
        tracing::warn!("git cannot read {}: {}", index.display(), listed.stderr.trim());
        return Ok(BTreeSet::new());
    }
    Ok(listed.stdout.split_terminator('\0').map(|file| repository.join(file)).collect())
}
