//! `drydock ledger`: prints what has happened to a challenge.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use drydock_core::text::{count, printable};
use drydock_core::{Ledger, LedgerEvent, Sent, WrittenRuling};
use drydock_report::escape_controls;

use crate::output::{Exit, print};

#[derive(clap::Args)]
pub struct Args {
    /// The challenge's file
    #[arg(value_name = "CHALLENGE.toml")]
    challenge: PathBuf,
    /// Where its jobs are. The ledger is there only if the challenge's folder cannot be written
    #[arg(short = 'o', long, value_name = "FOLDER", default_value = crate::flags::JOBS_DIR)]
    jobs_dir: PathBuf,
    /// Print the lines as a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<Exit> {
    let file = args.challenge.display();
    ensure!(args.challenge.is_file(), "{file} is not a challenge's file");
    let folder = Ledger::folder_of(&args.challenge, &args.jobs_dir);
    ensure!(folder.exists(), "{file} has no ledger yet; its first batch begins one");
    let ledger = Ledger::read(&folder)?;
    if args.json {
        print(escape_controls(&serde_json::to_string_pretty(&ledger.lines)?));
        return Ok(Exit::DONE);
    }
    for line in &ledger.lines {
        let text = printable(&describe(&line.event, &ledger)).replace('\n', " ");
        print(format!("{:.0}  {text}", line.at));
    }
    Ok(Exit::DONE)
}

fn describe(event: &LedgerEvent, ledger: &Ledger) -> String {
    let named = |entry: &usize| format!("#{entry} {}", ledger.entries[*entry].sent.submission);
    match event {
        LedgerEvent::Opened { .. } => "the ledger was opened".to_owned(),
        LedgerEvent::Arrived {
            entry,
            sent: Sent { participant, arrived_at, hash, problem, git, .. },
        } => {
            let code = hash.as_ref().map(|hash| format!("code {hash:.16}")).or(problem.clone());
            let from = git.as_ref().map(|url| format!(", from {url}")).unwrap_or_default();
            format!(
                "{participant} sent {} at {arrived_at:.0}{from}: {}",
                named(entry),
                code.unwrap_or_default()
            )
        }
        LedgerEvent::Checked { entry, hash } => {
            format!("{} passed the rules: code {hash:.16}", named(entry))
        }
        LedgerEvent::Withdrawn { entry, replaced_by: None } => {
            format!("{} was withdrawn", named(entry))
        }
        LedgerEvent::Withdrawn { entry, replaced_by: Some(new) } => {
            format!("{} was replaced by #{new}", named(entry))
        }
        LedgerEvent::Ruled { ruling, scope, .. } => {
            let entries = Vec::from_iter(scope.entries.iter().map(named)).join(", ");
            format!("ruled on {entries}: {}", describe_ruling(ruling))
        }
        LedgerEvent::RulingLifted { ruling } => {
            format!("lifted the ruling: {}", describe_ruling(ruling))
        }
        LedgerEvent::Chosen { participant, entry: Some(entry), .. } => {
            format!("{participant} chose {}", named(entry))
        }
        LedgerEvent::Chosen { participant, entry: None, .. } => {
            format!("{participant} took back its choice")
        }
        LedgerEvent::JobStarted(start) => {
            let phase = start.phase.as_ref().map(|name| format!(", for the phase {name}"));
            format!("{}: the job began{}", start.job, phase.unwrap_or_default())
        }
        LedgerEvent::Changed { job, change } => format!("{job}: {change}"),
        LedgerEvent::Redoing { job, regrades, reruns, appeals } => {
            let regrades = count(*regrades, "trial");
            format!(
                "{job}: {regrades} to grade again, {reruns} to run again after a change, {appeals} on appeal"
            )
        }
    }
}

fn describe_ruling(
    WrittenRuling { participant, trial, verdict, reason, .. }: &WrittenRuling,
) -> String {
    let subject = trial
        .as_ref()
        .map_or(participant.clone(), |trial| format!("{participant}'s trial {trial}"));
    format!("{subject}: {verdict}: {reason}")
}
