//! One pod's life: created when there is room, awaited, linked, examined if it fails, deleted.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_bridge::{Error, ErrorKind, rpc};
use drydock_guest::{GuestMethod, Interfaces};
use kube::client::Connection;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Cluster, Shared,
    api::Refusal,
    quota,
    room::{Party, Seat},
    spec::{LINK, LINK_PROGRAM, Template},
    stream,
    view::{DELETED, Progress, dropped},
    watch::PodState,
};
use crate::engine::{ContainerSpec, ExitCause, PATIENCE, Unavailable, guest};

/// How long a trial that is under way waits for room. Before it starts, it waits without end.
const ROOM_PATIENCE: Duration = Duration::from_secs(900);
/// For the scheduler to place a pod or say why it cannot.
const SCHEDULER_PATIENCE: Duration = Duration::from_secs(20);
/// A new node may run pods for a while before the API server can reach it.
const EXEC_PATIENCE: Duration = Duration::from_secs(90);
/// From getting a node to running, which includes the pull.
const START_PATIENCE: Duration = Duration::from_secs(1800);
/// From the first failure of a pull that the node tries again.
const PULL_PATIENCE: Duration = Duration::from_secs(600);
/// From the end of the stream to a status that says why.
const STATUS_PATIENCE: Duration = Duration::from_secs(30);
/// Between the tries of a call that is safe to repeat.
const PAUSES: [Duration; 4] = [
    Duration::from_millis(200),
    Duration::from_secs(1),
    Duration::from_secs(3),
    Duration::from_secs(8),
];

/// A pod that is deleted, in the background, when this is dropped.
pub struct Pod {
    shared: Arc<Shared>,
    name: String,
    sight: watch::Receiver<PodState>,
}

/// A failure that the image's author answers for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unfit(String);

impl Cluster {
    /// Starts a pod, and returns once it is as isolated as asked and its guest is configured.
    pub async fn start_pod(&self, spec: ContainerSpec) -> Result<(Arc<Pod>, rpc::Client)> {
        let mut started = self.try_start(&spec, self.party.as_ref()).await;
        // A node's passing trouble can look like a bad image, so only a second failure counts.
        if started.as_ref().is_err_and(anyhow::Error::is::<Unfit>) {
            started = self.try_start(&spec, None).await;
        }
        started.map_err(|error| if error.is::<Unfit>() { error } else { Unavailable(error).into() })
    }

    /// Waits until such a pod has room, and gives that room back.
    pub async fn prove_room(&self, spec: ContainerSpec) -> Result<()> {
        self.place(&spec, self.party.as_ref()).await.map(drop)
    }

    async fn try_start(
        &self,
        spec: &ContainerSpec,
        party: Option<&Party>,
    ) -> Result<(Arc<Pod>, rpc::Client)> {
        let pod = self.place(spec, party).await?;
        timeout(START_PATIENCE, pod.await_running()).await.context("the pod does not start")??;
        let client = pod.link(spec.online).await?;
        match guest::configure(&client, &spec.configure).await {
            Ok(()) => Ok((pod, client)),
            Err(error) => {
                Err(pod.outage(&error).await.unwrap_or_else(|| Unfit(format!("{error:#}")).into()))
            }
        }
    }

    /// Creates a pod, and returns once it has a node.
    async fn place(&self, spec: &ContainerSpec, party: Option<&Party>) -> Result<Arc<Pod>> {
        let shared = &self.shared;
        let seat = shared.room.seat(party).await;
        let template = Template {
            placement: &shared.placement,
            architecture: &shared.registry.architecture,
            run: &shared.run,
            link_image: &shared.registry.guest().await?.id,
            lifetime: self.lifetime,
        };
        let name = format!("drydock-{}", uuid::Uuid::new_v4().simple());
        let manifest = Arc::new(template.pod(&name, spec));
        let pod = Arc::new(Pod { shared: shared.clone(), sight: shared.watch.follow(&name), name });

        let place = async {
            pod.create(manifest, &seat).await?;
            pod.await_node(&seat).await
        };
        match party {
            Some(_) => place.await?,
            None => timeout(ROOM_PATIENCE, place)
                .await
                .context("the cluster has no room for a pod")??,
        }
        seat.placed();
        Ok(pod)
    }
}

impl Pod {
    async fn create(self: &Arc<Self>, manifest: Arc<Value>, seat: &Seat<'_>) -> Result<()> {
        let mut pauses = PAUSES.into_iter();
        loop {
            seat.give_way().await;
            // As a chore it keeps the pod from being deleted between the request and its answer.
            let (pod, manifest) = (self.clone(), manifest.clone());
            let create = async move { pod.shared.api.create(&manifest).await };
            let Err(error) = self.shared.background.spawn(create).await? else { break };
            let pause = match error.downcast_ref::<Refusal>() {
                // An earlier try arrived after all.
                Some(no) if no.reason == "AlreadyExists" => break,
                Some(no) if quota::is_full(&no.message) => {
                    seat.over_quota(
                        no.message.split_once("forbidden: ").map_or(&no.message, |it| it.1),
                    );
                    Duration::from_millis(500)
                }
                Some(no) if !is_passing(no) => return Err(error),
                _ => pauses.next().ok_or(error)?,
            };
            sleep(pause).await;
        }
        self.shared.watch.created(&self.name);
        Ok(())
    }

    async fn await_node(&self, seat: &Seat<'_>) -> Result<()> {
        let mut sight = self.sight.clone();
        while let Progress::Unscheduled(obstacle) = progress(&mut sight) {
            if obstacle.is_none() && timeout(SCHEDULER_PATIENCE, sight.changed()).await.is_ok() {
                continue;
            }
            seat.unschedulable(
                obstacle.as_deref().unwrap_or("there is no word from its scheduler"),
            );
            sight.changed().await?;
        }
        Ok(())
    }

    async fn await_running(&self) -> Result<()> {
        let (mut sight, mut give_up) = (self.sight.clone(), None);
        loop {
            match progress(&mut sight) {
                Progress::Running => return Ok(()),
                Progress::Unfit(cause) => return Err(Unfit(cause).into()),
                Progress::Failed(cause) => bail!(cause),
                Progress::PullFailing(cause) => {
                    let deadline = *give_up.get_or_insert(Instant::now() + PULL_PATIENCE);
                    timeout_at(deadline, sight.changed()).await.map_err(|_| anyhow!(cause))??;
                }
                Progress::Unscheduled(_) | Progress::Starting => sight.changed().await?,
            }
        }
    }

    /// Opens the pod's one stream.
    async fn link(&self, online: bool) -> Result<rpc::Client> {
        let connection = self.exec_link(online).await?;
        let mut sight = self.sight.clone();
        let (client, complaint) = stream::open(connection, async move {
            let is_doomed = |sight: &PodState| match sight {
                PodState::Seen(pod) => pod.disruption().is_some(),
                _ => true,
            };
            drop(sight.wait_for(is_doomed).await);
        });
        let asked = client.call::<Vec<String>>(Interfaces::METHOD, Interfaces {});
        let interfaces = match timeout(PATIENCE, asked).await.context("the pod does not answer")? {
            Ok(interfaces) => interfaces,
            Err(error) => {
                drop(client);
                let complaint = complaint.await?;
                ensure!(complaint.is_empty(), "the pod could not be linked: {complaint}");
                // The guest has used nothing of the image yet, so that is not to blame.
                let error = error.into();
                let outage = self.outage(&error).await;
                return Err(
                    outage.unwrap_or_else(|| error.context("the pod's guest did not start"))
                );
            }
        };
        ensure!(
            online || interfaces.is_empty(),
            "the pod is to have no network and still has {}, so nothing was run in it",
            interfaces.join(", ")
        );
        Ok(client)
    }

    /// An `exec` that was refused has carried nothing, so it can be asked for again.
    async fn exec_link(&self, online: bool) -> Result<Connection> {
        let argv = [LINK_PROGRAM, "link", if online { "online" } else { "offline" }];
        let gives_up = Instant::now() + EXEC_PATIENCE;
        loop {
            match self.shared.api.exec(&self.name, LINK, &argv).await {
                Err(error)
                    if error.downcast_ref().is_some_and(is_passing)
                        && Instant::now() < gives_up => {}
                outcome => return outcome,
            }
            sleep(Duration::from_secs(2)).await;
            self.await_running().await?;
        }
    }

    /// The cluster's fault, if one is why the guest of a new pod failed a call.
    async fn outage(&self, error: &anyhow::Error) -> Option<anyhow::Error> {
        let ended = error.downcast_ref().is_some_and(|it: &Error| it.kind == ErrorKind::Closed);
        match self.exit_cause(ended).await {
            ExitCause::Infrastructure(cause) => Some(cause),
            _ => None,
        }
    }

    /// Asks the cluster what became of a pod whose stream has `ended` or gone silent.
    pub async fn exit_cause(&self, ended: bool) -> ExitCause {
        let judge = |sight: &PodState| match sight {
            PodState::Seen(pod) => pod.exit_cause(),
            _ => Some(ExitCause::Infrastructure(anyhow!(DELETED))),
        };
        let mut sight = self.sight.clone();
        let patience = if ended { STATUS_PATIENCE } else { Duration::ZERO };
        drop(timeout(patience, sight.wait_for(|sight| judge(sight).is_some())).await);
        if let Some(fate) = judge(&sight.borrow()) {
            return fate;
        }
        // The watch may be what has gone silent.
        match self.shared.api.get(&self.name).await {
            Ok(None) => ExitCause::Infrastructure(anyhow!(DELETED)),
            Ok(Some(pod)) if ended => pod.fate_at_last().unwrap_or_else(dropped),
            Ok(Some(pod)) => pod.exit_cause().unwrap_or(ExitCause::Broken),
            Err(error) if ended => ExitCause::Infrastructure(error),
            // The link's heartbeat still arrives, or the stream would have ended.
            Err(_) => ExitCause::Broken,
        }
    }

    /// Gives the pod's room back. One that cannot be deleted ends with its stream all the same.
    pub fn release(&self) {
        if !self.shared.watch.forget(&self.name) {
            return;
        }
        let (api, name) = (self.shared.api.clone(), self.name.clone());
        self.shared.background.spawn(async move {
            for pause in PAUSES {
                match api.delete(&name).await {
                    Err(error) if error.downcast_ref().is_none_or(is_passing) => sleep(pause).await,
                    _ => break,
                }
            }
        });
    }
}

#[async_trait::async_trait]
impl crate::engine::Container for Arc<Pod> {
    async fn exit_cause(&self, ended: bool) -> ExitCause {
        Pod::exit_cause(self, ended).await
    }

    fn release(&self) {
        Pod::release(self);
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.release();
    }
}

fn progress(sight: &mut watch::Receiver<PodState>) -> Progress {
    match &*sight.borrow_and_update() {
        PodState::Seen(pod) => pod.progress(),
        _ => Progress::Failed(DELETED.to_owned()),
    }
}

fn is_passing(refusal: &Refusal) -> bool {
    refusal.code >= 500 || [409, 429].contains(&refusal.code)
}
