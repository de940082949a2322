//! `.harborignore` files, which keep some of a task's tests or solution out of its containers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use ignore::gitignore::Gitignore;

use super::load::Task;
use crate::submission::Scratch;

const FILE_NAME: &str = ".harborignore";

/// The files, folders and links below `part` of the task in `task`, without those that are ignored.
/// A folder comes before its content.
pub fn entries(task: &Path, part: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    add_entries(task, part, &[], &mut found)?;
    Ok(found)
}

/// `inherited` has the rules of the folders above `folder`, with the nearest last.
fn add_entries(
    task: &Path,
    folder: &Path,
    inherited: &[&Gitignore],
    found: &mut Vec<PathBuf>,
) -> Result<()> {
    let file = folder.join(FILE_NAME);
    let has_rules = may_have_rules(folder.strip_prefix(task)?) && file.is_file();
    let (own, error) = if has_rules { Gitignore::new(&file) } else { (Gitignore::empty(), None) };
    error.map_or(Ok(()), Err)?;
    let rules = [inherited, &[&own]].concat();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let mut matches = rules.iter().rev().map(|rules| rules.matched(&path, path.is_dir()));
        let is_ignored = matches.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore());
        if is_ignored || entry.file_name() == FILE_NAME {
            continue;
        }
        found.push(path.clone());
        if entry.file_type()?.is_dir() {
            add_entries(task, &path, &rules, found)?;
        }
    }
    Ok(())
}

/// Only the tests and the solution, of the task or of a step, can have files left out.
fn may_have_rules(folder: &Path) -> bool {
    let part = folder.iter().nth(if folder.starts_with("steps") { 2 } else { 0 });
    part.is_some_and(|part| part == "tests" || part == "solution")
}

impl Task {
    /// Replaces each folder of tests or of a solution that has a `.harborignore` with a temporary
    /// copy, which lacks the ignored files. The copy lasts as long as the task and its clones.
    pub fn leave_out_ignored_files(&mut self) -> Result<()> {
        let steps = self.steps.iter_mut();
        for folder in steps.flat_map(|step| step.tests.iter_mut().chain([&mut step.solution])) {
            let mut all = walkdir::WalkDir::new(&*folder).into_iter().flatten();
            if all.any(|entry| entry.file_name() == FILE_NAME) {
                let copy = copy_without_ignored(&self.path, folder)?;
                *folder = copy.path().to_owned();
                self.copies.push(Arc::new(copy));
            }
        }
        Ok(())
    }
}

fn copy_without_ignored(task: &Path, folder: &Path) -> Result<Scratch> {
    let kept = entries(task, folder)?;
    for script in ["test.sh", "solve.sh"].map(|name| folder.join(name)) {
        let is_lost = script.is_file() && !kept.contains(&script);
        ensure!(!is_lost, "{} is needed, but a {FILE_NAME} leaves it out", script.display());
    }
    let copy = Scratch::new()?;
    for path in kept {
        let target = copy.path().join(path.strip_prefix(folder)?);
        if path.is_symlink() {
            fs_err::os::unix::fs::symlink(fs_err::read_link(&path)?, target)?;
        } else if path.is_dir() {
            fs_err::create_dir(target)?;
        } else if path.is_file() {
            fs_err::copy(&path, target)?;
        }
    }
    Ok(copy)
}
