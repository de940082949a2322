//! What a task sets or holds that has no effect. A job warns of all of it at once.

use std::collections::BTreeMap;
use std::path::Path;

use drydock_core::text::{self, UnknownKey};

use super::load::Task;
use crate::git::is_lfs_pointer;

/// One thing in a task that has no effect.
#[derive(Clone)]
pub struct Ignored {
    /// What it is, in the same words for every task that has it.
    pub what: String,
    /// Its file, with the line if that is known.
    pub place: String,
    /// Harbor ignores it too, so the task's author made a mistake.
    pub is_mistake: bool,
}

impl Ignored {
    pub(super) fn unknown_key(file: &Path, key: &UnknownKey) -> Self {
        Self::mistake(format!("{}:{}", file.display(), key.line), key.to_string())
    }

    pub(super) fn mistake(place: String, what: String) -> Self {
        Self { what, place, is_mistake: true }
    }

    pub(super) fn difference(place: String, what: String) -> Self {
        Self { what, place, is_mistake: false }
    }

    /// The first file of the task in `folder` whose content is still in Git LFS.
    pub(super) fn lfs_pointer(folder: &Path) -> Option<Self> {
        let parts = drydock_core::digest::TASK_PARTS.map(|part| folder.join(part));
        let mut entries = parts.iter().flat_map(walkdir::WalkDir::new).flatten();
        let pointer = entries.find(|entry| is_lfs_pointer(entry.path()))?;
        let what = "a Git LFS pointer stands in for the file; get it with `git lfs pull`, \
                    or name the repository with --repo";
        Some(Self::difference(pointer.path().display().to_string(), what.to_owned()))
    }
}

/// One warning of all that has no effect in `tasks`, with a line for each kind.
pub fn ignored_warning(tasks: &[Task]) -> Option<String> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for task in tasks {
        let of_task: BTreeMap<_, _> =
            task.ignored.iter().rev().map(|it| (&it.what, &it.place)).collect();
        of_task.into_iter().for_each(|(what, place)| places.entry(what).or_default().push(place));
    }
    let line = |(what, places): (&String, Vec<&String>)| match places.len() - 1 {
        0 => format!("\n  {}: {what}", places[0]),
        more => format!("\n  {} and {}: {what}", places[0], text::count(more, "more task")),
    };
    let lines: String = places.into_iter().map(line).collect();
    (!lines.is_empty()).then(|| format!("some of what the tasks set has no effect:{lines}"))
}
