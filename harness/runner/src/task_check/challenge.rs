//! The check before a batch, under the challenge's own limits and network. A pass is remembered.

use std::path::Path;

use anyhow::{Result, bail};
use drydock_core::{Event, Settings, VERSION, digest, text, why, write_whole};
use drydock_inputs::task::Task;
use drydock_inputs::task::lint::Severity;
use serde::{Deserialize, Serialize};

use super::oracle_and_nop::Check;
use crate::connection::Connection;
use crate::job::Job;

/// Below the jobs folder: a file for each task that has passed, and the jobs of a failed check.
const CACHE_FOLDER: &str = ".task-checks";

/// A batch ran no submission, because of the check of its tasks.
#[derive(Debug, thiserror::Error)]
pub enum ChallengeError {
    /// Holds what is wrong with each task that failed the check.
    #[error("these tasks cannot be scored fairly, so no submission was run")]
    UnfairTasks(Vec<String>),
    /// The infrastructure failed, or the check was cancelled.
    #[error("the tasks could not be checked: {0}")]
    CheckUnfinished(String),
}

/// What the check learned about a task that passed it.
#[derive(Serialize, Deserialize)]
struct PassedCheck {
    /// The task's solution passes even when the processes that it leaves running are ended.
    end_leftovers: bool,
    /// The reward for doing nothing.
    idle_reward: f64,
}

/// Checks those of the job's tasks that have not passed before, and adds what it learns to the plan.
pub async fn check_for_challenge(
    job: &mut Job,
    jobs_dir: &Path,
    connection: &Connection,
) -> Result<()> {
    let count = text::count(job.tasks.len(), "task");
    connection.options.events.preparing(format!("checking {count} with oracle and nop"));
    connection.options.events.send(Event::TrialsPlanned { count: None });

    let cache = jobs_dir.join(CACHE_FOLDER);
    let settings = Settings { model: None, ..job.plan.settings.clone() };
    let settings_hash = settings.hash();
    let cache_file = |task: &Task| {
        cache.join(digest::of_bytes([&task.hash, VERSION, &settings_hash].join("\n")) + ".json")
    };
    let read_cache = |task: &Task| {
        anyhow::Ok(serde_json::from_slice::<PassedCheck>(&fs_err::read(cache_file(task))?)?)
    };

    let unchecked: Vec<_> =
        job.tasks.iter().filter(|task| read_cache(task).is_err()).cloned().collect();
    if !unchecked.is_empty() {
        let pass_reward = settings.reward_range.map_or(1.0, |[_, highest]| highest);
        let settings = Settings { end_leftovers: true, ..settings };
        let check = Check { attempts: 1, settings, pass_reward, jobs_dir: &cache, connection };
        let jobs = check.run(&unchecked).await?;
        if let Some(unfinished) = jobs.all().find(|job| !job.is_complete()) {
            let mut ungraded = unfinished.records().filter(|record| record.points().is_none());
            let why =
                ungraded.find_map(|record| Some(format!("{}: {}", record.task, why(record)?)));
            bail!(ChallengeError::CheckUnfinished(why.unwrap_or_else(|| "interrupted".into())));
        }
        let mut errors = Vec::new();
        for task in &unchecked {
            if let Some(error) = jobs.judge(task).filter(|it| it.severity == Severity::Error) {
                let indented = error.message.replace("\nsee ", "\n  see ");
                errors.push(format!("{}: {indented}", task.name));
            } else {
                let end_leftovers = !jobs.needs_leftovers(task);
                let passed = PassedCheck { end_leftovers, idle_reward: jobs.idle_reward(task) };
                write_whole(&cache_file(task), serde_json::to_vec(&passed)?)?;
            }
        }
        if !errors.is_empty() {
            bail!(ChallengeError::UnfairTasks(errors));
        }
        jobs.remove()?;
    }
    for (planned, task) in job.plan.tasks.iter_mut().zip(&job.tasks) {
        PassedCheck { end_leftovers: planned.end_leftovers, idle_reward: planned.idle_reward } =
            read_cache(task)?;
    }
    Ok(())
}
