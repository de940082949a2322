//! Reads the files that screening compares: those of entries, of templates and of tasks.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drydock_screening::{File, answers};
use walkdir::WalkDir;

use crate::submission::{Template, is_ignored_name};
use crate::task::Task;

/// How much is read of each file of a folder, and of all its files together.
#[derive(Clone, Copy)]
struct Limits {
    file_bytes: u64,
    total_bytes: u64,
}

/// The challenge's rules have already limited an entry's size.
const ENTRY: Limits = Limits { file_bytes: u64::MAX, total_bytes: u64::MAX };
/// A task's solution and tests are indexed, which takes about ten times their size in memory.
const HIDDEN: Limits = Limits { file_bytes: 128 << 10, total_bytes: 1 << 20 };
const SHOWN: Limits = Limits { file_bytes: 16 << 20, total_bytes: 64 << 20 };

pub fn of_entry(folder: &Path) -> Result<Vec<File>> {
    read(folder, list(folder, |_| true)?, ENTRY)
}

/// The files of drydock's own templates, and of the folders and files in `named`.
pub fn of_templates(named: &[PathBuf]) -> Result<Vec<File>> {
    let ours = [Template::python(), Template::rust(), Template::task()];
    let ours = ours.into_iter().flat_map(Template::into_files);
    let mut files =
        Vec::from_iter(ours.map(|(path, text)| File::new(path.to_string_lossy(), text)));
    for path in named {
        let shown = path.display();
        ensure!(path.exists(), "the template {shown} does not exist");
        let is_zip = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("zip"));
        ensure!(!is_zip, "the template {shown} is a ZIP; unpack it, and name its folder");
        let paths = list(path, |name| !is_ignored_name(name) && name != "target");
        let found = paths.and_then(|paths| read(path.parent().unwrap_or(path), paths, SHOWN));
        files.extend(found.with_context(|| format!("cannot read the template {shown}"))?);
    }
    Ok(files)
}

pub fn of_task(task: &Task) -> Result<answers::Task> {
    let mut folders = vec![task.path.clone()];
    let steps = task.steps.iter().filter_map(|step| step.name.as_ref());
    folders.extend(steps.map(|name| task.path.join("steps").join(name)));
    let read_all = |names: [&str; 2], limits| {
        let mut paths = Vec::new();
        for folder in folders.iter().flat_map(|folder| names.map(|name| folder.join(name))) {
            if folder.is_dir() {
                paths.extend(list(&folder, |name| name != "__pycache__")?);
            }
        }
        read(&task.path, paths, limits)
    };
    let in_task = || format!("cannot read the task {} for screening", task.name);
    let instruction = Vec::from_iter(task.steps.iter().map(|it| &*it.instruction)).join("\n");
    Ok(answers::Task {
        name: task.name.clone(),
        instruction,
        hidden: read_all(["solution", "tests"], HIDDEN).with_context(in_task)?,
        shown: read_all(["environment", "workdir"], SHOWN).with_context(in_task)?,
    })
}

/// The size and the path of each file at or below `root`, in folders whose names are `wanted`.
fn list(root: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<(u64, PathBuf)>> {
    let is_wanted =
        |it: &walkdir::DirEntry| it.depth() == 0 || wanted(&it.file_name().to_string_lossy());
    let mut files = Vec::new();
    for entry in WalkDir::new(root).into_iter().filter_entry(is_wanted) {
        let path = entry?.into_path();
        // A link to a file counts as that file, and a dangling one as nothing.
        if let Some(file) = path.metadata().ok().filter(|it| it.is_file()) {
            files.push((file.len(), path));
        }
    }
    Ok(files)
}

/// Reads as many of `paths` as `limits` allow, the smallest first. Their paths are made relative to
/// `root`, and they are sorted by those.
fn read(root: &Path, paths: Vec<(u64, PathBuf)>, limits: Limits) -> Result<Vec<File>> {
    let mut files = Vec::new();
    let mut left = limits.total_bytes;
    for (size, path) in BTreeSet::from_iter(paths) {
        if left == 0 {
            break;
        }
        let size = size.min(limits.file_bytes).min(left);
        let mut content = Vec::with_capacity(size as usize);
        fs_err::File::open(&path)?.take(size).read_to_end(&mut content)?;
        left -= size;
        files.push(File::new(path.strip_prefix(root).unwrap_or(&path).to_string_lossy(), content));
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}
