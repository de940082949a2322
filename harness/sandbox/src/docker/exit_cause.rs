//! Finds out why a container stopped serving.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bollard::query_parameters::EventsOptions;
use drydock_core::OrLog;
use futures_util::TryStreamExt;
use jiff::Timestamp;

use super::daemon::{Daemon, call};
use super::models::State;
use crate::engine::ExitCause;

/// The exit code of a process that got SIGKILL.
const KILLED: i64 = 137;
/// The exit code of a container whose end the engine did not see.
const UNSEEN: i64 = 255;
const REMOVED: &str = "the container was removed from outside";
const RESTARTED: &str = "the engine restarted, which ended the container";

/// Asks the engine what became of a container whose stream has `ended` or gone silent.
///
/// An error means that the infrastructure is at fault. That earns the trial a retry, so it is only
/// returned for what nothing inside the container could have caused.
pub async fn find(daemon: &Daemon, name: &str, ended: bool) -> Result<ExitCause> {
    // The engine closes the stream a moment before it records the exit.
    for _ in 0..100 {
        let state = state_of(daemon, name).await?;
        match (state.status.as_str(), state.exit_code) {
            ("paused", _) => bail!("the container was paused from outside"),
            ("removing" | "dead", _) => bail!(REMOVED),
            ("running", _) if !ended => return Ok(ExitCause::Broken),
            ("running" | "stopping", _) => tokio::time::sleep(Duration::from_millis(100)).await,
            // The guest exits with 0 only when its input closes.
            (_, Some(0)) => break,
            (_, Some(UNSEEN)) => bail!(RESTARTED),
            _ => return explain_exit(daemon, name, &state).await,
        }
    }
    bail!("the engine dropped the container's stream")
}

/// A removal, a `docker kill`, the engine's shutdown and the kernel's OOM killer all leave the
/// same exit code. The engine's events tell them apart, and a restart erases the events.
async fn explain_exit(daemon: &Daemon, name: &str, state: &State) -> Result<ExitCause> {
    // Podman may be set to keep no events, and its containers survive a restart of its service.
    let keeps_events = !daemon.is_podman;
    let events = match events_of(daemon, name, state).await {
        events if keeps_events => events?,
        events => events.or_log("reading Podman's events").unwrap_or_default(),
    };
    if matches!(state_of(daemon, name).await?.status.as_str(), "removing" | "dead") {
        bail!(REMOVED);
    } else if events.iter().any(|event| event == "kill") {
        bail!("the container was killed from outside");
    } else if state.oom_killed == Some(true) || events.iter().any(|event| event == "oom") {
        // The engine may learn of a kill for memory only after it has recorded the exit.
        return Ok(ExitCause::OutOfMemory);
    } else if state.exit_code == Some(KILLED) && events.is_empty() && keeps_events {
        bail!(RESTARTED);
    }
    Ok(ExitCause::Broken)
}

async fn state_of(daemon: &Daemon, name: &str) -> Result<State> {
    Ok(daemon.inspect(name, false).await?.context(REMOVED)?.state)
}

/// What the engine remembers of the container's life, up to a moment after its end.
async fn events_of(daemon: &Daemon, name: &str, state: &State) -> Result<Vec<String>> {
    // The end is taken from the engine's clock, which need not agree with this machine's.
    let ended = state.finished_at.as_deref().and_then(|time| time.parse::<Timestamp>().ok());
    let until = ended.unwrap_or_else(Timestamp::now).as_millisecond().max(0) + 500;
    let events = daemon.docker.events(Some(EventsOptions {
        since: Some("1".to_owned()),
        until: Some(format!("{}.{:03}000000", until / 1000, until % 1000)),
        filters: Some(HashMap::from([("container".to_owned(), vec![name.to_owned()])])),
    }));
    let actions = events.map_ok(|event| event.action.unwrap_or_default()).try_collect();
    call("reading a container's events", actions).await
}
