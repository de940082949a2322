//! What a caller can ask of a [`Harness`](crate::Harness).

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use drydock_core::{AgentSpec, Events, Metric, Plan, ReplayMatch, Settings};
use drydock_inputs::dataset::{FetchOptions, TaskSelection};
use tokio_util::sync::CancellationToken;

/// A job to run.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a program makes few of these")]
pub enum Request {
    /// One agent, or a matrix of agents and models, on some tasks.
    Run(Run),
    /// Every submission of a challenge.
    Batch(Batch),
    /// The trials of an existing job that have no usable result.
    Resume(Resume),
    /// A new job that runs the tests again on a finished job's artifacts.
    Regrade(Regrade),
}

/// Runs one agent, or a matrix of agents and models, on some tasks.
#[derive(Clone)]
pub struct Run {
    /// The tasks.
    pub tasks: TaskSelection,
    /// How many times the agent attempts each task.
    pub attempts: u32,
    /// The agent. Its `source` may be anything that `drydock run -a` accepts.
    pub agent: AgentSpec,
    /// The model, networks, limits and all else that can change a score.
    pub settings: Settings,
    /// The other rows of a matrix. Of each one's settings, only these are used: `model`, `network`,
    /// and the agent's two `timeouts`.
    pub more_agents: Vec<(AgentSpec, Settings)>,
    /// A job whose recorded model calls answer this job's, in place of a provider.
    pub replay: Option<PathBuf>,
    /// How a request is matched with those that were recorded.
    pub replay_match: ReplayMatch,
    /// Figures to compute from the rewards, beside the score.
    pub metrics: Vec<Metric>,
    /// Where the job's folder goes.
    pub destination: Destination,
}

impl Run {
    /// One attempt by `agent` at the tasks in `tasks`, with the command's defaults.
    pub fn new(tasks: impl Into<PathBuf>, agent: &str) -> Self {
        Self {
            tasks: TaskSelection::at(tasks),
            attempts: 1,
            agent: AgentSpec { source: agent.to_owned(), ..AgentSpec::default() },
            settings: Settings::default(),
            more_agents: Vec::new(),
            replay: None,
            replay_match: ReplayMatch::Exact,
            metrics: Vec::new(),
            destination: Destination { jobs_dir: "results".into(), job_name: None },
        }
    }
}

/// Checks a challenge's tasks, and then scores its submissions.
#[derive(Clone)]
pub struct Batch {
    /// The challenge's TOML file.
    pub challenge: PathBuf,
    /// Where the job's folder goes. If the job exists, only what is new or changed gets scored. Without
    /// a name, the challenge's latest job in that folder goes on.
    pub destination: Destination,
    /// The last phase to score. The default is the last that has opened.
    pub phase: Option<String>,
}

/// Finishes a job.
#[derive(Clone)]
pub struct Resume {
    /// The job's folder.
    pub job: PathBuf,
    /// A new limit on the whole job's cost, including what it has spent.
    pub job_cost_limit_usd: Option<f64>,
}

/// Grades a job's saved artifacts with the tasks' current tests.
#[derive(Clone)]
pub struct Regrade {
    /// The finished job's folder, which is only read.
    pub job: PathBuf,
    /// Where the new job's folder goes.
    pub destination: Destination,
}

/// Lints tasks, and then checks that `oracle` passes them and `nop` does not.
#[derive(Clone)]
pub struct CheckTasks {
    /// The tasks.
    pub tasks: TaskSelection,
    /// How many times each of the two agents runs. More than one attempt finds flaky tests.
    pub attempts: u32,
    /// The lowest reward that counts as a pass.
    pub pass_reward: f64,
    /// The trials' networks, variables, time and reward key.
    pub settings: Settings,
    /// Also try cheating agents on each task that passes.
    pub attack: bool,
    /// Stop after the lints, which need no engine.
    pub lint_only: bool,
    /// Where the jobs of a check that found something are kept.
    pub jobs_dir: PathBuf,
}

/// Where a job's folder goes.
#[derive(Clone)]
pub struct Destination {
    /// The folder that holds job folders.
    pub jobs_dir: PathBuf,
    /// The job folder's name. The default is the time.
    pub job_name: Option<String>,
}

/// How to carry out a request, and how to follow and stop it.
#[derive(Clone, Default)]
pub struct RunOptions {
    /// A file of keys and variables, which come before this process's own.
    pub env_file: Option<PathBuf>,
    /// Build images again, even those that are cached or prebuilt.
    pub force_build: bool,
    /// Fetch nothing, and give no container a network. Only model calls still go out.
    pub offline: bool,
    /// Save the task container of each trial that fails, as an image.
    pub keep: bool,
    /// How often a trial runs again after a fault of the infrastructure. The default is twice.
    pub max_retries: Option<u32>,
    /// What to do when a task asks for this machine's variables, mounts or privileges, or a batch has
    /// to pay for trials again.
    pub consent: Consent,
    /// Sees the plan of a run, a resume or a regrade before anything runs, and returns an error to
    /// refuse it.
    pub check_plan: Option<PlanCheck>,
    /// Who hears of the progress.
    pub events: Events,
    /// Cancel this to stop early. Containers are removed, and finished trials are kept. Await the
    /// request's future to the end, since it does that clean-up.
    pub cancel: CancellationToken,
}

/// A caller's own condition on a job's plan.
pub type PlanCheck = Arc<dyn Fn(&Plan) -> Result<()> + Send + Sync>;

impl RunOptions {
    /// How this request gets tasks that are not on this machine.
    pub fn fetching(&self) -> FetchOptions {
        FetchOptions { offline: self.offline, events: self.events.clone() }
    }
}

/// The answer to a task that asks for this machine's variables, mounts or privileges, and to a batch
/// that has to pay for trials again.
#[derive(Clone, Copy, Default)]
pub enum Consent {
    /// The request fails before anything runs.
    #[default]
    Refuse,
    /// What is asked for is allowed.
    Allow,
    /// The function is told what is asked for, and returns an error to refuse. It may block.
    Ask(fn(&str) -> Result<()>),
}
