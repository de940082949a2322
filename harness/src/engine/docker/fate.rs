//! Whose fault it is that a container stopped serving.

use std::time::Duration;

use super::{Container, absent_is_none, api};
use crate::engine::Fate;

impl Container {
    /// Asks the engine what became of a container whose stream has `ended` or gone silent.
    ///
    /// Only what nothing inside could have caused counts as the infrastructure's fault, since that
    /// earns a retry. The guest exits with 0 only when its input closes.
    pub async fn fate(&self, ended: bool) -> Fate {
        let outside = |what: &str| Fate::Infrastructure(anyhow::anyhow!("{what}"));
        // The engine closes the stream a moment before it records the exit.
        for _ in 0..100 {
            let inspected = absent_is_none(self.engine.docker.inspect_container(&self.name, None));
            let state = match api("inspecting a container", inspected).await {
                Ok(Some(found)) => found.state.unwrap_or_default(),
                Ok(None) => return outside("the container was removed from outside"),
                Err(error) => return Fate::Infrastructure(error),
            };
            let status = state.status.map(|status| status.to_string()).unwrap_or_default();
            match (status.as_str(), state.exit_code) {
                ("paused", _) => return outside("the container was paused from outside"),
                ("running", _) if !ended => return Fate::Wrecked,
                ("running" | "removing" | "dead", _) => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                (_, Some(0 | 255)) => break,
                _ if self.is_being_removed().await => {
                    return outside("the container was removed from outside");
                }
                _ if state.oom_killed == Some(true) => return Fate::OutOfMemory,
                _ => return Fate::Wrecked,
            }
        }
        outside("the engine dropped the container's stream")
    }

    /// A forced removal kills first, and so looks for a moment like any other kill.
    async fn is_being_removed(&self) -> bool {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let inspected = self.engine.docker.inspect_container(&self.name, None);
        let status = api("inspecting", inspected).await.ok().and_then(|found| found.state?.status);
        status.is_none_or(|status| matches!(status.as_ref(), "removing" | "dead"))
    }
}
