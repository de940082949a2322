//! The jobs that check tasks: `oracle` or `nop`, with no model.

use std::{path::Path, sync::Arc};

use anyhow::Result;

use super::{Conditions, Job};
use crate::agent::Agent;
use drydock_core::results::{AgentSpec, JobFolder, Plan, JobResults, Settings};
use drydock_inputs::task::Task;

/// Runs the built-in `agent` on `tasks`, as a new job in `jobs_dir`.
pub async fn run_built_in(
    agent: &str,
    tasks: &[Task],
    attempts: u32,
    settings: Settings,
    jobs_dir: &Path,
    conditions: &Conditions,
) -> Result<JobResults> {
    let agent = Agent::load(
        AgentSpec { source: agent.to_owned(), ..AgentSpec::default() },
        Default::default(),
    )?;
    agent.check(tasks, false)?;
    let plan = Plan::new(
        attempts,
        settings,
        tasks.iter().map(Into::into).collect(),
        vec![agent.entry.clone()],
    );
    let folder = Arc::new(JobFolder::create(jobs_dir, None)?);
    folder.write_plan(&plan)?;
    let slots = plan.trials();
    let job = Job {
        plan,
        tasks: tasks.to_vec(),
        agents: vec![agent],
        gateway: None,
        verifier_env: Default::default(),
        earlier: None,
    };
    job.run(slots, folder.clone(), conditions.clone()).await;
    JobResults::load(&folder.path)
}
