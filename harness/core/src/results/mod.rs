//! The results folder. Harbor's tools read it too; what they have no field for is under `drydock`.

mod explain;
mod harbor;
mod plan;
mod record;
mod roster;

use std::{
    fs::TryLockError,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
pub use explain::why;
pub use plan::{AgentSpec, Entry, Plan, PlannedTask, PlannedTrial, Settings};
pub use record::{Flag, Hashes, Phases, StepRecord, TimeSpan, TrialRecord, VerifierMode};
pub use roster::{IntakeResult, Listing, Roster, Ruling, Verdict};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::score;

/// The version of the stored formats. A later release reads every earlier one.
pub const FORMAT: u32 = 1;
const CONFIG: &str = "config.json";
const RESULT: &str = "result.json";
/// The cost of every try, one a line. Unlike the trials' results, it forgets none.
const SPENDING: &str = "spending.txt";
const LOCK: &str = ".lock";
/// Holds the folders of trials until they end.
const RUNNING: &str = ".running";

/// A job's folder, which this process alone may write while it holds this.
pub struct JobFolder {
    pub path: PathBuf,
    _lock: fs_err::File,
}

impl JobFolder {
    /// Makes the folder of a new job: `name`, or the time.
    pub fn create(parent: &Path, name: Option<&str>) -> Result<Self> {
        fs_err::create_dir_all(parent)?;
        let time = jiff::Zoned::now().strftime("%Y-%m-%d__%H-%M-%S").to_string();
        let mut path = parent.join(name.unwrap_or(&time));
        for serial in 2.. {
            match fs_err::create_dir(&path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(error.into());
                }
                Err(_) if name.is_none() => path = parent.join(format!("{time}__{serial}")),
                Err(_) if has_begun(&path)? => bail!(
                    "{0} exists already; pick another --job-name, or finish it with `drydock resume {0}`",
                    path.display()
                ),
                _ => break,
            }
        }
        Self::open(&path)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let lock = fs_err::File::create(path.join(LOCK))?;
        match lock.file().try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another drydock is writing {}", path.display()),
            locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn write_plan(&self, plan: &Plan) -> Result<()> {
        write_json(&self.path.join(CONFIG), &harbor::job_config(plan, &self.path))
    }

    /// An empty folder for a trial to work in.
    pub fn begin_trial(&self, name: &str) -> Result<PathBuf> {
        let folder = self.path.join(RUNNING).join(name);
        remove(&folder)?;
        make_step_folder(&folder)?;
        Ok(folder)
    }

    /// Writes the result and moves the trial's folder into place, so that it appears whole.
    pub fn end_trial(&self, plan: &Plan, slot: &PlannedTrial, record: &TrialRecord) -> Result<()> {
        let (working, done) =
            (self.path.join(RUNNING).join(&slot.name), self.path.join(&slot.name));
        let result = harbor::trial_result(plan, slot, record, &std::path::absolute(&done)?);
        write_json(&working.join(CONFIG), &result["config"])?;
        write_json(&working.join(RESULT), &result)?;
        remove(&done)?;
        Ok(fs_err::rename(working, done)?)
    }

    pub fn note_spending(&self, cost_usd: f64) -> Result<()> {
        let mut file =
            fs_err::OpenOptions::new().create(true).append(true).open(self.path.join(SPENDING))?;
        Ok(io::Write::write_all(&mut file, format!("{cost_usd}\n").as_bytes())?)
    }

    /// What counts against the job's cost limit so far.
    pub fn spent_usd(&self) -> f64 {
        let spending = std::fs::read_to_string(self.path.join(SPENDING)).unwrap_or_default();
        spending.lines().filter_map(|line| line.parse::<f64>().ok()).sum()
    }

    /// Writes the job's own `result.json`.
    pub fn write_summary(&self, results: &JobResults) -> Result<()> {
        write_json(&self.path.join(RESULT), &harbor::job_result(results))
    }

    /// Removes what trials that never ended have left.
    pub fn tidy(&self) -> Result<()> {
        remove(&self.path.join(RUNNING))
    }
}

/// A job as its files tell it, finished or not.
pub struct JobResults {
    pub path: PathBuf,
    pub plan: Plan,
    /// Every planned trial, by entry, task and attempt.
    pub trials: Vec<StoredTrial>,
}

pub struct StoredTrial {
    pub planned: PlannedTrial,
    /// `None` if it has not ended, or its file is torn.
    pub record: Option<TrialRecord>,
}

impl StoredTrial {
    pub fn points(&self) -> Option<f64> {
        self.record.as_ref()?.points()
    }
}

impl JobResults {
    pub fn is_at(path: &Path) -> bool {
        path.join(CONFIG).is_file()
    }

    pub fn load(path: &Path) -> Result<Self> {
        ensure!(Self::is_at(path), "{} is not a job's folder: it has no {CONFIG}", path.display());
        Ok(Self::of(read_json(&path.join(CONFIG))?, path))
    }

    /// How far the trials in `path` go towards `plan`.
    pub fn of(plan: Plan, path: &Path) -> Self {
        let mut slots = plan.trials();
        slots.sort_by_key(|slot| (slot.entry, slot.task, slot.attempt));
        let trial = |slot: PlannedTrial| StoredTrial {
            record: read_json(&path.join(&slot.name).join(RESULT)).ok(),
            planned: slot,
        };
        Self { path: path.to_owned(), trials: slots.into_iter().map(trial).collect(), plan }
    }

    pub fn records(&self) -> impl Iterator<Item = &TrialRecord> {
        self.trials.iter().filter_map(|trial| trial.record.as_ref())
    }

    pub fn task_of(&self, trial: &StoredTrial) -> &str {
        &self.plan.tasks[trial.planned.task].name
    }

    pub fn is_complete(&self) -> bool {
        self.trials.iter().all(|trial| trial.points().is_some())
    }

    /// The job's score. A challenge has none; its submissions do.
    pub fn score(&self) -> Option<f64> {
        self.score_of(&self.trials).filter(|_| self.plan.challenge.is_none())
    }

    pub fn score_of(&self, trials: &[StoredTrial]) -> Option<f64> {
        score::score(trials.iter().map(|trial| (self.task_of(trial), trial.points())))
    }

    pub fn trials_of(&self, entry: usize) -> &[StoredTrial] {
        let start = |entry| self.trials.partition_point(|trial| trial.planned.entry < entry);
        &self.trials[start(entry)..start(entry + 1)]
    }

    /// The trials that have yet to run, in the order to run them.
    pub fn missing(&self) -> Vec<PlannedTrial> {
        let done = self.trials.iter().filter(|trial| trial.points().is_some());
        let done: std::collections::HashSet<_> = done.map(|trial| &trial.planned.name).collect();
        self.plan.trials().into_iter().filter(|slot| !done.contains(&slot.name)).collect()
    }

    /// Dollars spent, if any trial's cost is known.
    pub fn cost_usd(&self) -> Option<f64> {
        self.records().filter_map(|record| record.usage.cost_usd).reduce(|sum, cost| sum + cost)
    }
}

/// Whether a job's folder holds more than a job leaves that could not write its plan.
fn has_begun(folder: &Path) -> io::Result<bool> {
    let traces = [folder.join(LOCK), partial(&folder.join(CONFIG))];
    Ok(fs_err::read_dir(folder)?.any(|entry| !entry.is_ok_and(|it| traces.contains(&it.path()))))
}

/// Makes the folder of a trial, or of one of its steps.
pub fn make_step_folder(folder: &Path) -> io::Result<()> {
    ["agent", "verifier", "artifacts"]
        .iter()
        .try_for_each(|part| fs_err::create_dir_all(folder.join(part)))
}

/// Reads the `drydock` key of a file.
fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Stored<'a> {
        #[serde(borrow)]
        drydock: &'a serde_json::value::RawValue,
    }
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let bytes = fs_err::read(path)?;
    let read = || {
        let ours = serde_json::from_slice::<Stored>(&bytes)?.drydock.get();
        let Version { format } = serde_json::from_str(ours)?;
        ensure!(format <= FORMAT, "it has format {format}, which needs a newer drydock");
        Ok(serde_json::from_str(ours)?)
    };
    read().with_context(|| format!("cannot read {} as drydock's", path.display()))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_whole(path, serde_json::to_string_pretty(value)? + "\n")
}

/// Replaces a file in one step, so that no reader sees half of it.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let partial = partial(path);
    let written = fs_err::write(&partial, content).and_then(|()| fs_err::rename(&partial, path));
    Ok(written.inspect_err(|_| drop(fs_err::remove_file(&partial)))?)
}

fn partial(path: &Path) -> PathBuf {
    path.with_extension("partial")
}

fn remove(folder: &Path) -> Result<()> {
    match fs_err::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
