//! Runs two jobs at once on one `Harness`, and prints their scores. From the repository's top:
//!
//!     cargo run -p drydock-runner --example two_jobs
#![allow(clippy::print_stdout)]

use anyhow::{Context, Result};
use drydock_runner::{Harness, Request, Run, RunOptions};

#[tokio::main]
async fn main() -> Result<()> {
    let harness = Harness::default();
    let (oracle, nop) = tokio::try_join!(score(&harness, "oracle"), score(&harness, "nop"))?;
    println!("oracle: {oracle}\nnop: {nop}");
    Ok(())
}

async fn score(harness: &Harness, agent: &str) -> Result<f64> {
    let jobs_dir = tempfile::tempdir()?;
    let mut run = Run::new("tasks/hello-world", agent);
    run.destination.jobs_dir = jobs_dir.path().to_owned();
    let job = harness.run(Request::Run(run), RunOptions::default()).await?;
    job.results.score().context("the job is incomplete")
}
