//! The calls that can be made to a running sandbox, and the errors that they end in.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use drydock_bridge::{
    Allowance, Environment, Error, ErrorKind, MakeDir, Operation, Remove, Rewriter, Skipped, Walk,
    rpc,
};
use drydock_core::{Cause, Failure, awake};
use drydock_guest::{GuestMethod, Listen};
use tokio::io::DuplexStream;
use tokio::sync::Mutex;
use tracing::Instrument;

use super::spec::{ROOT, SandboxSpec};
use super::storage::StorageBudget;
use super::tunnel;
use crate::engine::{Container, DEFAULT_STORAGE_MB, Engine, ExitCause};

/// The deadline of a call that should be answered at once.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The deadline of a whole upload or download.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(900);

/// A running container. Dropping it removes the container, in the background.
pub struct Sandbox {
    /// Its commands and files, with no deadlines.
    pub environment: Environment,
    /// The folder that its commands start in.
    pub workdir: String,
    /// The image's user.
    pub user: String,
    /// The names of the services around it.
    pub services: Vec<String>,
    /// The connection to its guest.
    pub client: rpc::Client,
    /// The engine's handle on it.
    pub container: Box<dyn Container>,
    can_switch_network: bool,
    online: bool,
    pub(super) reserved_cpus: f64,
    pub(super) storage: Mutex<StorageBudget>,
}

impl Sandbox {
    /// Starts a container, and returns once it is ready for commands.
    pub async fn start(engine: &dyn Engine, spec: SandboxSpec<'_>) -> Result<Self> {
        let workdir = spec.workdir();
        let user = spec.user();
        let services = spec.compose.iter().flat_map(|it| it.images.keys().cloned()).collect();
        let SandboxSpec { storage_mb, online, reserved_cpus, .. } = spec;
        let (container, client) = engine.start(spec.into_container_spec()).await?;
        Ok(Self {
            environment: Environment::new(client.clone()),
            workdir,
            user,
            services,
            client,
            container,
            online,
            reserved_cpus,
            can_switch_network: engine.capabilities().features.switch_network,
            storage: Mutex::new(StorageBudget::new(storage_mb.unwrap_or(DEFAULT_STORAGE_MB))),
        })
    }

    /// Whether it has a network of its own.
    pub fn is_online(&self) -> bool {
        self.online
    }

    /// Connects it to the network or disconnects it. If the engine cannot connect a running
    /// container, it stays offline and needs a proxy.
    pub async fn set_online(&mut self, online: bool) -> Result<()> {
        if self.online != online && (self.can_switch_network || !online) {
            self.container.switch_network(online).await?;
            self.online = online;
        }
        Ok(())
    }

    /// Calls one of the guest's own methods.
    pub async fn call_guest<C: GuestMethod>(&self, method: C) -> Result<C::Output, Failure> {
        self.must_succeed(CALL_TIMEOUT, self.client.call(C::METHOD, method)).await
    }

    /// Carries out a quick operation that a healthy container never refuses.
    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Output, Failure> {
        self.must_succeed(CALL_TIMEOUT, self.environment.call(operation)).await
    }

    /// Carries out an operation that takes up to `limit`, and that may be refused.
    pub async fn try_call<O: Operation>(
        &self,
        operation: O,
        limit: Duration,
    ) -> Result<Result<O::Output, Error>, Failure> {
        self.with_deadline(limit.saturating_add(CALL_TIMEOUT), self.environment.call(operation))
            .await
    }

    /// Copies a file, or a folder's content, in as root.
    pub async fn upload(&self, local: &Path, remote: &str) -> Result<(), Failure> {
        self.upload_through(local, remote, &|_| None).await
    }

    /// Like [`Self::upload`], but each file's content goes through `rewriter`.
    pub async fn upload_through(
        &self,
        local: &Path,
        remote: &str,
        rewriter: Rewriter<'_>,
    ) -> Result<(), Failure> {
        let upload = self.environment.upload_through(local, remote, Some(ROOT), rewriter);
        self.must_succeed(TRANSFER_TIMEOUT, upload).await
    }

    /// Copies a file, or a folder's content, out as root, and says what was left out.
    pub async fn download(
        &self,
        remote: &str,
        local: &Path,
        allowance: &mut Allowance,
        wanted: &(dyn Fn(&str) -> bool + Sync),
        rewriter: Rewriter<'_>,
    ) -> Result<Vec<Skipped>, Failure> {
        let download = self.environment.download_through(
            remote,
            local,
            Some(ROOT),
            allowance,
            wanted,
            rewriter,
        );
        self.must_succeed(TRANSFER_TIMEOUT, download).await
    }

    /// Leaves an empty folder at `path`, open to every user, whatever was there.
    pub async fn reset_folder(&self, path: &str) -> Result<(), Failure> {
        let root = || Some(ROOT.to_owned());
        let remove = Remove { path: path.into(), recursive: true, user: root() };
        if let Err(refusal) = self.try_call(remove, TRANSFER_TIMEOUT).await? {
            // A volume's root cannot be removed, but by now it is empty.
            let rest = Walk { path: path.into(), limit: Some(1), user: root(), ..Walk::default() };
            if !self.call(rest).await?.entries.is_empty() {
                return Err(Cause::ContainerBroken.because(refusal.message));
            }
        }
        self.call(MakeDir { path: path.into(), mode: Some(0o777), user: root() }).await
    }

    /// Listens on the container's loopback until [`drydock_guest::StopCommands`], and hands each
    /// connection to `serve`. Returns the port, which is `port` unless that is 0.
    pub async fn listen<F: Future<Output = ()> + Send + 'static>(
        &self,
        port: u16,
        serve: impl Fn(DuplexStream) -> F + Send + 'static,
    ) -> Result<u16, Failure> {
        let port = self.call_guest(Listen { port }).await?;
        tokio::spawn(tunnel::accept_all(self.client.clone(), port, serve).in_current_span());
        Ok(port)
    }

    /// Waits for the container's stream to end.
    pub async fn closed(&self) {
        self.client.closed().await;
    }

    /// Waits for the container's stream to end, and says whose fault that is.
    pub async fn loss_cause(&self) -> Failure {
        match self.client.closed().await {
            cause if cause.kind == ErrorKind::Closed => {
                self.diagnose(true, "the container's PID 1 was killed").await
            }
            cause => {
                Cause::ContainerBroken.because(format!("the container broke the protocol: {cause}"))
            }
        }
    }

    async fn must_succeed<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Failure> {
        self.with_deadline(limit, call)
            .await?
            .map_err(|refusal| Cause::ContainerBroken.because(refusal.message))
    }

    /// The outer error means that the sandbox is lost. The inner one is the guest's refusal.
    pub(super) async fn with_deadline<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<Result<T, Error>, Failure> {
        match awake::timeout(limit, call).await {
            Some(Err(error)) if error.kind == ErrorKind::Closed => Err(self.loss_cause().await),
            Some(Err(error)) if error.kind == ErrorKind::Own => {
                Err(Cause::Unclassified.because(error))
            }
            Some(answer) => Ok(answer),
            None => Err(self.diagnose(false, "the container stopped answering").await),
        }
    }

    async fn diagnose(&self, ended: bool, symptom: &str) -> Failure {
        match self.container.exit_cause(ended).await {
            ExitCause::Infrastructure(error) => Cause::Engine.because(error),
            ExitCause::OutOfMemory => Cause::OutOfMemory.because("the container ran out of memory"),
            ExitCause::OutOfStorage(how) => {
                Cause::OutOfStorage.because(format!("the container outgrew its storage: {how}"))
            }
            ExitCause::Broken => Cause::ContainerBroken.because(symptom),
        }
    }
}
