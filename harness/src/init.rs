//! `drydock init`: a folder to start from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use drydock_runner::inputs::submission::Template;

use crate::output::{Exit, say, shell_word};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write in. It is made if need be, and no file in it is replaced
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(Args { dir }: &Args) -> Result<Exit> {
    Template::project().write(dir)?;
    say(format!("Wrote example tasks, an agent and a challenge in {}. Try:", dir.display()));
    if dir != Path::new(".") {
        say(format!("  cd {}", shell_word(dir)));
    }
    say("  drydock run tasks -a agent\n  drydock batch challenge.toml");
    Ok(Exit::DONE)
}
