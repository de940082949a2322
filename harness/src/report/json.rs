//! The JSON that `--json` prints. Programs depend on it: keys may be added, never changed.

use serde::Serialize;

use crate::{
    results::{Flag, Results, Trial},
    score::{AgentStop, Status},
};

#[derive(Serialize)]
struct Job<'a> {
    format: u32,
    job: String,
    complete: bool,
    score: Option<f64>,
    trials: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    task: &'a str,
    attempt: u32,
    status: Status,
    agent_stop: Option<AgentStop>,
    reward: Option<f64>,
    flags: Vec<Flag>,
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    cost_usd: Option<f64>,
    seconds: Option<f64>,
    reason: Option<String>,
    dir: Option<String>,
}

pub fn json(results: &Results) -> anyhow::Result<String> {
    let job = Job {
        format: 1,
        job: results.path.display().to_string(),
        complete: results.is_complete(),
        score: results.score(),
        trials: results.trials.iter().map(|trial| row(results, trial)).collect(),
    };
    Ok(serde_json::to_string_pretty(&job)?)
}

fn row<'a>(results: &'a Results, trial: &Trial) -> Row<'a> {
    let record = trial.record.as_ref();
    let usage = record.map(|record| record.usage).unwrap_or_default();
    Row {
        task: results.task_of(trial),
        attempt: trial.slot.attempt,
        status: record.map_or(Status::Cancelled, |record| record.status),
        agent_stop: record.and_then(|record| record.agent_stop),
        reward: record.and_then(|record| record.reward),
        flags: record.iter().flat_map(|record| record.flags.keys().copied()).collect(),
        input_tokens: usage.input_tokens,
        cached_tokens: usage.cached_tokens,
        output_tokens: usage.output_tokens,
        cost_usd: usage.cost_usd,
        seconds: record.map(|record| record.time.seconds()),
        reason: record.map_or(Some("it has not run".to_owned()), super::why),
        dir: record.map(|record| results.path.join(&record.name).display().to_string()),
    }
}
