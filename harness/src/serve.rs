//! `drydock serve`: hosts a challenge.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use drydock_core::Ledger;
use drydock_runner::{Consent, Event, Events, Harness, RunOptions};
use drydock_server::hosting::{Host, Settings};
use ipnet::IpNet;

use crate::flags::{DestinationFlags, EngineFlags, JOBS_DIR, listen_address};
use crate::output::{Exit, print, say, shell_word};
use crate::progress::{describe_trial, stop_signal};

/// How many lines may wait for a terminal that does not take them. Any more are dropped.
const MAX_WAITING_LINES: usize = 10_000;

pub const EXAMPLES: &str = "Examples:
  drydock serve challenge.toml                        on this machine, or behind a proxy on it that does TLS
  drydock team add challenge.toml ada                 prints the token of the team ada
  drydock team add challenge.toml me --organizer      prints a token for the organizer's page";

#[derive(clap::Args)]
pub struct Args {
    /// The challenge's file
    #[arg(value_name = "CHALLENGE.toml")]
    challenge: PathBuf,
    /// A port on loopback, or an address with one; 0 is any free port
    #[arg(long, value_name = "ADDRESS", default_value = "7374", value_parser = listen_address)]
    listen: SocketAddr,
    /// A reverse proxy on another machine, or a range of them, whose X-Forwarded-For is believed (may be repeated)
    #[arg(long, value_name = "ADDRESS[/BITS]", value_parser = network)]
    proxy: Vec<IpNet>,
    #[command(flatten)]
    destination: DestinationFlags,
    /// Trials at once [default: as many as their CPUs and memory allow; 32 on Kubernetes]
    #[arg(short, long, value_name = "N")]
    n_concurrent: Option<NonZeroU32>,
    /// Read keys and variables from this file
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Use only what `drydock fetch` has saved, and give no container a network
    #[arg(long)]
    offline: bool,
    /// Print only warnings
    #[arg(short, long)]
    quiet: bool,
    /// Allow tasks the variables, privileges and mounts that they ask for, and pay for trials again after an edit
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

pub async fn run(args: Args) -> Result<Exit> {
    let file = shell_word(&args.challenge);
    if args.destination.jobs_dir.is_none() && args.destination.job_name.is_none() {
        ensure_jobs_are_here(&args.challenge)?;
    }
    let options = RunOptions {
        env_file: args.env_file,
        offline: args.offline,
        consent: if args.yes { Consent::Allow } else { Consent::Ask(refuse_consent) },
        events: printer(args.quiet),
        ..RunOptions::default()
    };
    let cancel = options.cancel.clone();
    let settings = Settings {
        challenge: args.challenge,
        destination: args.destination.into(),
        address: args.listen,
        proxies: args.proxy,
    };
    let host = Host::open(Harness::new(args.engine.into(), args.n_concurrent), settings, options)?;
    let address = host.address()?;
    if !address.ip().is_loopback() {
        say("warning: this speaks plain HTTP, so let only a proxy that does TLS reach it");
    }
    let stop = stop_signal()?;
    tokio::spawn(async move {
        stop.cancelled().await;
        say("stopping. Entries and finished trials are kept.");
        cancel.cancel();
    });
    say(format!("Serving {file}. Give a team its token with: drydock team add {file} NAME"));
    print(format!("http://{address}/"));
    host.serve().await?;
    Ok(Exit::DONE)
}

/// The jobs folder is by default in the current one. A server that was started in another by mistake would
/// empty the leaderboard, and pay for every trial again.
fn ensure_jobs_are_here(challenge: &Path) -> Result<()> {
    ensure!(!challenge.is_dir(), "{} is a folder; name its challenge.toml", challenge.display());
    let jobs_dir = Path::new(JOBS_DIR);
    let ledger = Ledger::read(&Ledger::folder_of(challenge, jobs_dir))?;
    let Some(last) = ledger.jobs().next_back() else { return Ok(()) };
    ensure!(
        ledger.jobs().any(|start| jobs_dir.join(&start.job).exists()),
        "the challenge's job {} is not in ./{JOBS_DIR}; name the folder that has it with -o, or \
         score everything afresh under a new --job-name",
        last.first_job
    );
    Ok(())
}

/// Nobody may be at the server's terminal, so it never asks there.
fn refuse_consent(demands: &str) -> Result<()> {
    bail!("{demands}; to allow that, start the server with -y")
}

/// Prints a line for each event that an organizer would look for, from a thread of its own.
fn printer(is_quiet: bool) -> Events {
    let (sender, lines) = std::sync::mpsc::sync_channel(MAX_WAITING_LINES);
    std::thread::spawn(|| lines.into_iter().for_each(|line: String| say(line)));
    Events::to(move |event| {
        let line = match event {
            Event::Warning { message } => format!("warning: {message}"),
            _ if is_quiet => return,
            Event::Preparing { message } => message,
            Event::Retrying { trial, cause } => format!("{trial}: trying again after: {cause}"),
            Event::Finished { record } => describe_trial(&record),
            _ => return,
        };
        drop(sender.try_send(format!("{:.0} {line}", jiff::Timestamp::now())));
    })
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.or(Err("expected an address, or a range such as 10.0.0.0/8"))
}
