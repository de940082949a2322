//! Reads one `pyproject.toml`: the agent's own, or that of a package in one of its folders.

use std::collections::BTreeMap;

use drydock_core::text;
use pep440_rs::{Version, VersionSpecifiers};
use serde::Deserialize;
use toml::Value;

use crate::submission::refusal::{Code, LoadError, excerpt, refuse};
use crate::submission::requirements::{canonical_name, is_name, resolve};
use crate::submission::snapshot::Snapshot;

pub const FILE: &str = "pyproject.toml";
/// Names and versions become the names of files, which each trial writes.
const MAX_NAME_BYTES: usize = 100;
const MAX_SCRIPTS: usize = 100;

/// Where each build backend is told which folders hold the packages, below `tool`.
const ROOT_KEYS: [&[&str]; 7] = [
    &["uv", "build-backend", "module-root"],
    &["setuptools", "package-dir", ""],
    &["setuptools", "packages", "find", "where"],
    &["hatch", "build", "targets", "wheel", "sources"],
    &["hatch", "build", "sources"],
    &["pdm", "build", "package-dir"],
    &["maturin", "python-source"],
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Pyproject {
    /// The path of this file in the submission.
    #[serde(skip)]
    pub path: String,
    pub project: Option<Metadata>,
    pub build_system: BuildSystem,
    tool: toml::Table,
}

/// The table `[project]`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Metadata {
    pub name: String,
    pub version: Option<Version>,
    pub description: String,
    pub requires_python: Option<VersionSpecifiers>,
    pub dependencies: Option<Vec<String>>,
    pub optional_dependencies: BTreeMap<String, Vec<String>>,
    pub dynamic: Vec<String>,
    pub scripts: BTreeMap<String, String>,
    pub entry_points: BTreeMap<String, BTreeMap<String, String>>,
}

/// The table `[build-system]`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct BuildSystem {
    pub requires: Option<Vec<String>>,
    pub build_backend: Option<String>,
    pub backend_path: Vec<String>,
}

impl Pyproject {
    pub fn read(snapshot: &Snapshot, path: &str) -> Result<Self, LoadError> {
        let read: Self = snapshot.parse(path, Code::InvalidProject, text::read_toml)?;
        if let Some(Metadata { name, version, scripts, .. }) = &read.project {
            let is_short_name = |name: &str| is_name(name) && name.len() <= MAX_NAME_BYTES;
            if !name.is_empty() && !is_short_name(name) {
                refuse!(InvalidProject, "{path}: [project] needs a name such as \"my-agent\"");
            } else if version.as_ref().is_some_and(|it| it.to_string().len() > MAX_NAME_BYTES) {
                refuse!(InvalidProject, "{path}: the version is too long");
            } else if scripts.len() > MAX_SCRIPTS {
                refuse!(InvalidProject, "{path} has more than {MAX_SCRIPTS} scripts");
            } else if let Some(bad) = scripts
                .keys()
                .find(|it| !is_short_name(it.trim_matches('_')) || it.len() > MAX_NAME_BYTES)
            {
                refuse!(InvalidProject, "{path}: `{}` is no name for a script", excerpt(bad));
            }
        }
        Ok(Self { path: path.to_owned(), ..read })
    }

    /// The table `[build-system]` of a file with this `text`. Nothing else in it need be valid.
    pub fn build_system_in(text: &str) -> Result<BuildSystem, String> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default, rename = "build-system")]
            build_system: BuildSystem,
        }
        let file = toml::from_str::<File>(text).map_err(|it| format!("{FILE}: {}", it.message()));
        Ok(file?.build_system)
    }

    /// The project's name in its canonical form. It is empty if there is no `[project]`.
    pub fn name(&self) -> String {
        self.project.as_ref().map(|project| canonical_name(&project.name)).unwrap_or_default()
    }

    /// The value at these keys below `tool`.
    pub fn tool(&self, keys: &[&str]) -> Option<&Value> {
        let (first, rest) = keys.split_first()?;
        rest.iter().try_fold(self.tool.get(*first)?, |value, key| value.get(key))
    }

    /// The string or the list of strings at these keys below `tool`.
    pub fn tool_strings(&self, keys: &[&str]) -> Vec<&str> {
        one_or_many(self.tool(keys)).iter().filter_map(Value::as_str).collect()
    }

    /// Whether the build backend, and not this file, says what the project depends on.
    pub fn has_dynamic_dependencies(&self) -> bool {
        self.project.as_ref().is_some_and(|it| it.dynamic.iter().any(|key| key == "dependencies"))
    }

    /// The submission's folders from which the project's packages are imported. The root is `.`.
    pub fn import_folders(&self, snapshot: &Snapshot) -> Vec<String> {
        let mut folders = Vec::from_iter(ROOT_KEYS.iter().flat_map(|keys| self.tool_strings(keys)));
        let of_hatch = self.tool_strings(&["hatch", "build", "targets", "wheel", "packages"]);
        folders.extend(
            of_hatch.iter().filter_map(|it| Some(it.trim_end_matches('/').rsplit_once('/')?.0)),
        );
        let of_poetry = one_or_many(self.tool(&["poetry", "packages"]));
        folders.extend(of_poetry.iter().filter_map(|package| package.get("from")?.as_str()));
        folders.extend(["src", "."]);
        let mut found = Vec::new();
        for folder in folders.iter().filter_map(|it| resolve(&self.path, it.trim_end_matches('/')))
        {
            let folder = if folder.is_empty() { ".".to_owned() } else { folder };
            if snapshot.root().join(&folder).is_dir() && !found.contains(&folder) {
                found.push(folder);
            }
        }
        found
    }
}

/// The items of a list. Any other value counts as a list of one.
pub fn one_or_many(value: Option<&Value>) -> &[Value] {
    match value {
        Some(Value::Array(items)) => items,
        Some(one) => std::slice::from_ref(one),
        None => &[],
    }
}
