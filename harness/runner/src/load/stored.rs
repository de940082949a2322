//! The inputs of `resume` and `regrade`, which come from a stored job's plan.

use anyhow::{Result, ensure};
use drydock_core::{Entry, JobResults, Plan};
use drydock_inputs::challenge::Entrant;
use drydock_inputs::submission::Submission;
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;

use super::tasks::{load_tasks, planned};
use crate::agent::Agent;
use crate::job::{JobInputs, Work};
use crate::request::{Regrade, Resume, RunOptions};

const HAS_CHANGED: &str = "has changed since this job began; start a new job";

pub fn load_resume(resume: &Resume, options: &RunOptions) -> Result<JobInputs> {
    let mut plan = Plan::load(&resume.job)?;
    let (tasks, variables) = reload_tasks(&plan, options)?;
    if let (Some(model), Some(limit)) = (&mut plan.settings.model, resume.job_cost_limit_usd) {
        model.job_cost_limit_usd = Some(limit);
        model.validate()?;
    }
    for (task, planned) in tasks.iter().zip(&plan.tasks) {
        ensure!(task.hash == planned.hash, "the task {} {HAS_CHANGED}", task.path.display());
    }
    let work = match &plan.regrade_of {
        Some(earlier) => Work::Regrade(Box::new(JobResults::load(earlier)?)),
        None => {
            let agents = plan.entries.iter().map(|entry| reload_agent(entry, &plan, &variables));
            Work::Run(agents.collect::<Result<_>>()?)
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
    let (tasks, variables) = reload_tasks(&earlier.plan, options)?;
    let not_regradable: Vec<_> =
        tasks.iter().filter(|task| !task.is_regradable()).map(|task| task.name.as_str()).collect();
    ensure!(
        not_regradable.len() < tasks.len(),
        "no task of {job} has a separate verifier, so its tests need a container that is gone"
    );
    if !not_regradable.is_empty() {
        let warning = "these tasks have no separate verifier, and keep their rewards";
        options.events.warn(format!("{warning}: {}", not_regradable.join(", ")));
    }

    let Plan { attempts, settings, entries, challenge, cluster, .. } = earlier.plan.clone();
    let regrade_of = Some(fs_err::canonicalize(&regrade.job)?);
    let new_plan = Plan::new(attempts, settings, planned(&tasks), entries);
    let plan = Plan { challenge, cluster, regrade_of, ..new_plan };
    let work = Work::Regrade(Box::new(earlier));
    Ok(JobInputs { plan, tasks, work, variables, given_verifier_env: None })
}

/// Loads a plan's tasks as they are now.
fn reload_tasks(plan: &Plan, options: &RunOptions) -> Result<(Vec<Task>, VariableSources)> {
    let folders: Vec<_> = plan.tasks.iter().map(|task| task.path.clone()).collect();
    let (mut tasks, variables) = load_tasks(&folders, plan.config_folder(), options)?;
    // The plan holds real paths, but a task that was reached through a link has the link's name.
    for (task, planned) in tasks.iter_mut().zip(&plan.tasks) {
        task.name.clone_from(&planned.name);
    }
    Ok((tasks, variables))
}

fn reload_agent(entry: &Entry, plan: &Plan, variables: &VariableSources) -> Result<Agent> {
    let spec = &entry.agent;
    let agent = match &plan.challenge {
        Some(roster) => {
            let submission = Submission::load(&spec.source, &roster.rules, None)?;
            let entry = Entry { hash: submission.hash.clone(), ..entry.clone() };
            Agent::entrant(Entrant { entry, submission })
        }
        None => Agent::load(spec.clone(), variables.fill(&spec.env)?)?,
    };
    ensure!(agent.entry.hash == entry.hash, "the agent {} {HAS_CHANGED}", spec.source);
    Ok(agent)
}
