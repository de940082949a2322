//! `registry.json`: a list of datasets, each with a version and the places of its tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_core::{host, text};
use pep440_rs::Version;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::candidate::{Candidate, GitFolder, Place};
use super::source::{HARBOR_REGISTRY_URL, Registry};
use super::{download, hub};
use crate::cache::FetchOptions;
use crate::git::{self, Repository};

#[derive(Deserialize)]
#[serde(expecting = "a dataset with a name, a version and tasks")]
struct Dataset {
    name: String,
    version: String,
    tasks: Vec<ListedTask>,
    #[serde(default)]
    metrics: Vec<Metric>,
}

#[derive(Deserialize)]
#[serde(expecting = "a task with a name and a path")]
struct ListedTask {
    name: Option<String>,
    git_url: Option<String>,
    git_commit_id: Option<String>,
    path: PathBuf,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Metric {
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// Where a registry was read from, which decides what its entries mean.
enum Home {
    File(PathBuf),
    Server { url: String },
    Repository { url: String, commit: String },
}

/// The tasks of the dataset `wanted`, which is `NAME` or `NAME@VERSION`, in the registry's order.
pub fn list(wanted: &str, registry: &Registry, options: &FetchOptions) -> Result<Vec<Candidate>> {
    let is_package = hub::is_package(wanted);
    if is_package && matches!(registry, Registry::Url(url) if url == HARBOR_REGISTRY_URL) {
        return Err(hub::refusal(wanted));
    }
    let (text, home) = read(registry, options)?;
    let datasets = parse(&text).with_context(|| home.shown())?;
    let dataset = match choose(&datasets, wanted) {
        Err(_) if is_package => return Err(hub::refusal(wanted)),
        chosen => chosen.with_context(|| home.shown())?,
    };
    let label = format!("{}@{}", dataset.name, dataset.version);
    ensure!(!dataset.tasks.is_empty(), "{}: the dataset {label} has no tasks", home.shown());
    let metrics = dataset.metrics.iter().filter_map(|metric| metric.kind.as_deref());
    let others: Vec<_> = metrics.filter(|kind| *kind != "mean").collect();
    if !others.is_empty() {
        let unused = format!("{label} has metrics that are not computed: {}", others.join(", "));
        options.events.warn(format!("{unused}; the score is the mean reward"));
    }

    // A misspelt `git_commit_id` would leave a task unpinned.
    let unknown = BTreeSet::from_iter(dataset.tasks.iter().flat_map(|task| task.unknown.keys()));
    if !unknown.is_empty() {
        let keys = text::some_of(&Vec::from_iter(unknown.iter().map(|key| format!("{key:?}"))), 10);
        options.events.warn(format!(
            "{}: tasks of {label} have keys with no effect: {keys}; the keys are name, git_url, \
             git_commit_id and path",
            home.shown()
        ));
    }

    let candidate = |task: &ListedTask| {
        let context = || format!("{}: the task {:?} of {label}", home.shown(), task.path);
        home.candidate(task, &label).with_context(context)
    };
    let mut tasks = dataset.tasks.iter().map(candidate).collect::<Result<Vec<_>>>()?;
    rename_namesakes(&mut tasks, &dataset.tasks);
    Ok(tasks)
}

fn read(registry: &Registry, options: &FetchOptions) -> Result<(String, Home)> {
    match registry {
        Registry::Path(path) => {
            let file = Registry::file_at(path);
            Ok((text::read(&file)?, Home::File(file)))
        }
        Registry::Url(url) => {
            git::note_login(url);
            let text = download::registry(url, options, |text| parse(text).map(drop))?;
            Ok((text, Home::Server { url: url.clone() }))
        }
        Registry::Repository { url, reference, path } => {
            let repository = Repository::new(url, options)?;
            let commit = repository.resolve(reference)?;
            let text = text::read(&repository.file(&commit, path)?)?;
            Ok((text, Home::Repository { url: url.clone(), commit }))
        }
    }
}

fn parse(text: &str) -> Result<Vec<Dataset>> {
    ensure!(text.trim_start().starts_with('['), "it is not a JSON list of datasets");
    Ok(serde_json::from_str(text)?)
}

fn choose<'a>(datasets: &'a [Dataset], wanted: &str) -> Result<&'a Dataset> {
    let (name, version) = wanted.split_once('@').unwrap_or((wanted, ""));
    let named: Vec<_> = datasets.iter().filter(|dataset| dataset.name == name).collect();
    if named.is_empty() {
        let mut names: Vec<_> = datasets.iter().map(|dataset| &*dataset.name).collect();
        if let Some(meant) = text::closest(name, names.iter().copied()) {
            bail!("there is no dataset {name:?}; did you mean `{meant}`?");
        }
        names.sort_unstable();
        names.dedup();
        let known = if names.is_empty() { "none".to_owned() } else { text::some_of(&names, 30) };
        bail!("there is no dataset {name:?}; it has {known}");
    }
    let chosen = match version {
        "" => named.iter().max_by_key(|dataset| rank(&dataset.version)),
        _ => named.iter().rfind(|dataset| dataset.version == version),
    };
    chosen.copied().ok_or_else(|| {
        let versions: Vec<_> = named.iter().map(|dataset| &*dataset.version).collect();
        anyhow!("{name} has no version {version:?}; it has {}", versions.join(", "))
    })
}

/// The version that ranks highest is the default: `head`, or else the highest number as Python
/// orders versions, or else the last in the alphabet.
fn rank(version: &str) -> (bool, Option<Version>, &str) {
    (version == "head", version.parse().ok(), version)
}

/// A task is named after its folder. Where folders share a name, the registry's names are used.
fn rename_namesakes(tasks: &mut [Candidate], listed: &[ListedTask]) {
    let mut first_path = BTreeMap::new();
    let mut is_shared = BTreeMap::new();
    for (task, ListedTask { git_url, path, .. }) in tasks.iter().zip(listed) {
        let first = *first_path.entry(task.name.clone()).or_insert((git_url, path));
        *is_shared.entry(task.name.clone()).or_insert(false) |= first != (git_url, path);
    }
    for (task, listed) in tasks.iter_mut().zip(listed) {
        // The name becomes part of the name of a trial's folder.
        let name = listed.name.as_ref().map(|name| name.replace(['/', '\0'], "-"));
        let name = name.filter(|name| !name.is_empty() && !name.starts_with('.'));
        if let Some(name) = name.filter(|_| is_shared[&task.name]) {
            task.name = name;
        }
    }
}

impl Home {
    fn shown(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Server { url } => format!("the registry {}", host::hosts_only(url)),
            Self::Repository { url, .. } => format!("the registry in {}", host::hosts_only(url)),
        }
    }

    /// Someone else's registry must not make tasks, and so an agent's input, of this machine's files.
    fn may_name_local_files(&self) -> bool {
        match self {
            Self::File(_) => true,
            Self::Server { url } | Self::Repository { url, .. } => download::is_local(url),
        }
    }

    fn candidate(&self, task: &ListedTask, dataset: &str) -> Result<Candidate> {
        let refusal = "a registry from another machine cannot name this machine's files";
        let (url, default_reference) = match (&task.git_url, self) {
            (None, Self::Repository { url, commit }) => (url.clone(), &**commit),
            (Some(own), Self::Repository { url, commit }) if own == url => (url.clone(), &**commit),
            (Some(url), _) => {
                let url = git::repository_url(url)?;
                let is_local = url.starts_with("file:") || download::is_local(&url);
                ensure!(!is_local || self.may_name_local_files(), refusal);
                (url, "HEAD")
            }
            (None, _) => {
                ensure!(self.may_name_local_files(), refusal);
                return self.local_candidate(&task.path);
            }
        };
        let reference = task.git_commit_id.as_deref().filter(|commit| !commit.is_empty());
        Ok(Candidate::in_git(GitFolder {
            url,
            reference: reference.unwrap_or(default_reference).to_owned(),
            path: git::inner_path(&task.path)?,
            dataset: Some(dataset.to_owned()),
        }))
    }

    /// As in Harbor, the path starts at the current folder. If nothing is there, it starts at the
    /// registry's folder.
    fn local_candidate(&self, path: &Path) -> Result<Candidate> {
        let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
        let mut path = in_home.map_or(path.to_owned(), |(rest, home)| home.join(rest));
        if let Self::File(registry) = self
            && !path.exists()
        {
            path = registry.with_file_name("").join(path);
        }
        let mut candidate = Candidate::local(path.clone(), None)?;
        if !path.is_dir() {
            candidate.place = Place::Missing(format!("there is no folder {}", path.display()));
        }
        Ok(candidate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_version_is_head_then_the_highest_number_then_the_last_word() {
        for (versions, expected) in [
            (&["2.0", "head", "zeta"][..], "head"),
            (&["1.9", "1.10", "parity"], "1.10"),
            (&["2.0", "2.0rc1", "v1.5"], "2.0"),
            (&["v3", "2.0"], "v3"),
            (&["lite", "verified", "full"], "verified"),
        ] {
            assert_eq!(versions.iter().max_by_key(|it| rank(it)), Some(&expected));
        }
    }

    #[test]
    fn a_registry_from_elsewhere_cannot_name_this_machines_files() {
        let url = "https://registry.example/registry.json".to_owned();
        let in_repository = Home::Repository { url: url.clone(), commit: "c".into() };
        let on_server = Home::Server { url };
        for (home, git_url) in [
            (&on_server, None),
            (&on_server, Some("/")),
            (&on_server, Some("git+file:///")),
            (&on_server, Some("git://127.0.0.1/private")),
            (&in_repository, Some("file:///")),
        ] {
            let git_url = git_url.map(str::to_owned);
            let task = ListedTask {
                name: None,
                git_url,
                git_commit_id: None,
                path: "t".into(),
                unknown: BTreeMap::new(),
            };
            let error = home.candidate(&task, "d@1").err().unwrap().to_string();
            assert!(error.contains("cannot name this machine's files"), "{error}");
        }
    }
}
