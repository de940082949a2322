//! Removes a folder that the agent's processes may still be writing in.

use drydock_bridge::{Environment, Local, Remove, Result, Walk};

use super::pause;

/// A process that was told to stop still finishes the system call that it is in.
const TRIES_WHILE_STOPPED: usize = 3;

pub async fn clear(local: &Local, path: &str) -> Result<()> {
    let environment = Environment::new(local.clone());
    let mut outcome = remove(&environment, path).await;
    for _ in 0..TRIES_WHILE_STOPPED {
        if outcome.is_ok() {
            break;
        }
        pause::stop_all();
        outcome = remove(&environment, path).await;
        pause::resume();
    }
    outcome
}

async fn remove(environment: &Environment, path: &str) -> Result<()> {
    let root = || Some("root".to_owned());
    let remove = Remove { path: path.into(), recursive: true, user: root() };
    let Err(refusal) = environment.call(remove).await else { return Ok(()) };
    // A volume's root cannot be removed, but by now it is empty.
    let rest = Walk { path: path.into(), limit: Some(1), user: root(), ..Walk::default() };
    match environment.call(rest).await {
        Ok(rest) if rest.entries.is_empty() => Ok(()),
        _ => Err(refusal),
    }
}
