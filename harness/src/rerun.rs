//! `drydock resume` and `drydock regrade`: jobs made from a job's own files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Exit, dry_run::dry_run, execute, say, session::Session};
use drydock_core::results::{JobFolder, JobResults, Plan};
use drydock_inputs::{submission::Submission, task::Task, variables::VariableSources};
use drydock_runner::{agent::Agent, job::Job};

#[derive(clap::Args)]
pub struct Resume {
    /// The job's folder
    job: PathBuf,
    /// A new limit on the whole job's cost, what is spent included
    #[arg(long, value_name = "USD")]
    job_cost_limit: Option<f64>,
    #[command(flatten)]
    how: execute::Args,
}

#[derive(clap::Args)]
pub struct Regrade {
    /// The job's folder
    job: PathBuf,
    /// Where the new job's folder goes [default: beside JOB]
    #[arg(short = 'o', long, value_name = "FOLDER")]
    jobs_dir: Option<PathBuf>,
    /// The new job folder's name [default: the time]
    #[arg(long, value_name = "NAME", value_parser = execute::folder_name)]
    job_name: Option<String>,
    #[command(flatten)]
    how: execute::Args,
}

pub async fn resume(args: Resume) -> Result<Exit> {
    let results = JobResults::load(&args.job)?;
    let folder = JobFolder::open(&args.job)?;
    let (sources, tasks) = reload(&results.plan, &args.how)?;
    let spent_usd = folder.spent_usd();
    let mut plan = results.plan;
    ensure!(plan.challenge.is_none() || args.how.min_score.is_none(), super::batch::NO_GATE);
    if let Some((model, limit)) = plan.settings.model.as_mut().zip(args.job_cost_limit) {
        model.job_cost_limit_usd = Some(limit);
        model.validate()?;
    }
    for (task, planned) in tasks.iter().zip(&plan.tasks) {
        ensure!(
            task.hash == planned.hash,
            "the task {} has changed since this job began; start a new job",
            task.path.display()
        );
    }
    let earlier = plan.regrade_of.as_deref().map(JobResults::load).transpose()?;
    let mut agents = Vec::new();
    for entry in plan.entries.iter().filter(|_| earlier.is_none()) {
        let spec = entry.agent.clone();
        let agent = match &plan.challenge {
            Some(roster) => Agent::entrant(
                entry.name.clone(),
                spec,
                Submission::load(&entry.agent.source, &roster.rules, None)?,
            ),
            None => Agent::load(spec, sources.fill(&entry.agent.env)?)?,
        };
        ensure!(
            agent.entry.hash == entry.hash,
            "the agent {} has changed since this job began; start a new job",
            entry.agent.source
        );
        agents.push(agent);
    }
    if args.how.dry_run {
        return dry_run(plan, Some(&args.job), &args.how);
    }
    let gateway = execute::gateway(&plan, &sources, spent_usd)?;
    let verifier_env = sources.fill(&plan.settings.verifier_env)?;
    let job = Job { plan, tasks, agents, gateway, verifier_env, earlier };
    Session::open(&args.how, &job.tasks, Some(&job.plan)).await?.execute(job, folder).await
}

pub async fn regrade(args: Regrade) -> Result<Exit> {
    let earlier = JobResults::load(&args.job)?;
    let job = args.job.display();
    ensure!(
        earlier.is_complete(),
        "{job} is not complete; finish it first with `drydock resume {job}`"
    );
    let (sources, tasks) = reload(&earlier.plan, &args.how)?;
    let shared: Vec<_> =
        tasks.iter().filter(|task| !task.is_regradable()).map(|task| task.name.as_str()).collect();
    ensure!(
        shared.len() < tasks.len(),
        "no task of {job} has a separate verifier, so its tests need a container that is gone"
    );
    if !shared.is_empty() {
        say(format!(
            "warning: these tasks have no separate verifier, and keep their rewards: {}",
            shared.join(", ")
        ));
    }

    let old = earlier.plan.clone();
    ensure!(old.challenge.is_none() || args.how.min_score.is_none(), super::batch::NO_GATE);
    let mut plan =
        Plan::new(old.attempts, old.settings, tasks.iter().map(Into::into).collect(), old.entries);
    let source = fs_err::canonicalize(&args.job)?;
    let beside = args.job.parent().filter(|_| args.job.file_name().is_some()).or(source.parent());
    let jobs_dir = args.jobs_dir.as_deref().or(beside).unwrap_or(Path::new("results")).to_owned();
    (plan.challenge, plan.cluster) = (old.challenge, old.cluster);
    plan.regrade_of = Some(source);
    if args.how.dry_run {
        return dry_run(plan, None, &args.how);
    }
    let verifier_env = sources.fill(&plan.settings.verifier_env)?;
    let job = Job {
        plan,
        tasks,
        agents: Vec::new(),
        gateway: None,
        verifier_env,
        earlier: Some(earlier),
    };

    let session = Session::open(&args.how, &job.tasks, Some(&job.plan)).await?;
    session.execute(job, JobFolder::create(&jobs_dir, args.job_name.as_deref())?).await
}

/// A plan's tasks as they are now, and where its variables come from.
fn reload(plan: &Plan, how: &execute::Args) -> Result<(VariableSources, Vec<Task>)> {
    let sources = VariableSources::load(how.env_file.as_deref(), plan.config_folder())?;
    let folders: Vec<_> = plan.tasks.iter().map(|task| task.path.clone()).collect();
    let mut tasks = execute::load_tasks(&folders, &sources, how.yes)?;
    // A task that was reached through a link goes by the link's name.
    for (task, planned) in tasks.iter_mut().zip(&plan.tasks) {
        task.name.clone_from(&planned.name);
    }
    Ok((sources, tasks))
}
