//! The lines of a ledger.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// One line of `ledger.jsonl`.
#[derive(Clone, Serialize, Deserialize)]
pub struct LedgerLine {
    /// When it was written.
    pub at: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub event: LedgerEvent,
}

/// Something that happened to a challenge. Entries are numbered from 0, in the order of their arrival.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum LedgerEvent {
    /// The first line.
    Opened {
        /// The version of the stored format.
        format: u32,
        /// The ledger's identity.
        id: Uuid,
    },
    /// A participant sent something.
    Arrived {
        /// The new entry's number.
        entry: usize,
        /// What was sent.
        #[serde(flatten)]
        sent: Sent,
    },
    /// An entry that was rejected or could not be read has now passed the rules.
    Checked {
        /// Its number.
        entry: usize,
        /// The hash of its code.
        hash: String,
    },
    /// An entry is no longer in the submissions folder.
    Withdrawn {
        /// Its number.
        entry: usize,
        /// The entry that has taken its name, if one has.
        replaced_by: Option<usize>,
    },
    /// A ruling appeared in the challenge's file, or was made through the server.
    Ruled {
        /// What it says.
        #[serde(flatten)]
        ruling: WrittenRuling,
        /// What it was made on.
        #[serde(flatten)]
        scope: RulingScope,
        /// It was made through the server, so it stands although the challenge's file lacks it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        via_server: bool,
    },
    /// A ruling was taken out of the challenge's file, or lifted through the server.
    RulingLifted {
        /// What it said.
        #[serde(flatten)]
        ruling: WrittenRuling,
    },
    /// A participant's choice of an entry for a later phase was made, changed or taken back.
    Chosen {
        /// Who chose.
        participant: String,
        /// The number of the entry.
        entry: Option<usize>,
        /// The team chose through the server. Otherwise the choice is the roster's.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        via_server: bool,
    },
    /// A job of the challenge began.
    JobStarted(JobStart),
    /// A job's tasks or settings changed.
    Changed {
        /// The name of the job's folder.
        job: String,
        /// The change, in words.
        change: String,
    },
    /// Trials that had a result were set to be graded or run again.
    Redoing {
        /// The name of the job's folder.
        job: String,
        /// How many are graded again.
        regrades: usize,
        /// How many are run again because of a change.
        reruns: usize,
        /// How many are run again on appeal.
        appeals: usize,
    },
}

/// What a participant sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sent {
    /// The name that it was sent under, before any alias is applied.
    pub participant: String,
    /// Its path below the submissions folder.
    pub submission: String,
    /// When it arrived.
    pub arrived_at: Timestamp,
    /// The hash of its code, if it passed the rules.
    pub hash: Option<String>,
    /// If it did not: why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// If it did not: identifies its files, so that a later batch can tell whether they were replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// The git URL and commit that it names, without any login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<String>,
    /// If it was uploaded: the size of its archive and of its files, together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

impl Sent {
    /// Whether a server took it in.
    pub fn is_upload(&self) -> bool {
        self.bytes.is_some()
    }
}

/// A ruling as `challenge.toml` gives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WrittenRuling {
    /// Whom it is about.
    pub participant: String,
    /// If this is absent, the ruling covers all of the participant's submissions.
    pub submission: Option<String>,
    /// If this names a trial's folder, the ruling is on that trial alone.
    pub trial: Option<String>,
    /// The phase of that trial, if several have one of that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// The decision.
    pub verdict: WrittenVerdict,
    /// The organizer's reason.
    pub reason: String,
}

/// What an organizer can decide.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WrittenVerdict {
    /// A submission or a trial counts, despite its flags and what screening found.
    Cleared,
    /// A submission is not ranked.
    Disqualified,
    /// A submission counts although it is late or over the quota.
    Admitted,
    /// A trial earns 0.
    Zeroed,
    /// A trial runs again.
    Rerun,
}

/// The entries that a ruling was made on, by their numbers. It stays with their code.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RulingScope {
    /// The entries that it named when it was made.
    pub entries: Vec<usize>,
    /// The index of its trial's phase, or else of the last phase that those entries had got into.
    pub phase_index: usize,
    /// Those of them that had been run in that phase.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub had_run: Vec<usize>,
    /// Other participants' entries with the same code, which were there too and were not named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<usize>,
}

/// A job of a challenge.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobStart {
    /// The name of its folder.
    pub job: String,
    /// The id in its plan.
    pub id: Uuid,
    /// The folder's name of the job of the first phase.
    pub first_job: String,
    /// The name of its phase.
    pub phase: Option<String>,
    /// The index of that phase.
    pub position: usize,
}
