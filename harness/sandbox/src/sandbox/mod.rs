//! A running container, reached through its guest.

mod disk;
mod script;
mod spec;
mod tunnel;

use std::{path::Path, time::Duration};

use anyhow::Result;
use drydock_bridge::{
    Allowance, Environment, Error, ErrorKind, MakeDir, Operation, Remove, Skipped, Walk, rpc,
};
use drydock_guest::GuestMethod;
use tokio::sync::Mutex;

use self::disk::Account;
pub use self::{script::Script, spec::SandboxSpec};
use crate::engine::{Container, DEFAULT_STORAGE_MB, Engine, ExitCause};

pub const ROOT: &str = "root";
/// The deadline of a call that should be answered at once.
const PATIENCE: Duration = Duration::from_secs(60);
/// The deadline of a whole upload or download.
const TRANSFER_PATIENCE: Duration = Duration::from_secs(900);

pub struct Sandbox {
    pub environment: Environment,
    pub workdir: String,
    /// The image's user.
    pub user: String,
    /// The names of the services around it.
    pub services: Vec<String>,
    pub client: rpc::Client,
    pub container: Box<dyn Container>,
    can_switch_network: bool,
    online: bool,
    account: Mutex<Account>,
}

/// Why work in a sandbox cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// The engine, an image, this machine's disk or the provider failed.
    #[error("{0:#}")]
    Infrastructure(#[from] anyhow::Error),
    #[error("the container ran out of memory")]
    OutOfMemory,
    /// What ran inside made the container useless.
    #[error("{0}")]
    Broken(String),
}

impl From<std::io::Error> for SandboxError {
    fn from(error: std::io::Error) -> Self {
        Self::Infrastructure(error.into())
    }
}

impl Sandbox {
    pub async fn start(engine: &dyn Engine, setup: SandboxSpec<'_>) -> Result<Self> {
        let (workdir, user) = (setup.workdir(), setup.user());
        let services =
            setup.compose.iter().flat_map(|compose| compose.images.keys().cloned()).collect();
        let SandboxSpec { storage_mb, online, .. } = setup;
        let (container, client) = engine.start(setup.into_spec()).await?;
        Ok(Self {
            environment: Environment::new(client.clone()),
            workdir,
            user,
            services,
            client,
            container,
            online,
            can_switch_network: engine.capabilities().features.switch_network,
            account: Mutex::new(Account::new(storage_mb.unwrap_or(DEFAULT_STORAGE_MB))),
        })
    }

    /// Whether it has a network of its own.
    pub fn is_online(&self) -> bool {
        self.online
    }

    /// Where the engine cannot put it online, it stays offline and needs a proxy.
    pub async fn set_online(&mut self, online: bool) -> Result<()> {
        if self.online != online && (self.can_switch_network || !online) {
            self.container.switch_network(online).await?;
            self.online = online;
        }
        Ok(())
    }

    /// Saves the container's files as an image.
    pub async fn commit(&self, repository: &str, tag: &str) -> Result<()> {
        self.container.commit(repository, tag).await
    }

    /// Calls one of the guest's own methods.
    pub async fn call_guest<C: GuestMethod>(&self, control: C) -> Result<C::Output, SandboxError> {
        self.insist(PATIENCE, self.client.call(C::METHOD, control)).await
    }

    /// Carries out a quick operation that a sound container does not refuse.
    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Output, SandboxError> {
        self.insist(PATIENCE, self.environment.call(operation)).await
    }

    /// Carries out an operation that takes up to `time`, and that may be refused.
    pub async fn try_call<O: Operation>(
        &self,
        operation: O,
        time: Duration,
    ) -> Result<Result<O::Output, Error>, SandboxError> {
        self.within(time.saturating_add(PATIENCE), self.environment.call(operation)).await
    }

    /// Copies a file, or a folder's content, in as root.
    pub async fn upload(&self, local: &Path, remote: &str) -> Result<(), SandboxError> {
        self.insist(TRANSFER_PATIENCE, self.environment.upload(local, remote, Some(ROOT))).await
    }

    /// Copies a file, or a folder's content, out as root, and says what was left out.
    pub async fn download(
        &self,
        remote: &str,
        local: &Path,
        allowance: &mut Allowance,
        wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Vec<Skipped>, SandboxError> {
        let download = self.environment.download(remote, local, Some(ROOT), allowance, wanted);
        self.insist(TRANSFER_PATIENCE, download).await
    }

    /// Saves a folder of logs, up to 100 MiB and 2,000 entries.
    pub async fn download_logs(&self, remote: &str, local: &Path) -> Result<(), SandboxError> {
        let mut allowance = Allowance { bytes: 100 << 20, entries: 2_000 };
        self.download(remote, local, &mut allowance, &|_| true).await.map(drop)
    }

    /// Leaves an empty folder at `path`, open to every user, whatever was there.
    pub async fn reset_folder(&self, path: &str) -> Result<(), SandboxError> {
        let (path, user) = (path.to_owned(), Some(ROOT.to_owned()));
        let remove = Remove { path: path.clone(), recursive: true, user: user.clone() };
        if let Err(refusal) = self.try_call(remove, TRANSFER_PATIENCE).await? {
            // A volume's root cannot be removed, but by now it is empty.
            let rest =
                Walk { path: path.clone(), limit: Some(1), user: user.clone(), ..Walk::default() };
            if !self.call(rest).await?.entries.is_empty() {
                return Err(SandboxError::Broken(refusal.message));
            }
        }
        self.call(MakeDir { path, mode: Some(0o777), user }).await
    }

    /// Waits for the container's stream to end.
    pub async fn closed(&self) {
        self.client.closed().await;
    }

    /// Waits for the container's stream to end, and says whose fault that is.
    pub async fn loss_cause(&self) -> SandboxError {
        match self.client.closed().await {
            cause if cause.kind == ErrorKind::Closed => {
                self.diagnose(true, "the container's PID 1 was killed").await
            }
            cause => SandboxError::Broken(format!("the container broke the protocol: {cause}")),
        }
    }

    async fn insist<T>(
        &self,
        time: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, SandboxError> {
        self.within(time, call).await?.map_err(|refusal| SandboxError::Broken(refusal.message))
    }

    async fn within<T>(
        &self,
        time: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<Result<T, Error>, SandboxError> {
        match tokio::time::timeout(time, call).await {
            Ok(Err(error)) if error.kind == ErrorKind::Closed => Err(self.loss_cause().await),
            Ok(Err(error)) if error.kind == ErrorKind::Own => {
                Err(SandboxError::Infrastructure(error.into()))
            }
            Ok(answer) => Ok(answer),
            Err(_) => Err(self.diagnose(false, "the container stopped answering").await),
        }
    }

    async fn diagnose(&self, ended: bool, symptom: &str) -> SandboxError {
        match self.container.exit_cause(ended).await {
            ExitCause::Infrastructure(error) => SandboxError::Infrastructure(error),
            ExitCause::OutOfMemory => SandboxError::OutOfMemory,
            ExitCause::OutOfStorage(how) => {
                SandboxError::Broken(format!("the container outgrew its storage: {how}"))
            }
            ExitCause::Broken => SandboxError::Broken(symptom.to_owned()),
        }
    }
}
