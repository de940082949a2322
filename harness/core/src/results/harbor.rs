//! The fields that Harbor's models and viewer read. drydock derives them from its own records, and
//! never reads them back.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::files::FORMAT;
use super::job::JobResults;
use super::plan::{Plan, PlannedTask, PlannedTrial};
use super::record::{StepRecord, TrialRecord};
use crate::model::ModelConfig;
use crate::score::{AgentStop, Status};

pub(super) fn job_config(plan: &Plan, folder: &Path) -> Value {
    json!({
        "job_name": folder.file_name().map(|name| name.to_string_lossy()),
        "jobs_dir": folder.parent().map(Path::to_string_lossy),
        "n_attempts": plan.attempts,
        "timeout_multiplier": plan.settings.timeout_multiplier,
        "agents": (0..plan.entries.len()).map(|entry| agent_config(plan, entry)).collect::<Value>(),
        "tasks": plan.tasks.iter().map(task_config).collect::<Value>(),
        "drydock": plan,
    })
}

fn task_config(task: &PlannedTask) -> Value {
    json!({"path": task.path.to_string_lossy()})
}

fn agent_config(plan: &Plan, entry: usize) -> Value {
    let model = plan.model_of(entry).map(ModelConfig::label);
    json!({"name": plan.entries[entry].name, "model_name": model})
}

pub(super) fn trial_result(
    plan: &Plan,
    planned: &PlannedTrial,
    record: &TrialRecord,
    folder: &Path,
) -> Value {
    let task = task_config(&plan.tasks[planned.task]);
    let steps = record.steps.iter().map(|StepRecord { name, rewards }| {
        json!({"step_name": name, "verifier_result": {"rewards": rewards.named}})
    });
    let exception = exception_type(record).map(|kind| {
        let message =
            if record.status == Status::Graded { &record.agent_message } else { &record.reason };
        json!({
            "exception_type": kind,
            "exception_message": message.as_deref().unwrap_or_default(),
            "exception_traceback": "",
            "occurred_at": record.time.finished_at,
        })
    });
    json!({
        "id": uuid::Uuid::new_v4(),
        "task_name": record.task,
        "trial_name": record.name,
        "trial_uri": url::Url::from_file_path(folder).map(String::from).unwrap_or_default(),
        "task_id": task,
        "task_checksum": record.hashes.task,
        "config": {
            "task": task,
            "trial_name": record.name,
            "job_id": plan.id,
            "timeout_multiplier": plan.settings.timeout_multiplier,
            "agent": agent_config(plan, planned.entry),
        },
        "agent_info": {
            "name": plan.entries[planned.entry].name,
            "version": format!("{:.12}", record.hashes.agent),
            "model_info": plan.model_of(planned.entry).map(|model| json!({"name": model.name})),
        },
        "agent_result": {
            "n_input_tokens": record.usage.input_tokens,
            "n_cache_tokens": record.usage.cached_tokens,
            "n_output_tokens": record.usage.output_tokens,
            "cost_usd": record.usage.cost_usd,
            "metadata": record.agent_metadata,
        },
        "verifier_result": (record.status == Status::Graded).then(|| json!({"rewards": record.rewards})),
        "verifier_environment_mode": record.verifier_mode,
        "exception_info": exception,
        "started_at": record.time.started_at,
        "finished_at": record.time.finished_at,
        "environment_setup": record.phases.environment_setup,
        "agent_setup": record.phases.agent_setup,
        "agent_execution": record.phases.agent_execution,
        "verifier": record.phases.verifier,
        "step_results": (!record.steps.is_empty()).then(|| steps.collect::<Value>()),
        "drydock": record,
    })
}

/// Harbor's name for what went wrong. Harbor still counts the reward of a trial that has
/// `AgentTimeoutError` or `NonZeroAgentExitCodeError`.
fn exception_type(record: &TrialRecord) -> Option<&'static str> {
    match (record.status, record.agent_stop) {
        (Status::Graded, None | Some(AgentStop::Finished | AgentStop::Budget)) => None,
        (Status::Graded, Some(AgentStop::Timeout)) => Some("AgentTimeoutError"),
        (Status::Graded, Some(_)) => Some("NonZeroAgentExitCodeError"),
        (Status::NoReward, _) => Some("RewardFileNotFoundError"),
        (Status::SandboxLost, _) => Some("SandboxLostError"),
        (Status::InfraError, _) => Some("InfrastructureError"),
        (Status::Cancelled, _) => Some("CancelledError"),
    }
}

pub(super) fn job_result(results: &JobResults) -> Value {
    let records = || results.records();
    let total = |of: fn(&TrialRecord) -> u64| records().map(of).fold(0, u64::saturating_add);
    let pending = match results.is_abridged {
        true => results.count_unfinished(),
        false => results.trials.len() - records().count(),
    };
    let evals = results.trials.chunk_by(|a, b| a.planned.entry == b.planned.entry).map(|trials| {
        let entry = trials[0].planned.entry;
        let agent = results.plan.entries[entry].label();
        let model = results.plan.model_of(entry).map(|model| format!("__{}", model.name));
        let score = match &results.contest {
            Some(it) => {
                it.outcomes.score(&results.plan, entry, it.scoring_series(&results.plan, entry))
            }
            None => results.score_of(trials),
        };
        // Harbor reports each key's mean where there are several. It has no field for a choice.
        let metrics = match score {
            Some(mean) => BTreeMap::from([("mean".to_owned(), mean)]),
            None => JobResults::reward_means(trials),
        };
        let records: Vec<_> = trials.iter().filter_map(|trial| trial.record.as_ref()).collect();
        (format!("{agent}{}__adhoc", model.as_deref().unwrap_or_default()), eval(&records, metrics))
    });
    let spending = results.spending();
    let finished_at = records().map(|record| record.time.finished_at).max();
    let trials = if results.is_abridged { results.count_trials() } else { results.trials.len() };
    let rows = results.plan.entries.iter().enumerate().filter(|_| results.plan.is_matrix());
    let scores: BTreeMap<_, _> = rows
        .filter_map(|(index, row)| Some((row.label(), results.score_of(results.trials_of(index))?)))
        .collect();
    json!({
        "id": results.plan.id,
        "started_at": results.plan.started_at,
        "finished_at": finished_at.filter(|_| pending == 0),
        "n_total_trials": trials,
        "stats": {
            "n_completed_trials": trials - pending,
            "n_errored_trials": records().filter_map(exception_type).count(),
            "n_cancelled_trials": records().filter(|it| it.status == Status::Cancelled).count(),
            "n_pending_trials": pending,
            "n_retries": total(|record| record.retries.into()),
            "n_input_tokens": total(|record| record.usage.input_tokens),
            "n_cache_tokens": total(|record| record.usage.cached_tokens),
            "n_output_tokens": total(|record| record.usage.output_tokens),
            "cost_usd": spending.map(|it| it.spent_usd).or(results.cost_usd()),
            "evals": evals.collect::<serde_json::Map<_, _>>(),
        },
        "drydock": {
            "format": FORMAT,
            "complete": results.is_complete(),
            "score": results.score(),
            "scores": scores,
            "unsettled": records().filter(|record| !record.status.is_settled()).count(),
            "spent_usd": spending.map(|it| it.spent_usd),
            "estimated_usd": spending.map(|it| it.estimated_usd),
            "cost_source": results.cost_source(),
        },
    })
}

/// One agent's entry in `stats.evals`.
fn eval(records: &[&TrialRecord], metrics: BTreeMap<String, f64>) -> Value {
    let mut rewards = BTreeMap::<&str, BTreeMap<String, Vec<&str>>>::new();
    let mut exceptions = BTreeMap::<&str, Vec<&str>>::new();
    for record in records {
        for (name, value) in &record.rewards {
            let trials_by_value = rewards.entry(name).or_default();
            trials_by_value.entry(format!("{value:?}")).or_default().push(&record.name);
        }
        if let Some(kind) = exception_type(record) {
            exceptions.entry(kind).or_default().push(&record.name);
        }
    }
    json!({
        "n_trials": records.iter().filter(|record| record.status == Status::Graded).count(),
        "n_errors": exceptions.values().map(Vec::len).sum::<usize>(),
        "metrics": Vec::from_iter((!metrics.is_empty()).then_some(metrics)),
        "reward_stats": rewards,
        "exception_stats": exceptions,
    })
}
