//! `drydock batch`, `resume` and `regrade`, and what they share with `run`: carrying out the request,
//! printing the results and choosing the exit code.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use drydock_core::text::count;
use drydock_core::{JobFolder, Plan};
use drydock_report::Comparison;
use drydock_runner::{
    Batch, BuiltImages, ChallengeError, Destination, JobOutcome, PlanCheck, Regrade, Request,
    Resume, RunOptions, read_exchanges,
};

use crate::flags::{DestinationFlags, JOBS_DIR, JobFlags, folder_name};
use crate::gate::{self, Baseline, BaselineFlag};
use crate::output::{Exit, print, say};
use crate::progress::{unfinished, with_progress};
use crate::{dry_run, jobs};

pub const BATCH_EXAMPLES: &str = "Examples:
  drydock batch challenge.toml --dry-run              check the submissions and the key, and forecast the cost
  drydock batch challenge.toml                        again after any change does only what is needed";

const NO_SCORE: &str =
    "--min-score and --baseline are for `run`; a challenge has no score of its own";

#[derive(clap::Args)]
pub struct BatchArgs {
    /// The challenge's file
    #[arg(value_name = "CHALLENGE.toml")]
    challenge: PathBuf,
    #[command(flatten)]
    destination: DestinationFlags,
    /// Stop after this phase [default: the last that has opened]
    #[arg(long, value_name = "NAME")]
    phase: Option<String>,
    /// Get the images ready, and run nothing
    #[arg(long, conflicts_with = "dry_run")]
    build_only: bool,
    #[command(flatten)]
    flags: JobFlags,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The job's folder, or `latest`
    job: PathBuf,
    /// A new limit on the whole job's cost, what is spent included
    #[arg(long, value_name = "USD")]
    job_cost_limit: Option<f64>,
    #[command(flatten)]
    baseline: BaselineFlag,
    #[command(flatten)]
    flags: JobFlags,
}

#[derive(clap::Args)]
pub struct RegradeArgs {
    /// The job's folder, or `latest`
    job: PathBuf,
    /// Where the new job's folder goes [default: beside JOB]
    #[arg(short = 'o', long, value_name = "FOLDER")]
    jobs_dir: Option<PathBuf>,
    /// The new job folder's name [default: the time]
    #[arg(long, value_name = "NAME", value_parser = folder_name)]
    job_name: Option<String>,
    #[command(flatten)]
    baseline: BaselineFlag,
    #[command(flatten)]
    flags: JobFlags,
}

pub async fn batch(args: BatchArgs) -> Result<Exit> {
    ensure!(args.flags.min_score.is_none(), NO_SCORE);
    let batch = Batch {
        challenge: args.challenge,
        destination: args.destination.into(),
        phase: args.phase,
    };
    execute(Request::Batch(batch), &args.flags, args.build_only, None).await
}

pub async fn resume(
    ResumeArgs { job, job_cost_limit, baseline, flags }: ResumeArgs,
) -> Result<Exit> {
    let job = jobs::find(&job)?;
    let baseline = check_gates(&job, &flags, &baseline)?;
    let resume = Resume { job, job_cost_limit_usd: job_cost_limit };
    execute(Request::Resume(resume), &flags, false, baseline).await
}

pub async fn regrade(
    RegradeArgs { job, jobs_dir, job_name, baseline, flags }: RegradeArgs,
) -> Result<Exit> {
    let job = jobs::find(&job)?;
    let baseline = check_gates(&job, &flags, &baseline)?;
    // A path such as `.` has to be resolved before it has a parent.
    let named = if job.file_name().is_some() { job.clone() } else { job.canonicalize()? };
    let jobs_dir = jobs_dir.unwrap_or(named.parent().unwrap_or(Path::new(JOBS_DIR)).to_owned());
    let destination = Destination { jobs_dir, job_name };
    execute(Request::Regrade(Regrade { job, destination }), &flags, false, baseline).await
}

/// Checks that the stored `job` can be held against the gates that are asked for, and reads its baseline.
fn check_gates(job: &Path, flags: &JobFlags, baseline: &BaselineFlag) -> Result<Option<Baseline>> {
    if flags.min_score.is_none() && !baseline.is_set() {
        return Ok(None);
    }
    let plan = Plan::load(job)?;
    ensure!(plan.challenge.is_none(), NO_SCORE);
    baseline.load(Path::new(JOBS_DIR), plan.settings.reward_key.as_deref())
}

/// Carries out `request` as the flags say, and prints what came of it.
pub async fn execute(
    request: Request,
    flags: &JobFlags,
    build_only: bool,
    baseline: Option<Baseline>,
) -> Result<Exit> {
    let harness = flags.harness();
    let baseline = baseline.map(Arc::new);
    let check_plan =
        baseline.clone().map(|it| Arc::new(move |plan: &Plan| it.check(plan)) as PlanCheck);
    let checked = |options| RunOptions { check_plan, ..options };
    if let (true, Request::Batch(batch)) = (flags.dry_run, &request) {
        let phases =
            with_progress(flags, |options| harness.preview_batch(batch.clone(), options)).await?;
        print(dry_run::describe_batch(&phases, flags.json));
        let is_checked = phases.iter().all(|phase| phase.results.plan.unchecked() == 0);
        return Ok(if is_checked { Exit::DONE } else { Exit::INCOMPLETE });
    }
    if flags.dry_run {
        let planned =
            with_progress(flags, |options| harness.preview(request, checked(options))).await?;
        print(dry_run::describe(&planned, flags.json));
        return Ok(if planned.plan.unchecked() == 0 { Exit::DONE } else { Exit::INCOMPLETE });
    }
    if build_only {
        let built = with_progress(flags, |options| harness.build_images(request, options)).await?;
        return Ok(show_images(built));
    }
    match with_progress(flags, |options| harness.run(request, checked(options))).await {
        Ok(job) => show_results(job, flags, baseline.as_deref()),
        Err(error) => error.downcast().map(show_challenge_error),
    }
}

fn show_challenge_error(error: ChallengeError) -> Exit {
    let ChallengeError::UnfairTasks(tasks) = &error else {
        say(format!("error: {error}"));
        return unfinished();
    };
    say(format!("{}\nerror: {error}", tasks.join("\n")));
    Exit::CHECK_FAILED
}

fn show_images(BuiltImages { tasks, agents, failures }: BuiltImages) -> Exit {
    if failures.is_empty() {
        let owners = format!("{} and {}", count(tasks, "task"), count(agents, "agent"));
        say(format!("The images of {owners} are ready."));
        return Exit::DONE;
    }
    failures.iter().for_each(|failure| say(format!("error: {failure}")));
    unfinished()
}

/// Writes the reports in the job's folder, prints its summary, and chooses the exit code.
fn show_results(
    outcome: JobOutcome,
    flags: &JobFlags,
    baseline: Option<&Baseline>,
) -> Result<Exit> {
    let JobOutcome { results, stop_reason, earlier_phases } = outcome;
    let written = earlier_phases.iter().chain([&results]).try_for_each(|results| {
        let _lock = JobFolder::open(&results.path)?;
        drydock_report::write_files(results, false, read_exchanges)
    });
    let compared = baseline.filter(|_| results.is_complete()).map(|it| it.compare(&results));
    let comparisons = compared.iter().flatten().next().map_or(&[][..], Vec::as_slice);
    print(if flags.json {
        drydock_report::json_against(&results, comparisons)?
    } else {
        drydock_report::table(&results)
    });
    for comparison in comparisons {
        comparison.warnings().for_each(|warning| say(format!("warning: {warning}")));
        let text = format!("\n{}", comparison.against_baseline());
        if flags.json { say(text) } else { print(text) }
    }
    if let Some(advice) = drydock_report::reward_advice(&results).filter(|_| flags.json) {
        say(format!("warning: {advice}"));
    }
    if let Some(reason) = &stop_reason {
        say(format!("error: the job stopped: {reason}"));
    }
    if let Err(error) = &written {
        say(format!("error: the reports cannot be written: {error:#}"));
    }
    let is_done = results.is_complete() && stop_reason.is_none() && written.is_ok();
    if !is_done {
        // The code 3 would tell CI that its machine is at fault, and that `resume` will help.
        let is_agent_s_fault = stop_reason.is_some() && results.has_unloadable_agent();
        if is_agent_s_fault && unfinished() != Exit::INTERRUPTED {
            return Ok(Exit::CHECK_FAILED);
        }
        return Ok(unfinished());
    }
    let mut failures = Vec::from_iter(gate::failure(&results, flags.min_score));
    let is_gated = baseline.is_some() || results.plan.replay_of.is_some();
    if is_gated && results.has_unloadable_agent() {
        failures.push("the agent does not load".to_owned());
    }
    if let Some(Err(error)) = &compared {
        failures.push(format!("there is nothing to hold against --baseline: {error:#}"));
    } else if comparisons.iter().any(Comparison::is_worse) {
        failures.push("the agent is worse than its baseline".to_owned());
    }
    failures.iter().for_each(|failure| say(format!("error: {failure}")));
    Ok(Exit::of_check(failures.is_empty()))
}
