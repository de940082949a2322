//! Fetches some folders of a commit without the rest. One repository may hold hundreds of datasets.
//!
//! The commit is fetched without the content of its files. Only what the chosen folders hold is
//! then asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use drydock_core::{host, text};
use walkdir::WalkDir;

use super::repository::{NO_CONTENT, Repository, move_into_place};
use super::{Git, MAX_BYTES, MAX_FILES, folder_name};
use crate::cache;

const STORE: &str = "parts.git";
/// Paths and hashes are passed to git as arguments, whose total length is limited.
const FOLDERS_AT_ONCE: usize = 200;
const OBJECTS_AT_ONCE: usize = 5000;

/// An entry of a commit.
struct Entry {
    mode: String,
    hash: String,
}

impl Entry {
    fn is_folder(&self) -> bool {
        self.mode == "040000"
    }

    fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }
}

impl Repository<'_> {
    fn part(&self, commit: &str, kind: &str, path: &str) -> PathBuf {
        self.home.join("parts").join(commit).join(format!("{kind}-{}", cache::key(path)))
    }

    /// A cached copy of the file at `path`.
    pub fn file(&self, commit: &str, path: &str) -> Result<PathBuf> {
        let copy = self.part(commit, "file", path);
        let write = |git: &Git, work: &Path| {
            self.fetch_commit(git, commit, &[NO_CONTENT])?;
            let is_file = git.entries(commit, &[path])?.get(path).is_some_and(Entry::is_file);
            ensure!(is_file, "{} has no file {path} at {commit:.12}", self.shown());
            self.check_out(git, commit, &[path], &work.join("files"))?;
            move_into_place(&work.join("files").join(path), &copy)
        };
        self.fill(STORE, path, || copy.is_file(), write)?;
        Ok(copy)
    }

    /// `folder` if it is a task, or else the tasks directly in it.
    pub fn tasks_at(&self, commit: &str, folder: &str) -> Result<Vec<String>> {
        let list = self.part(commit, "list", folder);
        let write = |git: &Git, _: &Path| {
            self.fetch_commit(git, commit, &[NO_CONTENT])?;
            let tasks = git.tasks_at(commit, folder)?;
            let shown = if folder.is_empty() { "the root" } else { folder };
            ensure!(
                !tasks.is_empty(),
                "there is no task in {shown} of {} at {commit:.12}; name the folder that holds the \
                 tasks with -p, or a dataset of its registry.json with -d",
                self.shown()
            );
            cache::write(&list, &serde_json::to_vec(&tasks)?)
        };
        self.fill(STORE, "the list of tasks", || list.is_file(), write)?;
        serde_json::from_slice(&fs_err::read(&list)?).with_context(|| list.display().to_string())
    }

    /// For each of `paths`, a cached copy of that folder, or why it cannot be a task.
    pub fn folders(&self, commit: &str, paths: &[&str]) -> Result<Vec<Result<PathBuf, String>>> {
        let place =
            |path: &str| self.part(commit, "folder", path).join(folder_name(self.url, path));
        let missing =
            || BTreeSet::from_iter(paths.iter().copied().filter(|it| !place(it).is_dir()));
        let mut faults = BTreeMap::new();
        let write = |git: &Git, work: &Path| {
            self.fetch_commit(git, commit, &[NO_CONTENT])?;
            for batch in Vec::from_iter(missing()).chunks(FOLDERS_AT_ONCE) {
                // Each batch has the whole time limit.
                let git = Git::new(git.store);
                let scratch = tempfile::tempdir_in(work)?;
                let written = self.write_folders(&git, commit, batch, scratch.path())?;
                for (path, written) in batch.iter().zip(written) {
                    match written {
                        Ok(folder) => move_into_place(&folder, &place(path))?,
                        Err(error) => drop(faults.insert(*path, format!("{error:#}"))),
                    }
                }
            }
            Ok(())
        };
        let what = text::count(missing().len(), "task");
        self.fill(STORE, &what, || missing().is_empty(), write)?;
        let result = |path: &&str| faults.get(path).cloned().map_or_else(|| Ok(place(path)), Err);
        Ok(paths.iter().map(result).collect())
    }

    /// Writes each of `paths` as a folder of its own in `scratch`.
    fn write_folders(
        &self,
        git: &Git,
        commit: &str,
        paths: &[&str],
        scratch: &Path,
    ) -> Result<Vec<Result<PathBuf>>> {
        let entries = git.entries(commit, paths)?;
        let is_folder =
            |path: &str| path.is_empty() || entries.get(path).is_some_and(Entry::is_folder);
        let present: Vec<_> = paths.iter().copied().filter(|path| is_folder(path)).collect();
        let tree = scratch.join("tree");
        let mut pointers = Vec::new();
        if !present.is_empty() {
            self.check_out(git, commit, &present, &tree)?;
            pointers = self.fetch_large_files(git, &tree)?;
        }
        let write = |(index, path): (usize, &&str)| {
            ensure!(is_folder(path), "{} has no folder {path} at {commit:.12}", self.shown());
            if pointers.iter().any(|pointer| Path::new(pointer).starts_with(path)) {
                bail!("some of its files are in Git LFS; install git-lfs to fetch them");
            }
            let copy = scratch.join(index.to_string());
            copy_with_links_resolved(&tree.join(path), &copy)?;
            Ok(copy)
        };
        Ok(paths.iter().enumerate().map(write).collect())
    }

    /// Writes `paths` into `tree`, with the `.gitattributes` files that apply to them.
    fn check_out(&self, git: &Git, commit: &str, paths: &[&str], tree: &Path) -> Result<()> {
        let above = paths.iter().flat_map(|path| Path::new(path).ancestors().skip(1));
        let attributes: BTreeSet<_> =
            above.map(|it| it.join(".gitattributes").to_string_lossy().into_owned()).collect();
        let wanted: Vec<_> =
            attributes.iter().map(String::as_str).chain(paths.iter().copied()).collect();
        let entries = git.entries(commit, &wanted)?;
        let is_there =
            |path: &&str| entries.get(*path).is_some_and(|it| it.is_file() || it.is_folder());
        let present: Vec<_> = wanted.into_iter().filter(is_there).collect();

        let missing = git.missing_content(present.iter().map(|path| &entries[*path]))?;
        self.fetch_content(git, commit, &missing)
            .with_context(|| format!("cannot fetch {}", self.shown()))?;
        let pathspecs: Vec<_> =
            present.iter().map(|it| if it.is_empty() { "." } else { it }).collect();
        let write = || {
            git.check_size(commit, &pathspecs)?;
            fs_err::create_dir_all(tree)?;
            git.run_in_tree(tree, &["read-tree", "--empty"])?;
            let check_out = ["--literal-pathspecs", "checkout", "--quiet", commit, "--"];
            git.run_in_tree(tree, &[&check_out[..], &pathspecs].concat()).map(drop)
        };
        write().with_context(|| format!("cannot check out {}", self.shown()))
    }

    fn fetch_content(&self, git: &Git, commit: &str, hashes: &[String]) -> Result<()> {
        // Git would otherwise tell the server that it has the commit, and so all of its files.
        let fetch = ["-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", "--no-tags"];
        let fetch = [&fetch[..], &["--no-recurse-submodules", NO_CONTENT, "origin"]].concat();
        for batch in hashes.chunks(OBJECTS_AT_ONCE) {
            let arguments = fetch.iter().copied().chain(batch.iter().map(String::as_str));
            if let Err(error) = git.run_with_origin(self.url, &Vec::from_iter(arguments)) {
                tracing::debug!("the server sends no single files, so fetching all: {error}");
                let all = ["--refetch", "--no-filter", "--depth=1", "origin", commit];
                return git.fetch_from(self.url, &all);
            }
        }
        Ok(())
    }

    /// Replaces the Git LFS pointers in `tree` with their files. If `git-lfs` is not installed, it
    /// returns the pointers' paths instead.
    fn fetch_large_files(&self, git: &Git, tree: &Path) -> Result<Vec<String>> {
        let listing = git.run_in_tree(tree, &["ls-files", "-z", "--", ":(attr:filter=lfs)"])?;
        let is_pointer = |path: &&str| is_lfs_pointer(&tree.join(path));
        let pointers: Vec<_> = listing.split_terminator('\0').filter(is_pointer).collect();
        if !host::has("git-lfs") {
            return Ok(pointers.into_iter().map(str::to_owned).collect());
        }
        // The user's settings apply here, for their login. These files' only filter is Git LFS.
        let origin = format!("remote.origin.url={}", self.url);
        let settings =
            [&*origin, "filter.lfs.process=git-lfs filter-process", "filter.lfs.required=true"];
        let settings: Vec<_> = settings.into_iter().flat_map(|setting| ["-c", setting]).collect();
        for batch in pointers.chunks(FOLDERS_AT_ONCE) {
            batch.iter().try_for_each(|path| fs_err::remove_file(tree.join(path)))?;
            let arguments = [&settings[..], &["checkout-index", "--force", "--"], batch].concat();
            let mut command = git.command_in_tree(tree, &arguments)?;
            let fetched = git.output(command.env_remove("GIT_LFS_SKIP_SMUDGE"));
            fetched.with_context(|| format!("cannot fetch the LFS files of {}", self.shown()))?;
        }
        Ok(pointers.into_iter().filter(is_pointer).map(str::to_owned).collect())
    }
}

impl Git<'_> {
    /// What is at each of `paths` that exists. The empty path is the root.
    fn entries(&self, commit: &str, paths: &[&str]) -> Result<BTreeMap<String, Entry>> {
        let mut entries = BTreeMap::new();
        if paths.contains(&"") {
            let hash = self.run(&["rev-parse", &format!("{commit}^{{tree}}")])?.trim().to_owned();
            entries.insert(String::new(), Entry { mode: "040000".to_owned(), hash });
        }
        // With `-t`, a folder is listed even if another of the paths is inside it.
        let list = ["--literal-pathspecs", "ls-tree", "-z", "-t", commit, "--"];
        let arguments = list.into_iter().chain(paths.iter().copied().filter(|it| !it.is_empty()));
        for line in self.run(&Vec::from_iter(arguments))?.split_terminator('\0') {
            if let Some((fields, path)) = line.split_once('\t')
                && let [mode, _, hash] = fields.split(' ').collect::<Vec<_>>()[..]
            {
                entries.insert(path.to_owned(), Entry { mode: mode.into(), hash: hash.into() });
            }
        }
        Ok(entries)
    }

    fn tasks_at(&self, commit: &str, folder: &str) -> Result<Vec<String>> {
        let inside = |folder: &str, name: &str| Path::new(folder).join(name).display().to_string();
        let own_file = inside(folder, "task.toml");
        let children = self.entries(commit, &[&inside(folder, "")])?;
        if children.contains_key(&own_file) {
            return Ok(vec![folder.to_owned()]);
        }
        let is_child = |path: &&String| Path::new(path).parent() == Some(Path::new(folder));
        let children: Vec<_> = children.keys().filter(is_child).collect();
        let mut tasks = Vec::new();
        for batch in children.chunks(FOLDERS_AT_ONCE) {
            let files: Vec<_> = batch.iter().map(|child| inside(child, "task.toml")).collect();
            let found = self.entries(commit, &Vec::from_iter(files.iter().map(String::as_str)))?;
            let with_file = batch.iter().zip(&files).filter(|(_, file)| found.contains_key(*file));
            tasks.extend(with_file.map(|(child, _)| child.to_string()));
        }
        Ok(tasks)
    }

    /// The hashes of the files, among these entries or in them, whose content the store lacks.
    fn missing_content<'e>(&self, entries: impl Iterator<Item = &'e Entry>) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        let mut list = vec!["rev-list", "--objects", "--quiet", "--missing=print"];
        let flags = list.len();
        for entry in entries {
            if entry.is_folder() {
                list.push(&entry.hash);
            } else if self.run(&["cat-file", "-e", &entry.hash]).is_err() {
                missing.push(entry.hash.clone());
            }
        }
        if list.len() > flags {
            let listing = self.run(&list).context("its files are too many to list")?;
            missing
                .extend(listing.lines().filter_map(|it| it.strip_prefix('?')).map(str::to_owned));
        }
        Ok(missing)
    }
}

/// Whether the file at `path` only stands for one that is kept in Git LFS.
pub fn is_lfs_pointer(path: &Path) -> bool {
    let has_size =
        path.symlink_metadata().is_ok_and(|it| it.is_file() && (120..200).contains(&it.len()));
    let header = b"version https://git-lfs.github.com/spec/v1\n";
    has_size && std::fs::read(path).is_ok_and(|content| content.starts_with(header))
}

/// Copies a task's folder. As in Harbor, each link becomes a copy of its target, which must be in
/// the task.
fn copy_with_links_resolved(task: &Path, copy: &Path) -> Result<()> {
    let task = &fs_err::canonicalize(task)?;
    for entry in WalkDir::new(task) {
        let entry = entry?;
        let is_inside = || entry.path().canonicalize().is_ok_and(|it| it.starts_with(task));
        let shown = entry.path().strip_prefix(task)?.display();
        let is_safe = !entry.path_is_symlink() || is_inside();
        ensure!(is_safe, "{shown} is a link to something that is not in the task's folder");
    }
    // Links to folders can multiply a task's size, so it is measured again.
    let mut bytes = 0;
    for (count, entry) in WalkDir::new(task).follow_links(true).into_iter().enumerate() {
        let entry = match entry {
            Err(error) if error.loop_ancestor().is_some() => bail!("its links form a loop"),
            entry => entry?,
        };
        bytes += entry.metadata()?.len();
        let fits = count < MAX_FILES && bytes <= MAX_BYTES;
        ensure!(fits, "it holds more than {MAX_FILES} files or {} GiB", MAX_BYTES >> 30);
        let target = copy.join(entry.path().strip_prefix(task)?);
        if entry.file_type().is_dir() {
            fs_err::create_dir(target)?;
        } else {
            fs_err::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
