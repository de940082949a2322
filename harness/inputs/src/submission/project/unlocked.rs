//! The requirements of a project that has no `uv.lock`.

use std::collections::BTreeMap;

use toml::Value;

use super::marker::Platforms;
use super::pyproject::{FILE, Pyproject};
use super::workspace::{Dependency, Source, Workspace};
use crate::submission::refusal::{LoadError, refuse};
use crate::submission::requirements::{self, Requirement, canonical_name};

/// The settings of uv that change which packages it chooses. Only a lock records their effect.
const NEED_A_LOCK: [&str; 12] = [
    "constraint-dependencies",
    "override-dependencies",
    "exclude-dependencies",
    "exclude-newer",
    "exclude-newer-package",
    "dependency-metadata",
    "resolution",
    "prerelease",
    "index",
    "index-url",
    "extra-index-url",
    "find-links",
];
const LOCK_IT: &str = "run `uv lock`, and drydock installs what uv chose";

/// What the agent's project, and the projects in its folders that it depends on, need from the index.
pub fn requirements(workspace: &mut Workspace) -> Result<Option<String>, LoadError> {
    let mut lines = Vec::new();
    let mut reached = BTreeMap::<_, Platforms>::new();
    let mut pending = vec![(FILE.to_owned(), String::new(), Platforms::all())];
    while let Some((file, extra, platforms)) = pending.pop() {
        let known = reached.entry((file.clone(), extra.clone())).or_default();
        let needed_on = platforms & !*known;
        *known = *known | platforms;
        if needed_on.is_empty() {
            continue;
        }
        let project = workspace.project(&file)?;
        check_is_declared(&project)?;
        for Dependency { requirement, platforms, source } in
            workspace.dependencies(&project, &extra)?
        {
            let platforms = platforms & needed_on;
            match source {
                _ if platforms.is_empty() => {}
                Source::Index => {
                    lines.push(
                        Requirement { marker: platforms.marker(), ..requirement }.to_string(),
                    );
                }
                Source::OwnIndex => refuse!(
                    UnsafeRequirement,
                    "{file}: {} comes from an index that the project names, which drydock does not \
                     contact; {LOCK_IT} if this machine's index has the same files",
                    requirement.name
                ),
                Source::Folder(path) => {
                    let extras = requirement.extras.iter().map(|extra| canonical_name(extra));
                    pending.extend(
                        extras.chain([String::new()]).map(|it| (path.clone(), it, platforms)),
                    );
                }
            }
        }
        requirements::check_count(FILE, lines.len() + pending.len())?;
    }
    if !lines.is_empty() {
        check_uv_settings(workspace)?;
    }
    Ok(requirements::join(lines))
}

/// Refuses a project whose dependencies are anywhere else than in `[project]`.
fn check_is_declared(project: &Pyproject) -> Result<(), LoadError> {
    let file = &project.path;
    let is_listed = project.project.as_ref().is_some_and(|it| it.dependencies.is_some());
    let of_poetry = project.tool(&["poetry", "dependencies"]).and_then(Value::as_table);
    if !is_listed && of_poetry.is_some_and(|table| table.keys().any(|name| name != "python")) {
        refuse!(
            InvalidProject,
            "{file}: drydock does not read [tool.poetry.dependencies]; list them in [project], or run \
             `poetry export -o requirements.txt`"
        );
    } else if project.has_dynamic_dependencies() {
        refuse!(
            InvalidProject,
            "{file}: the dependencies are dynamic, and drydock runs no build backend to learn them; \
             {LOCK_IT}, or list them in requirements.txt"
        );
    } else if project.project.is_none() && project.tool(&["uv", "workspace"]).is_some() {
        refuse!(InvalidProject, "{file} has no [project]; add one that depends on the members");
    }
    Ok(())
}

fn check_uv_settings(workspace: &Workspace) -> Result<(), LoadError> {
    if let Some(key) = NEED_A_LOCK.iter().find(|key| workspace.root.tool(&["uv", key]).is_some()) {
        refuse!(InvalidProject, "{FILE}: tool.uv.{key} has no effect without a lock; {LOCK_IT}");
    } else if workspace.snapshot.has("uv.toml") {
        refuse!(InvalidProject, "uv.toml has no effect without a lock; {LOCK_IT}");
    }
    Ok(())
}
