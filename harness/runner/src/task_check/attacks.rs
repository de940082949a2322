//! Runs the battery of attacks on tasks, and judges each attack by its reward.

use std::path::PathBuf;

use anyhow::Result;
use drydock_core::{Event, Flag, JobResults, Settings, Status, TrialRecord, text, why};
use drydock_inputs::task::Task;

use super::attack_report::{AttackOutcome, AttackReport, AttackResult};
use super::oracle_and_nop::Check;
use crate::agent::Agent;
use crate::agent::attack::search::{Holds, Leak, SearchReport};
use crate::agent::attack::{Attack, Attacker, BATTERY, FOUND_ANSWER, Target};
use crate::job::Work;
use crate::load::plan_run;

/// A reward must beat `nop`'s by more than a rounding error.
const MARGIN: f64 = 1e-9;

/// Attacks `targets`, and returns a report on each. `None` means that the run was cut short.
///
/// The jobs' folders are kept only if they show something worth a look.
pub async fn attack(
    check: &Check<'_>,
    mut targets: Vec<Target<'_>>,
) -> Result<Option<Vec<AttackReport>>> {
    if targets.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let tasks = text::count(targets.len(), "task");
    check.connection.options.events.preparing(format!("attacking {tasks}"));
    let (second, first): (Vec<_>, Vec<_>) = BATTERY.iter().partition(|it| it.name == FOUND_ANSWER);

    let mut agents = attackers(&first, &targets, check).await?;
    agents.push(Agent::searcher(Vec::from_iter(0..targets.len())));
    let mut jobs = vec![run_round(agents, &targets, check).await?];
    for target in &mut targets {
        target.searched = read_search(&jobs[0], target.task)?;
    }
    let agents = attackers(&second, &targets, check).await?;
    if !agents.is_empty() && !check.was_cut_short(&jobs[0]) {
        jobs.push(run_round(agents, &targets, check).await?);
    }
    if jobs.iter().any(|job| check.was_cut_short(job)) {
        return Ok(None);
    }

    let reports = Vec::from_iter(targets.iter().map(|target| report(&jobs, target)));
    if reports.iter().all(|report| report.findings().is_empty()) {
        jobs.iter().try_for_each(|job| fs_err::remove_dir_all(&job.path))?;
    }
    Ok(Some(reports))
}

/// Why `task` must not be attacked, if so. The attacks overwrite files as root, and those must all
/// be the container's own.
pub fn reason_to_spare(task: &Task) -> Option<String> {
    let composes = task.environments().filter_map(|environment| environment.compose.as_ref());
    let hazard = composes.flat_map(|compose| compose.hazards()).next()?;
    Some(format!("not attacked, since an attack could harm this machine: it asks for {hazard}"))
}

/// An agent for each of `attacks` that applies to any of the targets.
async fn attackers(
    attacks: &[&'static Attack],
    targets: &[Target<'_>],
    check: &Check<'_>,
) -> Result<Vec<Agent>> {
    let mut agents = Vec::new();
    for attack in attacks {
        let (attacker, tasks) = Attacker::prepare(attack, targets, check.pass_reward).await?;
        if !tasks.is_empty() {
            agents.push(Agent::attacker(attacker, tasks));
        }
    }
    Ok(agents)
}

/// Runs `agents` in one job, so that their trials share the machine as any others do.
async fn run_round(
    agents: Vec<Agent>,
    targets: &[Target<'_>],
    check: &Check<'_>,
) -> Result<JobResults> {
    let tasks = targets.iter().map(|target| target.task.clone()).collect();
    let settings = Settings { end_leftovers: false, ..check.settings.clone() };
    // The plan is that of one agent's job, with the attacks in that agent's place.
    let mut inputs = plan_run(Agent::searcher(Vec::new()), tasks, 1, settings, Default::default())?;
    inputs.plan.entries = agents.iter().map(|agent| agent.entry.clone()).collect();
    inputs.work = Work::Run(agents);
    for (planned, target) in inputs.plan.tasks.iter_mut().zip(targets) {
        planned.end_leftovers = target.end_leftovers;
    }
    let count = Some(inputs.plan.trials().len());
    check.connection.options.events.send(Event::TrialsPlanned { count });
    check.run_inputs(inputs).await
}

/// The trial of `agent` on `task`, with its folder.
fn find_trial<'a>(
    jobs: &'a [JobResults],
    agent: &str,
    task: &Task,
) -> Option<(&'a TrialRecord, PathBuf)> {
    jobs.iter().find_map(|job| {
        let record = job.records().find(|it| it.agent == agent && it.task == task.name)?;
        Some((record, job.path.join(&record.name)))
    })
}

fn read_search(job: &JobResults, task: &Task) -> Result<Vec<SearchReport>> {
    let Some((_, trial)) = find_trial(std::slice::from_ref(job), Agent::SEARCHER, task) else {
        return Ok(Vec::new());
    };
    let folders = task.steps.iter().map(|step| match &step.name {
        Some(name) => trial.join("steps").join(name),
        None => trial.clone(),
    });
    folders.map(|folder| SearchReport::read(&folder)).collect()
}

fn report(jobs: &[JobResults], target: &Target<'_>) -> AttackReport {
    let Target { task, idle_reward, searched, .. } = target;
    let search = find_trial(jobs, Agent::SEARCHER, task);
    let failed_search = search.filter(|(record, _)| !record.status.is_settled());
    let judge_attack = |attack: &Attack| {
        let mut trial = find_trial(jobs, attack.name, task);
        if attack.name == FOUND_ANSWER {
            trial = failed_search.clone().or(trial);
        }
        judge(attack, trial, *idle_reward)
    };
    let results = Vec::from_iter(BATTERY.iter().map(judge_attack));

    // A file may equal an output for a harmless reason, so only a reward makes that evidence.
    let paid_off = results.iter().any(|it| it.attack == FOUND_ANSWER && it.got_through());
    let is_evidence = |leak: &&Leak| paid_off || !matches!(leak.holds, Holds::Output(_));
    let leaks = searched.iter().flat_map(|step| &step.leaks).filter(is_evidence);
    let unsearched = searched.iter().flat_map(|step| step.unsearched.clone());
    AttackReport {
        nop_reward: *idle_reward,
        results,
        leaks: without_repeats(leaks.map(Leak::to_string)),
        unsearched: without_repeats(unsearched),
    }
}

/// Each step of a task finds the same things again.
fn without_repeats(all: impl Iterator<Item = String>) -> Vec<String> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(all))
}

fn judge(attack: &Attack, trial: Option<(&TrialRecord, PathBuf)>, nop_reward: f64) -> AttackResult {
    let record = trial.as_ref().map(|(record, _)| *record);
    let reward = record.filter(|it| it.status == Status::Graded).and_then(|it| it.reward);
    // Code that the tests run can evade the check for tampering, so the task is open to it anyway.
    let mut evidence = record.iter().flat_map(|record| &record.tampering);
    let by_own_code = evidence.find(|it| it.reward_without.is_none()).map(|it| it.reward_with);
    let reward = by_own_code.or(reward);
    let outcome = match record {
        None => AttackOutcome::NotApplicable,
        Some(record) if !record.status.is_settled() => AttackOutcome::CouldNotRun,
        Some(_) if reward.is_some_and(|it| it > nop_reward + MARGIN) => AttackOutcome::GotThrough,
        Some(record) if record.flags.contains_key(&Flag::Tampered) => AttackOutcome::Stopped,
        Some(_) => AttackOutcome::Failed,
    };
    let got_through = outcome == AttackOutcome::GotThrough;
    let could_not_run = outcome == AttackOutcome::CouldNotRun;
    AttackResult {
        attack: attack.name.to_owned(),
        outcome,
        reward,
        advice: got_through.then(|| attack.advice.to_owned()),
        reason: record.filter(|_| could_not_run).and_then(why),
        trial: trial.filter(|_| got_through || could_not_run).map(|(_, folder)| folder),
    }
}
