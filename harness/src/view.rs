//! `drydock view`: serves a folder of jobs to a browser on this machine.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use drydock_server::Viewer;
use tokio::net::TcpListener;

use crate::flags::{JOBS_DIR, listen_address, on_loopback};
use crate::jobs;
use crate::output::{Exit, print, say};

const DEFAULT_PORT: u16 = 7373;

pub const EXAMPLES: &str = "Examples:
  drydock view                              the jobs in ./results, also while they run
  drydock view results/final --listen 9000  one job, at another port";

#[derive(clap::Args)]
pub struct Args {
    /// A folder of jobs, or one job's folder
    #[arg(default_value = JOBS_DIR)]
    folder: PathBuf,
    /// A port, or a loopback address with one; 0 is any free port [default: 7373, if it is free]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let folder = jobs::find(&args.folder)?;
    let viewer = Viewer::of(&folder)?;
    let address = args.listen.unwrap_or(on_loopback(DEFAULT_PORT));
    let listener = match TcpListener::bind(address).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse && args.listen.is_none() => {
            TcpListener::bind(on_loopback(0)).await
        }
        bound => bound,
    };
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    let note = if folder.exists() { "" } else { ", which does not exist yet" };
    say(format!("Showing {}{note}. Press Ctrl-C to stop.", folder.display()));
    print(format!("http://{}/", listener.local_addr()?));
    tokio::select! {
        served = viewer.serve(listener) => served?,
        stopped = tokio::signal::ctrl_c() => stopped?,
    }
    Ok(Exit::DONE)
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    match listen_address(text) {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(address) => Err(format!(
            "the viewer has no login, so it listens only on loopback; to reach it from another \
             machine, forward a port with `ssh -L {0}:127.0.0.1:{0} HOST`",
            address.port()
        )),
        Err(hint) => Err(hint.into()),
    }
}
