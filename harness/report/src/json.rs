//! The JSON that `--json` prints. Programs depend on it: keys may be added, never changed.

use std::collections::BTreeMap;

use anyhow::Result;
use drydock_core::{
    AgentStop, CostSource, Flag, JobResults, MetricValues, ModelConfig, PhaseInfo, Status,
    TieBreak, TrialRuling,
};
use serde::Serialize;

use crate::compare::Comparison;
use crate::feedback::BudgetUse;
use crate::html::Detail;
use crate::outcome::explanation;
use crate::screening::{Screened, screened};
use crate::summary::{LeaderboardRow, Summary, standings};
use crate::text::owners;
use crate::{matrix, rewards};

#[derive(Serialize)]
struct Job<'a> {
    format: u32,
    job: String,
    complete: bool,
    score: Option<f64>,
    /// Each key's own mean.
    rewards: BTreeMap<String, f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reward_advice: Option<String>,
    spent_usd: Option<f64>,
    estimated_usd: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost_source: Option<CostSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<Summary>,
    /// The rows of a matrix, the best first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    matrix: Vec<matrix::Row<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<MetricValues>,
    /// With `--baseline`, a comparison for each agent.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    baseline: &'a [Comparison<'a>],
    #[serde(skip_serializing_if = "Option::is_none")]
    leaderboard: Option<Vec<LeaderboardRow>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    screening: Option<Vec<Screened<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Option<&'a PhaseInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tie_break: Option<TieBreak>,
    trials: Vec<TrialRow<'a>>,
    /// How many trials `trials` leaves out, in a large challenge or a hidden phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    trials_omitted: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<BudgetUse>,
    /// In a participant's report, each trial's commands, model calls and log.
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Vec<Detail<'a>>>,
}

#[derive(Serialize)]
pub struct TrialRow<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub participant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission: Option<&'a str>,
    /// In a matrix, its row's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<&'a str>,
    /// In a matrix, its row's model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub task: &'a str,
    pub attempt: u32,
    /// For one of a team's several entries: `pick` or `score`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<&'static str>,
    pub status: Status,
    pub agent_stop: Option<AgentStop>,
    pub reward: Option<f64>,
    pub rewards: &'a BTreeMap<String, f64>,
    pub flags: Vec<Flag>,
    /// In a replay in order, where its requests differed from the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay_drift: Option<&'a Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ruling: Option<&'a TrialRuling>,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_source: Option<CostSource>,
    pub seconds: Option<f64>,
    pub reason: Option<String>,
    pub dir: Option<String>,
}

/// The job, its figures and its trials as JSON.
pub fn json(results: &JobResults) -> Result<String> {
    json_against(results, &[])
}

/// Like [`json`], with the job's comparisons with its baseline.
pub fn json_against(results: &JobResults, baseline: &[Comparison]) -> Result<String> {
    with_parts(results, None, baseline)
}

pub fn with_parts(
    results: &JobResults,
    details: Option<Vec<Detail>>,
    baseline: &[Comparison],
) -> Result<String> {
    let roster = results.plan.challenge.as_ref();
    let is_challenge = roster.is_some();
    let has_one_agent = !is_challenge && !results.plan.is_matrix();
    let omitted = || results.count_trials().saturating_sub(results.trials.len());
    pretty(&Job {
        format: 1,
        job: results.path.display().to_string(),
        complete: results.is_complete(),
        score: results.score(),
        rewards: rewards::means(results),
        reward_advice: rewards::reward_advice(results),
        spent_usd: results.spending().map(|it| it.spent_usd),
        estimated_usd: results.spending().map(|it| it.estimated_usd),
        cost_source: results.cost_source(),
        summary: has_one_agent.then(|| Summary::of(results, &results.trials)),
        matrix: matrix::rows(results),
        metrics: Some(results.metrics()).filter(|it| !it.0.is_empty()),
        baseline,
        leaderboard: is_challenge.then(|| standings(results)),
        screening: is_challenge.then(|| screened(results)),
        phase: roster.and_then(|roster| roster.phase.as_ref()),
        tie_break: roster.map(|roster| roster.scoring.tie_break),
        trials: trial_rows(results).collect(),
        trials_omitted: results.is_abridged.then(omitted),
        budget: BudgetUse::of(results),
        details,
    })
}

pub fn trial_rows(results: &JobResults) -> impl Iterator<Item = TrialRow<'_>> {
    static NO_REWARDS: BTreeMap<String, f64> = BTreeMap::new();
    let owners = owners(results);
    results.trials.iter().map(move |trial| {
        let owner = owners[trial.planned.entry];
        let record = trial.record.as_ref();
        let usage = record.map(|record| record.usage).unwrap_or_default();
        let purpose = if trial.planned.attempt > results.plan.attempts { "score" } else { "pick" };
        let row = Some(trial.planned.entry).filter(|_| results.plan.is_matrix());
        TrialRow {
            agent: row.map(|entry| results.plan.entries[entry].label()),
            model: row.and_then(|entry| results.plan.model_of(entry)).map(ModelConfig::label),
            participant: owner.map(|owner| &*owner.participant),
            submission: owner.map(|owner| &*owner.submission),
            task: results.task_of(trial),
            attempt: trial.planned.attempt,
            purpose: owner.filter(|owner| owner.is_contested).map(|_| purpose),
            status: record.map_or(Status::Cancelled, |record| record.status),
            agent_stop: record.and_then(|record| record.agent_stop),
            reward: trial.reward(),
            rewards: record.map_or(&NO_REWARDS, |record| &record.rewards),
            flags: record.iter().flat_map(|record| record.flags.keys().copied()).collect(),
            replay_drift: record.and_then(|record| record.flags.get(&Flag::ReplayDrift)),
            ruling: trial.ruling.as_ref(),
            input_tokens: usage.input_tokens,
            cached_tokens: usage.cached_tokens,
            output_tokens: usage.output_tokens,
            cost_usd: usage.cost_usd,
            cost_source: usage.cost_source,
            seconds: record
                .filter(|_| !results.visibility.hides_usage)
                .map(|record| record.time.seconds()),
            reason: record.map_or(Some("it has not ended".to_owned()), |_| explanation(trial)),
            dir: record.map(|_| results.path.join(&trial.planned.name).display().to_string()),
        }
    })
}

pub fn pretty(value: &impl Serialize) -> Result<String> {
    Ok(escape_controls(&serde_json::to_string_pretty(value)?))
}

/// Escapes the control characters that serde_json leaves as they are, so that the JSON is safe to
/// print. Its meaning does not change.
pub fn escape_controls(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe += &format!("\\u{:04x}", u32::from(character));
            }
            _ => safe.push(character),
        }
    }
    safe
}
