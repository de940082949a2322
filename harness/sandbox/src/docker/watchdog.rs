//! If drydock is killed, a small watchdog process removes its Compose services.
//!
//! Other containers need no watchdog, since a guest exits when its stream closes.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use drydock_core::OrLog;
use drydock_core::host::Command;

/// The shell's input ends when drydock does. It runs the command twice, since a `compose up` may
/// still have been starting services the first time.
const SCRIPT: &str = r#"read -r _; "$@"; sleep 3; exec "$@""#;

/// The watchdog of each project. They are kept in a static so that they outlive the runtime.
static WATCHDOGS: Mutex<BTreeMap<String, tokio::process::Child>> = Mutex::new(BTreeMap::new());

/// Starts a shell that runs `down` when this process ends, unless [`stop`] is called first.
pub fn start(project: &str, down: &Command) -> Result<()> {
    let down = down.as_std();
    let mut shell = Command::new("sh");
    shell.args(["-c", SCRIPT, "drydock"]).arg(down.get_program()).args(down.get_args());
    shell.envs(down.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Compose would otherwise read a file that has nothing to do with the project.
    shell.current_dir("/").env_remove("COMPOSE_FILE");
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let shell = shell.process_group(0).kill_on_drop(true).spawn().context("cannot start sh")?;
    WATCHDOGS.lock().unwrap_or_else(PoisonError::into_inner).insert(project.to_owned(), shell);
    Ok(())
}

/// Stops the project's watchdog, if this process started one.
pub fn stop(project: &str) {
    let watchdog = WATCHDOGS.lock().unwrap_or_else(PoisonError::into_inner).remove(project);
    if let Some(mut shell) = watchdog {
        // The shell must be killed before it is dropped, since that closes its input.
        shell.start_kill().or_log("stopping a watchdog");
    }
}
