//! Takes a Compose project down if drydock dies. Its services have no guest that would notice.

use std::{
    collections::BTreeMap,
    process::Stdio,
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};
use tokio::process::{Child, Command};

/// Its input ends when drydock does. The second go is for what a `compose up` was still starting.
const SCRIPT: &str = r#"read -r _; "$@"; sleep 3; exec "$@""#;

/// By project.
static WAITING: Mutex<BTreeMap<String, Child>> = Mutex::new(BTreeMap::new());

/// Leaves a shell waiting to run `down`, until it is dismissed.
pub(super) fn engage(project: &str, down: &Command) -> Result<()> {
    let down = down.as_std();
    let mut shell = Command::new("sh");
    shell.args(["-c", SCRIPT, "drydock"]).arg(down.get_program()).args(down.get_args());
    shell.envs(down.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Compose would otherwise read a file that has nothing to do with the project.
    shell.current_dir("/").env_remove("COMPOSE_FILE");
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let shell = shell.process_group(0).kill_on_drop(true).spawn().context("cannot start sh")?;
    WAITING.lock().unwrap_or_else(PoisonError::into_inner).insert(project.to_owned(), shell);
    Ok(())
}

pub(super) fn dismiss(project: &str) {
    let shell = WAITING.lock().unwrap_or_else(PoisonError::into_inner).remove(project);
    // Killed before its input closes.
    drop(shell.map(|mut shell| shell.start_kill()));
}
