//! Whose fault it is that a container stopped serving.

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, anyhow, bail};
use bollard::query_parameters::EventsOptions;
use futures_util::TryStreamExt;
use jiff::Timestamp;

use super::{Container, api, models::State};
use crate::engine::ExitCause;

/// The exit code of a process that got SIGKILL.
const KILLED: i64 = 137;
/// The exit code of a container whose end the engine did not see.
const UNSEEN: i64 = 255;
const REMOVED: &str = "the container was removed from outside";
const RESTARTED: &str = "the engine restarted, which ended the container";

impl Container {
    /// Asks the engine what became of a container whose stream has `ended` or gone silent.
    ///
    /// Only what nothing inside could have caused counts as the infrastructure's fault, since that
    /// earns a retry. The guest exits with 0 only when its input closes.
    pub async fn exit_cause(&self, ended: bool) -> ExitCause {
        self.exit_cause_inside(ended).await.unwrap_or_else(ExitCause::Infrastructure)
    }

    /// What was done from inside. An error is what was done from outside.
    async fn exit_cause_inside(&self, ended: bool) -> Result<ExitCause> {
        // The engine closes the stream a moment before it records the exit.
        for _ in 0..100 {
            let state = self.state().await?;
            match (state.status.as_str(), state.exit_code) {
                ("paused", _) => bail!("the container was paused from outside"),
                ("removing" | "dead", _) => bail!(REMOVED),
                ("running", _) if !ended => return Ok(ExitCause::Broken),
                ("running" | "stopping", _) => tokio::time::sleep(Duration::from_millis(100)).await,
                (_, Some(0)) => break,
                (_, Some(UNSEEN)) => bail!(RESTARTED),
                _ => return self.cause_of_death(&state).await,
            }
        }
        bail!("the engine dropped the container's stream")
    }

    /// A removal, a `docker kill`, the engine's shutdown and the kernel's OOM killer all leave the
    /// same exit code. The engine's events tell them apart, and a restart forgets those.
    async fn cause_of_death(&self, state: &State) -> Result<ExitCause> {
        let events = self.events(state).await?;
        let saw = |action: &str| events.iter().any(|event| event == action);
        if matches!(self.state().await?.status.as_str(), "removing" | "dead") {
            bail!(REMOVED);
        } else if saw("kill") {
            bail!("the container was killed from outside");
        } else if state.oom_killed == Some(true) {
            return Ok(ExitCause::OutOfMemory);
        } else if state.exit_code == Some(KILLED) && events.is_empty() && self.keeps_events() {
            bail!(RESTARTED);
        }
        Ok(ExitCause::Broken)
    }

    /// Podman may be set to keep none, and its containers outlive its service anyway.
    fn keeps_events(&self) -> bool {
        !self.engine.is_podman
    }

    async fn state(&self) -> Result<State> {
        let found = self.engine.inspect(&self.name, false).await?;
        Ok(found.ok_or_else(|| anyhow!(REMOVED))?.state)
    }

    /// What the engine remembers of the container's life, up to a moment after its end.
    async fn events(&self, state: &State) -> Result<Vec<String>> {
        // By the engine's clock, which need not agree with this machine's.
        let ended = state.finished_at.as_deref().and_then(|time| time.parse::<Timestamp>().ok());
        let until = ended.unwrap_or_else(Timestamp::now).as_millisecond().max(0) + 500;
        let options = EventsOptions {
            since: Some("1".to_owned()),
            until: Some(format!("{}.{:03}000000", until / 1000, until % 1000)),
            filters: Some(HashMap::from([("container".to_owned(), vec![self.name.clone()])])),
        };
        let events = self.engine.docker.events(Some(options));
        let actions = events.map_ok(|event| event.action.unwrap_or_default()).try_collect();
        match api("reading a container's events", actions).await {
            Err(_) if !self.keeps_events() => Ok(Vec::new()),
            actions => actions,
        }
    }
}
