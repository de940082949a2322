//! What a challenge's job knows beyond its trials: who submitted what, and the organizer's rulings.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Flag;
use crate::rules::Rules;

#[derive(Clone, Serialize, Deserialize)]
pub struct Roster {
    /// The challenge's name.
    pub name: String,
    pub file: PathBuf,
    pub rules: Rules,
    /// A trial with one of these flags holds its submission off the ranking.
    pub hold_on: Vec<Flag>,
    /// Every submission, earliest first. Of identical ones, the earliest is the original.
    pub submissions: Vec<Listing>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    pub participant: String,
    /// Its path below the submissions folder.
    pub submission: String,
    #[serde(flatten)]
    pub admission: IntakeResult,
    pub ruling: Option<Ruling>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IntakeResult {
    /// It is the plan's entry with this hash.
    Hash(String),
    /// It was refused: a reason code, a colon and a message.
    Rejected(String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ruling {
    pub verdict: Verdict,
    pub reason: String,
    /// The code that was ruled on. Code that replaces it is not cleared along with it.
    pub hash: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Cleared,
    Disqualified,
}

impl Listing {
    pub fn hash(&self) -> Option<&str> {
        match &self.admission {
            IntakeResult::Hash(hash) => Some(hash),
            IntakeResult::Rejected(_) => None,
        }
    }

    /// The reason for `verdict`, if that is the ruling in force.
    pub fn ruled(&self, verdict: Verdict) -> Option<&str> {
        let ruling = self.ruling.as_ref().filter(|ruling| ruling.verdict == verdict)?;
        let stands = verdict == Verdict::Disqualified || ruling.hash.as_deref() == self.hash();
        stands.then_some(&ruling.reason)
    }
}
