//! The files of a step's solution and tests, as an entrant who knows the public task would see them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use drydock_inputs::task::{Step, Task};

use crate::blocking::blocking;

/// A larger file is listed with no text.
const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 500;

pub struct TaskFiles {
    pub solution: Vec<TaskFile>,
    pub tests: Vec<TaskFile>,
}

pub struct TaskFile {
    /// Relative to `solution/` or `tests/`.
    pub path: String,
    /// Empty if the file is large or is not text.
    pub text: String,
}

impl TaskFiles {
    pub async fn read(task: &Task, step: &Step) -> Result<Self> {
        let solution = vec![step.solution.clone()];
        let mut tests = step.tests.clone();
        // The verifier's image holds the tests, and was most likely built from these.
        if tests.is_empty() {
            let of_step = step.name.iter().map(|name| task.path.join("steps").join(name));
            let folders = [task.path.clone()].into_iter().chain(of_step);
            tests.extend(folders.map(|it| it.join("tests")).filter(|it| it.is_dir()));
        }
        blocking(move || Ok(Self { solution: read_all(&solution)?, tests: read_all(&tests)? }))
            .await
    }
}

/// The files in `folders`, with those at the top first. A later folder's file replaces an earlier one's.
fn read_all(folders: &[PathBuf]) -> Result<Vec<TaskFile>> {
    let mut found = BTreeMap::new();
    for folder in folders {
        for entry in walkdir::WalkDir::new(folder) {
            let entry = entry?;
            if entry.file_type().is_file() {
                let path = entry.path().strip_prefix(folder)?.to_string_lossy().into_owned();
                found.insert((entry.depth(), path), entry);
            }
        }
    }
    let mut files = Vec::new();
    for ((_, path), entry) in found.into_iter().take(MAX_FILES) {
        let mut text = String::new();
        if entry.metadata()?.len() <= MAX_TEXT_BYTES {
            let decoded = String::from_utf8(fs_err::read(entry.path())?);
            text = decoded.ok().filter(|text| !text.contains('\0')).unwrap_or_default();
        }
        files.push(TaskFile { path, text });
    }
    Ok(files)
}
