//! `drydock cache list|verify|prune`: the download cache.

use std::time::Duration;

use anyhow::Result;
use drydock_core::text::{count, megabytes, printable};
use drydock_runner::{CacheContents, Pruned, list_cache, prune_cache, verify_cache};

use crate::output::{Exit, print, say};

#[derive(clap::Subcommand)]
pub enum CacheCommand {
    /// Show the cache's folder and size, and each task's record
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Check the hash of every recorded file
    Verify,
    /// Remove the records that are no longer used, and the files that no record needs
    Prune {
        /// Remove the records that no job has used for this many days
        #[arg(long, value_name = "N", default_value = "90")]
        unused_days: u32,
        /// Remove every record
        #[arg(long, conflicts_with = "unused_days")]
        all: bool,
    },
}

pub fn run(command: CacheCommand) -> Result<Exit> {
    match command {
        CacheCommand::List { json: true } => print(serde_json::to_string_pretty(&list_cache()?)?),
        CacheCommand::List { json: false } => list(list_cache()?),
        CacheCommand::Verify => {
            let faults = verify_cache()?;
            faults.iter().for_each(|fault| say(format!("error: {fault}")));
            if !faults.is_empty() {
                return Ok(Exit::CHECK_FAILED);
            }
            let CacheContents { path, records, .. } = list_cache()?;
            print(match records.len() {
                0 => format!("{} holds no record.", path.display()),
                some => format!("Every file of {} is intact.", count(some, "record")),
            });
        }
        CacheCommand::Prune { unused_days, all } => {
            let days = if all { 0 } else { u64::from(unused_days) };
            let Pruned { records, bytes } = prune_cache(Duration::from_secs(days * 86_400))?;
            print(format!("Removed {}, and freed {}.", count(records, "record"), megabytes(bytes)));
        }
    }
    Ok(Exit::DONE)
}

fn list(CacheContents { path, bytes, limit_bytes, records }: CacheContents) {
    print(format!(
        "{} holds {} of at most {} MB.",
        path.display(),
        megabytes(bytes),
        limit_bytes >> 20
    ));
    let width = records.iter().map(|record| record.task.chars().count()).max().unwrap_or(0);
    for record in records {
        let images =
            record.images.map(|it| format!(", for the rebuilt image {:.8}", printable(&it)));
        print(format!(
            "{:width$}  {:.8}  {:>15}  {:>10}  unused for {}{}",
            printable(&record.task),
            printable(&record.id),
            count(record.answers, "download"),
            megabytes(record.bytes),
            count(record.unused_days as usize, "day"),
            images.unwrap_or_default()
        ));
    }
}
