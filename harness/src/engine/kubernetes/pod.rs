//! One pod's life: created when there is room, awaited, linked, examined if it fails, deleted.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_bridge::{Error, ErrorKind, rpc};
use drydock_guest::{Control, Interfaces};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Cluster, Shared,
    api::Refusal,
    room::{Seat, Stage},
    spec::{LINK, LINK_PROGRAM, Template},
    stream,
    view::{DELETED, PodView, Progress, dropped},
    watch::Sight,
};
use crate::engine::{ContainerSpec, Fate, PATIENCE, Unavailable, guest};

/// How long a trial that is under way waits for room. Before it starts, it waits without end.
const ROOM_PATIENCE: Duration = Duration::from_secs(900);
/// From getting a node to running, which includes the pull.
const START_PATIENCE: Duration = Duration::from_secs(1800);
const PULL_PATIENCE: Duration = Duration::from_secs(60);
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
    sight: watch::Receiver<Sight>,
    /// The pod's own, and so counted as placed for as long as it lives.
    seat: std::sync::OnceLock<Seat>,
    released: Once,
}

/// A failure that the image's author answers for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unfit(String);

impl Cluster {
    /// Starts a pod, and returns once it is as isolated as asked and its guest is configured.
    pub async fn start(&self, spec: ContainerSpec) -> Result<(Arc<Pod>, rpc::Client)> {
        let started = self.try_start(&spec).await;
        started.map_err(|error| if error.is::<Unfit>() { error } else { Unavailable(error).into() })
    }

    async fn try_start(&self, spec: &ContainerSpec) -> Result<(Arc<Pod>, rpc::Client)> {
        let shared = &self.shared;
        let mut seat = shared.room.seat(self.party.as_ref());
        let template = Template {
            placement: &shared.placement,
            architecture: self.architecture(),
            run: &shared.run,
            link_image: &shared.registry.guest().await?.id,
            lifetime: self.lifetime,
        };
        let name = format!("drydock-{}", uuid::Uuid::new_v4().simple());
        let manifest = Arc::new(template.pod(&name, spec));
        let pod = Arc::new(Pod {
            shared: shared.clone(),
            sight: shared.watch.follow(&name),
            name,
            seat: Default::default(),
            released: Once::new(),
        });

        let place = async {
            pod.create(manifest, &seat, self.party.is_some()).await?;
            seat.reach(Stage::Created);
            pod.await_node(&seat).await
        };
        match self.party {
            Some(_) => place.await?,
            None => timeout(ROOM_PATIENCE, place)
                .await
                .context("the cluster has no room for a pod")??,
        }
        seat.reach(Stage::Scheduled);
        pod.seat.get_or_init(|| seat);
        timeout(START_PATIENCE, pod.await_running()).await.context("the pod does not start")??;
        let client = pod.link(spec.online).await?;
        let is_closed = |error: &Error| error.kind == ErrorKind::Closed;
        match guest::configure(&client, &spec.configure).await {
            Ok(()) => Ok((pod, client)),
            Err(error) => match pod.fate(error.downcast_ref().is_some_and(is_closed)).await {
                Fate::Infrastructure(cause) => Err(cause),
                _ => Err(Unfit(format!("{error:#}")).into()),
            },
        }
    }
}

impl Pod {
    async fn create(
        self: &Arc<Self>,
        manifest: Arc<Value>,
        seat: &Seat,
        is_new: bool,
    ) -> Result<()> {
        let mut pauses = PAUSES.into_iter();
        loop {
            if is_new {
                self.shared.room.give_way().await;
            }
            // As a chore it keeps the pod from being deleted between the request and its answer.
            let (pod, manifest) = (self.clone(), manifest.clone());
            let create = async move { pod.shared.api.create(&manifest).await };
            let Err(error) = self.shared.chores.spawn(create).await? else { break };
            let pause = match error.downcast_ref::<Refusal>() {
                // An earlier try arrived after all.
                Some(no) if no.reason == "AlreadyExists" => break,
                Some(no) if is_quota(&no.message) => {
                    seat.meet(no.message.split_once("forbidden: ").map_or(&no.message, |it| it.1));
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

    async fn await_node(&self, seat: &Seat) -> Result<()> {
        let mut sight = self.sight.clone();
        while let Progress::Unscheduled(obstacle) = progress(&mut sight) {
            obstacle.inspect(|obstacle| seat.meet(obstacle));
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
        let argv = [LINK_PROGRAM, "link", if online { "online" } else { "offline" }];
        let connection = self.shared.api.exec(&self.name, LINK, &argv).await?;
        let mut sight = self.sight.clone();
        let (client, complaint) = stream::open(connection, async move {
            let is_doomed = |sight: &Sight| match sight {
                Sight::Seen(pod) => pod.disruption().is_some(),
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
                let cause = if complaint.is_empty() { error.message } else { complaint };
                bail!("the pod could not be linked: {cause}");
            }
        };
        ensure!(
            online || interfaces.is_empty(),
            "the pod is to have no network and still has {}, so nothing was run in it",
            interfaces.join(", ")
        );
        Ok(client)
    }

    /// Asks the cluster what became of a pod whose stream has `ended` or gone silent.
    pub async fn fate(&self, ended: bool) -> Fate {
        let judge = |sight: &Sight| match sight {
            Sight::Seen(pod) => pod.fate(),
            _ => Some(Fate::Infrastructure(anyhow!(DELETED))),
        };
        let mut sight = self.sight.clone();
        let patience = if ended { STATUS_PATIENCE } else { Duration::ZERO };
        drop(timeout(patience, sight.wait_for(|sight| judge(sight).is_some())).await);
        if let Some(fate) = judge(&sight.borrow()) {
            return fate;
        }
        // The watch may be what has gone silent.
        match self.shared.api.get(&self.name).await {
            Ok(pod) => judge(&pod.map_or(Sight::Gone, |pod: PodView| Sight::Seen(pod.into())))
                .unwrap_or_else(|| if ended { dropped() } else { Fate::Wrecked }),
            Err(error) => Fate::Infrastructure(error),
        }
    }

    /// Gives the pod's room back. One that cannot be deleted ends with its stream all the same.
    pub fn release(&self) {
        self.released.call_once(|| {
            let (api, name) = (self.shared.api.clone(), self.name.clone());
            self.shared.watch.forget(&name);
            self.shared.chores.spawn(async move {
                for pause in PAUSES {
                    match api.delete(&name).await {
                        Err(error) if error.downcast_ref().is_none_or(is_passing) => {
                            sleep(pause).await
                        }
                        _ => break,
                    }
                }
            });
        });
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.release();
    }
}

fn progress(sight: &mut watch::Receiver<Sight>) -> Progress {
    match &*sight.borrow_and_update() {
        Sight::Seen(pod) => pod.progress(),
        _ => Progress::Failed(DELETED.to_owned()),
    }
}

fn is_quota(message: &str) -> bool {
    message.contains("exceeded quota") || message.contains("status unknown for quota")
}

fn is_passing(refusal: &Refusal) -> bool {
    refusal.code >= 500 || [409, 429].contains(&refusal.code)
}
