//! `drydock batch`: every submission of a challenge, then the leaderboard.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Exit, dry_run::dry_run, execute, say, session::Session};
use drydock_core::{
    results::{JobFolder, JobResults, Plan},
    text,
};
use drydock_inputs::{
    challenge::{self, Challenge, Vetting},
    task::{self, Task},
    variables::VariableSources,
};
use drydock_runner::{agent::Agent, job::Job};

pub const EXAMPLES: &str = "Examples:
  drydock batch challenge.toml --dry-run              check the submissions and show the plan
  drydock batch challenge.toml --job-name final       again with the same name scores only what is new";

pub const NO_GATE: &str = "--min-score is for one agent; a challenge has no score of its own";

/// Below the jobs folder: what is known about tasks, by their hash.
const TASK_CHECKS: &str = ".task-checks";

#[derive(clap::Args)]
pub struct Args {
    /// The challenge's file
    #[arg(value_name = "CHALLENGE.toml")]
    challenge: PathBuf,
    #[command(flatten)]
    destination: execute::Destination,
    /// Get the images ready, and run nothing
    #[arg(long, conflicts_with = "dry_run")]
    build_only: bool,
    #[command(flatten)]
    how: execute::Args,
}

pub async fn batch(args: Args) -> Result<Exit> {
    let Args { challenge: file, destination, build_only, how } = &args;
    ensure!(how.min_score.is_none(), NO_GATE);
    let challenge = Challenge::load(file)?;
    let sources =
        VariableSources::load(how.env_file.as_deref(), file.parent().unwrap_or(Path::new(".")))?;
    let existing = destination
        .job_name
        .as_ref()
        .map(|name| destination.jobs_dir.join(name))
        .filter(|path| JobResults::is_at(path));
    let held = existing.as_deref().filter(|_| !how.dry_run).map(JobFolder::open).transpose()?;
    let before = existing.as_deref().map(JobResults::load).transpose()?;

    let roster_before = before.as_ref().and_then(|job| job.plan.challenge.as_ref());
    let (roster, mut agents) = challenge::intake(
        &challenge,
        file,
        roster_before.map_or(&[], |roster| &roster.submissions),
    )?;
    let tasks = select(&challenge, &mut agents, &sources, how.yes)
        .with_context(|| file.display().to_string())?;
    let entries = agents.iter().map(|agent| agent.entry.clone()).collect();
    let mut plan = Plan::new(
        challenge.attempts,
        challenge.settings(),
        tasks.iter().map(Into::into).collect(),
        entries,
    );
    plan.challenge = Some(roster);
    if let Some(before) = &before {
        continue_from(&mut plan, before)?;
    }
    if how.dry_run {
        return dry_run(plan, existing.as_deref(), how);
    }
    let open = Session::open(how, &tasks, before.as_ref().map(|job| &job.plan));
    if *build_only {
        return open.await?.build(&tasks, &agents).await;
    }
    let gateway =
        execute::gateway(&plan, &sources, held.as_ref().map_or(0.0, JobFolder::spent_usd))?;

    let session = open.await?;
    if !how.quiet {
        say(format!("checking {} with oracle and nop", text::count(tasks.len(), "task")));
    }
    let memory = destination.jobs_dir.join(TASK_CHECKS);
    let vetting = session.watch(None, async |conditions| {
        challenge::vet(&tasks, &plan.settings, &memory, &conditions).await
    });
    match vetting.await? {
        Vetting::Passed(vetted) => {
            for (task, vetted) in plan.tasks.iter_mut().zip(vetted) {
                (task.end_leftovers, task.idle_reward) = (vetted.end_leftovers, vetted.idle_reward);
            }
        }
        Vetting::Failed(faults) => {
            say(format!(
                "{}\nerror: these tasks cannot be scored fairly, so no submission was run",
                faults.join("\n")
            ));
            return Ok(Exit::CheckFailed);
        }
        Vetting::Unfinished(why) => {
            say(format!("error: the tasks could not be checked: {why}"));
            return Ok(session.unfinished());
        }
    }
    let folder = match held {
        Some(folder) => folder,
        None => JobFolder::create(&destination.jobs_dir, destination.job_name.as_deref())?,
    };
    session
        .execute(
            Job { plan, tasks, agents, gateway, verifier_env: Default::default(), earlier: None },
            folder,
        )
        .await
}

/// Loads the challenge's tasks, and tells each agent which are its own.
fn select(
    challenge: &Challenge,
    agents: &mut [Agent],
    sources: &VariableSources,
    consent: bool,
) -> Result<Vec<Task>> {
    let folders = task::discover(&challenge.tasks, &task::Filter::default())?;
    let mut tasks = execute::load_tasks(&folders, sources, consent)?;
    let Some(selection) = &challenge.selection else { return Ok(tasks) };
    ensure!(
        selection.count.get() <= tasks.len(),
        "[selection] count is {}, but there are only {}",
        selection.count,
        text::count(tasks.len(), "task")
    );
    let names: Vec<_> = tasks.iter().map(|task| task.name.as_str()).collect();
    if selection.is_the_same_for_all() {
        tasks = selection.pick(&names, "").into_iter().map(|place| tasks[place].clone()).collect();
    } else {
        for Agent { entry, .. } in agents {
            entry.tasks = Some(selection.pick(&names, &entry.hash));
        }
    }
    Ok(tasks)
}

/// Makes `plan` the next run of an earlier job, whose trials must still be comparable.
fn continue_from(plan: &mut Plan, before: &JobResults) -> Result<()> {
    let (old, job) = (&before.plan, before.path.display());
    ensure!(
        old.challenge.is_some(),
        "{job} exists already, and is no challenge's job; pick another --job-name"
    );
    let tasks = |plan: &Plan| {
        plan.tasks.iter().map(|task| (task.name.clone(), task.hash.clone())).collect::<Vec<_>>()
    };
    let mut same_code = plan
        .entries
        .iter()
        .filter_map(|new| Some((new, old.entries.iter().find(|it| it.hash == new.hash)?)));
    let changes = [
        (tasks(plan) != tasks(old), "tasks"),
        (plan.settings.hash() != old.settings.hash() || plan.attempts != old.attempts, "settings"),
        (
            same_code
                .any(|(new, old)| new.tasks != old.tasks || new.agent.image != old.agent.image),
            "selection or agent image",
        ),
    ];
    for (changed, what) in changes {
        ensure!(
            !changed,
            "the challenge's {what} changed since {job} began, so its scores would not compare; pick another --job-name"
        );
    }
    (plan.id, plan.started_at) = (old.id, old.started_at);
    Ok(())
}
