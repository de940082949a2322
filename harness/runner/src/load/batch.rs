//! The inputs of a job that scores a challenge's submissions.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::{JobResults, Placement, Plan, text};
use drydock_gateway::check_model;
use drydock_inputs::challenge::{self, Challenge, Entrant};
use drydock_inputs::dataset::TaskSelection;
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;
use drydock_sandbox::downloads::Reference;

use super::tasks::{TaskUse, load_selection, planned};
use super::{plan_run, size};
use crate::agent::{Agent, KeptAgent};
use crate::job::{JobInputs, Work};
use crate::request::{Batch, RunOptions};

/// `existing` is the job's folder, if an earlier batch has already written it.
pub fn load(batch: &Batch, existing: Option<&Path>, options: &RunOptions) -> Result<JobInputs> {
    let file = &batch.challenge;
    let in_file = || file.display().to_string();
    let challenge = Challenge::load(file)?;
    let settings = challenge.settings();
    settings.model.iter().try_for_each(check_model).with_context(in_file)?;

    let earlier = existing.map(JobResults::load).transpose()?;

    let earlier_roster = earlier.as_ref().and_then(|job| job.plan.challenge.as_ref());
    let (mut roster, mut entrants) = challenge::intake(&challenge, file, earlier_roster)?;
    let (tasks, variables) = load_tasks(&challenge, file, options)?;
    // Screening comes before the selection, since an entry should hold no task's answer at all.
    let kept = |hash: &str| KeptAgent::sealed_files(existing?, hash);
    challenge::screen(&challenge, &mut roster, &entrants, &tasks, kept).with_context(in_file)?;
    let tasks = select_tasks(&challenge, tasks, &mut entrants).with_context(in_file)?;

    let entries = entrants.iter().map(|entrant| entrant.entry.clone()).collect();
    let mut plan = Plan::new(challenge.attempts, settings, planned(&tasks), entries);
    plan.challenge = Some(roster);
    plan.cluster = placement_of(&challenge);
    size::check(&plan)?;
    challenge::rule_on_trials(&challenge, &mut plan).with_context(in_file)?;
    if let Some(earlier) = &earlier {
        continue_from(&mut plan, earlier)?;
    }
    let work = Work::Run(entrants.into_iter().map(Agent::entrant).collect());
    Ok(JobInputs { plan, tasks, work, variables, given_verifier_env: None })
}

/// The inputs of a job that runs `nop` on a challenge's tasks, with its settings. It needs no
/// submission.
pub fn load_without_submissions(file: &Path, options: &RunOptions) -> Result<JobInputs> {
    let challenge = Challenge::load(file)?;
    let (tasks, variables) = load_tasks(&challenge, file, options)?;
    let tasks =
        select_tasks(&challenge, tasks, &mut []).with_context(|| file.display().to_string())?;
    let nop = Agent::reference(Reference::Nop)?;
    let mut inputs = plan_run(nop, tasks, 1, challenge.settings(), variables)?;
    inputs.plan.cluster = placement_of(&challenge);
    Ok(inputs)
}

/// What the challenge says of where it runs. The command's flags come before this.
fn placement_of(challenge: &Challenge) -> Option<Placement> {
    let runtime = Some(challenge.runtime.clone()?);
    Some(Placement { runtime, ..Placement::default() })
}

fn load_tasks(
    challenge: &Challenge,
    file: &Path,
    options: &RunOptions,
) -> Result<(Vec<Task>, VariableSources)> {
    let all_tasks = TaskSelection::of(challenge.tasks.clone());
    let config_folder = file.parent().unwrap_or(Path::new("."));
    load_selection(&all_tasks, config_folder, &TaskUse::challenge(), options)
        .with_context(|| file.display().to_string())
}

/// Applies the challenge's `[selection]`, which picks the tasks for everyone or for each entrant.
fn select_tasks(
    challenge: &Challenge,
    tasks: Vec<Task>,
    entrants: &mut [Entrant],
) -> Result<Vec<Task>> {
    let Some(selection) = &challenge.selection else { return Ok(tasks) };
    let wanted = selection.count.get();
    let found = text::count(tasks.len(), "task");
    ensure!(wanted <= tasks.len(), "[selection] count is {wanted}, but there are only {found}");
    let names: Vec<_> = tasks.iter().map(|task| task.name.as_str()).collect();
    if selection.is_the_same_for_all() {
        let picked = selection.pick(&names, "");
        return Ok(picked.into_iter().map(|index| tasks[index].clone()).collect());
    }
    for Entrant { entry, .. } in entrants {
        entry.tasks = Some(selection.pick(&names, &entry.hash));
    }
    Ok(tasks)
}

/// Makes `plan` the next run of an earlier job, if new scores can be compared with that job's.
fn continue_from(plan: &mut Plan, earlier: &JobResults) -> Result<()> {
    let old = &earlier.plan;
    let job = earlier.path.display();
    let advice = "pick another --job-name";
    ensure!(old.challenge.is_some(), "{job} exists already, and is no challenge's job; {advice}");
    let tasks = |plan: &Plan| {
        plan.tasks.iter().map(|task| (task.name.clone(), task.hash.clone())).collect::<Vec<_>>()
    };
    let an_entry_changed = plan.entries.iter().any(|new| {
        let same_code = old.entries.iter().find(|entry| entry.hash == new.hash);
        same_code.is_some_and(|old| new.tasks != old.tasks || new.agent.image != old.agent.image)
    });
    let changes = [
        (tasks(plan) != tasks(old), "tasks"),
        (plan.settings.hash() != old.settings.hash() || plan.attempts != old.attempts, "settings"),
        (an_entry_changed, "selection or agent image"),
    ];
    if let Some((_, what)) = changes.iter().find(|(changed, _)| *changed) {
        let change = format!("the challenge's {what} changed since {job} began");
        bail!("{change}, so its scores would not compare; {advice}");
    }
    if let (Some(roster), Some(old)) = (&mut plan.challenge, &old.challenge) {
        roster.downloads.clone_from(&old.downloads);
    }
    plan.id = old.id;
    plan.started_at = old.started_at;
    let placement = plan.cluster.take().unwrap_or_default();
    plan.cluster = Some(placement.or(old.cluster.clone().unwrap_or_default()));
    plan.cluster.take_if(|placement| !placement.is_worth_storing());
    Ok(())
}
