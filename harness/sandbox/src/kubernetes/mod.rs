//! The engine for Kubernetes. Each container is a pod, and images come from a registry. No other
//! module uses kube.

mod api;
mod manifest;
mod pod;
mod queue;
mod quota;
mod status;
mod stream;
mod sweep;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use drydock_bridge::rpc;
use drydock_core::text::count;
use drydock_core::{Cause, Events, OrLog, Placement};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::api::Api;
use self::manifest::Template;
use self::pod::{BadImage, Pod};
use self::queue::{PodGroup, PodQueue};
use self::watch::PodWatch;
use crate::background::Background;
use crate::docker::{Daemon, DockerKind};
use crate::engine::Health::{Good, Limited};
use crate::engine::{
    Builder, Capabilities, Container, ContainerSpec, Diagnosis, Engine, EngineKind, Features,
    NoEngine, Registry, SharedEngine, StartGroup, guest,
};

/// The lifetime of a pod that belongs to no trial.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);
/// How long a trial that is under way waits for room. Before it starts, it waits without end.
const SCHEDULING_TIMEOUT: Duration = Duration::from_secs(900);

const FEATURES: Features = Features {
    product: "Kubernetes",
    compose: false,
    commit: false,
    switch_network: false,
    network: true,
    gpus: true,
    own_kernel: false,
};

/// `--env kubernetes`.
pub struct KubernetesKind;

/// The registry of `placement`, for the architecture of its nodes.
fn registry_of(placement: &Placement) -> Result<Registry> {
    let name = placement.registry.as_ref().context(
        "--env kubernetes needs --registry: a registry that you can push to and the nodes pull from",
    )?;
    let chosen = placement.node_selector.iter().rfind(|(key, _)| key == manifest::ARCHITECTURE);
    Registry::new(name, chosen.map_or_else(guest::own_architecture, |(_, value)| value.clone()))
}

#[async_trait]
impl EngineKind for KubernetesKind {
    fn check(&self, placement: &Placement) -> Result<Features> {
        registry_of(placement).map(|_| FEATURES)
    }

    async fn connect(&self, placement: &Placement) -> Result<SharedEngine> {
        let registry = registry_of(placement)?;
        let api = Api::connect(placement).await?;
        let run_id = uuid::Uuid::new_v4().simple().to_string();
        let selector = format!("{}={run_id}", manifest::RUN);
        // Without the rights to list and to watch, pods would be made and then waited for in vain.
        drop(api.watch(&selector, &api.list(&selector).await?.metadata).await?);
        let watch = PodWatch::default();
        let watching = tokio::spawn(watch.clone().run(api.clone(), selector).in_current_span());
        let shared = Arc::new(Shared {
            api,
            placement: placement.clone(),
            capabilities: Capabilities {
                features: FEATURES,
                architecture: registry.architecture.clone(),
                machine: None,
                unenforced_limits: Vec::new(),
            },
            registry,
            run_id,
            watch,
            _watching: AbortOnDropHandle::new(watching),
            queue: PodQueue::new(),
            builder: OnceCell::new(),
            background: Background::default(),
        });
        Ok(Arc::new(Cluster { shared, lifetime: DEFAULT_LIFETIME, group: None }))
    }

    async fn clean(&self, placement: &Placement) -> Result<Vec<String>> {
        let api = Api::connect(placement).await.map_err(NoEngine)?;
        Ok(vec![count(sweep::delete_abandoned(&api).await?, "pod")])
    }
}

/// A connection to a cluster. Clones share it.
#[derive(Clone)]
struct Cluster {
    shared: Arc<Shared>,
    /// The cluster ends the pods that this clone starts once they are this old.
    lifetime: Duration,
    /// Set in the clone that starts a trial's first pods.
    group: Option<PodGroup>,
}

struct Shared {
    api: Api,
    placement: Placement,
    registry: Registry,
    capabilities: Capabilities,
    /// The value of the label that tells this connection's pods from all others.
    run_id: String,
    watch: PodWatch,
    _watching: AbortOnDropHandle<()>,
    queue: PodQueue,
    /// The local Docker, which is needed only for an image that the registry lacks.
    builder: OnceCell<Daemon>,
    /// Creations and deletions of pods.
    background: Background,
}

impl Cluster {
    /// Creates a pod, and returns once it has a node.
    async fn place(&self, spec: &ContainerSpec, group: Option<&PodGroup>) -> Result<Arc<Pod>> {
        let Shared { api, placement, registry, run_id, watch, queue, background, .. } =
            &*self.shared;
        let ticket = queue.enter(group).await;
        let architecture = &registry.architecture;
        let link_image = &registry.guest().await?.id;
        let template =
            Template { placement, architecture, run_id, link_image, lifetime: self.lifetime };
        let pod = Pod::reserve_name(api.clone(), watch.clone(), background.clone());
        let manifest = template.pod(&pod.name, spec);
        let place = pod.place(&manifest, &ticket);
        let limit = if group.is_some() { Duration::MAX } else { SCHEDULING_TIMEOUT };
        timeout(limit, place).await.context("the cluster has no room for a pod")??;
        ticket.mark_placed(manifest);
        Ok(pod)
    }
}

#[async_trait]
impl Engine for Cluster {
    fn capabilities(&self) -> &Capabilities {
        &self.shared.capabilities
    }

    async fn start(&self, spec: ContainerSpec) -> Result<(Box<dyn Container>, rpc::Client)> {
        let spec = &spec;
        let attempt = |group| async move {
            let pod = self.place(spec, group).await?;
            let client = pod.start(spec).await?;
            anyhow::Ok((Box::new(pod) as Box<dyn Container>, client))
        };
        // A node's passing trouble can look like a bad image, so only a second failure counts.
        let started = match attempt(self.group.as_ref()).await {
            Err(error) if error.is::<BadImage>() => {
                tracing::warn!("retrying with a new pod: {error:#}");
                attempt(None).await
            }
            started => started,
        };
        started
            .map_err(|it| if it.is::<BadImage>() { it } else { Cause::Engine.because(it).into() })
    }

    /// No pod is started early, since it would take up room while it waited.
    fn for_trial(&self, lifetime: Duration, _: Vec<ContainerSpec>) -> SharedEngine {
        Arc::new(Self { lifetime, ..self.clone() })
    }

    async fn begin_group<'a>(&'a self, events: &'a Events) -> Option<StartGroup<'a>> {
        let (group, give_up) = self.shared.queue.begin_group(events).await;
        let engine = Arc::new(Self { group: Some(group), ..self.clone() });
        Some(StartGroup { engine, give_up: Box::pin(give_up) })
    }

    /// Places such a pod, and deletes it again.
    async fn wait_for_room(&self, spec: ContainerSpec) -> Result<()> {
        self.place(&spec, self.group.as_ref()).await.map(drop)
    }

    async fn builder(&self) -> Result<&dyn Builder> {
        let builder = self.shared.builder.get_or_try_init(|| Daemon::connect(None)).await;
        let why = "an image has to be built; --build-only does that on a machine with Docker";
        Ok(builder.map_err(|error| Cause::Engine.because(error.context(why)))?)
    }

    async fn engine_for_builds(&self) -> Result<SharedEngine> {
        self.builder().await?;
        DockerKind.connect(&Placement::default()).await
    }

    fn registry(&self) -> Option<&Registry> {
        Some(&self.shared.registry)
    }

    async fn is_answering(&self) -> bool {
        self.shared.api.ping().await.or_log("reaching the cluster").is_some()
    }

    fn sweep_in_background(&self) {
        let api = self.shared.api.clone();
        let sweep = async move { sweep::delete_abandoned(&api).await.or_log("removing leftovers") };
        self.shared.background.spawn(sweep);
    }

    async fn wait_for_background(&self) {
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

    async fn abandoned(&self) -> Result<Option<String>> {
        let abandoned = sweep::abandoned_pods(&self.shared.api).await?.len();
        Ok((abandoned > 0).then(|| count(abandoned, "pod")))
    }
}
