//! What version 1 of the API takes and gives. Programs depend on it: keys may be added, never changed.
//! The comments here are also the descriptions in the OpenAPI document.

use std::collections::BTreeMap;

use drydock_core::{Finding, PhaseInfo, Role, Rules, TieBreak, WrittenVerdict};
use drydock_report::hosted::LeaderboardRow;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a request was refused.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// A stable code, such as `over_quota`, or the reason code of a rule for submissions.
    pub error: String,
    /// The same for people.
    pub message: String,
}

/// A challenge's rules and phases.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ChallengeInfo {
    /// Its name.
    pub name: String,
    /// Its phases, in order. There is at least one.
    pub phases: Vec<Phase>,
    /// The `[rules]` table, with its defaults filled in.
    #[schema(value_type = Object)]
    pub rules: Rules,
    /// The model that agents get.
    pub model: Option<String>,
    /// What one trial may spend.
    pub trial_usd: Option<f64>,
    /// What each team may spend in a phase.
    pub participant_usd: Option<f64>,
}

/// A phase of a challenge.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Phase {
    /// It is null in a challenge without phases.
    pub name: Option<String>,
    /// When the phase before it closes.
    pub opens: Option<Timestamp>,
    /// Its deadline.
    pub closes: Option<Timestamp>,
    /// Whether it has opened, by the server's clock.
    pub has_opened: bool,
    /// Whether an upload would go to it now.
    pub takes_entries: bool,
    /// Only its ranks and scores are shown.
    pub hidden: bool,
    /// `chosen`, `best` or `latest`, if it takes one entry of each team from the phase before.
    pub entry: Option<String>,
    /// How many entries a team may send in a day, from midnight UTC.
    pub entries_per_day: Option<u32>,
    /// How many times an entry attempts each task.
    pub attempts: u32,
}

/// The public form of one phase's leaderboard.
#[derive(Serialize, ToSchema)]
pub struct Leaderboard<'a> {
    /// Its `name`, `closes` and `hidden`. It is null in a challenge without phases.
    #[schema(value_type = Option<Object>)]
    pub phase: Option<PhaseInfo>,
    /// Every entry and ruling so far is in it, and no trial is left to run.
    pub complete: bool,
    /// What orders equal scores: `shared`, `earliest` or `cheapest`.
    #[schema(value_type = String)]
    pub tie_break: TieBreak,
    /// How many times an entry attempts each task.
    pub attempts: u32,
    /// The lowest and the highest reward.
    pub reward_range: [f64; 2],
    /// How many decimal places tell the scores apart.
    pub score_digits: usize,
    /// How the rows are ranked, in words.
    pub notes: &'a [String],
    /// The rows of `drydock report --json --public`.
    #[schema(value_type = Vec<RowKeys>)]
    pub leaderboard: &'a [LeaderboardRow],
}

/// The main keys of a leaderboard's row. It has the others of `drydock report --json` too.
#[derive(ToSchema)]
#[schema(as = Row)]
pub struct RowKeys {
    /// Its rank, from 1, if it is `scored`.
    pub rank: Option<usize>,
    /// Who sent it.
    pub participant: String,
    /// Its name.
    pub submission: String,
    /// `scored`, or why it has no rank.
    pub status: String,
    /// An explanation of the status.
    pub reason: Option<String>,
    /// Its score.
    pub score: Option<f64>,
    /// How many entries its participant has had.
    pub entries: usize,
    /// When it arrived.
    pub arrived_at: Option<Timestamp>,
}

/// Who holds the request's token.
#[derive(Serialize, ToSchema)]
pub struct Session {
    /// The holder's name.
    pub name: String,
    /// `team` or `organizer`.
    #[schema(value_type = String)]
    pub role: Role,
}

/// One entry, as its own team sees it.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    /// Its number in the challenge's ledger.
    pub id: usize,
    /// Its name, such as `ada/v2.zip`.
    pub submission: String,
    /// The hash of its code, as `drydock agent pack` prints it.
    pub hash: Option<String>,
    /// When its last byte arrived, by the server's clock.
    pub arrived_at: Timestamp,
    /// The phase that this standing is in.
    pub phase: Option<String>,
    /// `queued`, `withdrawn`, or a status of the leaderboard, such as `incomplete`, `scored` or `held`.
    pub status: String,
    /// An explanation of the status.
    pub reason: Option<String>,
    /// Its score. That of an entry which is `not_picked` is from the trials that picked another.
    pub score: Option<f64>,
    /// Its rank.
    pub rank: Option<usize>,
    /// No trial that is running or waiting, and no ruling or edit so far, can still change its status or score.
    pub is_settled: bool,
}

/// All that a team is told of itself.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Team {
    /// Its name on the leaderboard.
    pub name: String,
    /// Its quota, if the phase that takes entries has one.
    pub quota: Option<Quota>,
    /// Its budget, if the challenge has one and the phase is not hidden.
    pub budget: Option<Budget>,
    /// Its choice, if a phase takes chosen entries.
    pub choice: Option<Choice>,
    /// Its entries, earliest first.
    pub entries: Vec<Entry>,
    /// Its standing in each phase that took one of those entries from the phase before.
    pub finals: Vec<Entry>,
}

/// A team's use of `entries_per_day`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Quota {
    /// How many entries it may send in a day.
    pub limit: u32,
    /// How many it has sent today.
    pub used: u32,
    /// The next midnight UTC.
    pub resets_at: Timestamp,
}

/// A team's use of `participant_usd` in the current phase.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Budget {
    /// What its trials that have ended cost.
    pub used_usd: f64,
    /// What it may spend.
    pub limit_usd: f64,
}

/// Which entry goes on to a later phase.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Choice {
    /// That phase.
    pub phase: Option<String>,
    /// The entry's `id`. If none is chosen, or that one does not count, it is null and the team's best goes on.
    pub entry: Option<usize>,
    /// When the phase opens.
    pub closes: Option<Timestamp>,
    /// It is not too late, and the organizer's roster names no entry for the team.
    pub can_change: bool,
}

/// A team's new choice.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewChoice {
    /// The entry's `id`, or null to go on with the best.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub entry: Option<usize>,
}

/// A ruling, with the keys of `[[rulings]]` in the challenge's file.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRuling {
    /// Whom it is about.
    pub participant: String,
    /// Without this, it is on all of the participant's entries.
    pub submission: Option<String>,
    /// The name of a trial, if it is on that alone.
    pub trial: Option<String>,
    /// That trial's phase, if several have one of that name.
    pub phase: Option<String>,
    /// The decision.
    #[schema(value_type = String, pattern = "^(cleared|disqualified|admitted|zeroed|rerun)$")]
    pub verdict: WrittenVerdict,
    /// Why. Only the organizer sees it.
    pub reason: String,
}

/// A ruling that is in force.
#[derive(Serialize, ToSchema)]
pub struct Ruling {
    /// Its number.
    pub id: usize,
    /// When it was made.
    pub at: Timestamp,
    /// It was made through the server, and so can be lifted there.
    pub via_server: bool,
    /// What it says.
    pub ruling: NewRuling,
}

/// What the loop that runs batches is doing.
#[derive(
    Clone, Copy, Default, PartialEq, Serialize, ToSchema, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ScoringState {
    /// A batch is under way.
    #[default]
    Working,
    /// Everything is scored.
    Idle,
    /// The last batch could not finish. Another will try.
    Stalled,
}

/// Whether the server is well. It takes uploads whatever `scoring` is.
#[derive(Serialize, ToSchema)]
pub struct Health {
    /// drydock's version.
    pub version: &'static str,
    /// What the loop that runs batches is doing.
    pub scoring: ScoringState,
}

/// All that the organizer's page shows.
#[derive(Serialize, ToSchema)]
pub struct Overview {
    /// What the loop that runs batches is doing.
    pub scoring: ScoringState,
    /// What stalls it.
    pub problem: Option<String>,
    /// The warnings of the last batch.
    pub warnings: Vec<String>,
    /// The entries that have trials to run.
    pub queue: Vec<Queued>,
    /// The trials that are running.
    pub running: Vec<Running>,
    /// What each phase that has begun has spent.
    pub spending: Vec<Spending>,
    /// The entries that await a ruling.
    pub held: Vec<Held>,
    /// The rulings that are in force.
    pub rulings: Vec<Ruling>,
    /// Every team that was given a token.
    pub teams: Vec<TeamListing>,
}

/// An entry that has trials to run.
#[derive(Clone, Serialize, ToSchema)]
pub struct Queued {
    /// Who sent it.
    pub participant: String,
    /// Its name.
    pub submission: String,
    /// The phase.
    pub phase: Option<String>,
    /// How many trials of its present series have no result. It is null until a batch has planned them.
    pub trials_left: Option<usize>,
}

/// A trial that is running.
#[derive(Serialize, ToSchema)]
pub struct Running {
    /// Its name.
    pub trial: String,
    /// Whose entry it runs.
    pub participant: String,
    /// That entry's name.
    pub submission: String,
    /// Its task.
    pub task: String,
    /// When it started.
    pub started_at: Timestamp,
}

/// What one phase has spent on the model.
#[derive(Clone, Serialize, ToSchema)]
pub struct Spending {
    /// The phase.
    pub phase: Option<String>,
    /// The name of its job.
    pub job: String,
    /// Every dollar, if any cost is known.
    pub spent_usd: Option<f64>,
    /// Its `job_cost_limit_usd`.
    pub limit_usd: Option<f64>,
    /// What each participant has used of its budget.
    pub by_participant: BTreeMap<String, f64>,
}

/// An entry that awaits a ruling.
#[derive(Clone, Serialize, ToSchema)]
pub struct Held {
    /// Who sent it.
    pub participant: String,
    /// Its name.
    pub submission: String,
    /// The phase that it is held in.
    pub phase: Option<String>,
    /// The name of that phase's job.
    pub job: String,
    /// Why it is held.
    pub reason: Option<String>,
    /// What screening found, as in `screening` of `drydock report --json`.
    #[schema(value_type = Vec<Object>)]
    pub findings: Vec<Finding>,
    /// The first of the trials that hold it, each with its flags and what raised them.
    pub trials: BTreeMap<String, BTreeMap<String, Vec<String>>>,
}

/// A team that was given a token.
#[derive(Serialize, ToSchema)]
pub struct TeamListing {
    /// Its name.
    pub name: String,
    /// Its token no longer works.
    pub is_revoked: bool,
    /// How many entries it has sent.
    pub entries: usize,
}
