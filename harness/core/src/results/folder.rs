//! Writes a job's folder, so that a reader or a crash never finds half of a trial.

use std::fs::TryLockError;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{major, minor};
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::files::{CONFIG, RESULT, partial, write_json};
use super::harbor;
use super::job::{JobResults, ensure_is_job};
use super::plan::{Plan, PlannedTrial};
use super::record::TrialRecord;

/// In a trial's folder: its earlier tries, in folders named 1, 2 and so on.
pub const FAILED_TRIES: &str = "failed-tries";
const LOCK: &str = ".lock";
/// Holds the folders of trials until they end.
pub const RUNNING: &str = ".running";
/// Ends the name of the folder in [`RUNNING`] that holds a trial's earlier tries.
pub const SET_ASIDE: &str = ".old";

/// A job's folder. While this value exists, no other drydock can write to the folder.
pub struct JobFolder {
    /// Where it is.
    pub path: PathBuf,
    _lock: fs_err::File,
}

impl JobFolder {
    /// Makes the folder of a new job in `parent`. Without a `name`, it is named after the time.
    pub fn create(parent: &Path, name: Option<&str>) -> Result<Self> {
        fs_err::create_dir_all(parent)?;
        let time = jiff::Zoned::now().strftime("%Y-%m-%d__%H-%M-%S").to_string();
        let mut path = parent.join(name.unwrap_or(&time));
        for serial in 2.. {
            match fs_err::create_dir(&path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                Err(_) if name.is_none() => path = parent.join(format!("{time}__{serial}")),
                Err(_) if has_begun(&path)? => bail!(
                    "{0} exists already; pick another --job-name, or finish it with `drydock resume {0}`",
                    path.display()
                ),
                _ => break,
            }
        }
        Self::lock(&path)
    }

    /// Opens the folder of an existing job.
    pub fn open(path: &Path) -> Result<Self> {
        ensure_is_job(path)?;
        Self::lock(path)
    }

    fn lock(path: &Path) -> Result<Self> {
        let lock = fs_err::File::create(path.join(LOCK))?;
        match lock.file().try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another drydock is writing {}", path.display()),
            locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Whether a drydock on this machine is writing to the job in `path`. It asks the kernel, and does
    /// not try the lock, since a drydock that started at that moment would find it taken.
    pub fn is_in_use(path: &Path) -> bool {
        let Ok(lock) = path.join(LOCK).symlink_metadata() else { return false };
        if !cfg!(target_os = "linux") {
            // Elsewhere, the test for a lock on a range also finds those on a whole file.
            let file = lock.is_file().then(|| std::fs::File::open(path.join(LOCK)));
            let wanted = Flock::from(FlockType::ReadLock);
            return matches!(file, Some(Ok(it)) if matches!(fcntl_getlk(&it, &wanted), Ok(Some(_))));
        }
        // The list may shift between two reads, so it is taken in as few as possible.
        let mut locks = String::with_capacity(64 << 10);
        let read =
            std::fs::File::open("/proc/locks").and_then(|mut it| it.read_to_string(&mut locks));
        // A filesystem with no device of its own, such as btrfs, may be listed under another number.
        let device = match major(lock.dev() as _) {
            0 => String::new(),
            number => format!(" {number:02x}:{:02x}", minor(lock.dev() as _)),
        };
        let file = format!("{device}:{} ", lock.ino());
        read.is_ok() && locks.lines().any(|line| line.contains("FLOCK") && line.contains(&file))
    }

    /// Writes the job's `config.json`.
    pub fn write_plan(&self, plan: &Plan) -> Result<()> {
        let plan = Plan { folder: Some(fs_err::canonicalize(&self.path)?), ..plan.clone() };
        write_json(&self.path.join(CONFIG), &harbor::job_config(&plan, &self.path))
    }

    /// Makes an empty working folder for a try at the trial `name`.
    pub fn begin_trial(&self, name: &str) -> Result<PathBuf> {
        let folder = self.working_folder(name);
        remove(&folder)?;
        make_step_folder(&folder)?;
        Ok(folder)
    }

    /// Writes a try's `result.json` in its working folder. Call [`Self::set_aside_try`] or
    /// [`Self::end_trial`] next.
    pub fn write_try(&self, plan: &Plan, trial: &PlannedTrial, record: &TrialRecord) -> Result<()> {
        let working = self.working_folder(&trial.name);
        let finished = std::path::absolute(self.path.join(&trial.name))?;
        let result = harbor::trial_result(plan, trial, &record.clone().redacted(), &finished);
        write_json(&working.join(CONFIG), &result["config"])?;
        write_json(&working.join(RESULT), &result)
    }

    /// Keeps the working folder of a try that will be repeated, for [`Self::end_trial`] to collect.
    pub fn set_aside_try(&self, name: &str) -> Result<()> {
        let aside = self.set_aside_folder(name);
        take_over_tries(&aside, &self.working_folder(name))?;
        Ok(fs_err::rename(self.working_folder(name), aside)?)
    }

    /// Removes the working folder of a try that leaves the trial as it was.
    pub fn drop_try(&self, name: &str) -> Result<()> {
        Ok(remove(&self.working_folder(name))?)
    }

    /// Sets aside each try that was running when an earlier drydock was killed. One that had got as far
    /// as its score is kept, since it has been paid for.
    pub fn set_aside_killed_tries(&self) -> Result<()> {
        for name in self.running_trials()? {
            let record = TrialRecord::read(&self.working_folder(&name));
            if record.is_some_and(|record| record.status.is_settled()) {
                self.end_trial(&name)?;
                continue;
            }
            for file in [CONFIG, RESULT].map(|file| self.working_folder(&name).join(file)) {
                unless_missing(fs_err::remove_file(partial(&file)))?;
            }
            self.set_aside_try(&name)?;
        }
        Ok(())
    }

    /// Moves a trial's working folder into the job's. The trial's earlier tries, from this run or
    /// one before, move into its `failed-tries`.
    pub fn end_trial(&self, name: &str) -> Result<()> {
        let working = self.working_folder(name);
        let finished = self.path.join(name);
        take_over_tries(&finished, &working)?;
        take_over_tries(&self.set_aside_folder(name), &working)?;
        Ok(fs_err::rename(working, finished)?)
    }

    fn working_folder(&self, name: &str) -> PathBuf {
        self.path.join(RUNNING).join(name)
    }

    fn set_aside_folder(&self, name: &str) -> PathBuf {
        self.working_folder(&format!("{name}{SET_ASIDE}"))
    }

    /// The names of the trials that have a working folder.
    fn running_trials(&self) -> io::Result<Vec<String>> {
        let running = self.path.join(RUNNING);
        let mut names = Vec::new();
        if running.exists() {
            for entry in fs_err::read_dir(running)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if entry.file_type()?.is_dir() && !name.ends_with(SET_ASIDE) {
                    names.push(name);
                }
            }
        }
        Ok(names)
    }

    /// Writes the job's own `result.json`.
    pub fn write_summary(&self, results: &JobResults) -> Result<()> {
        write_json(&self.path.join(RESULT), &harbor::job_result(results))
    }

    /// Removes the working folders of trials that never ended. Tries that are set aside stay, until
    /// a later run ends their trial.
    pub fn tidy(&self) -> Result<()> {
        for name in self.running_trials()? {
            remove(&self.working_folder(&name))?;
        }
        match fs_err::remove_dir(self.path.join(RUNNING)) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => Ok(unless_missing(removed)?),
        }
    }
}

/// Makes the folder of a trial, or of one of its steps.
pub fn make_step_folder(folder: &Path) -> io::Result<()> {
    let parts = ["agent", "verifier", "artifacts"];
    parts.iter().try_for_each(|part| fs_err::create_dir_all(folder.join(part)))
}

/// If the try in `old` exists, moves the tries that it holds, and then itself, to the end of
/// `new/failed-tries`. It keeps its logs and loses its artifacts, which can be large.
fn take_over_tries(old: &Path, new: &Path) -> io::Result<()> {
    if !old.exists() {
        return Ok(());
    }
    let steps = fs_err::read_dir(old.join("steps")).into_iter().flatten().flatten();
    for folder in steps.map(|step| step.path()).chain([old.to_owned()]) {
        remove(&folder.join("artifacts"))?;
    }
    // Under another name, no tool that searches for results will count it.
    if old.join(RESULT).exists() {
        fs_err::rename(old.join(RESULT), old.join("failure.json"))?;
    }
    let numbered = |trial: &Path, number: usize| trial.join(FAILED_TRIES).join(number.to_string());
    let tries =
        |trial| (1..).map(move |number| numbered(trial, number)).take_while(|it| it.exists());
    let first_free = tries(new).count() + 1;
    fs_err::create_dir_all(new.join(FAILED_TRIES))?;
    for (number, folder) in (first_free..).zip(tries(old).chain([old.to_owned()])) {
        fs_err::rename(folder, numbered(new, number))?;
        remove(&numbered(new, number).join(FAILED_TRIES))?;
    }
    Ok(())
}

/// Whether `folder` holds anything but what is left by a job that could not even write its plan.
fn has_begun(folder: &Path) -> io::Result<bool> {
    let traces = [folder.join(LOCK), partial(&folder.join(CONFIG))];
    Ok(fs_err::read_dir(folder)?.any(|entry| !entry.is_ok_and(|it| traces.contains(&it.path()))))
}

fn remove(folder: &Path) -> io::Result<()> {
    unless_missing(fs_err::remove_dir_all(folder))
}

/// The error of a removal, unless there was nothing to remove.
fn unless_missing(removed: io::Result<()>) -> io::Result<()> {
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
