//! Kubernetes: each container is a pod, and images come from a registry. No other module knows kube.

mod api;
mod pod;
mod quota;
mod registry;
mod room;
mod spec;
mod stream;
mod sweep;
mod view;
mod watch;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
pub use api::Api;
pub use pod::Pod;
pub use registry::Registry;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use self::{
    room::{Party, Room},
    watch::Watch,
};
use super::{Placement, Unavailable, docker::Daemon, guest};
use crate::event::Events;

/// The deadline of a pod that is no trial's.
const SHORT_LIFETIME: Duration = Duration::from_secs(3600);

/// A connection to a cluster that answered. Clones share it.
#[derive(Clone)]
pub struct Cluster {
    shared: Arc<Shared>,
    /// The deadline of the pods that this clone starts.
    lifetime: Duration,
    /// Set in the clone that starts a trial's first pods.
    party: Option<Party>,
}

struct Shared {
    api: Api,
    placement: Placement,
    registry: Registry,
    /// The value of this connection's label.
    run: String,
    watch: Watch,
    room: Room,
    /// Needed only for an image that the registry lacks.
    builder: OnceCell<Daemon>,
    /// Creations and deletions, which run to their end even if nobody waits for them.
    chores: TaskTracker,
}

impl Registry {
    /// The registry of `placement`, for the architecture of its nodes.
    pub fn of(placement: &Placement) -> Result<Self> {
        let name = placement.registry.as_ref().context(
            "--env kubernetes needs --registry: a registry that you can push to and the nodes pull from",
        )?;
        let chosen = placement.node_selector.iter().rfind(|(key, _)| key == spec::ARCHITECTURE);
        Self::new(name, chosen.map_or_else(guest::own_architecture, |(_, value)| value.clone()))
    }
}

impl Cluster {
    pub async fn connect(placement: &Placement) -> Result<Self> {
        let (registry, api) = (Registry::of(placement)?, Api::connect(placement).await?);
        let run = uuid::Uuid::new_v4().simple().to_string();
        // Without these two rights, pods would be made and then waited for in vain.
        let labels = format!("{}={run}", watch::RUN);
        drop(api.watch(&labels, &api.list(&labels).await?.metadata.resource_version).await?);
        let shared = Shared {
            watch: Watch::start(api.clone(), &run),
            api,
            placement: placement.clone(),
            registry,
            run,
            room: Room::new(),
            builder: OnceCell::new(),
            chores: TaskTracker::new(),
        };
        Ok(Self { shared: Arc::new(shared), lifetime: SHORT_LIFETIME, party: None })
    }

    pub fn api(&self) -> &Api {
        &self.shared.api
    }

    pub fn registry(&self) -> &Registry {
        &self.shared.registry
    }

    pub(super) fn architecture(&self) -> &str {
        &self.shared.registry.architecture
    }

    pub async fn builder(&self) -> Result<&Daemon> {
        let builder = self.shared.builder.get_or_try_init(Daemon::connect).await;
        let why = "an image has to be built; --build-only does that on a machine with Docker";
        builder.map_err(|error| Unavailable(error.context(why)).into())
    }

    pub(super) fn lasting(&self, lifetime: Duration) -> Self {
        Self { lifetime, ..self.clone() }
    }

    pub(super) async fn together<F: Future>(
        &self,
        events: &Events,
        start: impl Fn(Self) -> F,
    ) -> F::Output {
        let start = |party| start(Self { party: Some(party), ..self.clone() });
        self.shared.room.together(events, start).await
    }

    /// Whether the builder, if one was needed, is still there.
    pub(super) async fn builder_answers(&self) -> bool {
        match self.shared.builder.get() {
            Some(builder) => builder.is_answering().await,
            None => true,
        }
    }

    pub(super) fn sweep_in_background(&self) {
        let api = self.api().clone();
        self.shared.chores.spawn(async move { drop(api.sweep().await) });
    }

    pub(super) async fn finish_chores(&self) {
        self.shared.chores.close();
        self.shared.chores.wait().await;
    }
}
