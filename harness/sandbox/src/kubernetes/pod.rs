//! One pod's life: it is created, gets a node, starts, is connected to, and is deleted.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use drydock_bridge::{Environment, ErrorKind, ReadFile, rpc};
use drydock_core::OrLog;
use drydock_guest::{GuestMethod, Interfaces};
use kube::client::Connection;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::api::{Api, ApiError};
use super::manifest::{LINK, LINK_PROGRAM};
use super::queue::Ticket;
use super::status::{DELETED, Progress, stream_dropped};
use super::watch::{PodState, PodWatch};
use super::{quota, stream};
use crate::background::Background;
use crate::engine::timeout::API_TIMEOUT;
use crate::engine::{Container, ContainerSpec, ExitCause, guest};
use crate::retry::retry;

/// How long the scheduler gets to place a pod, or to say why it cannot.
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an `exec` is retried. A new node may run pods before the API server can reach it.
const EXEC_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a pod that has a node gets to start, which includes pulling its image.
const START_TIMEOUT: Duration = Duration::from_secs(1800);
/// How long a node may go on retrying a pull, after the first failure.
const PULL_TIMEOUT: Duration = Duration::from_secs(600);
/// How long to wait, once a pod's stream has ended, for a status that says why.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);
/// The pauses, in milliseconds, between the tries of a call that is safe to repeat.
const RETRY_PAUSES_MS: [u64; 4] = [200, 1000, 3000, 8000];
/// On cgroup v2, this file holds 1 if the kernel kills the container's processes only all together.
const OOM_GROUP: &str = "/sys/fs/cgroup/memory.oom.group";
const KILLS_AS_GROUP: &str = "this node ends a whole container when one process runs out of memory, \
    which can change scores; set the kubelet's singleProcessOOMKill";

/// A pod that is deleted, in the background, when this is dropped.
pub struct Pod {
    pub name: String,
    state: watch::Receiver<PodState>,
    api: Api,
    watch: PodWatch,
    background: Background,
    /// See [`OOM_GROUP`].
    is_killed_as_group: AtomicBool,
}

/// A pod did not start, and the image's author is to blame.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadImage(String);

impl Pod {
    /// Picks a name before the pod exists, so that a half-made pod is deleted too.
    pub fn reserve_name(api: Api, watch: PodWatch, background: Background) -> Arc<Self> {
        let name = format!("drydock-{}", uuid::Uuid::new_v4().simple());
        let is_killed_as_group = AtomicBool::new(false);
        Arc::new(Self {
            state: watch.follow(&name),
            name,
            api,
            watch,
            background,
            is_killed_as_group,
        })
    }

    /// Creates the pod, and returns once it has a node.
    pub async fn place(self: &Arc<Self>, manifest: &Value, ticket: &Ticket<'_>) -> Result<()> {
        tracing::debug!("creating the pod {}", self.name);
        let pauses = RETRY_PAUSES_MS.into_iter().map(Duration::from_millis);
        retry(pauses, is_worth_retrying, || self.create(manifest, ticket)).await?;
        self.watch.mark_created(&self.name);

        let mut state = self.state.clone();
        while let Progress::Unscheduled(obstacle) = progress(&mut state) {
            if obstacle.is_none() && timeout(SCHEDULER_TIMEOUT, state.changed()).await.is_ok() {
                continue;
            }
            let why = obstacle.as_deref().unwrap_or("there is no word from its scheduler");
            ticket.mark_unschedulable(why);
            state.changed().await?;
        }
        Ok(())
    }

    /// Creates the pod as soon as the namespace's quota allows.
    async fn create(self: &Arc<Self>, manifest: &Value, ticket: &Ticket<'_>) -> Result<()> {
        loop {
            ticket.yield_to_later_pods().await;
            // The request holds the pod, so the pod is not deleted before the answer has come.
            let pod = self.clone();
            let manifest = manifest.clone();
            let request = self.background.spawn(async move { pod.api.create(&manifest).await });
            let Err(error) = request.await? else { return Ok(()) };
            let beside = ticket.first_pod();
            match error.downcast_ref() {
                // An earlier try arrived after all.
                Some(ApiError { reason, .. }) if reason == "AlreadyExists" => return Ok(()),
                Some(ApiError { message, .. }) if quota::is_full(message, beside.as_ref()) => {
                    let why = message.split_once("forbidden: ").map_or(&**message, |it| it.1);
                    ticket.mark_over_quota(why);
                }
                Some(ApiError { message, .. }) if quota::is_full(message, None) => {
                    return Err(error.context("the quota is too small for a trial's pods together"));
                }
                _ => return Err(error),
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Waits until the pod runs, is as isolated as `spec` asks, and has its guest configured.
    pub async fn start(self: &Arc<Self>, spec: &ContainerSpec) -> Result<rpc::Client> {
        timeout(START_TIMEOUT, self.until_running()).await.context("the pod does not start")??;
        let client = self.connect(spec.online).await?;
        if let Err(error) = guest::configure(&client, &spec.configure).await {
            let fault = self.cluster_fault(&error).await;
            return Err(fault.unwrap_or_else(|| BadImage(format!("{error:#}")).into()));
        }
        let environment = Environment::new(client.clone());
        let read = ReadFile { path: OOM_GROUP.into(), ..ReadFile::default() };
        let answer = timeout(API_TIMEOUT, environment.call(read)).await;
        // On cgroup v1 there is no such file.
        let is_group =
            answer.context("the pod does not answer")?.is_ok_and(|it| it.data.starts_with(b"1"));
        self.is_killed_as_group.store(is_group, Ordering::Relaxed);
        tracing::debug!("started the pod {} from {}", self.name, spec.image);
        Ok(client)
    }

    async fn until_running(&self) -> Result<()> {
        let mut state = self.state.clone();
        let mut pull_deadline = None;
        loop {
            match progress(&mut state) {
                Progress::Running => return Ok(()),
                Progress::BadImage(cause) => return Err(BadImage(cause).into()),
                Progress::Failed(cause) => bail!(cause),
                Progress::PullFailing(cause) => {
                    let deadline = *pull_deadline.get_or_insert(Instant::now() + PULL_TIMEOUT);
                    timeout_at(deadline, state.changed()).await.map_err(|_| anyhow!(cause))??;
                }
                Progress::Unscheduled(_) | Progress::Starting => state.changed().await?,
            }
        }
    }

    /// Opens the pod's one stream, and checks that an offline pod has lost its network.
    async fn connect(self: &Arc<Self>, online: bool) -> Result<rpc::Client> {
        let connection = self.exec_link(online).await?;
        let mut state = self.state.clone();
        let (client, stderr) = stream::open(connection, async move {
            let is_lost = |state: &PodState| match state {
                PodState::Exists(pod) => pod.disruption().is_some(),
                _ => true,
            };
            // An error means that the pod was released, which ends the stream too.
            drop(state.wait_for(is_lost).await);
        });
        let request = client.call::<Vec<String>>(Interfaces::METHOD, Interfaces {});
        let answer = timeout(API_TIMEOUT, request).await.context("the pod does not answer")?;
        let interfaces = match answer.map_err(anyhow::Error::from) {
            Ok(interfaces) => interfaces,
            Err(error) => {
                drop(client);
                let stderr = stderr.await?;
                ensure!(stderr.is_empty(), "the pod could not be linked: {stderr}");
                // The guest has used nothing of the image yet, so the image is not to blame.
                let fault = self.cluster_fault(&error).await;
                return Err(fault.unwrap_or(error.context("the pod's guest did not start")));
            }
        };
        ensure!(
            online || interfaces.is_empty(),
            "the pod is to have no network and still has {}, so nothing was run in it",
            interfaces.join(", ")
        );
        Ok(client)
    }

    /// An `exec` that was refused has carried no data, so it is safe to retry.
    async fn exec_link(&self, online: bool) -> Result<Connection> {
        let argv = [LINK_PROGRAM, "link", if online { "online" } else { "offline" }];
        let deadline = Instant::now() + EXEC_TIMEOUT;
        let should_retry = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(ApiError::is_transient) && Instant::now() < deadline
        };
        let attempt = || async {
            self.until_running().await?;
            self.api.exec(&self.name, LINK, &argv).await
        };
        retry(iter::repeat(Duration::from_secs(2)), should_retry, attempt).await
    }

    /// What the cluster did wrong, if that is why a call to a new pod's guest failed with `error`.
    async fn cluster_fault(self: &Arc<Self>, error: &anyhow::Error) -> Option<anyhow::Error> {
        let kind = error.downcast_ref::<drydock_bridge::Error>().map(|error| error.kind);
        match self.exit_cause(kind == Some(ErrorKind::Closed)).await {
            ExitCause::Infrastructure(cause) => Some(cause),
            _ => None,
        }
    }

    /// Deletes the pod in the background. If that fails, the pod still ends when its stream closes.
    fn delete(&self) {
        if !self.watch.unfollow(&self.name) {
            return;
        }
        let api = self.api.clone();
        let name = self.name.clone();
        self.background.spawn(async move {
            let pauses = RETRY_PAUSES_MS.into_iter().take(3).map(Duration::from_millis);
            retry(pauses, is_worth_retrying, || api.delete(&name)).await.or_log("deleting a pod")
        });
    }

    /// Why the cluster says that the pod has stopped serving.
    async fn reported_exit_cause(&self, ended: bool) -> ExitCause {
        let cause_in = |state: &PodState| match state {
            PodState::Exists(pod) => pod.exit_cause(),
            _ => Some(ExitCause::Infrastructure(anyhow!(DELETED))),
        };
        let mut state = self.state.clone();
        let limit = if ended { STATUS_TIMEOUT } else { Duration::ZERO };
        // However this wait ends, the latest state is read next.
        drop(timeout(limit, state.wait_for(|state| cause_in(state).is_some())).await);
        if let Some(cause) = cause_in(&state.borrow()) {
            return cause;
        }
        // The watch may be what has gone silent, so the API server is asked directly.
        match self.api.get(&self.name).await {
            Ok(None) => ExitCause::Infrastructure(anyhow!(DELETED)),
            Ok(Some(pod)) if ended => pod.final_exit_cause().unwrap_or_else(stream_dropped),
            Ok(Some(pod)) => pod.exit_cause().unwrap_or(ExitCause::Broken),
            Err(error) if ended => ExitCause::Infrastructure(error),
            // The link's heartbeat still arrives, or the stream would have ended.
            Err(error) => {
                tracing::warn!("the state of a silent pod is not known: {error:#}");
                ExitCause::Broken
            }
        }
    }
}

#[async_trait::async_trait]
impl Container for Arc<Pod> {
    async fn exit_cause(&self, ended: bool) -> ExitCause {
        match (self.reported_exit_cause(ended).await, self.check_memory_kills()) {
            // On another node only one command would have ended, and the agent could have gone on.
            (ExitCause::OutOfMemory, Err(error)) => ExitCause::Infrastructure(error),
            (cause, _) => cause,
        }
    }

    fn check_memory_kills(&self) -> Result<()> {
        ensure!(!self.is_killed_as_group.load(Ordering::Relaxed), KILLS_AS_GROUP);
        Ok(())
    }

    fn release(&self) {
        self.delete();
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.delete();
    }
}

fn progress(state: &mut watch::Receiver<PodState>) -> Progress {
    match &*state.borrow_and_update() {
        PodState::Exists(pod) => pod.progress(),
        _ => Progress::Failed(DELETED.to_owned()),
    }
}

/// Whether the API server did not answer, or answered with an error that may pass.
fn is_worth_retrying(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_none_or(ApiError::is_transient)
}
