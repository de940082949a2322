//! `drydock run`: turns flags, and any job files, into a request. A flag overrides a file.

mod additions;
mod agents;
pub mod harbor;
mod limits;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use drydock_core::{ReplayMatch, Settings, resolve_latest};
use drydock_runner::inputs::dataset::{Source, TaskSelection};
use drydock_runner::inputs::job_file::JobFile;
use drydock_runner::{Destination, Request, Run};
use serde_json::json;
use strum::VariantArray;

use self::additions::AdditionFlags;
use self::agents::AgentFlags;
use self::harbor::HarborFlags;
use self::limits::LimitFlags;
use crate::flags::{DestinationFlags, JobFlags, TaskFlags, variant};
use crate::gate::BaselineFlag;
use crate::job;
use crate::jobs::NamedJob;
use crate::model_flags::{ModelFlags, ModelLimitFlags};
use crate::output::{Exit, print, say};
use crate::trial_flags::TrialFlags;

pub const EXAMPLES: &str = "Examples:
  drydock run tasks -a oracle                         check that the tasks can be solved
  drydock run tasks/hello-world -a ./my-agent         a folder, a ZIP or a git URL
  drydock run -d terminal-bench@2.0 -a oracle -l 5    a dataset in Harbor's registry
  drydock run tasks -a baseagent -m openai/MODEL -k 3
  drydock run tasks -a claude-code -m anthropic/MODEL  a stock agent
  drydock run tasks -a ./old -a ./new -m openai/MODEL  a matrix, with a table that compares them
  drydock run -c job.yaml                             a job file of Harbor's
  drydock run --failed-in latest -a ./my-agent        only the tasks that did not pass last time
  drydock run tasks -a ./my-agent --min-score 0.8     a gate for CI";

#[derive(clap::Args)]
pub struct Args {
    /// A job file of Harbor's, in YAML or JSON. Later files, and flags, override it (may be repeated)
    #[arg(short, long, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(flatten)]
    tasks: TaskFlags,
    /// Only the tasks that did not pass in this job. With no PATH, they are taken from there
    #[arg(long, value_name = "JOB", help_heading = "Tasks")]
    failed_in: Option<String>,
    /// Attempts at each task [default: 1]
    #[arg(short = 'k', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    n_attempts: Option<u32>,
    #[command(flatten)]
    trial: TrialFlags,
    /// End the processes that the agent leaves running, before the tests start
    #[arg(long)]
    end_leftovers: bool,
    #[command(flatten, next_help_heading = "Additions to every task")]
    additions: AdditionFlags,
    #[command(flatten, next_help_heading = "Limits")]
    limits: LimitFlags,
    #[command(flatten, next_help_heading = "Agent")]
    agent: AgentFlags,
    #[command(flatten, next_help_heading = "Model")]
    model: ModelFlags,
    #[command(flatten, next_help_heading = "Model")]
    model_limits: ModelLimitFlags,
    /// Offer the model in the task container too, for agents that run their program there
    #[arg(long, help_heading = "Model")]
    gateway_in_task: bool,
    /// Answer model calls from this job's record, with no provider or key
    #[arg(long, value_name = "JOB", help_heading = "Model")]
    replay: Option<PathBuf>,
    /// What a replay does with a request that differs from the record [default: exact]
    #[arg(long, value_name = "MODE", requires = "replay", value_parser = variant(ReplayMatch::VARIANTS), help_heading = "Model")]
    replay_match: Option<ReplayMatch>,
    #[command(flatten, next_help_heading = "Job")]
    destination: DestinationFlags,
    /// Get the images ready, the agent's installation among them, and run nothing
    #[arg(long, visible_alias = "install-only", conflicts_with = "dry_run")]
    build_only: bool,
    #[command(flatten)]
    baseline: BaselineFlag,
    #[command(flatten)]
    flags: JobFlags,
    #[command(flatten)]
    harbor: HarborFlags,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let mut file = JobFile::load(&args.config)?;
    file.warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
    args.harbor.apply(&mut file, &args.model)?;
    args.flags.take_defaults_from(&file);
    let destination = Destination::from(DestinationFlags {
        jobs_dir: args.destination.jobs_dir.take().or(file.jobs_dir.take()),
        job_name: args.destination.job_name.take().or(file.job_name.take()),
    });
    let jobs_dir = &destination.jobs_dir;
    let settings = args.shared_settings(std::mem::take(&mut file.settings))?;
    let reward_key = settings.reward_key.as_deref();

    // A gate must never pass on the reference solution's score because -a was forgotten.
    let flags_need_agent = args.flags.min_score.is_some()
        || args.baseline.is_set()
        || args.replay.is_some()
        || args.failed_in.is_some();
    let mut rows = args.agent.rows(
        file.agents,
        &args.model,
        &args.model_limits,
        &settings,
        flags_need_agent,
    )?;

    let mut tasks = file.tasks;
    let mut failed = None;
    if let Some(job) = &args.failed_in {
        let earlier = NamedJob::load(job, jobs_dir, reward_key)?;
        let names = earlier.side()?.failed_tasks();
        if names.is_empty() {
            return Ok(nothing_failed(&earlier, args.flags.json));
        }
        if tasks.is_empty() {
            tasks = tasks_of(&earlier, &names)?;
        }
        failed = Some(names);
    }
    let mut tasks = args.tasks.into_selection_or(tasks)?;
    tasks.filter.names = failed;

    let baseline = args.baseline.load(jobs_dir, reward_key)?;
    let (agent, settings) = rows.remove(0);
    let request = Request::Run(Run {
        tasks,
        attempts: args.n_attempts.or(file.attempts).unwrap_or(1),
        agent,
        settings,
        more_agents: rows,
        replay: args.replay.map(|job| resolve_latest(&job, jobs_dir)).transpose()?,
        replay_match: args.replay_match.unwrap_or_default(),
        metrics: file.metrics,
        destination,
    });
    job::execute(request, &args.flags, args.build_only || file.build_only, baseline).await
}

impl Args {
    /// The settings of a job file, with the flags applied that hold for all agents.
    fn shared_settings(&self, mut settings: Settings) -> Result<Settings> {
        settings.gateway_in_task = self.gateway_in_task;
        settings.end_leftovers = self.end_leftovers;
        self.trial.apply(&mut settings);
        self.limits.apply(&mut settings);
        self.additions.apply(&mut settings)?;
        settings.agent_limits = self.agent.limits();
        Ok(settings)
    }
}

/// The tasks with these names, where `job` had them.
fn tasks_of(job: &NamedJob, names: &BTreeSet<String>) -> Result<TaskSelection> {
    let mut sources = Vec::new();
    for task in job.results.plan.tasks.iter().filter(|task| names.contains(&task.name)) {
        let is_named_by_folder = task.path.file_name().is_some_and(|name| *name == *task.name);
        ensure!(
            is_named_by_folder || task.origin.is_none(),
            "{} took the task {} from a repository under another name; name that job's tasks again",
            job.results.path.display(),
            task.name
        );
        sources.push(match &task.origin {
            Some(it) => Source::git_task(&it.git_url, Some(&it.git_commit_id), it.path.as_ref())?,
            None => Source::Path(task.path.clone()),
        });
    }
    Ok(TaskSelection::of(sources))
}

fn nothing_failed(job: &NamedJob, as_json: bool) -> Exit {
    say(format!(
        "Every task passed in {}, so there is nothing to run.",
        job.results.path.display()
    ));
    if as_json {
        let empty =
            json!({"format": 1, "job": null, "complete": true, "score": null, "trials": []});
        print(format!("{empty:#}"));
    }
    Exit::DONE
}
