//! `drydock task new|show|check|shell`: the commands of a task's author.

mod check;
mod shell;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use include_dir::{Dir, include_dir};

use super::{Exit, agent::shell_word, block_on, print, say};
use drydock_core::text;
use drydock_inputs::{
    submission::Template,
    task::{self, Task, show},
};

static TEMPLATE: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates/task");

pub const EXAMPLES: &str = "Examples:
  drydock task new tasks/my-task
  drydock task shell tasks/my-task                    try a solution by hand
  drydock task check tasks/my-task                    lint it, then run oracle and nop
  drydock task show tasks/my-task --json              its settings, with defaults filled in";

#[derive(clap::Subcommand)]
pub enum TaskCommand {
    /// Write a working task to start from
    New {
        /// The folder to write it in, which is also its name
        dir: PathBuf,
    },
    /// Print a task's settings, with every default filled in
    Show {
        /// A task's folder, or a git URL
        #[arg(default_value = ".")]
        path: PathBuf,
        #[command(flatten)]
        filter: task::Filter,
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Lint tasks, then see that oracle passes them and nop does not
    #[command(
        after_help = check::EXAMPLES,
        mut_arg("dry_run", |flag| flag.help("Only lint, which needs no engine")),
        mut_arg("min_score", |flag| flag.help("The reward that counts as a pass [default: 1]"))
    )]
    Check(Box<check::Args>),
    /// Open a shell in a task's container, or in one that --keep saved
    #[command(after_help = shell::EXAMPLES)]
    Shell(shell::Args),
}

pub fn run(command: TaskCommand) -> Result<Exit> {
    match command {
        TaskCommand::New { dir } => {
            Template::of(&TEMPLATE).write(&dir)?;
            let next = format!("drydock task check {}", shell_word(&dir));
            say(format!("Wrote a task in {}. Check it with: {next}", dir.display()));
        }
        TaskCommand::Show { path, filter, json } => {
            let task = Task::load(&the_one(&path, &filter)?)?;
            print(if json { format!("{:#}", show::json(&task)) } else { show::lines(&task) });
        }
        TaskCommand::Check(args) => return block_on(check::check(*args)),
        TaskCommand::Shell(args) => return block_on(shell::shell(args)),
    }
    Ok(Exit::Done)
}

/// The folder of the only task at `path`.
fn the_one(path: &Path, filter: &task::Filter) -> Result<PathBuf> {
    match task::discover(&[path.to_owned()], filter)?.as_slice() {
        [folder] => Ok(folder.clone()),
        several => bail!(
            "there are {} there; name one's folder, or pick it with -i NAME",
            text::count(several.len(), "task")
        ),
    }
}
