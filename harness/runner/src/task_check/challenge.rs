//! The check before a batch, under the challenge's own limits and network. A pass is remembered,
//! and so is what the attacks on the task came to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use drydock_core::{Event, JobResults, Settings, VERSION, digest, text, why, write_whole};
use drydock_inputs::challenge::Challenge;
use drydock_inputs::task::Task;
use drydock_inputs::task::lint::Severity;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::attack_report::{AttackReport, warnings_for_organizer};
use super::attacks;
use super::oracle_and_nop::{Check, reward_keys, unclear_reward};
use super::same_downloads::{self, Answers};
use crate::agent::attack::Target;
use crate::connection::Connection;
use crate::job::Job;
use crate::request::{Batch, Regrade, Request};
use crate::trial::{TrialImages, record_id};

/// Below the jobs folder: a file for each task that has passed, and the jobs that found something.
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
    /// The keys that the tests write for the solution, in each step.
    reward_keys: Vec<Vec<String>>,
    /// What the download cache gave to the tests.
    downloads: Answers,
    /// What the attacks came to, once they have all run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    attacks: Option<AttackReport>,
    /// The file that remembers this.
    #[serde(skip)]
    file: PathBuf,
}

impl PassedCheck {
    fn read(file: PathBuf) -> Result<Self> {
        let stored = serde_json::from_slice(&fs_err::read(&file)?)?;
        Ok(Self { file, ..stored })
    }

    fn write(&self) -> Result<()> {
        write_whole(&self.file, serde_json::to_vec(self)?)
    }
}

/// If the job is a challenge's, checks its tasks and adds what it learns to the plan.
///
/// A batch checks every task. `resume` and `regrade` check those whose tests download, since the
/// cache may have changed although the task has not.
pub async fn check_for_challenge(
    job: &mut Job,
    request: &Request,
    connection: &Connection,
) -> Result<()> {
    let Some(roster) = &job.plan.challenge else { return Ok(()) };
    let cache = match request {
        Request::Batch(Batch { destination, .. })
        | Request::Regrade(Regrade { destination, .. }) => destination.jobs_dir.join(CACHE_FOLDER),
        Request::Resume(resume) => fs_err::canonicalize(&resume.job)?.with_file_name(CACHE_FOLDER),
        Request::Run(_) => return Ok(()),
    };
    let needs_check = |task: &&Task| {
        let is_graded = job.plan.regrade_of.is_none() || task.is_regradable();
        matches!(request, Request::Batch(_))
            || is_graded && roster.downloads.contains_key(&task.name)
    };
    let tasks = Vec::from_iter(job.tasks.iter().filter(needs_check).cloned());
    let settings = Settings { model: None, ..job.plan.settings.clone() };
    let pass_reward = settings.reward_range.map_or(1.0, |[_, highest]| highest);
    let check = Check { attempts: 1, settings, pass_reward, jobs_dir: &cache, connection };
    let mut passed = check_or_remember(&tasks, &check).await?;

    let Some(roster) = &mut job.plan.challenge else { return Ok(()) };
    let mut downloads = Vec::new();
    for planned in &mut job.plan.tasks {
        let Some(passed) = passed.get(&planned.name) else { continue };
        // A new solution must not change how the trials of the same task and tests are graded.
        if !roster.reward_keys.contains_key(&planned.name) {
            planned.end_leftovers = passed.end_leftovers;
            planned.idle_reward = passed.idle_reward;
            roster.reward_keys.insert(planned.name.clone(), passed.reward_keys.clone());
        }
        downloads.push((planned.name.clone(), passed.downloads.clone()));
    }
    for (task, url) in same_downloads::pin(roster, downloads) {
        let change = format!("the tests of {task} download other bytes than before, such as {url}");
        ensure!(
            matches!(request, Request::Batch(_)),
            "{change}; run the batch again, which grades that task anew"
        );
        connection.options.events.warn(change);
        job.plan.note_other_downloads(&task);
    }
    if let Request::Batch(batch) = request
        && Challenge::load(&batch.challenge)?.attack
    {
        attack_or_remember(&tasks, &mut passed, &check).await?;
    }
    if matches!(request, Request::Regrade(_)) {
        learn_reward_keys(job, check).await?;
    }
    Ok(())
}

/// Checks those of `tasks` that have not passed before. Returns what is known of each, by its name.
async fn check_or_remember(
    tasks: &[Task],
    check: &Check<'_>,
) -> Result<BTreeMap<String, PassedCheck>> {
    if tasks.is_empty() {
        return Ok(BTreeMap::new());
    }
    let Check { connection, jobs_dir, settings, .. } = check;
    let events = &connection.options.events;
    events.send(Event::TrialsPlanned { count: None });
    let images = images_of(tasks, connection).await?;
    let cache_file = |task: &Task| {
        // If an image is missing or the record is damaged, the check's own trials say so.
        let images = images.get(&task.name);
        let image_ids = images.map(TrialImages::ids_for_tests);
        let record =
            images.and_then(|it| connection.downloads.hash_of_record(&record_id(task, it)).ok());
        let key = json!([task.hash, VERSION, settings.hash(), image_ids, record]);
        jobs_dir.join(digest::of_bytes(key.to_string()) + ".json")
    };
    let read_cache =
        |task: &Task| anyhow::Ok((task.name.clone(), PassedCheck::read(cache_file(task))?));
    let mut passed = BTreeMap::from_iter(tasks.iter().flat_map(read_cache));
    let unchecked =
        Vec::from_iter(tasks.iter().filter(|it| !passed.contains_key(&it.name)).cloned());
    if unchecked.is_empty() {
        return Ok(passed);
    }

    let count = text::count(unchecked.len(), "task");
    events.preparing(format!("checking {count} with oracle and nop"));
    let settings = Settings { end_leftovers: true, ..settings.clone() };
    let jobs = Check { settings, ..*check }.run(&unchecked).await?;
    jobs.all().try_for_each(ensure_finished)?;
    let mut errors = Vec::new();
    for task in &unchecked {
        let error = jobs.judge(task).filter(|it| it.severity == Severity::Error);
        if let Some(error) = error.map(|it| it.message).or_else(|| jobs.unclear_reward(task)) {
            errors.push(describe(task, &error));
            continue;
        }
        let learned = PassedCheck {
            end_leftovers: !jobs.needs_leftovers(task),
            idle_reward: jobs.idle_reward(task),
            reward_keys: jobs.reward_keys(task),
            downloads: jobs.downloads(task)?,
            attacks: None,
            // The check may have made the record, so the file's name is worked out anew.
            file: cache_file(task),
        };
        learned.write()?;
        passed.insert(task.name.clone(), learned);
    }
    if !errors.is_empty() {
        bail!(ChallengeError::UnfairTasks(errors));
    }
    jobs.remove()?;
    Ok(passed)
}

/// Attacks those of `tasks` that have not been attacked before, and warns of the weaknesses of all.
async fn attack_or_remember(
    tasks: &[Task],
    passed: &mut BTreeMap<String, PassedCheck>,
    check: &Check<'_>,
) -> Result<()> {
    let events = &check.connection.options.events;
    let mut targets = Vec::new();
    for task in tasks {
        let Some(known) = passed.get(&task.name).filter(|it| it.attacks.is_none()) else {
            continue;
        };
        match attacks::reason_to_spare(task) {
            Some(reason) => events.warn(describe(task, &reason)),
            None => targets.push(Target {
                task,
                reward_keys: known.reward_keys.clone(),
                idle_reward: known.idle_reward,
                end_leftovers: known.end_leftovers,
                searched: Vec::new(),
            }),
        }
    }
    let attacked = Vec::from_iter(targets.iter().map(|target| target.task));
    let Some(reports) = attacks::attack(check, targets).await? else {
        bail!(ChallengeError::CheckUnfinished("the attacks were cut short".into()));
    };
    for (task, report) in attacked.into_iter().zip(reports) {
        let Some(known) = passed.get_mut(&task.name) else { continue };
        // If an attack could not be run, the next batch tries again.
        if known.attacks.insert(report).is_complete() {
            known.write()?;
        }
    }
    let reports = passed.iter().filter_map(|(task, it)| Some((&**task, it.attacks.as_ref()?)));
    warnings_for_organizer(&Vec::from_iter(reports)).into_iter().for_each(|it| events.warn(it));
    Ok(())
}

/// The images of each task that has them all, by its name.
async fn images_of<'a>(
    tasks: &'a [Task],
    connection: &Connection,
) -> Result<BTreeMap<String, TrialImages<'a>>> {
    let images = connection.images();
    let of_task = async |task: &'a Task| {
        Some((task.name.clone(), TrialImages::get(&images, task, None).await.ok()?))
    };
    let all = join_all(tasks.iter().map(of_task));
    match connection.options.cancel.run_until_cancelled(all).await {
        Some(all) => Ok(all.into_iter().flatten().collect()),
        None => bail!(ChallengeError::CheckUnfinished("interrupted".into())),
    }
}

/// Before a regrade, runs `oracle` on each task whose tests may now write other keys.
async fn learn_reward_keys(job: &mut Job, check: Check<'_>) -> Result<()> {
    let Some(roster) = &mut job.plan.challenge else { return Ok(()) };
    let is_unknown =
        |task: &&Task| task.is_regradable() && !roster.reward_keys.contains_key(&task.name);
    let tasks: Vec<_> = job.tasks.iter().filter(is_unknown).cloned().collect();
    if tasks.is_empty() {
        return Ok(());
    }
    let events = &check.connection.options.events;
    events.preparing(format!("checking {} with oracle", text::count(tasks.len(), "task")));
    events.send(Event::TrialsPlanned { count: None });
    let oracle = check.job("oracle", &tasks, false).await?;
    ensure_finished(&oracle)?;
    let mut errors = Vec::new();
    for task in &tasks {
        errors.extend(unclear_reward(&oracle, task).map(|error| describe(task, &error)));
        roster.reward_keys.insert(task.name.clone(), reward_keys(&oracle, task));
    }
    if !errors.is_empty() {
        bail!(ChallengeError::UnfairTasks(errors));
    }
    Ok(fs_err::remove_dir_all(&oracle.path)?)
}

fn ensure_finished(job: &JobResults) -> Result<()> {
    if job.is_complete() {
        return Ok(());
    }
    let mut ungraded = job.records().filter(|record| !record.status.is_settled());
    let why = ungraded.find_map(|record| Some(format!("{}: {}", record.task, why(record)?)));
    bail!(ChallengeError::CheckUnfinished(why.unwrap_or_else(|| "interrupted".into())))
}

fn describe(task: &Task, error: &str) -> String {
    format!("{}: {}", task.name, error.replace("\nsee ", "\n  see "))
}
