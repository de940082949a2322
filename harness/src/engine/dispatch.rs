//! What the rest of drydock asks of an engine, and which engine's code answers.
//!
//! An engine's futures are boxed here: they are large, and every caller's would hold a copy.

use std::{process::ExitStatus, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use drydock_bridge::rpc;

use super::{
    About, ContainerSpec, Fate, Image, Placement, Shell, Unavailable,
    docker::{self, Daemon},
    kubernetes::{Cluster, Pod, Registry},
};
use crate::event::Events;

/// A connection to an engine that answered. Clones share it.
#[derive(Clone)]
pub enum Engine {
    Docker(Daemon),
    Kubernetes(Cluster),
}

/// A container that is removed, in the background, when this is dropped.
pub enum Container {
    Docker(docker::Container),
    Pod(Arc<Pod>),
}

impl Engine {
    pub async fn connect(placement: &Placement) -> Result<Self> {
        Ok(match placement.is_cluster() {
            true => Self::Kubernetes(Cluster::connect(placement).await?),
            false => Self::Docker(Daemon::connect().await?),
        })
    }

    /// The one machine that containers share. A cluster keeps count of its own.
    pub fn machine(&self) -> Option<&About> {
        match self {
            Self::Docker(daemon) => Some(&daemon.about),
            Self::Kubernetes(_) => None,
        }
    }

    pub fn architecture(&self) -> &str {
        match self {
            Self::Docker(daemon) => &daemon.about.architecture,
            Self::Kubernetes(cluster) => cluster.architecture(),
        }
    }

    /// Where images are built.
    pub async fn builder(&self) -> Result<&Daemon> {
        match self {
            Self::Docker(daemon) => Ok(daemon),
            Self::Kubernetes(cluster) => cluster.builder().await,
        }
    }

    /// Where images must be to be run, if that is not where they are built.
    pub fn registry(&self) -> Option<&Registry> {
        match self {
            Self::Docker(_) => None,
            Self::Kubernetes(cluster) => Some(cluster.registry()),
        }
    }

    /// The image of drydock's making with this tag, if it is ready to run.
    pub async fn image(&self, tag: &str) -> Result<Option<Image>> {
        match self {
            Self::Docker(daemon) => daemon.image(tag).await,
            Self::Kubernetes(cluster) => cluster.registry().own(tag).await,
        }
    }

    /// Makes one of the builder's images ready to run, as `tag`.
    pub async fn publish(&self, image: &Image, tag: &str) -> Result<Image> {
        let Some(registry) = self.registry() else { return Ok(image.clone()) };
        let name = registry.name_of(tag);
        let push = async {
            let (own, wanted) = (&image.architecture, self.architecture());
            ensure!(
                own == wanted,
                "it is {own} and the nodes are {wanted}; build on such a machine, or set DOCKER_DEFAULT_PLATFORM=linux/{wanted}"
            );
            self.builder().await?.push(&image.id, &name).await?;
            registry.own(tag).await?.context("the registry does not have it afterwards")
        };
        let pushed = push.await.with_context(|| format!("{name} could not be pushed"));
        pushed.map_err(|error| Unavailable(error).into())
    }

    /// Whether a running container can be moved on to the network and off it.
    pub fn switches_networks(&self) -> bool {
        matches!(self, Self::Docker(_))
    }

    /// The engine for containers that may be ended from outside once they are this old.
    pub fn lasting(&self, lifetime: Duration) -> Self {
        match self {
            Self::Docker(_) => self.clone(),
            Self::Kubernetes(cluster) => Self::Kubernetes(cluster.lasting(lifetime)),
        }
    }

    /// The engine for a trial that is next in line and will ask for these containers. A pod would
    /// hold its room while it waited, so a cluster starts none early.
    pub fn ahead(&self, specs: Vec<ContainerSpec>) -> Self {
        match self {
            Self::Docker(daemon) => Self::Docker(daemon.ahead(specs)),
            Self::Kubernetes(_) => self.clone(),
        }
    }

    /// Runs `start`, which starts containers that are of no use apart. Where there is room for
    /// only some of them, it is dropped and run again.
    pub async fn together<F: Future>(
        &self,
        events: &Events,
        start: impl Fn(Self) -> F,
    ) -> F::Output {
        match self {
            Self::Docker(_) => start(self.clone()).await,
            Self::Kubernetes(cluster) => {
                Box::pin(cluster.together(events, |cluster| start(Self::Kubernetes(cluster)))).await
            }
        }
    }

    /// Waits, within [`Self::together`], until there is room for a container that is needed later.
    /// On one machine, admission has set that aside.
    pub async fn prove_room(&self, spec: ContainerSpec) -> Result<()> {
        match self {
            Self::Docker(_) => Ok(()),
            Self::Kubernetes(cluster) => Box::pin(cluster.prove_room(spec)).await,
        }
    }

    /// Starts a container, and returns once its guest has been configured.
    pub async fn start(&self, spec: ContainerSpec) -> Result<(Container, rpc::Client)> {
        match self {
            Self::Docker(daemon) => Box::pin(daemon.start(spec))
                .await
                .map(|(it, client)| (Container::Docker(it), client)),
            Self::Kubernetes(cluster) => {
                Box::pin(cluster.start(spec)).await.map(|(it, client)| (Container::Pod(it), client))
            }
        }
    }

    pub async fn is_answering(&self) -> bool {
        match self {
            Self::Docker(daemon) => daemon.is_answering().await,
            Self::Kubernetes(cluster) => cluster.api().is_answering().await,
        }
    }

    /// Whether `error`, from building or starting an image, is not the doing of that image.
    pub async fn answers_for(&self, error: &anyhow::Error) -> bool {
        error.is::<Unavailable>()
            || !match self {
                Self::Docker(daemon) => daemon.is_answering().await,
                Self::Kubernetes(cluster) => cluster.builder_answers().await,
            }
    }

    /// Removes what dead drydocks left, while other work goes on.
    pub fn sweep_in_background(&self) {
        match self {
            Self::Docker(daemon) => daemon.sweep_in_background(),
            Self::Kubernetes(cluster) => cluster.sweep_in_background(),
        }
    }

    /// Waits until every container that was let go has been removed.
    pub async fn finish_chores(&self) {
        match self {
            Self::Docker(daemon) => daemon.finish_chores().await,
            Self::Kubernetes(cluster) => cluster.finish_chores().await,
        }
    }
}

impl Container {
    /// Asks the engine what became of a container whose stream has `ended` or gone silent.
    pub async fn fate(&self, ended: bool) -> Fate {
        match self {
            Self::Docker(container) => Box::pin(container.fate(ended)).await,
            Self::Pod(pod) => Box::pin(pod.fate(ended)).await,
        }
    }

    /// The size of what it has written over its image. A pod's node keeps its own watch on that.
    pub async fn written_bytes(&self) -> Option<u64> {
        match self {
            Self::Docker(container) => Box::pin(container.written_bytes()).await,
            Self::Pod(_) => None,
        }
    }

    /// Moves it on to the network or off it, and says whether it is on. A pod stays offline.
    pub async fn switch_network(&self, online: bool) -> Result<bool> {
        if online && matches!(self, Self::Pod(_)) {
            return Ok(false);
        }
        let container = self.docker("leaving the network")?;
        Box::pin(container.switch_network(online)).await.map(|()| online)
    }

    /// Says that it has no more work, so that another container may have its room.
    pub fn release(&self) {
        if let Self::Pod(pod) = self {
            pod.release();
        }
    }

    /// Saves its files as an image.
    pub async fn commit(&self, repository: &str, tag: &str) -> Result<()> {
        self.docker("--keep")?.commit(repository, tag).await
    }

    /// Runs a shell on this process's standard streams, for as long as its user likes.
    pub async fn shell(&self, shell: Shell<'_>) -> Result<ExitStatus> {
        self.docker("a shell")?.shell(shell).await
    }

    fn docker(&self, feature: &str) -> Result<&docker::Container> {
        match self {
            Self::Docker(container) => Ok(container),
            Self::Pod(_) => bail!("{feature} is not supported on Kubernetes"),
        }
    }
}
