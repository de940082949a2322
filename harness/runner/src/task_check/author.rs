//! The check that a task's author asks for: the lints, `oracle` and `nop`, and perhaps the attacks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_core::Event;
use drydock_inputs::dataset::FoundTask;
use drydock_inputs::task::Task;
use drydock_inputs::task::lint::{Finding, Severity, lint};
use serde::Serialize;

use super::attack_report::AttackReport;
use super::attacks;
use super::oracle_and_nop::{Check, CheckJobs};
use crate::agent::attack::Target;
use crate::blocking::blocking;
use crate::connection::Connections;
use crate::load::{TaskUse, load_found};
use crate::request::{CheckTasks, RunOptions};

/// What [`Harness::check_tasks`](crate::Harness::check_tasks) found.
pub struct TaskChecks {
    /// Every task, by name.
    pub tasks: Vec<CheckedTask>,
    /// False if the check stopped before all its trials had run, so that findings may be missing.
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
    /// What the attacks came to, if it was attacked. Those that got through are among the errors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attacks: Option<AttackReport>,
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
        attacks: None,
    }
}

async fn check(
    request: CheckTasks,
    connections: &Connections,
    options: RunOptions,
) -> Result<TaskChecks> {
    let CheckTasks { tasks, attempts, pass_reward, settings, attack, lint_only, jobs_dir } =
        request;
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
    let task_use = TaskUse::by(["oracle"], &settings);
    let load = move || load_found(found, Path::new("."), &task_use, &for_loading);
    let (tasks, _) = blocking(load).await?;

    let connection = &connections.get(&tasks, &None, options).await?;
    let count = Some(2 * tasks.len() * attempts as usize);
    connection.options.events.send(Event::TrialsPlanned { count });
    let check = Check { attempts, settings, pass_reward, jobs_dir: &jobs_dir, connection };
    let jobs = check.run(&tasks).await?;
    if jobs.all().any(|job| check.was_cut_short(job)) {
        return Ok(TaskChecks { complete: false, ..checks });
    }

    let findings: Vec<_> = tasks.iter().map(|task| jobs.judge(task)).collect();
    if findings.iter().all(Option::is_none) {
        jobs.remove()?;
    }
    for (task, finding) in linted.iter_mut().zip(findings) {
        task.findings.extend(finding);
    }
    if attack {
        let sound = linted.into_iter().zip(&tasks).filter(|(checked, _)| checked.passed());
        checks.complete = attack_all(sound.collect(), &jobs, &check).await?;
    }
    // This fails, as it should, if the folder holds any job.
    _ = std::fs::remove_dir(&jobs_dir);
    Ok(checks)
}

/// Attacks tasks that `oracle` and `nop` found sound. Returns false if that was cut short.
async fn attack_all(
    sound: Vec<(&mut CheckedTask, &Task)>,
    jobs: &CheckJobs,
    check: &Check<'_>,
) -> Result<bool> {
    let mut attacked = Vec::new();
    let mut targets = Vec::new();
    for (checked, task) in sound {
        if let Some(reason) = attacks::reason_to_spare(task) {
            checked.findings.push(Finding::warning(reason));
            continue;
        }
        attacked.push(checked);
        targets.push(Target {
            task,
            reward_keys: jobs.reward_keys(task),
            idle_reward: jobs.idle_reward(task),
            end_leftovers: check.settings.end_leftovers && !jobs.needs_leftovers(task),
            searched: Vec::new(),
        });
    }
    let Some(reports) = attacks::attack(check, targets).await? else { return Ok(false) };
    for (checked, report) in attacked.into_iter().zip(reports) {
        checked.findings.extend(report.findings());
        checked.attacks = Some(report);
    }
    Ok(true)
}
