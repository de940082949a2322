//! Reads a Python project: what it depends on, and where its code is. None of it runs here.
//!
//! The packages come from the first of these that lists any: `requirements.txt`, `uv.lock` and
//! `pyproject.toml`.

mod lock;
mod marker;
mod pyproject;
mod site;
mod unlocked;
mod warnings;
mod workspace;

use std::collections::BTreeMap;
use std::rc::Rc;

use drydock_core::text;
use pep440_rs::VersionSpecifiers;

use self::lock::Lock;
pub use self::pyproject::{FILE, Pyproject};
use self::workspace::Workspace;
use super::refusal::{LoadError, excerpt, refuse};
use super::requirements::{self, Listed};
use super::snapshot::Snapshot;

/// What a Python submission's files say about how to install it.
#[derive(Default)]
pub struct Project {
    /// The agent's own `pyproject.toml`. It is empty if there is none.
    pub root: Rc<Pyproject>,
    /// One checked requirement a line.
    pub requirements: Option<String>,
    /// If the requirements come from a lock, the versions of Python that it was made for.
    pub locked_for: Option<VersionSpecifiers>,
    /// The submission's folders to import from, besides its root.
    pub folders: Vec<String>,
    /// The files that make it look installed.
    pub site_files: BTreeMap<String, String>,
    /// What it has that is not used.
    pub warnings: Vec<String>,
}

impl Project {
    pub fn read(snapshot: &Snapshot) -> Result<Self, LoadError> {
        let mut project = Self::default();
        if snapshot.has(FILE) {
            let root = Pyproject::read(snapshot, FILE);
            project.root = project.tolerate(snapshot, root)?.unwrap_or_default().into();
        }
        let mut workspace = Workspace::new(snapshot, project.root.clone());
        let Listed { requirements, names_project } = requirements::read(snapshot)?;
        match requirements {
            // Requirements with hashes are complete, as `uv export` writes them.
            Some(listed) if names_project && !listed.contains("--hash=") => {
                let own = unlocked::requirements(&mut workspace)?.unwrap_or_default();
                let lines = listed.lines().chain(own.lines()).map(str::to_owned);
                project.requirements = requirements::join(lines.collect());
            }
            Some(listed) => {
                let warning = warnings::beside_requirements(snapshot, &project.root, &listed);
                project.warnings.extend(warning);
                project.requirements = Some(listed);
            }
            None => {
                let read = project.read_dependencies(&mut workspace);
                project.tolerate(snapshot, read)?;
            }
        }

        for used in [&project.root].into_iter().chain(workspace.used.values()) {
            for folder in used.import_folders(snapshot) {
                let is_needed = folder != "." || snapshot.has(FILE);
                if is_needed && !project.folders.contains(&folder) {
                    project.folders.push(folder);
                }
            }
        }
        project.warnings.extend(workspace.used.values().flat_map(|it| warnings::without_build(it)));
        let metadata = workspace.used.values().filter_map(|used| used.project.as_ref());
        project.site_files = site::files(&project.folders, metadata);
        Ok(project)
    }

    /// An agent that has a `requirements.txt` needs nothing else, so it is not refused for a fault in
    /// its project. That becomes a warning.
    fn tolerate<T>(
        &mut self,
        snapshot: &Snapshot,
        result: Result<T, LoadError>,
    ) -> Result<Option<T>, LoadError> {
        match result {
            Err(LoadError::Refused(refusal)) if snapshot.has(requirements::FILE) => {
                self.warnings.push(format!("only requirements.txt is used: {}", refusal.message));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn read_dependencies(&mut self, workspace: &mut Workspace) -> Result<(), LoadError> {
        let snapshot = workspace.snapshot;
        if self.root.project.is_none() || !snapshot.has(lock::FILE) {
            self.requirements = unlocked::requirements(workspace)?;
            self.warnings.extend(warnings::without_lock(snapshot, &self.root));
            return Ok(());
        }
        let lock = Lock::read(snapshot)?;
        let locked = lock.install(workspace)?;
        if !locked.from_other_indexes.is_empty() {
            self.warnings.push(format!(
                "{} names another index than PyPI for {}; drydock takes the files with the same hashes from this machine's index",
                lock::FILE,
                text::some_of(&locked.from_other_indexes, 3),
            ));
        }
        if locked.requirements.is_some() {
            self.locked_for = Some(lock.requires_python.unwrap_or_else(VersionSpecifiers::empty));
        }
        self.requirements = locked.requirements;
        Ok(())
    }

    /// The class that `[tool.drydock]` names.
    pub fn named_class(&self) -> Result<Option<&str>, LoadError> {
        let Some(settings) = self.root.tool(&["drydock"]) else { return Ok(None) };
        let mut keys = settings.as_table().into_iter().flat_map(|table| table.keys());
        if let Some(key) = keys.find(|key| *key != "agent") {
            refuse!(InvalidProject, "{FILE}: [tool.drydock] takes `agent`, not `{}`", excerpt(key));
        }
        Ok(settings.get("agent").map(|class| class.as_str().unwrap_or_default()))
    }
}
