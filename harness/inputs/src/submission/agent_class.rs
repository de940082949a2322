//! Finds the class that a Python submission starts, by reading its source.

use std::collections::BTreeSet;

use drydock_core::text;

use super::project::{self, Project};
use super::python::{Class, DEFAULT_FILE, Module};
use super::refusal::{Code, LoadError, excerpt, refuse};
use super::snapshot::Snapshot;

const HOW_TO_NAME: &str =
    "name it in pyproject.toml, as `agent = \"package.module:Class\"` under [tool.drydock]";

/// The class as `module:Class`, and its module. `chosen` is the one that the user named, if any.
pub fn find(
    snapshot: &Snapshot,
    project: &Project,
    chosen: Option<Class>,
) -> Result<(String, Module), LoadError> {
    let malformed = |error| Code::InvalidProject.because(format!("{}: {error}", project::FILE));
    let named = project.named_class()?.map(Class::parse).transpose().map_err(malformed)?;
    let (class, file) = match chosen.or(named) {
        Some(class) => match file_of(snapshot, project, class) {
            Some(file) => (class, file),
            None => refuse!(
                MissingEntrypoint,
                "there is no {} at the top level or in src",
                excerpt(&class.files()[0])
            ),
        },
        None if snapshot.has(DEFAULT_FILE) => (Class::DEFAULT, DEFAULT_FILE.to_owned()),
        None => return search(snapshot, project),
    };
    let module = Module::read(snapshot, file)?;
    let name = class.name;
    if !module.may_define(name) {
        let near = module.classes().find(|it| it.to_lowercase().contains(&name.to_lowercase()));
        let hint = near.map(|near| format!("; add the line `{name} = {near}`")).unwrap_or_default();
        refuse!(MissingAgentClass, "{} has no class {name}{hint}", module.file);
    }
    Ok((class.to_string(), module))
}

/// The file that Python would import the module of `class` from.
fn file_of(snapshot: &Snapshot, project: &Project, class: Class) -> Option<String> {
    let in_folders = project.folders.iter().map(|folder| format!("{folder}/"));
    // Python prefers a package to a module of the same name.
    [String::new()].into_iter().chain(in_folders).find_map(|prefix| {
        class.files().iter().map(|file| format!("{prefix}{file}")).rfind(|file| snapshot.has(file))
    })
}

/// Looks for `Agent` in the `agent` module and the `__init__.py` of the project's package. A module
/// that has the class comes before one that only imports the name, perhaps from a framework.
fn search(snapshot: &Snapshot, project: &Project) -> Result<(String, Module), LoadError> {
    let name = Class::DEFAULT.name;
    let mut found = Vec::new();
    let mut searched = Vec::new();
    for package in packages(snapshot, project)? {
        let mut candidates = Vec::new();
        for module in [format!("{package}.agent"), package] {
            let class = Class { module: &module, name };
            if let Some(file) = file_of(snapshot, project, class) {
                searched.push(file.clone());
                candidates.push((class.to_string(), Module::read(snapshot, file)?));
            }
        }
        candidates.retain(|(_, module)| module.may_define(name));
        found
            .extend(candidates.into_iter().min_by_key(|(_, it)| it.classes().all(|it| it != name)));
    }
    if found.len() > 1 {
        let files = text::some_of(&Vec::from_iter(found.iter().map(|(_, it)| &it.file)), 3);
        refuse!(MissingAgentClass, "each of {files} may have the agent; {HOW_TO_NAME}");
    } else if searched.is_empty() {
        refuse!(
            MissingEntrypoint,
            "there is no {DEFAULT_FILE} at the top level, and the project has no package; put the class {name} in one, or {HOW_TO_NAME}"
        );
    }
    found.pop().ok_or_else(|| {
        let files = text::some_of(&searched, 3);
        Code::MissingAgentClass
            .because(format!("there is no class {name} in {files}; add it, or {HOW_TO_NAME}"))
    })
}

/// The package that is named after the project. If there is none, all those that it has.
fn packages(snapshot: &Snapshot, project: &Project) -> Result<BTreeSet<String>, LoadError> {
    let mut all = BTreeSet::new();
    for folder in project.root.import_folders(snapshot) {
        for entry in fs_err::read_dir(snapshot.root().join(&folder))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type()?.is_dir() && !["src", "test", "tests"].contains(&&*name) {
                all.insert(name);
            } else if let Some(module) = name.strip_suffix(".py").filter(|it| *it != "setup") {
                all.insert(module.to_owned());
            }
        }
    }
    all.extend(
        project
            .root
            .tool_strings(&["uv", "build-backend", "module-name"])
            .into_iter()
            .map(str::to_owned),
    );
    all.retain(|name| Class::parse(&format!("{name}:Agent")).is_ok());
    let own = project.root.name().replace('-', "_");
    Ok(if all.contains(&own) { [own].into() } else { all })
}
