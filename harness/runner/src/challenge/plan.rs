//! The plan of one phase of a challenge.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drydock_core::{Contest, Entry, Events, JobResults, Ledger, Outcomes, Placement, Plan, text};
use drydock_inputs::challenge::{Challenge, Phase};
use drydock_inputs::dataset::TaskSelection;
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;
use drydock_sandbox::downloads::Reference;

use super::entrants::Entrants;
use super::forecast::Forecast;
use super::prepare::Prepared;
use crate::agent::Agent;
use crate::job::{JobInputs, Work};
use crate::load::{TaskUse, check_size, load_selection, plan_run, planned};
use crate::request::RunOptions;

pub struct PlannedPhase {
    pub inputs: JobInputs,
    /// Where the entries stand under the new plan.
    pub contest: Contest,
    /// How its tasks and settings differ from those of its last batch.
    pub changes: Vec<String>,
    pub forecast: Forecast,
}

impl PlannedPhase {
    /// Plans the phase after the `earlier` ones. `concurrency` is only for the forecast.
    pub fn new(
        prepared: &Prepared,
        earlier: &[JobResults],
        concurrency: u32,
        events: &Events,
    ) -> Result<Self> {
        let Prepared { season, variables, .. } = prepared;
        let challenge = &season.challenge;
        let index = earlier.len();
        let place = prepared.job_after(earlier);
        let old = place.existing().as_deref().map(Plan::load).transpose()?;

        // Screening comes before the selection, since an entry should hold no task's answer at all.
        let tasks = prepared.tasks[index].clone();
        let roster =
            season.roster(index, &tasks, earlier.last(), |warning| events.warn(warning))?;
        let mut entries = season.entries(&roster)?;
        let tasks = select_tasks(challenge, tasks, &mut entries)?;
        let attempts = challenge.phases[index].attempts;
        let mut plan = Plan::new(attempts, challenge.settings(), planned(&tasks), entries);
        plan.challenge = Some(roster);
        plan.cluster = placement_of(challenge);
        check_size(&plan)?;
        plan.set_basis(old.as_ref());
        let changes = old.as_ref().map(|old| plan.changes_since(old)).unwrap_or_default();
        if let Some(old) = old {
            continue_from(&mut plan, old);
        }

        let contest = Contest::new(&plan, Outcomes::read(&plan, &place.path()));
        let before = earlier.last().and_then(|results| results.contest.as_ref());
        let forecast = Forecast::of(&plan, &tasks, &contest, before, &place.path(), concurrency);
        let code = Ledger::code_folder(&season.ledger.folder);
        let work = Work::Challenge(Entrants::new(&plan, code, variables.clone()));
        let inputs =
            JobInputs { plan, tasks, work, variables: variables.clone(), given_verifier_env: None };
        Ok(Self { inputs, contest, changes, forecast })
    }
}

/// The inputs of a job that runs `nop` on the tasks of all of a challenge's phases, with its settings.
/// It needs no submission.
pub fn load_without_submissions(file: &Path, options: &RunOptions) -> Result<JobInputs> {
    let challenge = Challenge::load(file)?;
    let mut all = Vec::<Task>::new();
    let mut variables = VariableSources::default();
    for phase in &challenge.phases {
        let tasks;
        (tasks, variables) = load_tasks(&challenge, phase, options)?;
        for task in select_tasks(&challenge, tasks, &mut [])? {
            if all.iter().all(|known| known.path != task.path) {
                all.push(task);
            }
        }
    }
    let nop = Agent::reference(Reference::Nop)?;
    let mut inputs = plan_run(nop, all, 1, challenge.settings(), variables)?;
    inputs.plan.cluster = placement_of(&challenge);
    Ok(inputs)
}

/// What the challenge says of where it runs. The command's flags come before this.
fn placement_of(challenge: &Challenge) -> Option<Placement> {
    let runtime = Some(challenge.runtime.clone()?);
    Some(Placement { runtime, ..Placement::default() })
}

pub fn load_tasks(
    challenge: &Challenge,
    phase: &Phase,
    options: &RunOptions,
) -> Result<(Vec<Task>, VariableSources)> {
    let all_tasks = TaskSelection::of(phase.tasks.clone());
    let config_folder = challenge.file.parent().unwrap_or(Path::new("."));
    let of_phase =
        phase.name.as_ref().map(|name| format!(": the phase {name:?}")).unwrap_or_default();
    load_selection(&all_tasks, config_folder, &TaskUse::challenge(), options)
        .with_context(|| format!("{}{of_phase}", challenge.file.display()))
}

/// Applies the challenge's `[selection]`, which picks the tasks for everyone or for each entry.
fn select_tasks(
    challenge: &Challenge,
    tasks: Vec<Task>,
    entries: &mut [Entry],
) -> Result<Vec<Task>> {
    let Some(selection) = &challenge.selection else { return Ok(tasks) };
    let wanted = selection.count.get();
    ensure!(
        wanted <= tasks.len(),
        "{}: [selection] count is {wanted}, but there are only {}",
        challenge.file.display(),
        text::count(tasks.len(), "task")
    );
    let names: Vec<_> = tasks.iter().map(|task| task.name.as_str()).collect();
    if selection.is_the_same_for_all() {
        let picked = selection.pick(&names, "");
        return Ok(picked.into_iter().map(|index| tasks[index].clone()).collect());
    }
    for entry in entries {
        entry.tasks = Some(selection.pick(&names, &entry.hash));
    }
    Ok(tasks)
}

/// Makes `plan` the next run of the job that had the plan `old`.
fn continue_from(plan: &mut Plan, old: Plan) {
    plan.id = old.id;
    plan.started_at = old.started_at;
    let placement = plan.cluster.take().unwrap_or_default();
    plan.cluster = Some(placement.or(old.cluster.unwrap_or_default()));
    plan.cluster.take_if(|placement| !placement.is_worth_storing());
}
