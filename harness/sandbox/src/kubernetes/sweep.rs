//! Deletes the pods that a dead drydock left. They have stopped by themselves, or soon will.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::{api::Api, view::PodView};
use crate::engine::owner;

pub(super) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub(super) const OWNER: &str = "drydock/owner";
/// By then a live drydock on another machine would have deleted a pod that ended.
const ENDED_AGE: SignedDuration = SignedDuration::from_mins(5);
/// A pod's deadline starts only once it has a node.
const PENDING_AGE: SignedDuration = SignedDuration::from_hours(24);

fn is_abandoned(pod: &PodView) -> bool {
    let Some(owner) = pod.metadata.annotations.get(OWNER) else { return false };
    let older = |time: Option<Timestamp>, age| {
        time.is_some_and(|time| Timestamp::now().duration_since(time) > age)
    };
    let is_dead = owner::is_dead(owner).unwrap_or_else(|| {
        older(pod.ended_at(), ENDED_AGE)
            || (!pod.is_running() && older(pod.metadata.creation_timestamp, PENDING_AGE))
    });
    is_dead && pod.metadata.deletion_timestamp.is_none()
}

impl Api {
    /// The names of the pods whose drydock is dead.
    pub async fn abandoned(&self) -> Result<Vec<String>> {
        let pods = self.list(&format!("{MANAGED_BY}=drydock")).await?.items;
        Ok(pods.into_iter().filter(is_abandoned).map(|pod| pod.metadata.name).collect())
    }

    /// Deletes them, and says how many.
    pub async fn sweep(&self) -> Result<usize> {
        let abandoned = self.abandoned().await?;
        for name in &abandoned {
            self.delete(name).await?;
        }
        Ok(abandoned.len())
    }
}
