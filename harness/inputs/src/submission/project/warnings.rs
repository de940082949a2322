//! Names the parts of a project that drydock accepts and does not use.

use std::path::Path;

use drydock_core::text;

use super::pyproject::{self, Pyproject};
use super::{Project, lock};
use crate::submission::snapshot::Snapshot;
use crate::submission::{Reason, requirements};

/// Other tools' locks, each with the command that writes its versions to `requirements.txt`.
const OTHER_LOCKS: [(&str, &str); 4] = [
    ("poetry.lock", "poetry export -o requirements.txt"),
    ("pdm.lock", "pdm export --prod -o requirements.txt"),
    ("Pipfile.lock", "pipenv requirements > requirements.txt"),
    ("pylock.toml", "uv pip compile pyproject.toml -o requirements.txt"),
];
/// Files in which a project without `[project]` may list its dependencies.
const OTHER_LISTS: [&str; 5] = ["setup.py", "Pipfile", "environment.yml", "pixi.toml", lock::FILE];
/// Build backends whose purpose is to compile code.
const COMPILERS: [&str; 3] = ["maturin", "mesonpy", "scikit_build_core"];

/// For a project whose packages come from `requirements.txt`, which are these `listed` ones.
pub fn beside_requirements(snapshot: &Snapshot, root: &Pyproject, listed: &str) -> Option<String> {
    let declared = root.project.iter().flat_map(|it| it.dependencies.iter().flatten());
    let listed = Vec::from_iter(listed.lines().map(requirements::name_in));
    let missing =
        declared.map(|line| requirements::name_in(line)).filter(|it| !listed.contains(it));
    let missing = Vec::from_iter(missing);
    let unused = match (missing.is_empty(), snapshot.has(lock::FILE)) {
        (true, false) => return None,
        (true, true) => format!("{} is not used", lock::FILE),
        (false, _) => format!("it lacks {} of {}", text::some_of(&missing, 5), pyproject::FILE),
    };
    Some(format!(
        "the packages come from requirements.txt, and {unused}; delete requirements.txt to use the project's own"
    ))
}

/// For a project that has neither `requirements.txt` nor a lock that drydock reads.
pub fn without_lock(snapshot: &Snapshot, root: &Pyproject) -> Vec<String> {
    let mut warnings = Vec::new();
    for (file, command) in OTHER_LOCKS.iter().filter(|(file, _)| snapshot.has(file)) {
        warnings.push(format!("{file} is not read; to install its versions, run `{command}`"));
    }
    for file in OTHER_LISTS.iter().filter(|file| root.project.is_none() && snapshot.has(file)) {
        warnings.push(format!(
            "{file} is not read; list the packages in requirements.txt, or under [project] in {}",
            pyproject::FILE
        ));
    }
    let is_ignored = |file| {
        snapshot.left_out.iter().find(|it| it.reason == Reason::GitIgnored && it.covers(file))
    };
    if let Some(left_out) = is_ignored(lock::FILE) {
        warnings.push(format!("the locked versions are not used: {}", left_out.explanation()));
    }
    warnings
}

/// What is lost because the build backend of `project` does not run.
pub fn without_build(project: &Pyproject) -> Vec<String> {
    let Pyproject { path, build_system, .. } = project;
    let mut warnings = Vec::new();
    let backend = build_system.build_backend.as_deref().unwrap_or_default();
    let has_steps =
        [["setuptools", "ext-modules"], ["setuptools", "cmdclass"], ["poetry", "build"]];
    if COMPILERS.iter().any(|compiler| backend.starts_with(compiler))
        || has_steps.iter().any(|keys| project.tool(keys).is_some())
        || project.tool(&["hatch", "build", "hooks"]).is_some()
    {
        warnings.push(format!(
            "{path}: the project runs from its source, so nothing is compiled or generated; publish \
             such parts as a package, and depend on that"
        ));
    }
    if project.project.as_ref().is_some_and(|it| it.version.is_none()) {
        warnings.push(format!("{path} states no version, so importlib.metadata reports 0"));
    }
    warnings
}

impl Project {
    /// For an agent's `folder` that is only a part of a project, which is then not read.
    pub fn warning_about_parent(folder: &Path) -> Option<String> {
        if [requirements::FILE, lock::FILE].iter().any(|file| folder.join(file).exists()) {
            return None;
        }
        let folder = folder.canonicalize().ok()?;
        let parent = folder.ancestors().skip(1).find(|it| it.join(pyproject::FILE).is_file())?;
        let above: Pyproject = text::read_toml(&parent.join(pyproject::FILE)).ok()?;
        let is_part = match folder.join(pyproject::FILE).exists() {
            true => above.tool(&["uv", "workspace"]).is_some(),
            false => folder.starts_with(parent.join("src")) || folder.join("__init__.py").exists(),
        };
        is_part.then(|| {
            format!(
                "it is inside the project {}, whose dependencies and lock are not used; name that folder to use them",
                parent.display()
            )
        })
    }
}
