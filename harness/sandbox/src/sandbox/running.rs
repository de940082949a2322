//! The calls that can be made to a running sandbox, and the errors that they end in.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use drydock_bridge::{Environment, Error, ErrorKind, MakeDir, Operation, rpc};
use drydock_core::{Cause, Failure, Variables, awake};
use drydock_guest::{Clear, GuestMethod, Listen, NameHost};
use tokio::io::DuplexStream;
use tokio::sync::Mutex;
use tracing::Instrument;

use super::spec::{ROOT, SandboxSpec};
use super::storage::StorageBudget;
use super::tunnel;
use crate::engine::{Container, DEFAULT_STORAGE_MB, Engine, ExitCause, HealthCheck, Visit};

/// The deadline of a call that should be answered at once.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The deadline of a whole upload or download.
pub(super) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(900);
/// How long a call goes unanswered before the engine is asked about the container.
const MAX_SILENCE: Duration = Duration::from_secs(7);

/// A running container. Dropping it removes the container, in the background.
pub struct Sandbox {
    /// Its commands and files, with no deadlines.
    pub environment: Environment,
    /// The folder that its commands start in.
    pub workdir: String,
    /// The image's user.
    pub user: String,
    /// The variables that its commands get.
    pub env: Variables,
    /// The names of the services around it.
    pub services: Vec<String>,
    /// The connection to its guest.
    pub client: rpc::Client,
    /// The engine's handle on it.
    pub container: Box<dyn Container>,
    pub(super) has_start_command: bool,
    pub(super) health_check: Option<HealthCheck>,
    /// The folder that its entrypoint and its health check run in.
    pub(super) start_folder: String,
    can_switch_network: bool,
    online: bool,
    pub(super) reserved_cpus: f64,
    pub(super) storage: Mutex<StorageBudget>,
}

impl Sandbox {
    /// Starts a container, and returns once it can run commands. See [`Self::wait_until_ready`].
    pub async fn start(engine: &dyn Engine, mut spec: SandboxSpec<'_>) -> Result<Self> {
        spec.online &= engine.capabilities().features.network;
        spec.check_main_service()?;
        let workdir = spec.workdir();
        let user = spec.user();
        let has_start_command = spec.start_command().is_some();
        let health_check = spec.health_check();
        let start_folder = spec.start_folder();
        let services = spec.compose.iter().flat_map(|it| it.images.keys().cloned()).collect();
        let SandboxSpec { storage_mb, online, reserved_cpus, .. } = spec;
        let spec = spec.into_container_spec();
        let env = spec.configure.defaults.env.clone();
        let (container, client) = engine.start(spec).await?;
        Ok(Self {
            environment: Environment::new(client.clone()),
            workdir,
            user,
            env,
            services,
            client,
            container,
            has_start_command,
            health_check,
            start_folder,
            online,
            reserved_cpus,
            can_switch_network: engine.capabilities().features.switch_network,
            storage: Mutex::new(StorageBudget::new(storage_mb.unwrap_or(DEFAULT_STORAGE_MB))),
        })
    }

    /// Reaches into one of the services around it, to run commands and copy files there. `None` if
    /// that service cannot be reached.
    pub async fn visit(&self, service: &str) -> Result<Option<Self>, Failure> {
        let visit = self.container.visit(service).await.map_err(|it| Cause::Engine.because(it))?;
        Ok(visit.map(|Visit { container, client, defaults }| Self {
            env: defaults.env.clone(),
            environment: Environment::new(client.clone()),
            workdir: defaults.workdir.clone(),
            user: defaults.user.unwrap_or(ROOT.to_owned()),
            services: Vec::new(),
            client,
            container,
            has_start_command: false,
            health_check: None,
            start_folder: defaults.workdir,
            online: self.online,
            reserved_cpus: 0.0,
            can_switch_network: false,
            storage: Mutex::new(StorageBudget::new(DEFAULT_STORAGE_MB)),
        }))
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
            self.call_guest(NameHost {}).await?;
        }
        Ok(())
    }

    /// Calls one of the guest's own methods.
    pub async fn call_guest<C: GuestMethod>(&self, method: C) -> Result<C::Output, Failure> {
        self.must_succeed(CALL_TIMEOUT, self.client.call(C::METHOD, method)).await
    }

    /// Calls one of the guest's methods that take time for each file of the container.
    pub async fn call_guest_for_files<C: GuestMethod>(
        &self,
        method: C,
    ) -> Result<C::Output, Failure> {
        self.must_succeed(TRANSFER_TIMEOUT, self.client.call(C::METHOD, method)).await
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
        let upload = self.environment.upload(local, remote, Some(ROOT));
        self.must_succeed(TRANSFER_TIMEOUT, upload).await
    }

    /// Leaves an empty folder at `path`, open to every user, whatever was there.
    pub async fn reset_folder(&self, path: &str) -> Result<(), Failure> {
        self.call_guest_for_files(Clear { path: path.into() }).await?;
        self.call(MakeDir { path: path.into(), mode: Some(0o777), user: Some(ROOT.into()) }).await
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

    pub(super) async fn must_succeed<T>(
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
        let answer = tokio::select! {
            biased;
            answer = awake::timeout(limit, call) => answer,
            failure = self.engine_fault() => return Err(failure),
        };
        match answer {
            Some(Err(error)) if error.kind == ErrorKind::Closed => Err(self.loss_cause().await),
            Some(Err(error)) if error.kind == ErrorKind::Own => {
                Err(Cause::Unclassified.because(error))
            }
            Some(answer) => Ok(answer),
            None => Err(self.diagnose(false, "the container stopped answering").await),
        }
    }

    /// Completes if the engine is why a call goes unanswered, as when it has paused the container.
    async fn engine_fault(&self) -> Failure {
        loop {
            tokio::time::sleep(MAX_SILENCE).await;
            if let Err(failure) = self.check_engine().await {
                return failure;
            }
        }
    }

    /// Fails if the engine is to blame for the container's silence.
    pub(super) async fn check_engine(&self) -> Result<(), Failure> {
        match self.container.exit_cause(false).await {
            ExitCause::Infrastructure(error) => Err(Cause::Engine.because(error)),
            _ => Ok(()),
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
