//! The inputs of `resume` and `regrade`, which come from a stored job's plan.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::{
    CHANGES_FOLDER, Entry, JobResults, Ledger, OrLog, Plan, StoredTrial, VerifierMode,
};
use drydock_inputs::submission::Scratch;
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;
use drydock_inputs::withheld::fail_with;

use super::tasks::{load_planned, planned};
use crate::agent::{Agent, KeptAgent};
use crate::challenge::Entrants;
use crate::job::{JobInputs, Work};
use crate::request::{Regrade, Resume, RunOptions};
use crate::trial::recover_secrets;

const HAS_CHANGED: &str = "has changed since this job began; start a new job";

pub fn load_resume(resume: &Resume, options: &RunOptions) -> Result<JobInputs> {
    let mut plan = Plan::load(&resume.job)?;
    let (tasks, variables) = load_planned(&plan, options)?;
    let of_rows =
        plan.entries.iter_mut().flat_map(|entry| &mut entry.row).map(|row| &mut row.settings);
    for settings in of_rows.chain([&mut plan.settings]) {
        if let (Some(model), Some(limit)) = (&mut settings.model, resume.job_cost_limit_usd) {
            model.job_cost_limit_usd = Some(limit);
            drydock_gateway::check_model(model)?;
        }
    }
    for (task, planned) in tasks.iter().zip(&plan.tasks) {
        let shown = task.path.display();
        let is_same = task.hash == planned.hash;
        ensure!(
            is_same || plan.challenge.is_none(),
            "the task {shown} has changed; run the batch again"
        );
        ensure!(is_same, "the task {shown} {HAS_CHANGED}");
    }
    let work = match (&plan.regrade_of, &plan.challenge) {
        (Some(earlier), _) => regrade_work(JobResults::load(earlier)?, &tasks, &variables)?,
        (None, Some(roster)) => {
            let ledger = Ledger::folder_of(&roster.file, &resume.job.join(".."));
            Work::Challenge(Entrants::new(&plan, Ledger::code_folder(&ledger), variables.clone()))
        }
        (None, None) => {
            check_withheld(&plan, &variables)?;
            for skill in plan.entries.iter().flat_map(|entry| &entry.agent.skills) {
                skill.pinned().context("a skill of the agent's")?;
            }
            let reload = |entry| reload_agent(entry, &resume.job, &variables);
            Work::Run(plan.entries.iter().map(reload).collect::<Result<_>>()?)
        }
    };
    Ok(JobInputs { plan, tasks, work, variables, given_verifier_env: None })
}

pub fn load_regrade(regrade: &Regrade, options: &RunOptions) -> Result<JobInputs> {
    let earlier = JobResults::load(&regrade.job)?;
    let job = regrade.job.display();
    ensure!(
        earlier.is_complete(),
        "{job} is not complete; finish it first with `drydock resume {job}`"
    );
    let (tasks, variables) = load_planned(&earlier.plan, options)?;
    refuse_new_questions(&earlier, &tasks)?;
    let mut has_work = vec![false; tasks.len()];
    for StoredTrial { planned, .. } in &earlier.trials {
        let task = &tasks[planned.task];
        let has_changes = earlier.path.join(&planned.name).join(CHANGES_FOLDER).exists();
        has_work[planned.task] |=
            task.is_regradable() && (has_changes || task.verifier_mode() == VerifierMode::Separate);
    }
    let lacking = tasks.iter().zip(has_work).filter(|(_, has_work)| !has_work);
    let lacking = Vec::from_iter(lacking.map(|(task, _)| task.name.as_str()));
    ensure!(
        lacking.len() < tasks.len(),
        "{job} has no saved work to grade: its tasks have several steps, or shared verifiers \
         and changes that were not kept"
    );
    if !lacking.is_empty() {
        let warning = "the work on these tasks was not saved, so they cannot be graded again";
        options.events.warn(format!("{warning}: {}", lacking.join(", ")));
    }

    let Plan { attempts, settings, entries, challenge, cluster, metrics, .. } =
        earlier.plan.clone();
    let regrade_of = Some(fs_err::canonicalize(&regrade.job)?);
    let new_plan = Plan::new(attempts, settings, planned(&tasks), entries);
    let mut plan = Plan { challenge, cluster, metrics, regrade_of, ..new_plan };
    if plan.challenge.is_some() {
        plan.set_basis(Some(&earlier.plan));
    }
    for (task, old) in tasks.iter().zip(&earlier.plan.tasks) {
        let Some(roster) = &mut plan.challenge else { break };
        // Tests that have changed may write other keys. The check before the job finds those.
        if task.hash != old.hash {
            roster.reward_keys.remove(&task.name);
        }
        // Every submission is graded again, so other downloads are fair if the check passes with them.
        if task.is_regradable() {
            roster.downloads.entry(task.name.clone()).and_modify(BTreeSet::clear);
        }
    }
    let work = regrade_work(earlier, &tasks, &variables)?;
    Ok(JobInputs { plan, tasks, work, variables, given_verifier_env: None })
}

/// Refuses to grade old answers against a new question. A challenge's tasks must also have kept their
/// environments, or its old and new entries would have had different ones.
fn refuse_new_questions(earlier: &JobResults, tasks: &[Task]) -> Result<()> {
    let roster = earlier.plan.challenge.as_ref();
    for (task, old) in tasks.iter().zip(&earlier.plan.tasks) {
        let Some(old) = &old.parts else { continue };
        let part = if old.instruction != task.parts.instruction {
            "instruction"
        } else if old.environment != task.parts.environment && roster.is_some() {
            "environment"
        } else {
            continue;
        };
        let advice = match roster {
            Some(_) => "run the batch again, which redoes only the trials that need it",
            None => "run that task again",
        };
        bail!(
            "the {part} of {} has changed, so the saved work is for another task; {advice}",
            task.name
        );
    }
    Ok(())
}

fn regrade_work(earlier: JobResults, tasks: &[Task], variables: &VariableSources) -> Result<Work> {
    let regradable = earlier.trials.iter().filter(|it| tasks[it.planned.task].is_regradable());
    recover_secrets(
        &Vec::from_iter(regradable.map(|it| earlier.path.join(&it.planned.name))),
        variables,
    )?;
    Ok(Work::Regrade(Box::new(earlier)))
}

/// If an agent lacks a secret, lists all that the job lacks, so that one more try is enough.
fn check_withheld(plan: &Plan, variables: &VariableSources) -> Result<()> {
    let mut errors = Vec::new();
    for Entry { agent, .. } in &plan.entries {
        errors.extend(variables.fill(&agent.env).err());
        errors.extend(variables.fill_options(&agent.options).err());
        errors.extend(variables.fill_servers(&agent.mcp_servers).err());
    }
    if errors.is_empty() {
        return Ok(());
    }
    errors.extend(variables.fill(&plan.settings.verifier_env).err());
    fail_with(errors.iter().map(ToString::to_string).collect())
}

/// Loads an agent from the job's copy of it or, if the job has none, from its source.
fn reload_agent(entry: &Entry, job: &Path, variables: &VariableSources) -> Result<Agent> {
    let spec = &entry.agent;
    let load = |copy: Option<&Path>| Agent::load_from(spec.clone(), copy, variables);
    let is_same = |agent: &Agent| agent.entry.hash == entry.hash;
    let Some(kept) = KeptAgent::find(job, &entry.hash)? else {
        let agent = load(None)?;
        ensure!(is_same(&agent), "the agent {} {HAS_CHANGED}", spec.source);
        return Ok(agent);
    };

    // The original may still hold the keys that were taken out of the copy, and loading it finds
    // them. An agent on this machine also runs better in its own folder, beside its virtualenv.
    let has_own_folder = spec.on_host && Path::new(&spec.source).is_dir();
    if (kept.lacks_a_key() || has_own_folder)
        && let Some(original) = load(None).or_log("reading the original agent")
        && is_same(&original)
    {
        return Ok(original);
    }
    variables.recover_all(kept.needed_keys(), "the agent's files")?;
    let changed = || format!("the agent in {} {HAS_CHANGED}", kept.folder.display());
    let scratch = Scratch::new()?;
    let mut agent = load(Some(&kept.unpack(&scratch)?)).with_context(changed)?;
    ensure!(is_same(&agent), changed());
    agent.entry = entry.clone();
    Ok(agent)
}
