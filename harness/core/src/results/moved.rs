//! Finds a job's tasks and challenge again, after they were moved or copied together with it.

use std::path::{Path, PathBuf};

use super::plan::Plan;

impl Plan {
    /// If the job was written somewhere other than `folder`, points its paths to where they now are,
    /// seen from the job.
    pub(super) fn follow_move(&mut self, folder: &Path) {
        let Ok(now) = folder.canonicalize() else { return };
        let before = self.folder.clone().or_else(|| self.guess_folder(&now));
        let Some(before) = before.filter(|before| *before != now) else { return };
        // A copy of a challenge is a challenge of its own. A copy of another job is only its results.
        let prefers_new = self.challenge.is_some();
        let follow = |path: &mut PathBuf| {
            let moved = moved(path, &before, &now).filter(|it| it.exists());
            if let Some(moved) = moved.filter(|_| prefers_new || !path.exists()) {
                *path = moved;
            }
        };
        self.tasks.iter_mut().for_each(|task| follow(&mut task.path));
        self.challenge.iter_mut().for_each(|roster| follow(&mut roster.file));
        self.regrade_of.iter_mut().chain(&mut self.replay_of).for_each(follow);
        self.settings.additions.compose_files.iter_mut().for_each(|it| follow(&mut it.path));
        for entry in &mut self.entries {
            entry.agent.skills.iter_mut().for_each(|skill| follow(&mut skill.path));
            let mut source = PathBuf::from(&entry.agent.source);
            follow(&mut source);
            entry.agent.source = source.to_string_lossy().into_owned();
        }
    }

    /// Where a challenge's job that does not say so was written, if its file is in a folder above it.
    fn guess_folder(&self, now: &Path) -> Option<PathBuf> {
        let file = &self.challenge.as_ref().filter(|roster| !roster.file.exists())?.file;
        let name = file.file_name()?;
        let root = now.ancestors().find(|folder| folder.join(name).is_file())?;
        Some(file.parent()?.join(now.strip_prefix(root).ok()?))
    }
}

/// The path that lies to `now` as `path` lay to `before`.
fn moved(path: &Path, before: &Path, now: &Path) -> Option<PathBuf> {
    let mut pairs = before.ancestors().zip(now.ancestors());
    pairs.find_map(|(old, new)| Some(new.join(path.strip_prefix(old).ok()?)))
}
