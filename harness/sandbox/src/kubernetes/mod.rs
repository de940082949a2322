//! Kubernetes: each container is a pod, and images come from a registry. No other module knows kube.

mod api;
mod pod;
mod quota;
mod room;
mod spec;
mod stream;
mod sweep;
mod view;
mod watch;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use self::{
    api::Api,
    room::{Party, Room},
    watch::Watch,
};
use crate::{
    docker::Daemon,
    engine::{
        Builder, Capabilities, Container, ContainerSpec, Diagnosis, Engine, EngineKind, Features,
        Health::{Good, Limited},
        NoEngine, Registry, SharedEngine, StartGroup, Unavailable, guest,
    },
};
use async_trait::async_trait;
use drydock_bridge::rpc;
use drydock_core::{event::Events, log::OrLog, placement::Placement, text::count};
use tracing::Instrument;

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
    capabilities: Capabilities,
    /// The value of this connection's label.
    run: String,
    watch: Watch,
    room: Room,
    /// Needed only for an image that the registry lacks.
    builder: OnceCell<Daemon>,
    /// Creations and deletions, which run to their end even if nobody waits for them.
    background: TaskTracker,
}

const FEATURES: Features =
    Features { product: "Kubernetes", compose: false, commit: false, switch_network: false };

/// `--env kubernetes`.
pub struct KubernetesKind;

/// The registry of `placement`, for the architecture of its nodes.
fn registry_of(placement: &Placement) -> Result<Registry> {
    let name = placement.registry.as_ref().context(
        "--env kubernetes needs --registry: a registry that you can push to and the nodes pull from",
    )?;
    let chosen = placement.node_selector.iter().rfind(|(key, _)| key == spec::ARCHITECTURE);
    Registry::new(name, chosen.map_or_else(guest::own_architecture, |(_, value)| value.clone()))
}

#[async_trait]
impl EngineKind for KubernetesKind {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn description(&self) -> &'static str {
        "The cluster of your kubeconfig"
    }

    fn check(&self, placement: &Placement) -> Result<Features> {
        registry_of(placement).map(|_| FEATURES)
    }

    async fn connect(&self, placement: &Placement) -> Result<SharedEngine> {
        let registry = registry_of(placement)?;
        let api = Api::connect(placement).await?;
        let run = uuid::Uuid::new_v4().simple().to_string();
        // Without these two rights, pods would be made and then waited for in vain.
        let labels = format!("{}={run}", watch::RUN);
        drop(api.watch(&labels, &api.list(&labels).await?.metadata.resource_version).await?);
        let shared = Shared {
            watch: Watch::start(api.clone(), &run),
            api,
            placement: placement.clone(),
            capabilities: Capabilities {
                features: FEATURES,
                architecture: registry.architecture.clone(),
                machine: None,
                unenforced_limits: Vec::new(),
            },
            registry,
            run,
            room: Room::new(),
            builder: OnceCell::new(),
            background: TaskTracker::new(),
        };
        Ok(Arc::new(Cluster { shared: Arc::new(shared), lifetime: SHORT_LIFETIME, party: None }))
    }

    async fn clean(&self, placement: &Placement) -> Result<Vec<String>> {
        let api = Api::connect(placement).await.map_err(NoEngine)?;
        Ok(vec![count(api.sweep().await?, "pod")])
    }
}

#[async_trait]
impl Engine for Cluster {
    fn capabilities(&self) -> &Capabilities {
        &self.shared.capabilities
    }

    async fn start(&self, spec: ContainerSpec) -> Result<(Box<dyn Container>, rpc::Client)> {
        let (pod, client) = self.start_pod(spec).await?;
        Ok((Box::new(pod), client))
    }

    /// A pod would hold its room while it waited, so none is started early.
    fn for_trial(&self, lifetime: Duration, _: Vec<ContainerSpec>) -> SharedEngine {
        Arc::new(Self { lifetime, ..self.clone() })
    }

    async fn begin_group<'a>(&'a self, events: &'a Events) -> Option<StartGroup<'a>> {
        let (party, give_up) = self.shared.room.begin(events).await;
        let engine = Arc::new(Self { party: Some(party), ..self.clone() });
        Some(StartGroup { engine, give_up: Box::pin(give_up) })
    }

    async fn wait_for_room(&self, spec: ContainerSpec) -> Result<()> {
        self.prove_room(spec).await
    }

    async fn builder(&self) -> Result<&dyn Builder> {
        let builder = self.shared.builder.get_or_try_init(Daemon::connect).await;
        let why = "an image has to be built; --build-only does that on a machine with Docker";
        Ok(builder.map_err(|error| Unavailable(error.context(why)))?)
    }

    fn registry(&self) -> Option<&Registry> {
        Some(&self.shared.registry)
    }

    async fn is_answering(&self) -> bool {
        self.shared.api.is_answering().await
    }

    async fn builder_is_answering(&self) -> bool {
        match self.shared.builder.get() {
            Some(builder) => builder.is_answering().await,
            None => true,
        }
    }

    fn sweep_in_background(&self) {
        let api = self.shared.api.clone();
        let sweep = async move { api.sweep().await.or_log("removing leftovers") };
        self.shared.background.spawn(sweep.in_current_span());
    }

    async fn wait_for_background(&self) {
        self.shared.background.close();
        self.shared.background.wait().await;
    }

    async fn describe(&self) -> Vec<Diagnosis> {
        let no_builder = "no Docker here, so every image must be in the registry: see --build-only";
        let limits =
            "a pod has no process limit but the kubelet's podPidsLimit; see that it is set";
        vec![
            (Good, "engine", self.shared.api.description.clone()),
            match self.builder().await.and_then(Builder::program) {
                Ok(program) => (Good, "builds", format!("with `{program}`")),
                Err(_) => (Limited, "builds", no_builder.into()),
            },
            (Limited, "limits", limits.into()),
        ]
    }

    async fn leftovers(&self) -> Result<Option<String>> {
        let abandoned = self.shared.api.abandoned().await?.len();
        Ok((abandoned > 0).then(|| count(abandoned, "pod")))
    }
}
