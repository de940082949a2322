//! `drydock doctor` and `drydock clean`: the state of the engine.

use anyhow::Result;
use drydock_core::text::printable;
use drydock_runner::{Harness, Health};

use crate::flags::EngineFlags;
use crate::output::{Exit, print};

#[derive(clap::Args)]
pub struct Clean {
    /// Also remove the images that drydock built or kept on this machine
    #[arg(long)]
    images: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

pub async fn doctor(engine: EngineFlags) -> Result<Exit> {
    let findings = Harness::new(engine.into(), None).doctor().await?;
    for (health, subject, finding) in &findings {
        let mark = match health {
            Health::Good => "ok",
            Health::Limited => "note",
            Health::Broken => "FAIL",
        };
        let finding = printable(finding).replace('\n', &format!("\n{:18}", ""));
        print(format!("{mark:<6}{subject:<12}{finding}"));
    }
    Ok(Exit::of_check(findings.iter().all(|(health, ..)| *health != Health::Broken)))
}

pub async fn clean(args: Clean) -> Result<Exit> {
    let removed = Harness::new(args.engine.into(), None).clean(args.images).await?;
    print(format!("Removed {}.", removed.join(", ")));
    Ok(Exit::DONE)
}
