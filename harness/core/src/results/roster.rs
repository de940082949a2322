//! What a challenge's job knows beyond its trials: who submitted what, and the organizer's rulings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::finding::Finding;
use super::record::Flag;
use crate::rules::Rules;

/// A challenge's submissions, and the rules that they were judged by.
#[derive(Clone, Serialize, Deserialize)]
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
    /// All the code that the job has admitted, earliest first, even if it has since been replaced.
    /// Among near-copies, the earliest is the original.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arrivals: Vec<Arrival>,
    /// The organizer's rulings on single trials, by the trial's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub trial_rulings: BTreeMap<String, TrialRuling>,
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
}

/// An organizer's decision about one trial. Either verdict lifts the hold that its flags cause.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrialRuling {
    /// The decision.
    pub verdict: TrialVerdict,
    /// The reason that the organizer gave.
    pub reason: String,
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
        let identical = self.submissions.iter().filter(|listing| listing.last_hash() == Some(hash));
        identical.min_by_key(|listing| listing.ruled(Verdict::Disqualified).is_some())
    }

    /// The hashes of the code that screening holds back from running.
    pub fn held_back(&self) -> BTreeSet<&str> {
        let held = self.submissions.iter().filter(|listing| listing.is_held_back());
        held.filter_map(Listing::hash).collect()
    }

    /// The submissions that another batch has to check before the ranking is final.
    pub fn unchecked(&self) -> impl Iterator<Item = &Listing> {
        self.submissions.iter().filter(|listing| {
            matches!(listing.admission, IntakeResult::Unchecked { .. })
                && listing.ruled(Verdict::Disqualified).is_none()
        })
    }
}

impl Listing {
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

    /// Whether a ruling clears the flags of its trials. One that only let it past screening does
    /// not, since the organizer had no trial to look at.
    pub fn has_cleared_flags(&self) -> bool {
        let is_before_trials = self.ruling.as_ref().is_some_and(|ruling| ruling.is_before_trials);
        self.ruled(Verdict::Cleared).is_some() && !(self.is_suspect && is_before_trials)
    }

    /// If a ruling with this `verdict` is in force, returns the organizer's reason.
    pub fn ruled(&self, verdict: Verdict) -> Option<&str> {
        let ruling = self.ruling.as_ref().filter(|ruling| ruling.verdict == verdict)?;
        let is_in_force = verdict == Verdict::Disqualified || ruling.hash.as_deref() == self.hash();
        is_in_force.then_some(&ruling.reason)
    }
}
