//! What a challenge's job knows beyond its trials: who submitted what, and the organizer's rulings.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use uuid::Uuid;

use super::finding::Finding;
use super::plan::{Entry, PlannedTask};
use super::record::Flag;
use crate::rules::Rules;

/// A challenge's submissions, and the rules that they were judged by.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Roster {
    /// The challenge's name.
    pub name: String,
    /// The path of its `challenge.toml`.
    pub file: PathBuf,
    /// The limits on submissions.
    pub rules: Rules,
    /// If a trial has one of these flags, its submission is not ranked until the organizer clears
    /// it.
    pub hold_on: Vec<Flag>,
    /// By task, the keys that its tests wrote for its solution in each step. They decide
    /// [which number is a reward](crate::RewardRule::expected).
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reward_keys: BTreeMap<String, Vec<Vec<String>>>,
    /// By task, a fingerprint of each download that its tests got in the job's first check. A task
    /// that downloads nothing is left out. A regrade empties a task's set, and its check fills it anew.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub downloads: BTreeMap<String, BTreeSet<String>>,
    /// Every submission, earliest first. Among identical submissions, the earliest is the original.
    pub submissions: Vec<Listing>,
    /// All the code that the job has admitted, earliest first, even if it has since been withdrawn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arrivals: Vec<Arrival>,
    /// The organizer's rulings on single trials, by the trial's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub trial_rulings: BTreeMap<String, TrialRuling>,
    /// When each appeal was granted, by the trial's name. A result from before then does not count.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub appeals: BTreeMap<String, Timestamp>,
    /// The tasks that the job once had. If one returns, its trials count again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_tasks: Vec<PlannedTask>,
    /// The id of the ledger that the submissions come from.
    pub ledger: Option<Uuid>,
    /// The phase that the job scores, if the challenge has phases.
    pub phase: Option<PhaseInfo>,
    /// How entries are stopped and ranked.
    #[serde(default)]
    pub scoring: Scoring,
    /// The image that the entries run in, if it is not the base image.
    pub agent_image: Option<String>,
    /// The other names of participants, in lower case, each with the name that is shown.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, String>,
}

/// A phase of a challenge, as its job knows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct PhaseInfo {
    /// Its name.
    pub name: String,
    /// Its deadline.
    pub closes: Option<Timestamp>,
    /// Only the organizer's reports may name its tasks, or give results by task.
    #[serde(rename = "hidden")]
    pub is_hidden: bool,
}

/// How a challenge's entries are stopped and ranked.
#[derive(Clone, Copy, SmartDefault, Serialize, Deserialize)]
pub struct Scoring {
    /// An entry stops once it is too far behind.
    pub stop_early: bool,
    /// How many ranks win a prize.
    #[default(3)]
    pub prize_places: usize,
    /// What orders equal scores.
    pub tie_break: TieBreak,
    /// What each participant's trials may cost.
    pub participant_usd: Option<f64>,
}

/// What orders equal scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TieBreak {
    /// Nothing: they share a rank.
    #[default]
    Shared,
    /// The entry that arrived first is ahead.
    Earliest,
    /// The entry whose scoring trials cost less is ahead.
    Cheapest,
}

/// One version of a submission's code.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Arrival {
    /// Who submitted it.
    pub participant: String,
    /// Its path below the submissions folder.
    pub submission: String,
    /// The hash of the code.
    pub hash: String,
}

/// One submission to a challenge.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    /// Who submitted it.
    pub participant: String,
    /// Its path below the submissions folder.
    pub submission: String,
    /// Whether it passed the rules.
    #[serde(flatten)]
    pub admission: IntakeResult,
    /// The organizer's ruling on it.
    pub ruling: Option<Ruling>,
    /// Screening found a reason to hold it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_suspect: bool,
    /// What screening found. A public report leaves this out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// When its code first arrived.
    pub arrived_at: Option<Timestamp>,
    /// What keeps it out of this phase, although it broke no rule for submissions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclusion: Option<Exclusion>,
    /// Its participant has had another entry beside it, so its first trials only pick between them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_contested: bool,
}

/// What keeps a submission out of a phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Exclusion {
    /// It arrived after this deadline.
    #[error("it arrived after the deadline of {0:.0}")]
    Late(Timestamp),
    /// Its participant had already sent this many entries on that day.
    #[error(
        "its participant had used that day's quota of {0}; to count, it must come on another day, under a new name"
    )]
    OverQuota(u32),
    /// Another participant sent the same code first, in an entry that is not in this phase.
    #[error("the same code as {0}")]
    CopyOf(String),
    /// The first entry with this code, of this name, is disqualified. Only the organizer can tell
    /// whether that was for the code, or for stealing it.
    #[error("the same code as {0}, which is disqualified; it awaits a ruling")]
    TwinOfDisqualified(String),
    /// It is held in the earlier phase of this name.
    #[error("it awaits a ruling in the phase {0}")]
    HeldIn(String),
}

/// Whether a submission passed the rules.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IntakeResult {
    /// It passed, and its code has this hash.
    Hash(String),
    /// It was refused: a reason code, a colon and a message.
    Rejected(String),
    /// It could not be checked, for a cause that says nothing about it, such as a full disk.
    Unchecked {
        /// The cause.
        reason: String,
        /// The hash that its code had when an earlier run last checked it.
        last_hash: Option<String>,
        /// Identifies its files, so that a later run can tell whether they were replaced.
        fingerprint: String,
    },
}

/// An organizer's decision about a submission.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ruling {
    /// The decision.
    pub verdict: Verdict,
    /// The reason that the organizer gave.
    pub reason: String,
    /// The hash of the code that was ruled on. If other code replaces it, that code is not cleared.
    pub hash: Option<String>,
    /// It was made before the code had run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_before_trials: bool,
    /// It was made on the code as it stood in an earlier phase.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_before_phase: bool,
}

/// An organizer's decision about one trial. Either verdict lifts the hold that its flags cause.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrialRuling {
    /// The decision.
    pub verdict: TrialVerdict,
    /// The reason that the organizer gave.
    pub reason: String,
    /// When it was made. It does not cover a later run of the trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruled_at: Option<Timestamp>,
}

/// What an organizer can decide about a trial.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TrialVerdict {
    /// The trial counts despite its flags.
    Cleared,
    /// The trial earns 0.
    Zeroed,
}

/// What an organizer can decide.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The submission is run and ranked despite its flags and what screening found.
    Cleared,
    /// The submission is not ranked.
    Disqualified,
}

impl Roster {
    /// The submission that gets the credit for the code with this hash: the earliest one that is
    /// not disqualified, or else the earliest one.
    pub fn original(&self, hash: &str) -> Option<&Listing> {
        let identical = self.in_the_running().filter(|listing| listing.last_hash() == Some(hash));
        identical.min_by_key(|listing| listing.ruled(Verdict::Disqualified).is_some())
    }

    /// The [`Self::original`] of each of `entries`.
    pub fn owners_of(&self, entries: &[Entry]) -> Vec<Option<&Listing>> {
        let mut listings = Vec::from_iter(self.in_the_running());
        listings.sort_by_key(|listing| listing.ruled(Verdict::Disqualified).is_some());
        let by_hash = listings.into_iter().rev().filter_map(|it| Some((it.last_hash()?, it)));
        let by_hash: HashMap<_, _> = by_hash.collect();
        entries.iter().map(|entry| by_hash.get(&*entry.hash).copied()).collect()
    }

    fn in_the_running(&self) -> impl Iterator<Item = &Listing> {
        self.submissions.iter().filter(|listing| listing.is_in_the_running())
    }

    /// Whether `listing` has the first code that its participant sent in this phase.
    pub fn was_sent_first(&self, listing: &Listing) -> bool {
        let first = self.arrivals.iter().find(|it| it.participant == listing.participant);
        first.is_some_and(|first| Some(&*first.hash) == listing.last_hash())
    }

    /// How many entries each participant has had in this phase, those that it withdrew included.
    pub fn entries_sent(&self) -> HashMap<&str, usize> {
        let listed =
            self.in_the_running().filter_map(|it| Some((&*it.participant, it.last_hash()?)));
        let mut sent = Vec::from_iter(listed);
        let listed: HashSet<_> = sent.iter().copied().collect();
        let arrivals = self.arrivals.iter().map(|it| (&*it.participant, &*it.hash));
        sent.extend(arrivals.filter(|it| !listed.contains(it)));
        let mut counts = HashMap::new();
        for (participant, _) in sent {
            *counts.entry(participant).or_default() += 1;
        }
        counts
    }

    /// The ruling on the run of the trial `name` that started at this time.
    pub fn ruling_on(&self, name: &str, started_at_microsecond: i64) -> Option<&TrialRuling> {
        let ruling = self.trial_rulings.get(name)?;
        let is_covered = |at: Timestamp| started_at_microsecond <= at.as_microsecond();
        ruling.ruled_at.is_none_or(is_covered).then_some(ruling)
    }

    /// Whether only the organizer may see its tasks and the results by task.
    pub fn is_hidden(&self) -> bool {
        self.phase.as_ref().is_some_and(|phase| phase.is_hidden)
    }

    /// The submissions that another batch has to check before the ranking is final.
    pub fn unchecked(&self) -> impl Iterator<Item = &Listing> {
        self.in_the_running().filter(|listing| {
            matches!(listing.admission, IntakeResult::Unchecked { .. })
                && listing.ruled(Verdict::Disqualified).is_none()
        })
    }
}

impl Listing {
    /// A submission with no ruling and no findings.
    pub fn new(participant: &str, submission: &str, admission: IntakeResult) -> Self {
        Self {
            participant: participant.to_owned(),
            submission: submission.to_owned(),
            admission,
            ruling: None,
            is_suspect: false,
            findings: Vec::new(),
            arrived_at: None,
            exclusion: None,
            is_contested: false,
        }
    }

    /// Whether no deadline, quota or earlier phase keeps it out.
    pub fn is_in_the_running(&self) -> bool {
        self.exclusion.is_none()
    }

    /// The hash of its code, if it passed the rules.
    pub fn hash(&self) -> Option<&str> {
        match &self.admission {
            IntakeResult::Hash(hash) => Some(hash),
            IntakeResult::Rejected(_) | IntakeResult::Unchecked { .. } => None,
        }
    }

    /// Like [`Self::hash`], but a submission that could not be checked keeps its earlier hash.
    pub fn last_hash(&self) -> Option<&str> {
        match &self.admission {
            IntakeResult::Unchecked { last_hash, .. } => last_hash.as_deref(),
            _ => self.hash(),
        }
    }

    /// Whether screening holds it, so that none of its trials run.
    pub fn is_held_back(&self) -> bool {
        self.is_suspect && self.ruled(Verdict::Cleared).is_none()
    }

    /// Whether a ruling clears the flags of its trials. One that only let it past screening or an
    /// earlier phase does not, since the organizer had none of these trials to look at.
    pub fn has_cleared_flags(&self) -> bool {
        let is_too_early =
            |it: &Ruling| it.is_before_phase || self.is_suspect && it.is_before_trials;
        self.ruled(Verdict::Cleared).is_some() && !self.ruling.as_ref().is_some_and(is_too_early)
    }

    /// If a ruling with this `verdict` is in force, returns the organizer's reason.
    pub fn ruled(&self, verdict: Verdict) -> Option<&str> {
        let ruling = self.ruling.as_ref().filter(|ruling| ruling.verdict == verdict)?;
        let is_in_force = verdict == Verdict::Disqualified || ruling.hash.as_deref() == self.hash();
        is_in_force.then_some(&ruling.reason)
    }
}
