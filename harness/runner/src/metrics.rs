//! Computes the figures that a job file's `metrics` ask for, as Harbor does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drydock_core::host::{self, Command, Stderr};
use drydock_core::{JobResults, Metric, MetricValues, Status, excerpt, mean, secret};
use drydock_inputs::submission::Scratch;

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);

type Figures = BTreeMap<String, f64>;

/// Writes the metrics of a job in its folder, if it has any and is complete.
pub async fn write(results: &JobResults) -> Result<()> {
    if results.plan.metrics.is_empty() || !results.is_complete() {
        return Ok(());
    }
    let mut values = MetricValues::default();
    for (index, entry) in results.plan.entries.iter().enumerate() {
        let records = results.trials_of(index).iter().flat_map(|trial| &trial.record);
        let rewards =
            Vec::from_iter(records.map(|it| (it.status == Status::Graded).then_some(&it.rewards)));
        let figures = values.0.entry(entry.label().to_owned()).or_default();
        for metric in &results.plan.metrics {
            figures.extend(compute(metric, &rewards).await?);
        }
    }
    values.write(&results.path)
}

/// `rewards` has each trial's, or `None` for one that got none. A reward that is missing counts as 0.
async fn compute(metric: &Metric, rewards: &[Option<&Figures>]) -> Result<Figures> {
    let combine: fn(Vec<f64>) -> f64 = match metric {
        Metric::Mean => mean,
        Metric::Sum => |values| values.iter().sum::<f64>().clamp(f64::MIN, f64::MAX),
        Metric::Min => |values| values.into_iter().fold(f64::MAX, f64::min),
        Metric::Max => |values| values.into_iter().fold(f64::MIN, f64::max),
        Metric::Script(script) => {
            let failed = || format!("the metric {} failed", script.display());
            return run_script(script, rewards).await.with_context(failed);
        }
    };
    let keys: BTreeSet<_> = rewards.iter().flatten().flat_map(|it| it.keys()).collect();
    let figure = |key: &String| {
        let values = rewards.iter().map(|it| it.and_then(|it| it.get(key)).copied().unwrap_or(0.0));
        let name = if keys.len() == 1 { metric.to_string() } else { format!("{metric} of {key}") };
        (name, combine(values.collect()))
    };
    Ok(keys.iter().copied().map(figure).collect())
}

/// The user named the script, so it runs on this machine, as their own programs do.
async fn run_script(script: &Path, rewards: &[Option<&Figures>]) -> Result<Figures> {
    let folder = Scratch::new()?;
    let [input, output] = ["rewards.jsonl", "metric.json"].map(|name| folder.path().join(name));
    let lines = rewards.iter().map(|it| format!("{}\n", serde_json::json!(it)));
    fs_err::write(&input, lines.collect::<String>())?;
    // Harbor always uses uv, but most of these scripts need nothing that it would install.
    let words: &[&str] = if host::has("uv") { &["uv", "run", "--quiet"] } else { &["python3"] };
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).arg(script).arg("-i").arg(input).arg("-o").arg(&output);
    let finished = host::output(&mut command, Stderr::Capture, SCRIPT_TIMEOUT).await?;
    let printed = excerpt::of_failure(secret::redact(&finished.stderr).as_bytes(), 3);
    ensure!(finished.status.success(), printed.unwrap_or(finished.status.to_string()));
    let read = || anyhow::Ok(serde_json::from_slice(&fs_err::read(&output)?)?);
    read().context("it must write a JSON object of numbers to the file after -o")
}
