//! `drydock batch`, `resume` and `regrade`, and what they share with `run`: carrying out the request,
//! printing the results and choosing the exit code.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use drydock_core::text::count;
use drydock_core::{Flag, JobFolder, JobResults, Plan};
use drydock_runner::{
    Batch, BuiltImages, ChallengeError, Destination, JobOutcome, Regrade, Request, Resume,
    read_exchanges,
};

use crate::dry_run;
use crate::flags::{DestinationFlags, JobFlags, folder_name};
use crate::output::{Exit, print, say};
use crate::progress::{unfinished, with_progress};

pub const BATCH_EXAMPLES: &str = "Examples:
  drydock batch challenge.toml --dry-run              check the submissions and the key, and forecast the cost
  drydock batch challenge.toml                        again after any change does only what is needed";

const NO_SCORE: &str = "--min-score is for one agent; a challenge has no score of its own";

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
    /// The job's folder
    job: PathBuf,
    /// A new limit on the whole job's cost, what is spent included
    #[arg(long, value_name = "USD")]
    job_cost_limit: Option<f64>,
    #[command(flatten)]
    flags: JobFlags,
}

#[derive(clap::Args)]
pub struct RegradeArgs {
    /// The job's folder
    job: PathBuf,
    /// Where the new job's folder goes [default: beside JOB]
    #[arg(short = 'o', long, value_name = "FOLDER")]
    jobs_dir: Option<PathBuf>,
    /// The new job folder's name [default: the time]
    #[arg(long, value_name = "NAME", value_parser = folder_name)]
    job_name: Option<String>,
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
    execute(Request::Batch(batch), &args.flags, args.build_only).await
}

pub async fn resume(ResumeArgs { job, job_cost_limit, flags }: ResumeArgs) -> Result<Exit> {
    ensure!(flags.min_score.is_none() || Plan::load(&job)?.challenge.is_none(), NO_SCORE);
    let resume = Resume { job, job_cost_limit_usd: job_cost_limit };
    execute(Request::Resume(resume), &flags, false).await
}

pub async fn regrade(RegradeArgs { job, jobs_dir, job_name, flags }: RegradeArgs) -> Result<Exit> {
    ensure!(flags.min_score.is_none() || Plan::load(&job)?.challenge.is_none(), NO_SCORE);
    // A path such as `.` has to be resolved before it has a parent.
    let named = if job.file_name().is_some() { job.clone() } else { job.canonicalize()? };
    let jobs_dir = jobs_dir.unwrap_or(named.parent().unwrap_or(Path::new("results")).to_owned());
    let destination = Destination { jobs_dir, job_name };
    execute(Request::Regrade(Regrade { job, destination }), &flags, false).await
}

/// Carries out `request` as the flags say, and prints what came of it.
pub async fn execute(request: Request, flags: &JobFlags, build_only: bool) -> Result<Exit> {
    let harness = flags.harness();
    if let (true, Request::Batch(batch)) = (flags.dry_run, &request) {
        let phases =
            with_progress(flags, |options| harness.preview_batch(batch.clone(), options)).await?;
        print(dry_run::describe_batch(&phases, flags.json));
        let is_checked = phases.iter().all(|phase| phase.results.plan.unchecked() == 0);
        return Ok(if is_checked { Exit::DONE } else { Exit::INCOMPLETE });
    }
    if flags.dry_run {
        let planned = with_progress(flags, |options| harness.preview(request, options)).await?;
        print(dry_run::describe(&planned, flags.json));
        return Ok(if planned.plan.unchecked() == 0 { Exit::DONE } else { Exit::INCOMPLETE });
    }
    if build_only {
        let built = with_progress(flags, |options| harness.build_images(request, options)).await?;
        return Ok(show_images(built));
    }
    match with_progress(flags, |options| harness.run(request, options)).await {
        Ok(job) => show_results(job, flags),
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
fn show_results(outcome: JobOutcome, flags: &JobFlags) -> Result<Exit> {
    let JobOutcome { results, stop_reason, earlier_phases } = outcome;
    let written = earlier_phases.iter().chain([&results]).try_for_each(|results| {
        let _lock = JobFolder::open(&results.path)?;
        drydock_report::write_files(results, false, read_exchanges)
    });
    print(if flags.json {
        drydock_report::json(&results)?
    } else {
        drydock_report::table(&results)
    });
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
    Ok(if is_done { gate(&results, flags.min_score) } else { unfinished() })
}

/// The exit code of a complete job. It fails if a replay went astray, or the score is missing or too low.
fn gate(results: &JobResults, min_score: Option<f64>) -> Exit {
    let mismatch =
        results.records().find_map(|record| record.flags.get(&Flag::ReplayMismatch)?.first());
    if let Some(how) = mismatch {
        say(format!("error: the replay departed from its record: {how}"));
        return Exit::CHECK_FAILED;
    }
    if let (Some(key), Some(least)) = (results.unused_reward_key(), min_score) {
        say(format!(
            "error: no trial has the reward key {key:?} to hold against --min-score {least}"
        ));
        return Exit::CHECK_FAILED;
    }
    if let (None, Some(least)) = (results.score(), min_score) {
        say(format!(
            "error: there is no score to hold against --min-score {least}; pass --reward-key"
        ));
        return Exit::CHECK_FAILED;
    }
    // A mean such as 0.7 may come out a rounding error short.
    if let (Some(score), Some(least)) = (results.score(), min_score)
        && score < least - 1e-9
    {
        say(format!("error: the score {score:.3} is below --min-score {least}"));
        return Exit::CHECK_FAILED;
    }
    Exit::DONE
}
