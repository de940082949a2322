//! `drydock submit`: packs an agent, sends it to a challenge's server, and follows it to its score.

mod client;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use drydock_core::text::printable;
use drydock_core::{Rules, Standing};
use drydock_report::escape_controls;
use drydock_runner::inputs::submission::{self, LoadError, Scratch, Submission};
use drydock_server::hosting::api::{ChallengeInfo, Entry, Problem, Team};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use self::client::{Client, Failure};
use crate::agent::{list_left_out, warn};
use crate::output::{Exit, print, say};

const POLL_PAUSE: Duration = Duration::from_secs(1);

const STALLED: &str = " (the server cannot score just now; it keeps the entry, and tries again)";

pub const EXAMPLES: &str = "Examples:
  export DRYDOCK_TOKEN=...                                     the token that the organizer gave you
  drydock submit my-agent --server https://cup.example --wait  send it, and print its score
  drydock submit my-agent --server https://cup.example --final send it, and choose it for the final";

#[derive(clap::Args)]
pub struct Args {
    /// The agent: a folder, a ZIP, a tarball or a git URL
    source: String,
    /// The challenge's address
    #[arg(long, env = "DRYDOCK_SERVER", value_name = "URL", hide_env_values = true)]
    server: String,
    /// Wait for its score
    #[arg(long)]
    wait: bool,
    /// Choose it as the team's entry for the final. Code that was sent before is not sent again
    #[arg(long = "final")]
    is_final: bool,
    /// The Linux target to build a Rust agent for [default: one for this processor]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Print the entry, or why it was refused, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = Client::new(&args.server)?;
    let failure = match submit(&args, &client).await? {
        Ok(entry) => return show(&entry, &args),
        Err(failure) => failure,
    };
    Ok(match failure {
        Failure::Refused(status, problem) => {
            if args.json {
                print(escape_controls(&serde_json::to_string_pretty(&problem)?));
            }
            say(format!("refused: {} ({})", problem.message, problem.error));
            let is_token_s = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status);
            if is_token_s { Exit::BAD_INPUT } else { Exit::CHECK_FAILED }
        }
        Failure::Unavailable(why, _) => {
            say(format!("error: {why}\nIt is safe to run this again: the same code counts once."));
            Exit::INCOMPLETE
        }
        Failure::Strange(why) => {
            say(format!("error: {why}"));
            Exit::BAD_INPUT
        }
    })
}

/// The outer error is this machine's, and the inner one is the server's answer.
async fn submit(args: &Args, client: &Client) -> Result<Result<Entry, Failure>> {
    // The token is tried before an agent is built, which may take minutes.
    let rules = async {
        client.get::<Team>("/api/v1/team").await?;
        Ok(client.get::<ChallengeInfo>("/api/v1/challenge").await?.rules)
    };
    let rules = match rules.await {
        Ok(rules) => rules,
        Err(failure) => return Ok(Err(failure)),
    };
    match pack(args, &rules) {
        Ok(archive) => Ok(send(args, client, archive).await),
        Err(LoadError::Refused(refusal)) => {
            let problem = Problem { error: refusal.code.to_string(), message: refusal.message };
            Ok(Err(Failure::Refused(StatusCode::UNPROCESSABLE_ENTITY, problem)))
        }
        Err(LoadError::Failed(error)) => Err(error),
    }
}

/// The archive to send, once it meets the server's `rules`.
fn pack(args: &Args, rules: &Rules) -> Result<Bytes, LoadError> {
    let source = Path::new(&args.source);
    // A folder is checked as it is packed. A repository is fetched here, since the server fetches none.
    let loaded =
        (!source.is_dir()).then(|| Submission::load(&args.source, rules, None)).transpose()?;
    if let Some(archive) = loaded.as_ref().filter(|_| source.is_file()) {
        warn(&archive.runtime.warnings);
        return Ok(fs_err::read(source)?.into());
    }
    let scratch = Scratch::new()?;
    let folder = loaded.as_ref().map_or(source, Submission::root);
    let zip = scratch.path().join("agent.zip");
    let packed = submission::pack(folder, Some(&zip), args.target.as_deref(), rules)?;
    list_left_out(&packed.left_out);
    warn(&packed.warnings);
    Ok(fs_err::read(zip)?.into())
}

async fn send(args: &Args, client: &Client, archive: Bytes) -> Result<Entry, Failure> {
    let (status, mut entry): (_, Entry) =
        client.send(Method::POST, "/api/v1/entries", archive).await?;
    let how = if status == StatusCode::CREATED { "Entered" } else { "This code was entered" };
    say(format!("{how} as {} at {:.0}.", entry.submission, entry.arrived_at));
    if args.is_final {
        let choice = json!({"entry": entry.id}).to_string();
        client.send::<Team>(Method::PUT, "/api/v1/team/choice", choice.into()).await?;
        say("It is your team's choice for the final.");
    }
    say(format!("Your entries and their logs are at {}", client.url("/team")));

    let mut said = String::new();
    while args.wait && !entry.is_settled {
        let health = client.get::<Value>("/healthz").await.unwrap_or_default();
        let note = if health["scoring"] == "stalled" { STALLED } else { "" };
        let line = describe(&entry) + note;
        if said != line {
            said = line;
            say(&said);
        }
        tokio::time::sleep(POLL_PAUSE).await;
        match client.get(&format!("/api/v1/entries/{}", entry.id)).await {
            // The entry is safe, however long the server is away.
            Err(Failure::Unavailable(..)) => {}
            answer => entry = answer?,
        }
    }
    Ok(entry)
}

fn describe(Entry { submission, status, reason, score, rank, is_settled, .. }: &Entry) -> String {
    let is_scoring = *status == Standing::Incomplete.to_string();
    let status = if is_scoring { "scoring".to_owned() } else { status.replace('_', " ") };
    let mut text = format!("{submission}: {status}");
    text.extend(score.map(|score| format!(", score {score:.3}")));
    text.extend(rank.map(|rank| format!(", rank {rank}")));
    if score.is_some() && !is_settled {
        text += " so far";
    }
    text.extend(reason.as_ref().map(|reason| format!(": {reason}")));
    printable(&text)
}

fn show(entry: &Entry, args: &Args) -> Result<Exit> {
    match args.json {
        true => print(escape_controls(&serde_json::to_string_pretty(entry)?)),
        false => print(describe(entry)),
    }
    let is = |standing: Standing| entry.status == standing.to_string();
    let was_measured =
        [Standing::Scored, Standing::NotPicked, Standing::StoppedEarly].into_iter().any(is);
    Ok(match () {
        () if !args.wait || was_measured => Exit::DONE,
        () if is(Standing::Held) => Exit::INCOMPLETE,
        () => Exit::CHECK_FAILED,
    })
}
