//! Recognizes the tasks and jobs inside an agent's folder, by what they hold. An agent that had them
//! could read solutions, tests and the tests' output.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use drydock_core::digest::TASK_PARTS;
use serde::Deserialize;
use serde::de::IgnoredAny;
use walkdir::WalkDir;

use super::ignored;

/// How much of a `config.json` is read to see whether it is a job's.
const MAX_CONFIG_BYTES: u64 = 64 << 20;

/// What a job's folder may hold before it has a `config.json`.
const FIRST_FILES: [&str; 4] = [".lock", ".agents", "config.partial", "drydock.log"];

/// Whether `folder` is a job's, at any stage, or holds a challenge's checks of its tasks.
pub fn is_job(folder: &Path) -> bool {
    folder.ends_with(".task-checks") || is_new_job(folder) || has_plan(folder)
}

fn is_new_job(folder: &Path) -> bool {
    let is_first_file =
        |entry: std::fs::DirEntry| FIRST_FILES.iter().any(|it| entry.file_name() == *it);
    folder.join(".lock").is_file()
        && folder.read_dir().is_ok_and(|entries| entries.flatten().all(is_first_file))
}

fn has_plan(folder: &Path) -> bool {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "drydock")]
        _plan: Plan,
    }
    #[derive(Deserialize)]
    struct Plan {
        #[serde(rename = "format")]
        _format: u32,
        #[serde(rename = "entries")]
        _entries: IgnoredAny,
    }
    let path = folder.join("config.json");
    let is_plan = |file: File| {
        serde_json::from_reader::<_, Config>(BufReader::new(file.take(MAX_CONFIG_BYTES))).is_ok()
    };
    path.is_file() && File::open(path).is_ok_and(is_plan)
}

fn is_task(folder: &Path) -> bool {
    folder.join("task.toml").is_file()
        && (folder.join("instruction.md").exists() || folder.join("steps").is_dir())
}

/// The files and folders that belong to tasks, at or below the real path `root`: each task's folder,
/// and whatever its links lead to. If `root` itself is a task, its parts stand for its folder.
///
/// Folders that git ignores are searched too, since a task in one may link to tests outside it.
pub fn task_paths(root: &Path) -> HashSet<PathBuf> {
    let mut paths = HashSet::new();
    let mut unsearched = Vec::new();
    let mut folders = WalkDir::new(root).into_iter().filter_entry(|found| {
        let is_skipped =
            || ignored::by_name(&found.file_name().to_string_lossy()) || is_job(found.path());
        found.file_type().is_dir() && (found.depth() == 0 || !is_skipped())
    });
    while let Some(found) = folders.next() {
        let Some(task) = found.ok().filter(|found| is_task(found.path())) else { continue };
        let parts = TASK_PARTS.map(|part| task.path().join(part));
        if task.depth() == 0 {
            paths.extend(parts.clone());
        } else {
            paths.insert(task.into_path());
            folders.skip_current_dir();
        }
        unsearched.extend(parts);
    }

    while let Some(path) = unsearched.pop() {
        let entries = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
        for link in entries.filter(|found| found.path_is_symlink()) {
            let Ok(target) = link.path().canonicalize() else { continue };
            // A link deep inside a part reaches the trial as a link, so one that leads back to
            // `root` does not make all of the agent a part of the task.
            let is_taken = target.starts_with(root) && (target != root || link.depth() == 0);
            if is_taken && paths.insert(target.clone()) {
                unsearched.push(target);
            }
        }
    }
    paths
}
