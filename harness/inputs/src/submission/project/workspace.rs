//! The projects in a submission, and what each declares that it depends on.

use std::collections::BTreeMap;
use std::rc::Rc;

use toml::Value;
use walkdir::WalkDir;

use super::marker::Platforms;
use super::pyproject::{FILE, Pyproject, one_or_many};
use crate::submission::refusal::{Code, LoadError, excerpt, refuse};
use crate::submission::requirements::{Requirement, canonical_name, resolve};
use crate::submission::snapshot::Snapshot;

const MAX_PROJECTS: usize = 50;
/// Bounds the time that a crafted project can take. Each byte of a requirement and each key that is
/// looked at counts as one step.
const MAX_STEPS: usize = 2_000_000;

/// The agent's own project, and those in its folders that it has been found to depend on.
pub struct Workspace<'a> {
    pub snapshot: &'a Snapshot,
    pub root: Rc<Pyproject>,
    /// By the path of their `pyproject.toml`.
    pub used: BTreeMap<String, Rc<Pyproject>>,
    /// The path of every project's `pyproject.toml` by its name, once one has been looked for.
    members: Option<BTreeMap<String, String>>,
    steps: usize,
}

/// A requirement of a project that applies on some platform.
pub struct Dependency {
    pub requirement: Requirement,
    pub platforms: Platforms,
    pub source: Source,
}

/// Where a dependency comes from.
#[derive(Clone, PartialEq)]
pub enum Source {
    /// The usual index.
    Index,
    /// An index that the project names.
    OwnIndex,
    /// A folder of the submission. This is the path of its `pyproject.toml`.
    Folder(String),
}

impl<'a> Workspace<'a> {
    pub fn new(snapshot: &'a Snapshot, root: Rc<Pyproject>) -> Self {
        Self {
            snapshot,
            used: [(FILE.to_owned(), root.clone())].into(),
            root,
            members: None,
            steps: 0,
        }
    }

    /// Reads the `pyproject.toml` at `path`, and counts its project as used.
    pub fn project(&mut self, path: &str) -> Result<Rc<Pyproject>, LoadError> {
        if !self.used.contains_key(path) {
            if self.used.len() == MAX_PROJECTS {
                refuse!(InvalidProject, "it depends on more than {MAX_PROJECTS} of its folders");
            }
            self.used.insert(path.to_owned(), Pyproject::read(self.snapshot, path)?.into());
        }
        Ok(self.used[path].clone())
    }

    /// Counts some work, and refuses a submission that has caused too much.
    pub fn spend(&mut self, steps: usize) -> Result<(), LoadError> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            refuse!(InvalidProject, "it has too many dependencies, extras and sources to check");
        }
        Ok(())
    }

    /// What `project` depends on for `extra` or, if that is empty, in any case.
    pub fn dependencies(
        &mut self,
        project: &Pyproject,
        extra: &str,
    ) -> Result<Vec<Dependency>, LoadError> {
        let (Some(metadata), file) = (&project.project, &project.path) else { return Ok(vec![]) };
        let lines = match extra {
            "" => metadata.dependencies.as_ref(),
            _ => {
                let mut extras = metadata.optional_dependencies.iter();
                extras.find(|(name, _)| canonical_name(name) == extra).map(|(_, lines)| lines)
            }
        };
        self.spend(1 + metadata.optional_dependencies.len())?;
        let mut dependencies = Vec::new();
        for line in lines.into_iter().flatten() {
            self.spend(
                line.len() + source_table(project).count() + source_table(&self.root).count(),
            )?;
            let (requirement, mut platforms) = parse(file, line, extra)?;
            let name = canonical_name(&requirement.name);
            let mut add = |platforms: Platforms, source| {
                if !platforms.is_empty() {
                    let requirement = requirement.clone();
                    dependencies.push(Dependency { requirement, platforms, source });
                }
            };
            if name == project.name() {
                add(platforms, Source::Folder(file.clone()));
                continue;
            }
            // A member of a workspace has the root's sources, unless it names its own.
            let root = self.root.clone();
            let owner = if sources(project, &name).is_empty() { &root } else { project };
            for source in sources(owner, &name) {
                self.spend(source.to_string().len())?;
                let applies = platforms & platforms_of(source, extra, &owner.path)?;
                if !applies.is_empty() {
                    add(applies, self.locate(&name, source, &owner.path)?);
                    platforms = platforms & !applies;
                }
            }
            add(platforms, Source::Index);
        }
        Ok(dependencies)
    }

    /// Reads an entry of `[tool.uv.sources]` in `file`.
    fn locate(&mut self, name: &str, source: &Value, file: &str) -> Result<Source, LoadError> {
        if source.get("index").is_some() {
            Ok(Source::OwnIndex)
        } else if let Some(folder) = source.get("path").and_then(Value::as_str) {
            self.project_in(folder, name, file).map(Source::Folder)
        } else if source.get("workspace").is_some() {
            match self.members().get(name) {
                Some(path) => Ok(Source::Folder(path.clone())),
                None => refuse!(
                    UnsafeRequirement,
                    "{file}: the workspace's member {name} is not in the submission; move its folder in"
                ),
            }
        } else {
            Err(remote(file, name))
        }
    }

    /// The path of the `pyproject.toml` in the `folder` that `file` names for the package `name`.
    pub fn project_in(&self, folder: &str, name: &str, file: &str) -> Result<String, LoadError> {
        let path = resolve(file, &format!("{}/{FILE}", folder.trim_end_matches('/')));
        path.filter(|path| self.snapshot.has(path)).ok_or_else(|| {
            Code::UnsafeRequirement.because(format!(
                "{file}: {name} comes from {}, which is not a folder of the submission with a {FILE}; \
                 move its source in, or depend on a release",
                excerpt(folder)
            ))
        })
    }

    fn members(&mut self) -> &BTreeMap<String, String> {
        let snapshot = self.snapshot;
        self.members.get_or_insert_with(|| {
            let mut members = BTreeMap::new();
            for found in WalkDir::new(snapshot.root()).sort_by_file_name().into_iter().flatten() {
                let path = found.path().strip_prefix(snapshot.root()).unwrap_or(found.path());
                if found.file_name() == FILE
                    && let Ok(project) = Pyproject::read(snapshot, &path.to_string_lossy())
                {
                    members.entry(project.name()).or_insert(project.path);
                }
            }
            members
        })
    }
}

/// Parses a requirement in `file`, and says where it applies while `extra` is installed.
pub fn parse(file: &str, line: &str, extra: &str) -> Result<(Requirement, Platforms), LoadError> {
    let requirement = Requirement::in_list(file, line)?;
    match Platforms::of_marker(requirement.marker.as_deref(), extra) {
        Some(platforms) => Ok((requirement, platforms)),
        None => refuse!(InvalidRequirements, "{file}: `{}` has a malformed marker", excerpt(line)),
    }
}

/// The refusal of a package that `file` gets from an address of its own.
pub fn remote(file: &str, name: &str) -> LoadError {
    Code::UnsafeRequirement.because(format!(
        "{file}: {name} comes from git, a URL or a file, which drydock does not fetch; depend on a \
         release, or copy its source into a folder and run `uv add ./FOLDER`"
    ))
}

fn source_table(project: &Pyproject) -> impl Iterator<Item = (&String, &Value)> {
    project.tool(&["uv", "sources"]).and_then(Value::as_table).into_iter().flatten()
}

fn sources<'a>(project: &'a Pyproject, name: &str) -> &'a [Value] {
    let entry = source_table(project).find(|(key, _)| canonical_name(key) == name);
    one_or_many(entry.map(|(_, sources)| sources))
}

/// Where an entry of `[tool.uv.sources]` applies, for a requirement of `extra`.
fn platforms_of(source: &Value, extra: &str, file: &str) -> Result<Platforms, LoadError> {
    let text = |key: &str| source.get(key).and_then(Value::as_str);
    if text("group").is_some() || text("extra").is_some_and(|it| canonical_name(it) != extra) {
        return Ok(Platforms::default());
    }
    Platforms::of_marker(text("marker"), extra).ok_or_else(|| {
        Code::InvalidProject.because(format!("{file}: [tool.uv.sources] has a malformed marker"))
    })
}
