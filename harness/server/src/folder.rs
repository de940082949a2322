//! Turns the names in a request into paths and open files that are inside the served folder.
//!
//! Below that folder no symbolic link is followed, and only regular files are opened. Containers
//! wrote some of what it holds, and the whole of it may have come from someone else.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use drydock_core::{JobFolder, RUNNING, SET_ASIDE};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, open, openat, statat};

use crate::error::ApiError;

pub const CONFIG: &str = "config.json";
pub const RESULT: &str = "result.json";
/// What other crates read in a job's folder, with no care for links or pipes.
pub const JOB_FILES: [&str; 4] = [CONFIG, RESULT, "spending.txt", "estimates.txt"];

/// The folder that is served.
pub struct Folder(PathBuf);

/// A job in that folder.
#[derive(Clone)]
pub struct Job {
    pub path: PathBuf,
}

/// The folder of a trial's latest try.
pub struct Trial {
    pub path: PathBuf,
    /// It is a working folder, and drydock is at work on its job.
    pub is_running: bool,
}

impl Folder {
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(path.is_dir() || !path.exists(), "{} is not a folder", path.display());
        Ok(Self(path.canonicalize().or_else(|_| std::path::absolute(path))?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The folder's name, if it is a job itself.
    pub fn own_job(&self) -> Option<String> {
        let name = self.0.file_name().unwrap_or("job".as_ref());
        is_job(&self.0).then(|| name.to_string_lossy().into_owned())
    }

    pub fn job_names(&self) -> Vec<String> {
        match self.own_job() {
            Some(name) => vec![name],
            None => folders_in(&self.0).filter(|name| is_job(&self.0.join(name))).collect(),
        }
    }

    pub fn job(&self, name: &str) -> Result<Job, ApiError> {
        let path = match self.own_job() {
            Some(own) => (own == name).then(|| self.0.clone()),
            None => subfolder(&self.0, name).filter(|path| is_job(path)),
        };
        let path = path.ok_or_else(|| ApiError::missing("such job"))?;
        let is_odd = |file: &&str| path.join(file).symlink_metadata().is_ok_and(|it| !it.is_file());
        match JOB_FILES.into_iter().find(is_odd) {
            Some(file) => Err(anyhow::anyhow!("{name}/{file} is not a regular file").into()),
            None => Ok(Job { path }),
        }
    }
}

impl Job {
    pub fn is_running(&self) -> bool {
        JobFolder::is_in_use(&self.path)
    }

    /// The name and the folder of each try that is running, or was when its drydock was killed.
    pub fn working_folders(&self) -> Vec<(String, PathBuf)> {
        let Some(running) = subfolder(&self.path, RUNNING) else { return Vec::new() };
        let names: BTreeSet<_> = folders_in(&running).filter(|it| is_trial_name(it)).collect();
        names.into_iter().map(|name| (name.clone(), running.join(name))).collect()
    }

    /// The names of the trials that have ended, in no order.
    pub fn ended_trials(&self) -> impl Iterator<Item = String> {
        folders_in(&self.path).filter(|name| is_trial_name(name))
    }

    /// A trial that runs again has two folders, and the working one is the newer.
    pub fn trial(&self, name: &str) -> Result<Trial, ApiError> {
        let missing = || ApiError::missing("folder for this trial yet");
        if !is_trial_name(name) {
            return Err(missing());
        }
        let working = subfolder(&self.path, RUNNING).and_then(|it| subfolder(&it, name));
        let is_running = working.is_some() && self.is_running();
        let ended = subfolder(&self.path, name);
        let path = if is_running { working } else { ended.or(working) };
        Ok(Trial { path: path.ok_or_else(missing)?, is_running })
    }
}

/// Opens the regular file at `relative` below `folder`. Each part is opened from the one before it,
/// so a link that appears meanwhile is not followed either.
pub fn open_within(folder: &Path, relative: &str) -> Result<File, ApiError> {
    let open_file = || {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut parts = relative.split('/').map(|part| is_plain_name(part).then_some(part));
        let name = parts.next_back()??;
        let mut parent = open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        for part in parts {
            parent = openat(&parent, part?, flags | OFlags::DIRECTORY, Mode::empty()).ok()?;
        }
        // Merely opening a device or a pipe can have effects.
        let found = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        if FileType::from_raw_mode(found.st_mode) != FileType::RegularFile {
            return None;
        }
        let file = File::from(openat(&parent, name, flags, Mode::empty()).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    };
    open_file().ok_or_else(|| ApiError::missing("such regular file"))
}

/// A number that changes when one of these entries of `folder` does. "" is the folder itself.
pub fn stamp(folder: &Path, entries: &[&str]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for entry in entries {
        let found = folder.join(entry).symlink_metadata().ok();
        found.map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec())).hash(&mut hasher);
    }
    hasher.finish()
}

/// The names of the real folders in `folder`.
pub fn folders_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
    folders.filter_map(|entry| entry.file_name().into_string().ok())
}

/// The path of `name`, if it is a real folder directly in `parent`.
pub fn subfolder(parent: &Path, name: &str) -> Option<PathBuf> {
    let path = is_plain_name(name).then(|| parent.join(name))?;
    path.symlink_metadata().ok()?.is_dir().then_some(path)
}

fn is_job(folder: &Path) -> bool {
    folder.join(CONFIG).symlink_metadata().is_ok_and(|it| it.is_file())
}

fn is_plain_name(name: &str) -> bool {
    !["", ".", ".."].contains(&name) && !name.contains(['/', '\0'])
}

fn is_trial_name(name: &str) -> bool {
    name.contains("__") && !name.ends_with(SET_ASIDE)
}

#[cfg(test)]
mod tests {
    use std::io::read_to_string;
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner};

    use super::*;

    /// Beside the served folder is a job whose files all say "outside", and many links lead to it.
    fn tree() -> tempfile::TempDir {
        let tree = tempfile::tempdir().unwrap();
        let at = |path: &str| tree.path().join(path);
        for (job, text) in [("served/job", "inside"), ("job", "outside"), ("", "outside")] {
            std::fs::create_dir_all(at(job).join("t__1/dir")).unwrap();
            for file in [CONFIG, "file", "t__1/file", "t__1/dir/file"] {
                std::fs::write(at(job).join(file), text).unwrap();
            }
        }
        for (link, target) in [
            ("served/link", "job"),
            ("served/job/link__1", "job/t__1"),
            ("served/job/.running", "job"),
            ("served/job/t__1/link", "job/t__1/dir"),
            ("served/job/t__1/dir/link", "job/file"),
        ] {
            symlink(at(target), at(link)).unwrap();
        }
        let made = std::process::Command::new("mkfifo").arg(at("served/job/t__1/pipe")).status();
        assert!(made.unwrap().success());
        tree
    }

    #[test]
    fn whatever_the_names_only_the_trial_s_own_regular_files_open() {
        let tree = tree();
        let folder = Folder::new(&tree.path().join("served")).unwrap();
        let outside = tree.path().join("job").to_str().unwrap().to_owned();
        let words = ["..", ".", "", "job", "t__1", "link", "link__1", "dir", "file", "pipe", "\0"];
        let words = Vec::from_iter(words.map(String::from).into_iter().chain([outside]));
        let path = || prop::collection::vec(prop::sample::select(words.clone()), 1..5);
        let path = || path().prop_map(|parts| parts.join("/"));
        let name = |right: &str| prop_oneof![3 => Just(right.to_owned()), 1 => path()];
        let file = prop_oneof![path(), path().prop_map(|it| it + "/file")];

        let config = ProptestConfig {
            cases: 20_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        };
        let opened = std::cell::Cell::new(0);
        let check = |(job, trial, file): (String, String, String)| {
            let found = folder.job(&job).and_then(|it| it.trial(&trial));
            let text = found.and_then(|it| open_within(&it.path, &file)).ok();
            let text = text.map(|file| read_to_string(file).unwrap());
            let is_own = job == "job" && trial == "t__1" && ["file", "dir/file"].contains(&&*file);
            prop_assert_eq!(text.as_deref(), is_own.then_some("inside"));
            opened.set(opened.get() + usize::from(is_own));
            Ok(())
        };
        TestRunner::new(config).run(&(name("job"), name("t__1"), file), check).unwrap();
        assert!(opened.get() > 100);
        assert_eq!(folder.job_names(), ["job"]);
    }
}
