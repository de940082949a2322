//! A job that is ready to run: its plan, and everything that the plan names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use drydock_core::secret::Secret;
use drydock_core::{
    Contest, Entry, JobResults, ModelConfig, Plan, PlannedTrial, Settings, Variables,
};
use drydock_gateway::Gateway;
use drydock_inputs::task::Task;
use drydock_inputs::variables::VariableSources;
use tokio::sync::Semaphore;

use crate::agent::{self, Agent};
use crate::challenge::Entrants;
use crate::schedule::HostedRun;
use crate::trial::{References, Solution};

/// What a job's trials do.
pub enum Work {
    /// Each runs an agent, and then the tests. The agents are in the order of the plan's entries.
    Run(Vec<Agent>),
    /// Each runs only the tests, on the artifacts that this earlier job saved.
    Regrade(Box<JobResults>),
    /// Each runs an entry of a challenge, or grades in place what an earlier run of it saved.
    Challenge(Entrants),
}

/// A request's files, loaded and checked. No key has been read yet, so a dry run needs none.
pub struct JobInputs {
    pub plan: Plan,
    /// In the plan's order.
    pub tasks: Vec<Task>,
    pub work: Work,
    /// Where the provider's key and the values of `${NAME}` come from.
    pub variables: VariableSources,
    /// The variables for the tests, where the caller has just given them. The plan's own copy has
    /// its secrets withheld.
    pub given_verifier_env: Option<Variables>,
}

pub struct Job {
    pub plan: Plan,
    /// In the plan's order.
    pub tasks: Vec<Task>,
    pub work: Work,
    /// One for each row of a matrix, or else one for all entries.
    pub rows: Vec<Row>,
    /// The variables for the tests, with their secrets filled in.
    pub verifier_env: Secret<Variables>,
    /// For each task, what its reference runs have shown.
    pub references: Vec<References>,
    /// For each task, what its solution does, once a trial has had to be compared with it.
    pub solutions: Vec<Solution>,
    /// It makes its tasks' records anew, beside those that are in use.
    pub refreshes_records: bool,
    /// Where a challenge's entries stand, if that has been read already.
    pub contest: Option<Contest>,
    /// What it shares with a server's other batches.
    pub hosted: Option<HostedRun>,
}

/// What the trials of one agent with one model share.
pub struct Row {
    /// The way to the model, if there is one.
    pub gateway: Option<Gateway>,
    /// The hash of the settings, which every trial's record repeats.
    pub settings_hash: String,
    /// Limits how many of the trials run at once.
    pub slots: Option<Arc<Semaphore>>,
}

/// A model that refuses tools in a format that agents were offered stops the job. So a challenge does
/// not offer such a format, or one entrant could stop it.
fn model_of(plan: &Plan, settings: &Settings) -> Option<ModelConfig> {
    let mut model = settings.model.clone()?;
    if plan.challenge.is_some() && model.needs_responses() {
        model.api_format.get_or_insert("openai_responses".to_owned());
    }
    Some(model)
}

/// Rows with the same model share a gateway, and all gateways share the job's cost limit.
fn rows_of(inputs: &JobInputs, spent_usd: f64) -> Result<Vec<Row>> {
    let JobInputs { plan, work, variables, .. } = inputs;
    let key = &|name: &str| variables.key(name);
    let mut groups = BTreeMap::new();
    let mut rows: Vec<Row> = Vec::new();
    for index in 0..if plan.is_matrix() { plan.entries.len() } else { 1 } {
        let entry = plan.entries.get(index);
        let settings = entry.map_or(&plan.settings, |_| plan.settings_of(index));
        let earlier = || rows.iter().filter_map(|row| row.gateway.as_ref());
        let gateway = match (work, model_of(plan, settings)) {
            (Work::Regrade(_), _) | (_, None) => None,
            (_, Some(model)) if plan.replay_of.is_some() => Some(Gateway::replaying(model)),
            (_, Some(model)) => {
                match (earlier().find(|it| *it.config() == model), earlier().next()) {
                    (Some(same), _) => Some(same.clone()),
                    (None, Some(other)) => Some(other.for_other_model(model, key)?),
                    (None, None) => Some(Gateway::new(model, key, spent_usd)?),
                }
            }
        };
        let slots = entry.and_then(|Entry { agent, .. }| {
            let own = Arc::new(Semaphore::new(agent.n_concurrent?.get() as usize));
            let Some(group) = &agent.concurrency_group else { return Some(own) };
            Some(groups.entry(group).or_insert(own).clone())
        });
        rows.push(Row { gateway, settings_hash: settings.hash(), slots });
    }
    Ok(rows)
}

impl Job {
    /// Reads the job's secrets. `spent_usd` is what earlier runs of the job have cost.
    pub fn new(inputs: JobInputs, spent_usd: f64) -> Result<Self> {
        let rows = rows_of(&inputs, spent_usd)?;
        let JobInputs { plan, tasks, work, variables, given_verifier_env } = inputs;
        let verifier_env = given_verifier_env.as_ref().unwrap_or(&plan.settings.verifier_env);
        let verifier_env = variables.fill(verifier_env)?;
        let references = tasks.iter().map(|_| References::default()).collect();
        let solutions = tasks.iter().map(|_| Solution::default()).collect();
        Ok(Self {
            plan,
            tasks,
            work,
            rows,
            verifier_env,
            references,
            solutions,
            refreshes_records: false,
            contest: None,
            hosted: None,
        })
    }

    /// Whether trials are running in its folder, which a server's earlier batch may have started.
    pub fn has_running_trials(&self) -> bool {
        self.hosted.as_ref().is_some_and(|run| run.job.is_busy())
    }

    /// The row of a trial.
    pub fn row(&self, planned: &PlannedTrial) -> &Row {
        &self.rows[if self.plan.is_matrix() { planned.entry } else { 0 }]
    }

    /// Writes all spending on models from now on to the job's `folder`.
    pub fn record_spending_in(&self, folder: &Path) -> Result<()> {
        let mut gateways = self.rows.iter().filter_map(|row| row.gateway.as_ref());
        gateways.try_for_each(|gateway| gateway.record_spending_in(folder))
    }

    /// Copies the code of the job's agents into its folder, for `resume`.
    pub fn keep_agents(&self, folder: &Path) -> Result<()> {
        let Work::Run(agents) = &self.work else { return Ok(()) };
        agents.iter().try_for_each(|it| agent::keep(it, folder))
    }

    /// The agent that a trial runs. A regrade runs none.
    pub fn agent(&self, planned: &PlannedTrial) -> Option<&Agent> {
        match &self.work {
            Work::Run(agents) => Some(&agents[planned.entry]),
            Work::Challenge(entrants) if !planned.is_regrade => entrants.get(planned.entry),
            Work::Challenge(_) | Work::Regrade(_) => None,
        }
    }

    /// For a trial that runs no agent, the folder with the result and the work to grade again.
    pub fn saved_trial(&self, planned: &PlannedTrial) -> PathBuf {
        let job = match &self.work {
            Work::Regrade(earlier) => Some(&earlier.path),
            Work::Run(_) | Work::Challenge(_) => self.plan.folder.as_ref(),
        };
        job.cloned().unwrap_or_default().join(&planned.name)
    }
}
