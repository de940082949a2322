//! Deletes the pods that a dead drydock left. They have stopped by themselves, or soon will.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::api::Api;
use super::manifest::{MANAGED_BY, OWNER};
use super::status::PodInfo;
use crate::engine::owner;

/// A pod of another machine's drydock is abandoned this long after it ended. A live drydock would
/// have deleted it by then.
const ENDED_AGE: SignedDuration = SignedDuration::from_mins(5);
/// A pod that never ran is abandoned at this age. Its own deadline starts only once it has a node.
const PENDING_AGE: SignedDuration = SignedDuration::from_hours(24);

fn is_abandoned(pod: &PodInfo) -> bool {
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

/// The names of the pods whose drydock is dead.
pub async fn abandoned_pods(api: &Api) -> Result<Vec<String>> {
    let pods = api.list(&format!("{MANAGED_BY}=drydock")).await?.items;
    Ok(pods.into_iter().filter(is_abandoned).map(|pod| pod.metadata.name).collect())
}

/// Deletes the pods whose drydock is dead, and returns their number.
pub async fn delete_abandoned(api: &Api) -> Result<usize> {
    let abandoned = abandoned_pods(api).await?;
    for name in &abandoned {
        api.delete(name).await?;
    }
    Ok(abandoned.len())
}
