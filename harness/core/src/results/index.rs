//! Reads what ranking needs of a challenge's trials, without reading each trial's file every time.
//!
//! `.index.csv` in the job's folder has a line for each result that has been read, with a stamp of
//! the file's size and time. It is only a cache: a line whose stamp does not fit its file is passed
//! over, and the file is read again.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::basis::{Basis, short_hash};
use super::files::{RESULT, read_json};
use super::plan::{Plan, PlannedTrial};
use super::record::{TrialRecord, VerifierMode};
use crate::blame::Cause;
use crate::contest::{Flags, Outcomes, Slot};
use crate::log::OrLog;
use crate::parallel::in_parallel;
use crate::score::{AgentStop, Status};
use crate::usage::{CostSource, Usage};

const INDEX: &str = ".index.csv";
/// In a trial's folder: what its agent changed in the task's container.
pub const CHANGES_FOLDER: &str = "changes";
/// How many results are read before their lines are written. It bounds memory.
const BATCH_SIZE: usize = 4096;

/// What ranking needs of one trial's record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TrialSummary {
    pub status: Status,
    pub agent_stop: Option<AgentStop>,
    pub is_over_budget: bool,
    pub reward: Option<f64>,
    pub reward_with_tampering: Option<f64>,
    pub flags: Flags,
    calls: u64,
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    cost_usd: Option<f64>,
    cost_source: Option<CostSource>,
    pub usage_is_self_reported: bool,
    pub seconds: f64,
    pub started_at_microsecond: i64,
    pub task_hash: u64,
    work: Option<u64>,
    grading: Option<u64>,
    /// Its work was saved, so it can be graded again.
    pub is_saved: bool,
}

impl TrialSummary {
    /// Like [`Self::of`], and looks in the trial's `folder` for its saved work.
    pub fn read(record: &TrialRecord, folder: &Path) -> Self {
        let summary = Self::of(record);
        Self { is_saved: summary.is_saved || folder.join(CHANGES_FOLDER).exists(), ..summary }
    }

    /// The summary of `record`.
    pub fn of(record: &TrialRecord) -> Self {
        let Usage { calls, input_tokens, cached_tokens, output_tokens, cost_usd, cost_source } =
            record.usage;
        let has_run = record.image.is_some();
        Self {
            status: record.status,
            agent_stop: record.agent_stop,
            is_over_budget: record.cause == Some(Cause::ParticipantBudget),
            reward: record.reward,
            reward_with_tampering: record.reward_with_tampering(),
            flags: record.flags.keys().copied().collect(),
            calls,
            input_tokens,
            cached_tokens,
            output_tokens,
            cost_usd,
            cost_source,
            usage_is_self_reported: record.usage_is_self_reported,
            seconds: record.time.seconds(),
            started_at_microsecond: record.time.started_at.as_microsecond(),
            task_hash: short_hash(&record.hashes.task),
            work: record.hashes.basis.map(|basis| basis.work),
            grading: record.hashes.basis.map(|basis| basis.grading),
            is_saved: has_run && record.verifier_mode == VerifierMode::Separate,
        }
    }

    pub fn usage(&self) -> Usage {
        let Self {
            calls, input_tokens, cached_tokens, output_tokens, cost_usd, cost_source, ..
        } = *self;
        Usage { calls, input_tokens, cached_tokens, output_tokens, cost_usd, cost_source }
    }

    pub fn basis(&self) -> Option<Basis> {
        Some(Basis { work: self.work?, grading: self.grading? })
    }
}

impl TrialRecord {
    /// Reads the result of the trial in `folder`. It is `None` if there is none that can be read.
    pub fn read(folder: &Path) -> Option<Self> {
        let file = folder.join(RESULT);
        match read_json(&file) {
            Err(_) if !file.exists() => None,
            read => read.or_log("reading a result"),
        }
    }
}

/// Tells which trial of a challenge a folder's name stands for.
pub(super) struct TrialNames<'a> {
    plan: &'a Plan,
    hashes: Vec<&'a str>,
    entries: HashMap<String, u32>,
    tasks: HashMap<&'a str, u32>,
}

impl<'a> TrialNames<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let hashes = plan.hashes_on_record();
        let entries = hashes.iter().map(|hash| format!("{hash:.16}")).zip(0..).collect();
        let tasks = plan.tasks.iter().map(|task| task.name_in_trials()).zip(0..).collect();
        Self { plan, hashes, entries, tasks }
    }

    pub fn parse(&self, name: &str) -> Option<Slot> {
        let mut parts = name.rsplitn(3, "__");
        let attempt = parts.next()?.parse().ok()?;
        let entry = *self.entries.get(parts.next()?)?;
        let task = *self.tasks.get(parts.next()?)?;
        (1..=2 * self.plan.attempts).contains(&attempt).then_some(Slot { entry, task, attempt })
    }

    pub fn planned(&self, Slot { entry, task, attempt }: Slot) -> PlannedTrial {
        let (entry, task) = (entry as usize, task as usize);
        let name = self.plan.trial_name(task, self.hashes[entry], attempt);
        PlannedTrial { name, entry, task, attempt, is_regrade: false }
    }

    /// The trials that have a folder in `job`, sorted.
    pub fn found_in(&self, job: &Path) -> Vec<Slot> {
        let folders = std::fs::read_dir(job).into_iter().flatten().flatten();
        let mut slots =
            Vec::from_iter(folders.filter_map(|it| self.parse(it.file_name().to_str()?)));
        slots.sort_unstable();
        slots.dedup();
        slots
    }
}

impl Plan {
    /// Tells which of a challenge's trials a folder's name stands for, if any.
    pub fn slot_finder(&self) -> impl Fn(&str) -> Option<Slot> {
        let names = TrialNames::of(self);
        move |name| names.parse(name)
    }
}

/// A line of the index. The stamp comes last, so that a line which was cut short does not fit.
type Line<Name> = (Name, TrialSummary, u64);

fn stamp(trial: &Path) -> Option<u64> {
    let file = trial.join(RESULT).metadata().ok()?;
    let nanoseconds = file.mtime().wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec());
    Some(nanoseconds as u64 ^ file.len().rotate_right(20))
}

impl Outcomes {
    /// The outcomes of the trials of `plan` that the folder `job` holds.
    pub fn read(plan: &Plan, job: &Path) -> Self {
        let names = TrialNames::of(plan);
        let mut outcomes = Self::new(plan);
        let slots = names.found_in(job);
        // A trial's stamp is taken away once its outcome is known.
        let mut stamps = Vec::with_capacity(slots.len());
        for batch in slots.chunks(BATCH_SIZE) {
            stamps.extend(in_parallel(batch, |slot| stamp(&job.join(names.planned(*slot).name))));
        }

        let mut reader = csv::ReaderBuilder::new();
        reader.has_headers(false).flexible(true);
        if let Ok(mut index) = reader.from_path(job.join(INDEX)) {
            let lines = index.deserialize::<Line<String>>();
            let lines = lines.take_while(|it| !it.as_ref().is_err_and(csv::Error::is_io_error));
            for (name, summary, stamp) in lines.flatten() {
                let found = names.parse(&name).and_then(|slot| slots.binary_search(&slot).ok());
                if let Some(at) = found.filter(|at| stamps[*at] == Some(stamp)) {
                    outcomes.judge(plan, slots[at], &name, &summary);
                    stamps[at] = None;
                }
            }
        }

        let unread = slots.into_iter().zip(stamps).filter_map(|(slot, stamp)| stamp.map(|_| slot));
        outcomes.read_files(plan, job, &Vec::from_iter(unread));
        outcomes
    }

    /// Reads the results of these trials from their own files, and adds them to the index.
    pub fn read_files(&mut self, plan: &Plan, job: &Path, slots: &[Slot]) {
        let names = TrialNames::of(plan);
        let read = |&slot: &Slot| {
            let name = names.planned(slot).name;
            let folder = job.join(&name);
            // The stamp is taken first, so that it cannot vouch for a file that was replaced meanwhile.
            let stamp = stamp(&folder)?;
            Some((slot, (name, TrialSummary::read(&TrialRecord::read(&folder)?, &folder), stamp)))
        };
        for batch in slots.chunks(BATCH_SIZE) {
            let read = in_parallel(batch, read);
            for (slot, (name, summary, _)) in read.iter().flatten() {
                self.judge(plan, *slot, name, summary);
            }
            let lines = read.iter().flatten().map(|(_, line)| line);
            append(job, lines).or_log("adding to the index of results");
        }
    }
}

fn append<'a>(job: &Path, lines: impl Iterator<Item = &'a Line<String>>) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    for line in lines {
        writer.serialize(line)?;
    }
    let bytes = writer.into_inner()?;
    if !bytes.is_empty() {
        let mut file =
            fs_err::OpenOptions::new().create(true).append(true).open(job.join(INDEX))?;
        file.write_all(&bytes)?;
    }
    Ok(())
}
