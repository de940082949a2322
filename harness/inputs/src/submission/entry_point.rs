//! Finds the file at which an agent starts, before any of the submission is copied.

use drydock_core::{Rules, SizeLimits};

use super::left_out::LeftOut;
use super::python::{self, Class};
use super::refusal::{Code, LoadError};
use super::{program, project};

/// Tells which kind of agent a tree of files holds, and so which limits apply.
pub struct EntryPoint<'a> {
    pub rules: &'a Rules,
    /// The Python class that the user named, if any.
    pub class: Option<Class<'a>>,
}

impl EntryPoint<'_> {
    /// The limits for a tree of files, or `None` if it has no agent at its root. `has` says whether
    /// the tree has a file.
    pub fn limits(&self, has: impl Fn(&str) -> bool) -> Option<&SizeLimits> {
        if self.class.is_none() && has(program::MANIFEST) {
            return Some(&self.rules.program);
        }
        let has_module = python::entry_files(self.class).iter().any(|file| has(file));
        (has_module || has(project::FILE)).then_some(&self.rules.python)
    }

    /// Whether the agent of a folder is among the files that are kept. Its `pyproject.toml` counts only
    /// if it has no other file to start at.
    pub fn is_kept(&self, has: impl Fn(&str) -> bool, is_kept: impl Fn(&str) -> bool) -> bool {
        let mut files = self.files();
        files.retain(|file| has(file));
        if files.is_empty() { is_kept(project::FILE) } else { files.iter().any(|it| is_kept(it)) }
    }

    /// The refusal for a tree with no agent at its root. It names the one of `paths` that is most
    /// likely the misplaced agent.
    pub fn missing<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> LoadError {
        let mut wanted = self.files();
        wanted.extend(self.class.is_none().then(|| project::FILE.to_owned()));
        let is_near = |path: &&str| {
            let path = format!("/{}", path.to_lowercase());
            wanted.iter().any(|file| path.trim_end_matches(".txt").ends_with(&format!("/{file}")))
        };
        let near = paths.into_iter().filter(is_near).min_by_key(|path| (path.len(), *path));
        let hint = near.map(|path| format!("; the nearest is {path}")).unwrap_or_default();
        Code::MissingEntrypoint
            .because(format!("there is no {} at the top level{hint}", wanted.join(" or ")))
    }

    /// The refusal for a folder whose agent is among the files that were `left_out`.
    pub fn left_out(&self, left_out: &[LeftOut]) -> LoadError {
        for file in self.files().into_iter().chain([project::FILE.to_owned()]) {
            if let Some(found) = left_out.iter().find(|it| it.covers(&file)) {
                let why = found.explanation();
                return Code::MissingEntrypoint.because(format!("{file} is left out: {why}"));
            }
        }
        self.missing([])
    }

    /// The files at which an agent may start.
    fn files(&self) -> Vec<String> {
        let mut files = python::entry_files(self.class);
        files.extend(self.class.is_none().then(|| program::MANIFEST.to_owned()));
        files
    }
}
