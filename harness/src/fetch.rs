//! `drydock fetch`: gets tasks ready to run offline.

use anyhow::{Result, ensure};
use drydock_core::Settings;
use drydock_core::text::count;
use drydock_runner::inputs::dataset::Source;
use drydock_runner::{Batch, FetchOutcome, Request, Run};

use crate::flags::{JobFlags, TaskFlags};
use crate::output::{Exit, say};
use crate::progress::{unfinished, with_progress};
use crate::trial_flags::TrialFlags;

pub const EXAMPLES: &str = "Examples:
  drydock fetch tasks                                 then: drydock run tasks -a oracle --offline
  drydock fetch challenge.toml                        its tasks, with its settings
  drydock fetch tasks --allow-verifier-host HOST      also record what the tests get from HOST";

const PATHS_HELP: &str = "Task folders, folders of tasks, dataset.toml files, git URLs as URL@REF, or one challenge's file";

#[derive(clap::Args)]
#[command(mut_args = hide_if_unused, mut_arg("paths", |flag| flag.help(PATHS_HELP)))]
pub struct Args {
    #[command(flatten)]
    tasks: TaskFlags,
    /// Download everything again, and replace the tasks' records
    #[arg(long)]
    refresh: bool,
    #[command(flatten)]
    trial: TrialFlags,
    #[command(flatten)]
    flags: JobFlags,
}

/// Hides the flags of a job that mean nothing here.
fn hide_if_unused(flag: clap::Arg) -> clap::Arg {
    let is_unused =
        ["dry_run", "json", "keep", "min_score", "offline"].contains(&flag.get_id().as_str());
    flag.hide(is_unused)
}

pub async fn run(Args { tasks, refresh, trial, flags }: Args) -> Result<Exit> {
    let has_unused = flags.dry_run || flags.json || flags.keep || flags.min_score.is_some();
    ensure!(!has_unused, "fetch takes none of --dry-run, --json, --keep and --min-score");
    let settings = Settings::from(trial);
    let run = Run::new("", "nop");
    let tasks = tasks.into_selection()?;
    let request = match &tasks.sources[..] {
        [Source::Path(file)] if is_challenge(file) => {
            ensure!(
                settings == Settings::default(),
                "a challenge's networks, timeouts and reward key are set in its file"
            );
            Request::Batch(Batch {
                challenge: file.clone(),
                destination: run.destination,
                phase: None,
            })
        }
        _ => Request::Run(Run { tasks, settings, ..run }),
    };
    let harness = flags.harness();
    Ok(show(with_progress(&flags, |options| harness.fetch(request, refresh, options)).await?))
}

fn is_challenge(path: &std::path::Path) -> bool {
    let is_toml = path.is_file() && path.extension().is_some_and(|it| it == "toml");
    is_toml && !path.ends_with("task.toml") && !path.ends_with("dataset.toml")
}

fn show(FetchOutcome { tasks, image_failures }: FetchOutcome) -> Exit {
    let mut errors = image_failures;
    for (task, fetched) in &tasks {
        match fetched {
            Ok(fetched) => {
                fetched.warnings.iter().for_each(|it| say(format!("warning: {task}: {it}")))
            }
            Err(error) => errors.push(format!("{task}: {error:#}")),
        }
    }
    if errors.is_empty() {
        say(format!("Fetched the images and downloads of {}.", count(tasks.len(), "task")));
        return Exit::DONE;
    }
    errors.iter().for_each(|error| say(format!("error: {error}")));
    unfinished()
}
