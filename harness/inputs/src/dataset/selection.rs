//! Turns sources and a filter into task folders on this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use drydock_core::{TaskOrigin, digest, secret, text};

use super::candidate::{Candidate, GitFolder, Place};
use super::filter::Filter;
use super::source::Source;
use super::{folder, manifest, registry};
use crate::cache::FetchOptions;
use crate::git::Repository;

/// The tasks that a user asks for.
#[derive(Clone, Default)]
pub struct TaskSelection {
    /// Where they are.
    pub sources: Vec<Source>,
    /// More places, each with a filter of its own.
    pub filtered_sources: Vec<(Source, Filter)>,
    /// Which of all those tasks to use.
    pub filter: Filter,
}

/// A task that a selection names.
#[derive(Clone)]
pub struct FoundTask {
    /// Its name.
    pub name: String,
    /// Its folder, or why it has none on this machine.
    pub folder: Result<PathBuf, String>,
    /// The commit that it came from, if it came from git.
    pub origin: Option<TaskOrigin>,
}

impl TaskSelection {
    /// Every task at `path`, which is anything that [`Source::Path`] can be.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self::of(vec![Source::Path(path.into())])
    }

    /// Every task of these sources.
    pub fn of(sources: Vec<Source>) -> Self {
        Self { sources, ..Self::default() }
    }

    /// Whether it names no place.
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.filtered_sources.is_empty()
    }

    /// Lists the tasks, sorted by name, and fetches those that are not cached. This may block for
    /// minutes.
    pub fn find(&self, options: &FetchOptions) -> Result<Vec<FoundTask>> {
        fetch(self.pick(options)?, options)
    }

    /// The folder of the only task that is selected.
    pub fn find_one(&self, options: &FetchOptions) -> Result<PathBuf> {
        let picked = self.pick(options)?;
        let count = text::count(picked.len(), "task");
        let is_single = picked.len() == 1;
        ensure!(is_single, "there are {count} there; name one's folder, or pick it with -i NAME");
        let FoundTask { name, folder, .. } = fetch(picked, options)?.remove(0);
        folder.map_err(|reason| anyhow!("{name}: {reason}"))
    }

    fn pick(&self, options: &FetchOptions) -> Result<Vec<Candidate>> {
        ensure!(!self.is_empty(), "no tasks are named");
        let mut listed = Vec::new();
        for source in &self.sources {
            listed.extend(list(source, options)?);
        }
        for (source, filter) in &self.filtered_sources {
            let mut tasks = list(source, options)?;
            filter.apply(&mut tasks)?;
            listed.extend(tasks);
        }
        if self.sources.len() + self.filtered_sources.len() > 1 {
            listed.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let mut tasks = without_repeats(listed);
        self.filter.apply(&mut tasks)?;
        tasks.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some([first, second]) = tasks.windows(2).find(|pair| pair[0].name == pair[1].name) {
            bail!("two tasks are named {:?}: {} and {}", first.name, first.place, second.place);
        }
        Ok(tasks)
    }
}

fn list(source: &Source, options: &FetchOptions) -> Result<Vec<Candidate>> {
    match source {
        Source::Path(path) => folder::list(path, options),
        Source::Dataset { name, registry } => registry::list(name, registry, options),
        Source::Repository { url, reference, path } => {
            let repository = Repository::new(url, options)?;
            let commit = repository.resolve(reference)?;
            let candidate = |path| {
                let reference = commit.clone();
                Candidate::in_git(GitFolder { url: url.clone(), reference, path, dataset: None })
            };
            Ok(repository.tasks_at(&commit, path)?.into_iter().map(candidate).collect())
        }
    }
}

fn without_repeats(listed: Vec<Candidate>) -> Vec<Candidate> {
    let mut kept = Vec::<Candidate>::new();
    let mut indices = BTreeMap::<_, Vec<usize>>::new();
    for task in listed {
        let namesakes = indices.entry(task.name.clone()).or_default();
        if !namesakes.iter().any(|index| kept[*index].place.is_same(&task.place)) {
            namesakes.push(kept.len());
            kept.push(task);
        }
    }
    kept
}

fn fetch(tasks: Vec<Candidate>, options: &FetchOptions) -> Result<Vec<FoundTask>> {
    let mut found = Vec::new();
    let mut changed = Vec::new();
    let mut in_git = BTreeMap::<_, Vec<_>>::new();
    for Candidate { name, place, .. } in tasks {
        match place {
            Place::Folder { path, origin, digest } => {
                let is_actual =
                    |listed| manifest::package_digest(&path).is_ok_and(|it| it == listed);
                if !digest.is_none_or(is_actual) {
                    changed.push(name.clone());
                }
                found.push(FoundTask { name, folder: Ok(path), origin });
            }
            Place::Git(GitFolder { url, reference, path, dataset }) => {
                in_git.entry((url, reference)).or_default().push((name, path, dataset));
            }
            Place::Missing(why) => found.push(FoundTask { name, folder: Err(why), origin: None }),
        }
    }
    if !changed.is_empty() {
        let warning = "these tasks' files differ from those that the dataset's digests pin";
        options.events.warn(format!("{warning}: {}", text::some_of(&changed, 10)));
    }
    for ((url, reference), tasks) in in_git {
        let repository = Repository::new(&url, options)?;
        let commit = repository.resolve(&reference)?;
        let paths: Vec<_> = tasks.iter().map(|(_, path, _)| path.as_str()).collect();
        let folders = repository.folders(&commit, &paths)?;
        for ((name, path, dataset), folder) in tasks.into_iter().zip(folders) {
            let git_url = secret::without_login(&url);
            let origin = TaskOrigin { git_url, git_commit_id: commit.clone(), path, dataset };
            found.push(FoundTask { name, folder, origin: Some(origin) });
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

impl FoundTask {
    /// The task in `folder`.
    pub fn local(folder: &Path) -> Result<Self> {
        Ok(Self { name: folder::name_of(folder)?, folder: Ok(folder.to_owned()), origin: None })
    }

    /// Fetches the tasks of a stored job again, where their folders are gone from the cache.
    /// `hashes` has the hash that each task had.
    pub fn restore(tasks: &mut [Self], hashes: &[&str], options: &FetchOptions) -> Result<()> {
        let mut gone = BTreeMap::<_, Vec<_>>::new();
        for (Self { folder, origin, .. }, hash) in tasks.iter_mut().zip(hashes) {
            if let Some(TaskOrigin { git_url, git_commit_id, path, .. }) = &*origin
                && !folder.as_ref().is_ok_and(|folder| folder.is_dir())
            {
                let path = crate::git::inner_path(Path::new(path))?;
                gone.entry((git_url, git_commit_id)).or_default().push((path, folder, *hash));
            }
        }
        for ((url, commit), tasks) in gone {
            let repository = Repository::new(url, options)?;
            let commit = repository.resolve(commit)?;
            let paths: Vec<_> = tasks.iter().map(|(path, ..)| path.as_str()).collect();
            let fetched = repository.folders(&commit, &paths)?;
            let mut whole = None;
            for ((path, folder, hash), fetched) in tasks.into_iter().zip(fetched) {
                if fetched.as_ref().is_ok_and(|it| digest::of_task(it).is_ok_and(|it| it == hash)) {
                    *folder = fetched;
                    continue;
                }
                // A task from a git URL keeps its links, which may lead anywhere in its repository.
                if whole.is_none() {
                    whole = Some(folder::whole_checkout(&repository, &commit)?);
                }
                *folder = whole.as_ref().map_or(fetched, |root| Ok(root.join(path)));
            }
        }
        Ok(())
    }
}
