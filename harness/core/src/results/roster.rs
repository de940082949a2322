//! What a challenge's job knows beyond its trials: who submitted what, and the organizer's rulings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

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
}

/// What an organizer can decide.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The submission is ranked despite its flags.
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

    /// If a ruling with this `verdict` is in force, returns the organizer's reason.
    pub fn ruled(&self, verdict: Verdict) -> Option<&str> {
        let ruling = self.ruling.as_ref().filter(|ruling| ruling.verdict == verdict)?;
        let is_in_force = verdict == Verdict::Disqualified || ruling.hash.as_deref() == self.hash();
        is_in_force.then_some(&ruling.reason)
    }
}
