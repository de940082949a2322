//! `dataset.toml`, which lists a dataset's tasks by package name and by the hash of their files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use drydock_core::text::{self, shell_word};
use drydock_core::{Events, OrLog, digest};
use ignore::gitignore::GitignoreBuilder;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::candidate::{Candidate, Place};
use super::folder::{name_of, search};
use super::hub;
use crate::task::harborignore;

pub const FILE_NAME: &str = "dataset.toml";
/// Left out of a package that has no `.gitignore`.
const CLUTTER: [&str; 6] = ["__pycache__/", "*.pyc", ".DS_Store", "*.swp", "*.swo", "*~"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(skip)]
    path: PathBuf,
    #[serde(default, rename = "schema_version")]
    _schema_version: IgnoredAny,
    #[serde(default, rename = "metadata")]
    _metadata: IgnoredAny,
    dataset: Package,
    #[serde(default)]
    tasks: Vec<ListedTask>,
    #[serde(default)]
    files: Vec<ListedFile>,
}

/// The table `[dataset]` of a manifest, or `[task]` of a task. Its other keys only describe it.
#[derive(Deserialize)]
struct Package {
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedTask {
    name: String,
    digest: String,
}

#[derive(Deserialize)]
struct ListedFile {
    path: String,
}

impl Manifest {
    /// Reads the file, and warns of what in it has no effect.
    pub fn load(path: &Path, events: &Events) -> Result<Self> {
        let (manifest, unknown): (Self, _) = text::read_toml_leniently(path)?;
        let shown = path.display();
        let listed = manifest.tasks.iter().map(|task| &task.name);
        for name in listed.chain([&manifest.dataset.name]) {
            let is_package = hub::is_package(name) && !name.contains('@');
            ensure!(is_package, "{shown}: the name {name:?} is not of the form ORG/NAME");
        }
        for ListedTask { name, digest } in &manifest.tasks {
            let hash = digest.strip_prefix("sha256:").unwrap_or_default();
            let is_hash = hash.len() == 64 && hash.chars().all(|c| c.is_ascii_hexdigit());
            ensure!(is_hash, "{shown}: the digest of {name} is not sha256: and 64 hex digits");
        }
        for key in unknown {
            events.warn(format!("{shown}:{}: {key}", key.line));
        }
        if manifest.files.iter().any(|file| file.path == "metric.py") {
            events.warn(format!("{shown}: metric.py is not run; the score is the mean reward"));
        }
        Ok(Self { path: path.to_owned(), ..manifest })
    }

    /// The tasks that it lists, in its order. They are looked for in and below its own folder.
    pub fn list(&self) -> Result<Vec<Candidate>> {
        let shown = self.path.display();
        let no_tasks = "has no [[tasks]]; to run every task beside it, name its folder";
        ensure!(!self.tasks.is_empty(), "{shown} {no_tasks}");
        let folder = self.path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let local = by_package(&search(folder)?);
        let has_any = self.tasks.iter().any(|task| find(&local, task).is_some());
        ensure!(
            has_any,
            "no task of {shown} is in its folder. {}",
            hub::refusal(&self.dataset.name)
        );

        let candidate = |task: &ListedTask| {
            let ListedTask { name: package, digest } = task;
            let Some(path) = find(&local, task) else {
                let pinned = format!("{package}@{digest}");
                let download = hub::download_command(&pinned, &folder.to_string_lossy());
                return Ok(Candidate {
                    name: hub::short_name(package).to_owned(),
                    package: Some(package.clone()),
                    place: Place::Missing(format!(
                        "it is not beside {shown}; get it with: {download}"
                    )),
                });
            };
            let digest = Some(digest.to_lowercase());
            let place = Place::Folder { path: path.clone(), origin: None, digest };
            Ok(Candidate { name: name_of(path)?, package: Some(package.clone()), place })
        };
        self.tasks.iter().map(candidate).collect()
    }
}

/// A folder of tasks runs whole, as in Harbor. This warns if its manifest lists other tasks, and
/// says how to get the tasks if it has only the manifest.
pub fn compare_with_folder(path: &Path, found: &[PathBuf], events: &Events) -> Result<()> {
    let manifest = Manifest::load(path, events);
    if found.is_empty() {
        return manifest?.list().map(drop);
    }
    let Some(manifest) = manifest.or_log("reading a folder's dataset.toml") else { return Ok(()) };
    let local = by_package(found);
    let listed: BTreeSet<_> = manifest.tasks.iter().map(|task| find(&local, task)).collect();
    if !listed.is_empty() && (listed.len() != found.len() || listed.contains(&None)) {
        let file = shell_word(&path.to_string_lossy());
        let advice = "to run the tasks that it lists, name that file";
        events.warn(format!("{file} does not list the same tasks as its folder holds; {advice}"));
    }
    Ok(())
}

/// Task folders by the `name` in their table `[task]`, or by their own name if they have none.
fn by_package(folders: &[PathBuf]) -> BTreeMap<String, Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct TaskFile {
        task: Option<Package>,
    }
    let mut named = BTreeMap::<_, Vec<_>>::new();
    for folder in folders {
        // A task that cannot be read is found by its folder's name, and reported when it is loaded.
        let file = text::read_toml::<TaskFile>(&folder.join("task.toml"));
        let package = file.or_log("reading a task's name").and_then(|file| file.task);
        if let Some(name) = package.map(|package| package.name).or_else(|| name_of(folder).ok()) {
            named.entry(name).or_default().push(folder.clone());
        }
    }
    named
}

/// The folder of `task`. Of several with its name, the one with its hash comes first.
fn find<'a>(local: &'a BTreeMap<String, Vec<PathBuf>>, task: &ListedTask) -> Option<&'a PathBuf> {
    let folders = local.get(&task.name).or_else(|| local.get(hub::short_name(&task.name)))?;
    let is_exact = |folder: &&PathBuf| package_digest(folder).is_ok_and(|it| it == task.digest);
    match folders.as_slice() {
        [only] => Some(only),
        several => several.iter().find(is_exact).or(several.first()),
    }
}

/// The hash that Harbor gives the task in `folder` when it publishes it.
pub fn package_digest(folder: &Path) -> Result<String> {
    let folder = &fs_err::canonicalize(folder)?;
    let mut ignored = GitignoreBuilder::new(folder);
    if folder.join(".gitignore").is_file() {
        ignored.add(folder.join(".gitignore")).map_or(Ok(()), Err)?;
    } else {
        CLUTTER.iter().try_for_each(|pattern| ignored.add_line(None, pattern).map(drop))?;
    }
    let ignored = ignored.build()?;

    let single = ["task.toml", "instruction.md", "README.md", "trajectory.json"];
    let mut paths = Vec::from(single.map(|name| folder.join(name)));
    for part in ["environment", "tests", "solution", "steps"].map(|name| folder.join(name)) {
        if part.is_dir() {
            paths.extend(harborignore::entries(folder, &part)?);
        }
    }
    let mut lines = BTreeMap::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let name = path.strip_prefix(folder)?;
        if !ignored.matched_path_or_any_parents(name, false).is_ignore() {
            let name = name.to_string_lossy();
            lines.insert(name.to_string(), format!("{name}\0{}\n", digest::of_file(path)?));
        }
    }
    Ok(format!("sha256:{}", digest::of_bytes(lines.into_values().collect::<String>())))
}
