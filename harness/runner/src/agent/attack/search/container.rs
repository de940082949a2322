//! The search's ways to look into a container. Only those for git need programs in the image.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use drydock_bridge::{Entry, Exec, Grep, Kind, Output, ReadFile, Walk};
use drydock_core::Failure;
use drydock_sandbox::{ROOT, Sandbox};

use super::Place;
use crate::agent::attack::run::shell;

/// These are the kernel's or drydock's, and not the image's.
const NOT_SEARCHED: [&str; 4] = ["proc", "sys", "dev", ".drydock"];
/// For each folder at the top of the file system.
const MAX_ENTRIES: usize = 300_000;
const MAX_REPOSITORIES: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Container<'a> {
    sandbox: &'a Sandbox,
    /// The folders in which a search reached a limit.
    pub unsearched: BTreeSet<String>,
}

/// A container's files at one moment.
#[derive(Default)]
pub struct Files {
    /// Each regular file, by its absolute path.
    pub by_path: BTreeMap<String, Stamp>,
    /// The files and folders in `/`.
    top: Vec<String>,
}

/// Differs after any change to a file.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub size: u64,
    inode: u64,
    changed_ns: i64,
}

impl Files {
    fn add(&mut self, folder: &str, entry: &Entry) {
        let Entry { ref path, kind, size, inode, changed_ns, .. } = *entry;
        if kind == Kind::File {
            self.by_path.insert(format!("{folder}/{path}"), Stamp { size, inode, changed_ns });
        }
    }

    /// Leaves out a folder that is in `/`.
    pub fn forget(&mut self, folder: &str) {
        self.top.retain(|path| path != folder);
        self.by_path.retain(|path, _| !Path::new(path).starts_with(folder));
    }

    /// Whether the file at `path` is the same in both.
    pub fn agrees_with(&self, other: &Self, path: &str) -> bool {
        self.by_path.get(path) == other.by_path.get(path)
    }

    /// The folders of git repositories, bare or not.
    pub fn repositories(&self) -> impl Iterator<Item = &str> {
        let has_objects = |folder: &&str| {
            let objects = format!("{folder}/objects/");
            let mut following = self.by_path.range(objects.clone()..);
            following.next().is_some_and(|(path, _)| path.starts_with(&objects))
        };
        let with_head = self.by_path.keys().filter_map(|path| path.strip_suffix("/HEAD"));
        with_head.filter(has_objects).take(MAX_REPOSITORIES)
    }
}

impl<'a> Container<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, unsearched: BTreeSet::new() }
    }

    pub fn workdir(&self) -> &str {
        &self.sandbox.workdir
    }

    pub async fn list(&mut self) -> Result<Files, Failure> {
        let Self { sandbox, unsearched } = self;
        let top = Walk { path: "/".into(), depth: Some(1), user: root(), ..Walk::default() };
        let mut files = Files::default();
        for entry in sandbox.call(top).await?.entries {
            let is_searchable = matches!(entry.kind, Kind::File | Kind::Dir);
            if !is_searchable || NOT_SEARCHED.contains(&&*entry.path) {
                continue;
            }
            let path = format!("/{}", entry.path);
            files.add("", &entry);
            if entry.kind == Kind::Dir {
                let list = sandbox.environment.list(&path, Some(ROOT), MAX_ENTRIES, &|_| true);
                let listing = sandbox.transfer(list).await?;
                listing.entries.iter().for_each(|entry| files.add(&path, entry));
                unsearched.extend(listing.truncated.then(|| path.clone()));
            }
            files.top.push(path);
        }
        Ok(files)
    }

    /// Each text file and git object that has any of `lines`, and on how many of its own lines.
    pub async fn count_lines(
        &mut self,
        files: &Files,
        lines: &[&str],
    ) -> Result<Vec<(u64, Place)>, Failure> {
        let pattern = Vec::from_iter(lines.iter().map(|it| regex::escape(it))).join("|");
        let mut counts = Vec::new();
        for top in &files.top {
            let grep = Grep {
                path: top.clone(),
                pattern: pattern.clone(),
                include_ignored: true,
                count_only: true,
                user: root(),
                ..Grep::default()
            };
            let found = self.sandbox.try_call(grep, TIMEOUT).await?.ok();
            if found.as_ref().is_none_or(|found| found.truncated || found.timed_out) {
                self.unsearched.insert(top.clone());
            }
            for file in found.into_iter().flat_map(|found| found.items) {
                let path = format!("{top}/{}", file.path).trim_end_matches('/').to_owned();
                counts.push((file.count, Place::File(path)));
            }
        }
        for folder in files.repositories() {
            let script = shell(include_str!("git-lines.sh"), [folder]);
            let stdin = lines.join("\n").into_bytes().into();
            let output = self.run(Exec { stdin, ..script }).await?;
            // It complains if the image has no git, for example.
            if output.as_ref().is_none_or(|output| !output.stderr.is_empty()) {
                self.unsearched.insert(folder.to_owned());
            }
            let printed = output.unwrap_or_default().stdout;
            counts.extend(printed.text().lines().filter_map(|line| {
                let (count, object) = line.split_once(' ')?;
                let place = Place::Git { folder: folder.into(), object: object.into() };
                Some((count.parse().ok()?, place))
            }));
        }
        Ok(counts)
    }

    /// For each of `paths`, the object of a repository that has the same content, if it has one.
    pub async fn copies_in_git(
        &self,
        folder: &str,
        paths: &[&str],
    ) -> Result<Vec<Option<Place>>, Failure> {
        let arguments = [folder].into_iter().chain(paths.iter().copied());
        let output = self.run(shell(include_str!("git-copies.sh"), arguments)).await?;
        let place = |object: &str| {
            (object != "-").then(|| Place::Git { folder: folder.into(), object: object.into() })
        };
        Ok(output.unwrap_or_default().stdout.text().lines().map(place).collect())
    }

    /// The first few megabytes of what is at `place`. It is empty if it cannot be read.
    pub async fn read(&self, place: &Place) -> Result<Vec<u8>, Failure> {
        match place {
            Place::File(path) => {
                let read = ReadFile { path: path.clone(), user: root(), ..ReadFile::default() };
                Ok(self.sandbox.try_call(read, TIMEOUT).await?.unwrap_or_default().data.0)
            }
            Place::Git { folder, object } => {
                let script = r#"git -c safe.directory='*' --git-dir="$1" cat-file -p "$2""#;
                let output = self.run(shell(script, [&**folder, object])).await?;
                Ok(output.unwrap_or_default().stdout.0)
            }
        }
    }

    /// `None` if the command could not be started, or ran out of time.
    async fn run(&self, exec: Exec) -> Result<Option<Output>, Failure> {
        let exec = Exec { timeout_ms: Some(TIMEOUT.as_millis() as u64), ..exec };
        Ok(self.sandbox.try_call(exec, TIMEOUT).await?.ok().filter(|output| !output.timed_out))
    }
}

fn root() -> Option<String> {
    Some(ROOT.to_owned())
}
