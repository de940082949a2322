//! The places that tasks can come from, and how users name them.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_core::host;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::hub;
use crate::git;

/// The registry that is used if none is named.
pub const HARBOR_REGISTRY_URL: &str =
    "https://raw.githubusercontent.com/laude-institute/harbor/main/registry.json";
const REGISTRY_FILE: &str = "registry.json";

/// A place that has tasks. In a file it is a path, or a table with the keys of [`SourceSpec`].
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// A task's folder, a folder of tasks, a `dataset.toml`, or a git URL with an optional `@REF`.
    Path(PathBuf),
    /// A dataset that a registry lists.
    Dataset {
        /// `NAME` or `NAME@VERSION`.
        name: String,
        /// The registry.
        registry: Registry,
    },
    /// A task in a repository, or a folder of tasks there. Only their own files are fetched.
    Repository {
        /// The repository.
        url: String,
        /// A branch, a tag or a commit.
        reference: String,
        /// The folder, relative to the repository's root.
        path: String,
    },
}

/// Where a `registry.json` is.
#[derive(Clone, Debug, PartialEq)]
pub enum Registry {
    /// On an HTTP server.
    Url(String),
    /// On this machine: the file, or the folder that holds it.
    Path(PathBuf),
    /// In a repository. Its tasks are there too, unless it says otherwise.
    Repository {
        /// The repository.
        url: String,
        /// A branch, a tag or a commit.
        reference: String,
        /// The file, relative to the repository's root.
        path: String,
    },
}

/// A source in the words of the command's flags, which are also Harbor's.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceSpec {
    /// A path on this machine or, with `repo`, in that repository.
    pub path: Option<PathBuf>,
    /// `NAME` or `NAME@VERSION`.
    pub dataset: Option<String>,
    /// The address of the dataset's registry.
    pub registry_url: Option<String>,
    /// The dataset's registry, on this machine or, with `repo`, in that repository.
    pub registry_path: Option<PathBuf>,
    /// `ORG/NAME` on GitHub or a URL, with an optional `@REF` or `/tree/REF/FOLDER`.
    pub repo: Option<String>,
}

impl TryFrom<SourceSpec> for Source {
    type Error = anyhow::Error;

    fn try_from(spec: SourceSpec) -> Result<Self> {
        let SourceSpec { path, dataset, registry_url, registry_path, repo } = spec;
        registry_url.iter().chain(&repo).for_each(|url| git::note_login(url));
        let repo = repo.as_deref().map(Repo::parse).transpose()?;
        let Some(name) = dataset else {
            let has_registry = registry_url.is_some() || registry_path.is_some();
            ensure!(!has_registry, "a registry needs the name of a dataset in it");
            let Some(Repo { url, reference, folder }) = repo else {
                return path.map(Self::Path).context("name a path, a dataset or a repo");
            };
            let is_named_twice = path.is_some() && folder.is_some();
            ensure!(!is_named_twice, "the repo's URL names a folder already, so give no path");
            let path = path.or(folder.map(PathBuf::from)).unwrap_or("tasks".into());
            return Ok(Self::Repository { url, reference, path: git::inner_path(&path)? });
        };
        ensure!(path.is_none(), "name a dataset or a path, and not both");
        let registry = match (repo, registry_url, registry_path) {
            (Some(Repo { url, reference, .. }), None, path) => {
                let mut path = path.unwrap_or_default();
                if path.extension().is_none_or(|extension| extension != "json") {
                    path.push(REGISTRY_FILE);
                }
                Registry::Repository { url, reference, path: git::inner_path(&path)? }
            }
            (None, url, None) => Registry::Url(url.unwrap_or(HARBOR_REGISTRY_URL.to_owned())),
            (None, None, Some(path)) => Registry::Path(path),
            (_, Some(_), _) => bail!("a registry's URL cannot be given with its path or a repo"),
        };
        Ok(Self::Dataset { name, registry })
    }
}

impl Source {
    /// The task at `path` in the repository `url`, at `commit` or else at its default branch.
    pub fn git_task(url: &str, commit: Option<&str>, path: &Path) -> Result<Self> {
        Ok(Self::Repository {
            url: git::repository_url(url)?,
            reference: commit.unwrap_or("HEAD").to_owned(),
            path: git::inner_path(path)?,
        })
    }

    /// The error for a task on Harbor's hub, named as `ORG/NAME[@REF]`. It says how to run the task.
    pub fn hub_task_refusal(package: &str) -> anyhow::Error {
        if hub::is_package(package) {
            return hub::refusal(package);
        }
        anyhow!("a task on Harbor's hub is named ORG/NAME; to pick a task by its name, use -i")
    }

    /// Takes its relative paths on this machine to start at `folder`.
    pub fn make_relative_to(&mut self, folder: &Path) {
        if let Self::Path(path) | Self::Dataset { registry: Registry::Path(path), .. } = self
            && !path.to_str().is_some_and(git::is_url)
        {
            *path = folder.join(&*path);
        }
    }
}

impl Registry {
    /// The file that [`Registry::Path`] stands for.
    pub(super) fn file_at(path: &Path) -> PathBuf {
        if path.is_dir() { path.join(REGISTRY_FILE) } else { path.to_owned() }
    }
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SourceVisitor)
    }
}

struct SourceVisitor;

impl<'de> Visitor<'de> for SourceVisitor {
    type Value = Source;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a path, or a table such as { dataset = \"NAME@VERSION\" }")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<Source, E> {
        Ok(Source::Path(path.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Source, A::Error> {
        let spec = SourceSpec::deserialize(MapAccessDeserializer::new(table))?;
        spec.try_into().map_err(de::Error::custom)
    }
}

/// What `--repo` names.
#[derive(Debug, PartialEq)]
struct Repo {
    url: String,
    reference: String,
    folder: Option<String>,
}

impl Repo {
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let shown = host::hosts_only(text);
        let is_path = text.starts_with(['.', '/', '~']);
        ensure!(!is_path, "the repo {shown} is a local path; name it as PATH, or as a file:// URL");
        let first = text.split('/').next().unwrap_or_default();
        let is_on_github = !git::is_url(text) && !first.contains(['.', ':']);
        let full = match text {
            _ if git::is_url(text) || text.contains("://") => text.to_owned(),
            _ if is_on_github => format!("https://github.com/{text}"),
            _ => format!("https://{text}"),
        };
        let not_a_repo = || format!("the repo {shown} is neither ORG/NAME nor a git URL");
        let (url, reference) = git::split_reference(&full).with_context(not_a_repo)?;
        let mut url = url.trim_end_matches('/');
        let (mut reference, mut folder) = (reference, None);

        // A page on GitHub or Hugging Face has `/tree/REF/FOLDER`, and one on GitLab `/-/tree/…`.
        if let Some((repository, page)) =
            url.split_once("/tree/").filter(|_| url.starts_with("http"))
        {
            ensure!(reference == "HEAD", "the repo {shown} has both /tree/REF and @REF; keep one");
            url = repository.trim_end_matches("/-");
            (reference, folder) = page.split_once('/').map_or((page, None), |(a, b)| (a, Some(b)));
        }
        let mut url = url.to_owned();
        if is_on_github {
            ensure!(url.split('/').skip(3).filter(|it| !it.is_empty()).count() == 2, not_a_repo());
            url = format!("{}.git", url.trim_end_matches(".git"));
        }
        Ok(Self { url, reference: reference.to_owned(), folder: folder.map(str::to_owned) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_repo_is_spelled_in_any_of_harbors_ways() {
        for (text, url, reference, folder) in [
            ("org/name", "https://github.com/org/name.git", "HEAD", None),
            (" org/name.git@v1.0 ", "https://github.com/org/name.git", "v1.0", None),
            ("host.example/org/name@fix/x", "https://host.example/org/name", "fix/x", None),
            ("git@host.example:org/name.git@v1", "git@host.example:org/name.git", "v1", None),
            ("https://h.example/o/n/tree/main/a/b/", "https://h.example/o/n", "main", Some("a/b")),
            ("https://h.example/g/o/n/-/tree/v2", "https://h.example/g/o/n", "v2", None),
            ("https://h.example/datasets/o/n", "https://h.example/datasets/o/n", "HEAD", None),
            ("file:///srv/tree/tasks", "file:///srv/tree/tasks", "HEAD", None),
        ] {
            let (url, reference) = (url.to_owned(), reference.to_owned());
            let folder = folder.map(str::to_owned);
            assert_eq!(Repo::parse(text).unwrap(), Repo { url, reference, folder });
        }
        for text in ["", "name", "a/b/c", "./a/b", "ftp://h/a/b", "https://h/o/n/tree/a@b"] {
            assert!(Repo::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_dataset_alone_is_in_harbors_registry() {
        let spec = SourceSpec { dataset: Some("a@1".into()), ..SourceSpec::default() };
        let registry = Registry::Url(HARBOR_REGISTRY_URL.into());
        assert_eq!(
            Source::try_from(spec).unwrap(),
            Source::Dataset { name: "a@1".into(), registry }
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_repo_is_never_an_option_or_a_program(text in "(https://|ext::|-|/tree/|[a.:@/#é]){0,8}") {
            if let Ok(Repo { url, .. }) = Repo::parse(&text) {
                prop_assert!(!url.starts_with('-') && !url.starts_with("ext::"), "{}", url);
            }
        }
    }
}
