//! The check that a task's author asks for: the lints, and then `oracle` and `nop`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::{Event, JobResults};
use drydock_inputs::dataset::FoundTask;
use drydock_inputs::task::lint::{Finding, Severity, lint};
use serde::Serialize;

use super::oracle_and_nop::Check;
use crate::blocking::blocking;
use crate::connection::Connections;
use crate::load::{TaskUse, load_found};
use crate::request::{CheckTasks, RunOptions};

/// What [`Harness::check_tasks`](crate::Harness::check_tasks) found.
pub struct TaskChecks {
    /// Every task, by name.
    pub tasks: Vec<CheckedTask>,
    /// False if the check stopped before `oracle` and `nop` had run. Only the lints count then.
    pub complete: bool,
}

/// One task, and what is wrong with it.
#[derive(Serialize)]
pub struct CheckedTask {
    /// Its name.
    pub task: String,
    /// Its folder.
    pub path: PathBuf,
    /// Its errors and warnings.
    pub findings: Vec<Finding>,
}

impl CheckedTask {
    /// Whether it has no error. It may have warnings.
    pub fn passed(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity == Severity::Warning)
    }
}

pub async fn check_for_author(
    request: CheckTasks,
    connections: &Connections,
    options: RunOptions,
) -> Result<TaskChecks> {
    connections.complete_refusal(check(request, connections, options).await, true).await
}

fn lint_found(found: &FoundTask) -> CheckedTask {
    let findings = match &found.folder {
        Ok(folder) => lint(folder),
        Err(reason) => vec![Finding::error(reason.clone())],
    };
    CheckedTask {
        task: found.name.clone(),
        path: found.folder.clone().unwrap_or_default(),
        findings,
    }
}

async fn check(
    request: CheckTasks,
    connections: &Connections,
    options: RunOptions,
) -> Result<TaskChecks> {
    let CheckTasks { tasks, attempts, pass_reward, settings, lint_only, jobs_dir } = request;
    let fetching = options.fetching();
    let lint_all = move || {
        let found = tasks.find(&fetching)?;
        Ok((found.iter().map(lint_found).collect(), found))
    };
    let (tasks, found) = blocking(lint_all).await?;
    let mut checks = TaskChecks { tasks, complete: true };

    let (mut linted, found): (Vec<_>, Vec<_>) =
        checks.tasks.iter_mut().zip(found).filter(|(task, _)| task.passed()).unzip();
    if lint_only || linted.is_empty() {
        return Ok(checks);
    }
    let for_loading = options.clone();
    let task_use = TaskUse::by("oracle", &settings);
    let load = move || load_found(found, Path::new("."), &task_use, &for_loading);
    let (tasks, _) = blocking(load).await?;

    let connection = &connections.get(&tasks, &None, options).await?;
    let count = Some(2 * tasks.len() * attempts as usize);
    connection.options.events.send(Event::TrialsPlanned { count });
    let check = Check { attempts, settings, pass_reward, jobs_dir: &jobs_dir, connection };
    let jobs = check.run(&tasks).await?;
    let was_cut_short = |job: &JobResults| job.records().count() < job.trials.len();
    if connection.options.cancel.is_cancelled() || jobs.all().any(was_cut_short) {
        return Ok(TaskChecks { complete: false, ..checks });
    }

    let findings: Vec<_> = tasks.iter().map(|task| jobs.judge(task)).collect();
    if findings.iter().all(Option::is_none) {
        jobs.remove()?;
        // This fails, as it should, if the folder also holds other jobs.
        _ = std::fs::remove_dir(&jobs_dir);
    }
    for (task, finding) in linted.iter_mut().zip(findings) {
        task.findings.extend(finding);
    }
    Ok(checks)
}
