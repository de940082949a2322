//! Keeps a job's results up to date while it runs, and reads each trial's result only once.
//!
//! It takes no lock, writes nothing, and follows no link to a trial's result.

use std::collections::HashMap;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

use anyhow::Result;

use super::files::RESULT;
use super::index::{TrialNames, TrialSummary};
use super::job::{JobResults, StoredTrial, sort_key};
use super::plan::Plan;
use super::record::{Hashes, TrialRecord};
use super::spending::Spending;
use crate::contest::{Contest, Outcomes};
use crate::log::OrLog;
use crate::parallel::in_parallel;
use crate::text::abridge;

/// How many results [`LiveResults::read_some`] reads.
const BATCH_SIZE: usize = 512;
const MAX_RESULT_BYTES: u64 = 16 << 20;
/// The most that is kept of a message. Tables show far less.
const MAX_MESSAGE_CHARS: usize = 2000;

/// The results of one plan. Their records keep only what scores and tables need.
pub struct LiveResults {
    results: JobResults,
    /// In a job that is not a challenge, each trial's place in [`JobResults::trials`].
    places: HashMap<String, usize>,
    /// The inode of each trial's folder that has been read. A trial that runs again gets a new folder.
    inodes: HashMap<String, u64>,
    /// The folders that are still to be read, with the next one last.
    unread: Vec<(String, u64)>,
    /// A challenge's trials that it has no place for at present, as in a second series not yet due.
    unlisted: Vec<StoredTrial>,
}

impl LiveResults {
    /// Reads the plan of the job in `folder`, and none of its results.
    pub fn open(folder: &Path) -> Result<Self> {
        let plan = Plan::load(folder)?;
        let contest = plan.challenge.is_some().then(|| Contest::new(&plan, Outcomes::new(&plan)));
        let mut planned = if contest.is_some() { Vec::new() } else { plan.trials() };
        planned.sort_by_key(sort_key);
        let places = planned.iter().map(|trial| trial.name.clone()).zip(0..).collect();
        let without_result = |planned| StoredTrial { planned, record: None, ruling: None };
        let results = JobResults {
            path: folder.to_owned(),
            plan,
            trials: planned.into_iter().map(without_result).collect(),
            contest,
            is_abridged: false,
            visibility: Default::default(),
            is_rescored: false,
            metered: None,
        };
        let inodes = HashMap::new();
        Ok(Self { results, places, inodes, unread: Vec::new(), unlisted: Vec::new() })
    }

    /// Looks for trials that have ended since they were last read.
    pub fn look(&mut self) -> Result<()> {
        self.unread.clear();
        let mut known = 0;
        for entry in std::fs::read_dir(&self.results.path)? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let is_trial = name.contains("__") && entry.file_type().is_ok_and(|it| it.is_dir());
            let inode = self.inodes.get(&name).filter(|_| is_trial);
            known += usize::from(inode.is_some());
            if is_trial && inode != Some(&entry.ino()) {
                self.unread.push((name, entry.ino()));
            }
        }
        // Only a person removes a trial, so that is rare enough to start again.
        if known < self.inodes.len() {
            self.results.trials = Vec::new();
            *self = Self::open(&self.results.path)?;
            return self.look();
        }
        self.unread.sort_unstable_by(|a, b| b.cmp(a));
        Ok(())
    }

    /// How many of the trials that [`Self::look`] found are still to be read.
    pub fn count_unread(&self) -> usize {
        self.unread.len()
    }

    /// Reads the next few hundred of them.
    pub fn read_some(&mut self) {
        let batch = self.unread.split_off(self.unread.len().saturating_sub(BATCH_SIZE));
        let JobResults { path, plan, trials, contest, .. } = &mut self.results;
        if contest.is_some() {
            // Ranking lists these again. Until then they would only double the memory.
            trials.retain(|it| it.record.is_some());
        }
        let records = in_parallel(&batch, |(name, _)| read(&path.join(name)));
        let names = contest.is_some().then(|| TrialNames::of(plan));
        for ((name, inode), record) in batch.into_iter().zip(records) {
            // A result that cannot be read yet, as in a folder that is being copied, is tried again.
            let Some(record) = record else { continue };
            let is_replaced = self.inodes.contains_key(&name);
            if let Some(&place) = self.places.get(&name) {
                trials[place].record = Some(record);
            } else if let (Some(contest), Some(names)) = (contest.as_mut(), &names)
                && let Some(slot) = names.parse(&name)
            {
                let summary = TrialSummary::read(&record, &path.join(&name));
                contest.outcomes.judge(plan, slot, &name, &summary);
                if is_replaced {
                    trials.retain(|it| it.planned.slot() != slot);
                    self.unlisted.retain(|it| it.planned.slot() != slot);
                }
                let planned = names.planned(slot);
                trials.push(StoredTrial { planned, record: Some(record), ruling: None });
            }
            self.inodes.insert(name, inode);
        }
    }

    /// The results that have been read so far, ranked anew. What the job has spent is read once they
    /// all are.
    pub fn results(&mut self) -> &JobResults {
        let results = &mut self.results;
        if self.unread.is_empty() {
            let metered = Spending::read(&results.path);
            results.metered = metered.or_log("reading what the job has spent").flatten();
        }
        if let Some(contest) = &mut results.contest {
            let plan = &results.plan;
            contest.update(plan);
            let mut stored = std::mem::take(&mut results.trials);
            stored.retain(|it| it.record.is_some());
            stored.append(&mut self.unlisted);
            let has_no_place =
                |it: &mut StoredTrial| !contest.is_part_of_job(plan, it.planned.slot());
            self.unlisted.extend(stored.extract_if(.., has_no_place));
            let wanted = contest.next_round(plan);
            results.list_trials(stored, wanted);
        }
        results
    }

    /// How many trials it holds, or will once all are read. Its memory is in proportion to this.
    pub fn count_held(&self) -> usize {
        self.places.len().max(self.inodes.len() + self.unread.len())
    }
}

impl TrialRecord {
    /// Like [`Self::read`], but only if the result is a regular file of a likely size.
    pub fn read_untrusted(folder: &Path) -> Option<Self> {
        let file = folder.join(RESULT).symlink_metadata().ok()?;
        (file.is_file() && file.len() <= MAX_RESULT_BYTES).then(|| Self::read(folder))?
    }
}

/// The result in a trial's `folder`, without the large parts that only its own page shows.
fn read(folder: &Path) -> Option<TrialRecord> {
    let mut record = TrialRecord::read_untrusted(folder)?;
    record.flags.values_mut().for_each(|examples| *examples = Vec::new());
    for message in record.reason.iter_mut().chain(&mut record.agent_message) {
        if message.len() > MAX_MESSAGE_CHARS {
            *message = abridge(message, MAX_MESSAGE_CHARS);
        }
    }
    // A table gives an agent's message only as the reason why it did not finish.
    let has_finished = record.agent_stop == Some(crate::AgentStop::Finished);
    Some(TrialRecord {
        version: String::new(),
        name: String::new(),
        agent: String::new(),
        agent_message: record.agent_message.filter(|_| !has_finished),
        agent_metadata: None,
        hashes: Hashes { agent: String::new(), settings: String::new(), ..record.hashes },
        image: record.image.map(|_| String::new()),
        installed_on: None,
        architecture: None,
        ..record
    })
}
