//! Containers started while their trial still waits for room.
//!
//! Nothing but the guest runs in one until its trial takes it, so the wait changes no score. One
//! that has been lost meanwhile is simply started again.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use bollard::models::ContainerCreateBody;
use drydock_bridge::rpc;
use tokio::sync::oneshot;

use super::{Container, Daemon};
use crate::engine::{ContainerSpec, timeout::within};

/// An idle guest answers at once, unless its container has been paused.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) type Spares = Arc<Mutex<Vec<Spare>>>;

pub(super) struct Spare {
    kind: Kind,
    launched: oneshot::Receiver<Result<(Container, rpc::Client)>>,
}

/// All that is settled when a container is launched.
#[derive(PartialEq)]
struct Kind {
    body: ContainerCreateBody,
    online: bool,
}

impl Daemon {
    /// This engine for one trial, with that trial's containers on their way.
    pub fn prewarm(&self, specs: Vec<ContainerSpec>) -> Self {
        let spare = |spec: ContainerSpec| {
            let (kind, engine) = (self.kind(&spec)?, self.clone());
            let launched = self.run_in_background(async move {
                engine.ensure_guest(&spec.image).await?;
                engine.launch(&spec).await
            });
            Some(Spare { kind, launched })
        };
        let spares = specs.into_iter().filter_map(spare).collect();
        Self { spares: Arc::new(Mutex::new(spares)), ..self.clone() }
    }

    /// A spare that fits `spec` and still works, configured.
    pub(super) async fn take_spare(
        &self,
        spec: &ContainerSpec,
    ) -> Option<(Container, rpc::Client)> {
        let spare = {
            let (kind, mut spares) = (self.kind(spec)?, self.spares.lock().ok()?);
            let place = spares.iter().position(|spare| spare.kind == kind)?;
            spares.remove(place)
        };
        let (container, client) = spare.launched.await.ok()?.ok()?;
        within(PATIENCE, self.configure(&client, spec)).await.ok()?;
        Some((container, client))
    }

    /// A Compose project has none, since its services would be running.
    fn kind(&self, spec: &ContainerSpec) -> Option<Kind> {
        spec.compose.is_none().then(|| Kind { body: self.body(spec), online: spec.online })
    }
}
