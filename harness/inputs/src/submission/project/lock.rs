//! Turns `uv.lock` into requirements with exact versions and hashes. The lock's URLs are never
//! contacted: the hashes pick the same files from this machine's index.
//!
//! A lock is a graph that covers every system, extra and group. Only what the project's own
//! dependencies reach on Linux is installed, as by `uv sync --locked --no-default-groups`.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use drydock_core::text;
use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};
use serde::Deserialize;

use super::marker::Platforms;
use super::pyproject::{self, Pyproject};
use super::workspace::{self, Source, Workspace};
use crate::submission::refusal::{Code, LoadError, excerpt, refuse};
use crate::submission::requirements::{self, Requirement, canonical_name, is_name};
use crate::submission::runtime;
use crate::submission::snapshot::Snapshot;

pub const FILE: &str = "uv.lock";
/// A lock lists every wheel of every package, so it may well be larger than other text files.
const MAX_BYTES: u64 = 8 << 20;
const MAX_VERSIONS_OF_A_PACKAGE: usize = 50;
const PYPI: &str = "https://pypi.org/simple";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Lock {
    pub requires_python: Option<VersionSpecifiers>,
    /// The systems that it covers, if it does not cover all.
    #[serde(default)]
    supported_markers: Vec<String>,
    #[serde(default)]
    manifest: Manifest,
    #[serde(default, rename = "package")]
    packages: Vec<Package>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    constraints: Vec<Declared>,
    overrides: Vec<Declared>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Package {
    name: String,
    version: Option<Version>,
    source: Origin,
    #[serde(default)]
    dependencies: Vec<Edge>,
    #[serde(default)]
    optional_dependencies: BTreeMap<String, Vec<Edge>>,
    sdist: Option<File>,
    #[serde(default)]
    wheels: Vec<File>,
    #[serde(default)]
    metadata: Metadata,
}

/// A table with one key, such as `registry`, `editable` or `git`, and perhaps details.
type Origin = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Edge {
    name: String,
    /// This and the source are there if the lock has several packages of that name.
    version: Option<Version>,
    source: Option<Origin>,
    #[serde(default)]
    extra: Vec<String>,
    marker: Option<String>,
}

#[derive(Deserialize)]
struct File {
    hash: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Metadata {
    requires_dist: Vec<Declared>,
}

/// A requirement as `pyproject.toml` had it when the lock was made.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Declared {
    name: String,
    extras: Vec<String>,
    specifier: String,
    marker: Option<String>,
}

/// What a lock installs.
pub struct Locked {
    pub requirements: Option<String>,
    /// The packages that were not locked against PyPI.
    pub from_other_indexes: Vec<String>,
}

impl Lock {
    pub fn read(snapshot: &Snapshot) -> Result<Self, LoadError> {
        snapshot.parse_up_to(MAX_BYTES, FILE, Code::InvalidLock, |path| {
            #[derive(Deserialize)]
            struct Format {
                version: u32,
            }
            let Format { version } = text::read_toml(path)?;
            anyhow::ensure!(
                version == 1,
                "{FILE} has the format {version}, and drydock reads 1; run `uv export -o requirements.txt`"
            );
            text::read_toml(path)
        })
    }

    /// Follows the graph from the agent's project. It is refused if it has changed since it was locked.
    pub fn install(&self, workspace: &mut Workspace) -> Result<Locked, LoadError> {
        self.check_covers_linux()?;
        self.check_manifest(&workspace.root)?;
        let mut lines = Vec::new();
        let mut from_other_indexes = Vec::new();
        for ((index, extra), platforms) in self.reach(&workspace.root)? {
            let package = &self.packages[index];
            if let Some(folder) = package.folder() {
                let path = workspace.project_in(folder, &package.name, FILE)?;
                let project = workspace.project(&path)?;
                self.check_project(package, &project, extra, workspace)?;
            } else if let Some(registry) = package.source.get("registry") {
                if extra.is_empty() {
                    lines.push(package.pin(platforms)?);
                    if registry.trim_end_matches('/') != PYPI {
                        from_other_indexes.push(package.name.clone());
                    }
                }
            } else {
                return Err(workspace::remote(FILE, &excerpt(&package.name)));
            }
            requirements::check_count(FILE, lines.len())?;
        }
        Ok(Locked { requirements: requirements::join(lines), from_other_indexes })
    }

    /// The platforms on which each package is needed, by its index and an extra. The empty extra
    /// stands for the package itself.
    fn reach(&self, root: &Pyproject) -> Result<BTreeMap<(usize, &str), Platforms>, LoadError> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (index, package) in self.packages.iter().enumerate() {
            by_name.entry(package.name.as_str()).or_default().push(index);
        }
        if by_name.values().any(|versions| versions.len() > MAX_VERSIONS_OF_A_PACKAGE) {
            refuse!(InvalidLock, "{FILE} has too many versions of one package");
        }
        let is_root = |it: &Package| it.folder() == Some(".") && it.name == root.name();
        let start = self.packages.iter().position(is_root);
        let start = start.ok_or_else(|| stale(&root.path, "the project's name"))?;

        let mut reached = BTreeMap::from([((start, ""), Platforms::all())]);
        let mut pending = BTreeSet::from([(start, "")]);
        let mut markers = BTreeMap::new();
        while let Some(node @ (index, extra)) = pending.pop_first() {
            let package = &self.packages[index];
            let edges = match extra {
                "" => Some(&package.dependencies),
                _ => package.optional_dependencies.get(extra),
            };
            for edge in edges.into_iter().flatten() {
                let marker = edge.marker.as_deref();
                let platforms = reached[&node]
                    & match markers.entry(marker) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(new) => *new.insert(platforms_of(marker, "")?),
                    };
                if platforms.is_empty() {
                    continue;
                }
                let named = by_name.get(edge.name.as_str()).into_iter().flatten();
                let Some(&next) = named.into_iter().find(|it| edge.leads_to(&self.packages[**it]))
                else {
                    refuse!(
                        InvalidLock,
                        "{FILE} lacks the package {}; run `uv lock`",
                        excerpt(&edge.name)
                    );
                };
                for extra in edge.extra.iter().map(String::as_str).chain([""]) {
                    let known = reached.entry((next, extra)).or_default();
                    if *known | platforms != *known {
                        *known = *known | platforms;
                        pending.insert((next, extra));
                    }
                }
            }
        }
        Ok(reached)
    }

    /// Checks that `project` declares for `extra` what it did when it was locked as `package`.
    fn check_project(
        &self,
        package: &Package,
        project: &Pyproject,
        extra: &str,
        workspace: &mut Workspace,
    ) -> Result<(), LoadError> {
        if project.has_dynamic_dependencies() {
            return Ok(());
        }
        let size = |it: &Declared| {
            1 + it.name.len()
                + it.extras.len()
                + it.specifier.len()
                + it.marker.as_ref().map_or(0, String::len)
        };
        workspace.spend(package.metadata.requires_dist.iter().map(size).sum())?;
        let mut dependencies = workspace.dependencies(project, "")?;
        if !extra.is_empty() {
            dependencies.extend(workspace.dependencies(project, extra)?);
        }
        // A lock has no versions for a requirement that a folder meets.
        let in_folders = dependencies.iter().filter(|it| matches!(it.source, Source::Folder(_)));
        let local = BTreeSet::from_iter(in_folders.map(|it| canonical_name(&it.requirement.name)));
        let declared = dependencies.into_iter().map(|it| (it.requirement, it.platforms));
        self.compare(
            &project.path,
            declared.collect(),
            &package.metadata.requires_dist,
            extra,
            &local,
        )
    }

    fn check_covers_linux(&self) -> Result<(), LoadError> {
        let mut is_covered = self.supported_markers.is_empty();
        for marker in &self.supported_markers {
            is_covered |= !platforms_of(Some(marker), "")?.is_empty();
        }
        if !is_covered {
            refuse!(
                InvalidLock,
                "{FILE} is not for Linux; add it to tool.uv.environments, and run `uv lock`"
            );
        }
        Ok(())
    }

    /// Checks that the lock has each of the project's constraints and overrides. It may have more,
    /// from the command line or from another file.
    fn check_manifest(&self, root: &Pyproject) -> Result<(), LoadError> {
        let Manifest { constraints, overrides } = &self.manifest;
        for (key, locked) in
            [("constraint-dependencies", constraints), ("override-dependencies", overrides)]
        {
            let lines = root.tool_strings(&["uv", key]).into_iter();
            let declared = lines.map(|line| workspace::parse(pyproject::FILE, line, ""));
            let declared = declared.collect::<Result<Vec<_>, _>>()?;
            let names =
                BTreeSet::from_iter(declared.iter().map(|(it, _)| canonical_name(&it.name)));
            let locked = locked.iter().filter(|it| names.contains(&it.name));
            self.compare(&root.path, declared, locked, "", &BTreeSet::new())?;
        }
        Ok(())
    }

    /// uv rewrites names, versions and markers, so they are compared by their meaning. The versions of
    /// the `local` packages are not compared.
    fn compare<'a>(
        &self,
        file: &str,
        declared: Vec<(Requirement, Platforms)>,
        locked: impl IntoIterator<Item = &'a Declared>,
        extra: &str,
        local: &BTreeSet<String>,
    ) -> Result<(), LoadError> {
        let covered = Platforms::matching(|minor, _| {
            self.requires_python.as_ref().is_none_or(|it| runtime::allows(it, minor))
        });
        // For each requirement, where the project has it and where the lock does.
        let mut sides = BTreeMap::<_, [Platforms; 2]>::new();
        let mut add = |side: usize, name: &str, extras: &[String], versions: &str, platforms| {
            let name = canonical_name(name);
            let extras = BTreeSet::from_iter(extras.iter().map(|extra| canonical_name(extra)));
            let versions = versions.split(',').filter(|_| !local.contains(&name));
            let versions =
                BTreeSet::from_iter(versions.filter_map(|it| it.parse::<VersionSpecifier>().ok()));
            let known = &mut sides.entry((name, extras, versions)).or_default()[side];
            *known = *known | (platforms & covered);
        };
        for (Requirement { name, extras, versions, .. }, platforms) in &declared {
            add(0, name, extras, versions, *platforms);
        }
        for Declared { name, extras, specifier, marker } in locked {
            add(1, name, extras, specifier, platforms_of(marker.as_deref(), extra)?);
        }
        match sides.iter().find(|(_, [declared, locked])| declared != locked) {
            Some(((name, ..), _)) => Err(stale(file, &excerpt(name))),
            None => Ok(()),
        }
    }
}

impl Package {
    /// Its folder, if it is a project on the author's machine.
    fn folder(&self) -> Option<&str> {
        ["editable", "virtual", "directory"]
            .iter()
            .find_map(|key| self.source.get(*key))
            .map(|it| &**it)
    }

    /// The requirement that installs exactly this package on `platforms`.
    fn pin(&self, platforms: Platforms) -> Result<String, LoadError> {
        let name = excerpt(&self.name);
        let Some(version) = self.version.as_ref().filter(|_| is_name(&self.name)) else {
            refuse!(InvalidLock, "{FILE}: `{name}` is no package with a version; run `uv lock`");
        };
        let hashes = self.wheels.iter().chain(&self.sdist).filter_map(|file| file.hash.as_deref());
        let hashes = hashes.filter(|hash| requirements::is_hash(hash));
        let hashes = String::from_iter(hashes.map(|hash| format!(" --hash={hash}")));
        // Without a hash, this machine's index could supply another package of the same name.
        if hashes.is_empty() {
            refuse!(
                InvalidLock,
                "{FILE} has no SHA-2 hash for {name}; lock against an index that gives hashes, or run \
                 `uv export --no-hashes -o requirements.txt`"
            );
        }
        let pin = Requirement::in_list(FILE, &format!("{}=={version}", self.name))?;
        Ok(Requirement { marker: platforms.marker(), hashes, ..pin }.to_string())
    }
}

impl Edge {
    fn leads_to(&self, package: &Package) -> bool {
        (self.version.is_none() || self.version == package.version)
            && self.source.as_ref().is_none_or(|source| *source == package.source)
    }
}

fn platforms_of(marker: Option<&str>, extra: &str) -> Result<Platforms, LoadError> {
    Platforms::of_marker(marker, extra).ok_or_else(|| {
        let marker = excerpt(marker.unwrap_or_default());
        Code::InvalidLock.because(format!("{FILE}: `{marker}` is not a marker; run `uv lock`"))
    })
}

fn stale(file: &str, what: &str) -> LoadError {
    Code::StaleLock.because(format!("{FILE} and {file} disagree about {what}; run `uv lock`"))
}
