//! `drydock team add|list|revoke`: the tokens of a hosted challenge. A server that is running follows them
//! at once.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use drydock_core::text::{count, printable};
use drydock_core::{Ledger, Role, TokenHolder, Tokens};
use drydock_report::escape_controls;
use drydock_runner::inputs::challenge::{Challenge, Teams, check_team_name};
use serde_json::json;

use crate::output::{Exit, print, say};

#[derive(clap::Subcommand)]
pub enum TeamCommand {
    /// Print a new token for a team. Only its hash is kept, so it cannot be shown again
    Add {
        #[command(flatten)]
        challenge: ChallengeArgs,
        /// The team's name on the leaderboard
        name: String,
        /// Make it an organizer's token, which sees everything and makes rulings
        #[arg(long)]
        organizer: bool,
    },
    /// List who has a token
    List {
        #[command(flatten)]
        challenge: ChallengeArgs,
        /// Print them as a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Make a token stop working. The team's entries stay, and `add` gives it a new one
    Revoke {
        #[command(flatten)]
        challenge: ChallengeArgs,
        /// Whose token it is
        name: String,
    },
}

#[derive(clap::Args)]
pub struct ChallengeArgs {
    /// The challenge's file
    #[arg(value_name = "CHALLENGE.toml")]
    file: PathBuf,
    /// Where its jobs are. The tokens are there only if the challenge's folder cannot be written
    #[arg(short = 'o', long, value_name = "FOLDER", default_value = crate::flags::JOBS_DIR)]
    jobs_dir: PathBuf,
}

impl ChallengeArgs {
    /// The challenge, and the folder of its ledger.
    fn load(&self) -> Result<(Challenge, PathBuf)> {
        Ok((Challenge::load(&self.file)?, Ledger::folder_of(&self.file, &self.jobs_dir)))
    }
}

pub fn run(command: TeamCommand) -> Result<Exit> {
    match command {
        TeamCommand::Add { challenge, name, organizer } => {
            let (challenge, folder) = challenge.load()?;
            check_team_name(&challenge, &name)?;
            let role = if organizer { Role::Organizer } else { Role::Team };
            print(Tokens::add(&folder, &name, role)?);
        }
        TeamCommand::List { challenge, json } => list(&challenge, json)?,
        TeamCommand::Revoke { challenge, name } => {
            // A token that has leaked must go even while the challenge's file has a mistake in it.
            fs_err::metadata(&challenge.file)?;
            Tokens::revoke(&Ledger::folder_of(&challenge.file, &challenge.jobs_dir), &name)?;
            say(format!("The token of {name} no longer works."));
        }
    }
    Ok(Exit::DONE)
}

fn list(challenge: &ChallengeArgs, as_json: bool) -> Result<()> {
    let (challenge, folder) = challenge.load()?;
    let holders = Tokens::read(&folder)?.holders;
    let teams = Teams::new(Arc::new(challenge), Ledger::read(&folder)?);
    let entries = |holder: &TokenHolder| teams.entries_of(&holder.name).len();
    if as_json {
        let describe =
            |holder @ TokenHolder { name, role, added_at, revoked_at, .. }: &TokenHolder| json!({"name": name, "role": role, "added_at": added_at, "revoked_at": revoked_at, "entries": entries(holder)});
        let listed = Vec::from_iter(holders.iter().map(describe));
        print(escape_controls(&serde_json::to_string_pretty(&listed)?));
        return Ok(());
    }
    if holders.is_empty() {
        say("Nobody has a token yet.");
    }
    let width = holders.iter().map(|it| console::measure_text_width(&it.name)).max().unwrap_or(0);
    for holder in &holders {
        let name = printable(&holder.name);
        let name = console::pad_str(&name, width, console::Alignment::Left, None);
        let sent = match holder.role {
            Role::Team => count(entries(holder), "upload"),
            Role::Organizer => String::new(),
        };
        let since = match holder.revoked_at {
            Some(time) => format!("revoked {time:.0}"),
            None => format!("added {:.0}", holder.added_at),
        };
        print(format!("{name}  {:9}  {since:28}  {sent}", holder.role).trim_end());
    }
    Ok(())
}
