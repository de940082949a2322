//! Shows that each task tells work from no work, under the challenge's own limits and network.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use drydock_core::{digest, results::{self, JobResults, Settings, VerifierMode}};
use crate::job::{Conditions, run_built_in};
use drydock_report;
use drydock_inputs::task::Task;

/// What the checks found out about a sound task.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Vetted {
    /// Its reference solution passes even when the processes that it leaves are ended.
    pub end_leftovers: bool,
    /// The reward for doing nothing.
    pub idle_reward: f64,
}

pub enum Vetting {
    /// For each task, in order.
    Passed(Vec<Vetted>),
    /// What is wrong with each task that is unsound.
    Failed(Vec<String>),
    /// The infrastructure failed, or the checks were interrupted.
    Unfinished(String),
}

/// Checks the tasks that `memory`, a folder, does not know to have passed.
pub async fn vet(
    tasks: &[Task],
    settings: &Settings,
    memory: &Path,
    conditions: &Conditions,
) -> Result<Vetting> {
    let settings = Settings { model: None, ..settings.clone() };
    let note = |task: &Task| {
        memory.join(
            digest::of_bytes([&task.hash, drydock_core::VERSION, &settings.hash()].join("\n")) + ".json",
        )
    };
    let recall =
        |task: &Task| serde_json::from_slice::<Vetted>(&std::fs::read(note(task)).ok()?).ok();
    let unknown: Vec<_> = tasks.iter().filter(|task| recall(task).is_none()).cloned().collect();
    let full = settings.reward_range.map_or(1.0, |[_, high]| high);
    let passes = |job: &JobResults, task: &Task| {
        job.records().any(|record| record.task == task.name && record.reward >= Some(full))
    };

    let mut faults = Vec::new();
    if !unknown.is_empty() {
        let trial = async |agent, tasks: &[Task], end_leftovers| {
            let settings = Settings { end_leftovers, ..settings.clone() };
            run_built_in(agent, tasks, 1, settings, memory, conditions).await
        };
        let strict = trial("oracle", &unknown, true).await?;
        let services: Vec<_> = unknown
            .iter()
            .filter(|task| task.verifier_mode() == VerifierMode::Shared && !passes(&strict, task))
            .cloned()
            .collect();
        let lenient = trial("oracle", &services, false).await?;
        let idle = trial("nop", &unknown, true).await?;
        if let Some(job) = [&strict, &lenient, &idle].into_iter().find(|job| !job.is_complete()) {
            let why = job
                .records()
                .filter(|record| record.points().is_none())
                .find_map(|record| Some(format!("{}: {}", record.task, report::why(record)?)));
            return Ok(Vetting::Unfinished(why.unwrap_or_else(|| "interrupted".to_owned())));
        }
        for ((task, solved), untouched) in unknown.iter().zip(strict.records()).zip(idle.records())
        {
            let logs = |job: &JobResults| job.path.join(&solved.name).display().to_string();
            if !passes(&strict, task) && !passes(&lenient, task) {
                let why =
                    report::why(solved).unwrap_or_else(|| format!("its reward is under {full}"));
                faults.push(format!(
                    "{}: oracle does not pass: {why}\n  see {}",
                    task.name,
                    logs(&strict)
                ));
            } else if passes(&idle, task) {
                faults.push(format!(
                    "{}: nop passes, so the tests ask for nothing\n  see {}",
                    task.name,
                    logs(&idle)
                ));
            } else {
                let vetted = Vetted {
                    end_leftovers: passes(&strict, task),
                    idle_reward: untouched.points().unwrap_or(0.0),
                };
                results::write_whole(&note(task), serde_json::to_vec(&vetted)?)?;
            }
        }
        for job in [strict, lenient, idle].iter().filter(|_| faults.is_empty()) {
            fs_err::remove_dir_all(&job.path)?;
        }
    }
    Ok(tasks
        .iter()
        .map(recall)
        .collect::<Option<_>>()
        .map_or(Vetting::Failed(faults), Vetting::Passed))
}
