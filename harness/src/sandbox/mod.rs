//! A running container, reached through its guest.

mod setup;
mod tunnel;
mod watch;

use std::{path::Path, time::Duration};

use anyhow::Result;
use drydock_bridge::{
    Allowance, Environment, Error, ErrorKind, MakeDir, Operation, Remove, Skipped, Walk, rpc,
};
use drydock_guest::GuestMethod;
use tokio::sync::Mutex;

pub use self::setup::Setup;
use self::watch::Account;
use crate::engine::{Container, DEFAULT_STORAGE_MB, Engine, Fate};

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
    pub container: Container,
    online: bool,
    account: Mutex<Account>,
}

/// Why work in a sandbox cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    /// The engine, an image, this machine's disk or the provider failed.
    #[error("{0:#}")]
    Infrastructure(#[from] anyhow::Error),
    #[error("the container ran out of memory")]
    OutOfMemory,
    /// What ran inside made the container useless.
    #[error("{0}")]
    Wrecked(String),
}

impl From<std::io::Error> for Trouble {
    fn from(error: std::io::Error) -> Self {
        Self::Infrastructure(error.into())
    }
}

impl Sandbox {
    pub async fn start(engine: &Engine, setup: Setup<'_>) -> Result<Self> {
        let (workdir, user) = (setup.workdir(), setup.user());
        let services =
            setup.compose.iter().flat_map(|compose| compose.images.keys().cloned()).collect();
        let Setup { storage_mb, online, .. } = setup;
        let (container, client) = engine.start(setup.into_spec()).await?;
        Ok(Self {
            environment: Environment::new(client.clone()),
            workdir,
            user,
            services,
            client,
            container,
            online,
            account: Mutex::new(Account::new(storage_mb.unwrap_or(DEFAULT_STORAGE_MB))),
        })
    }

    /// Whether it has a network of its own.
    pub fn is_online(&self) -> bool {
        self.online
    }

    /// Where the engine cannot put it online, it stays offline and needs a proxy.
    pub async fn set_online(&mut self, online: bool) -> Result<()> {
        if self.online != online {
            self.online = self.container.switch_network(online).await?;
        }
        Ok(())
    }

    /// Saves the container's files as an image.
    pub async fn commit(&self, repository: &str, tag: &str) -> Result<()> {
        self.container.commit(repository, tag).await
    }

    /// Calls one of the guest's own methods.
    pub async fn control<C: GuestMethod>(&self, control: C) -> Result<C::Output, Trouble> {
        self.insist(PATIENCE, self.client.call(C::METHOD, control)).await
    }

    /// Carries out a quick operation that a sound container does not refuse.
    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Output, Trouble> {
        self.insist(PATIENCE, self.environment.call(operation)).await
    }

    /// Carries out an operation that takes up to `time`, and that may be refused.
    pub async fn attempt<O: Operation>(
        &self,
        operation: O,
        time: Duration,
    ) -> Result<Result<O::Output, Error>, Trouble> {
        self.within(time.saturating_add(PATIENCE), self.environment.call(operation)).await
    }

    /// Copies a file, or a folder's content, in as root.
    pub async fn upload(&self, local: &Path, remote: &str) -> Result<(), Trouble> {
        self.insist(TRANSFER_PATIENCE, self.environment.upload(local, remote, Some(ROOT))).await
    }

    /// Copies a file, or a folder's content, out as root, and says what was left out.
    pub async fn download(
        &self,
        remote: &str,
        local: &Path,
        allowance: &mut Allowance,
        wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Vec<Skipped>, Trouble> {
        let download = self.environment.download(remote, local, Some(ROOT), allowance, wanted);
        self.insist(TRANSFER_PATIENCE, download).await
    }

    /// Leaves an empty folder at `path`, open to every user, whatever was there.
    pub async fn empty(&self, path: &str) -> Result<(), Trouble> {
        let (path, user) = (path.to_owned(), Some(ROOT.to_owned()));
        let remove = Remove { path: path.clone(), recursive: true, user: user.clone() };
        if let Err(refusal) = self.attempt(remove, TRANSFER_PATIENCE).await? {
            // A volume's root cannot be removed, but by now it is empty.
            let rest =
                Walk { path: path.clone(), limit: Some(1), user: user.clone(), ..Walk::default() };
            if !self.call(rest).await?.entries.is_empty() {
                return Err(Trouble::Wrecked(refusal.message));
            }
        }
        self.call(MakeDir { path, mode: Some(0o777), user }).await
    }

    /// Waits for the container's stream to end.
    pub async fn closed(&self) {
        self.client.closed().await;
    }

    /// Waits for the container's stream to end, and says whose fault that is.
    pub async fn lost(&self) -> Trouble {
        match self.client.closed().await {
            cause if cause.kind == ErrorKind::Closed => {
                self.diagnose(true, "the container's PID 1 was killed").await
            }
            cause => Trouble::Wrecked(format!("the container broke the protocol: {cause}")),
        }
    }

    async fn insist<T>(
        &self,
        time: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Trouble> {
        self.within(time, call).await?.map_err(|refusal| Trouble::Wrecked(refusal.message))
    }

    async fn within<T>(
        &self,
        time: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<Result<T, Error>, Trouble> {
        match tokio::time::timeout(time, call).await {
            Ok(Err(error)) if error.kind == ErrorKind::Closed => Err(self.lost().await),
            Ok(Err(error)) if error.kind == ErrorKind::Own => {
                Err(Trouble::Infrastructure(error.into()))
            }
            Ok(answer) => Ok(answer),
            Err(_) => Err(self.diagnose(false, "the container stopped answering").await),
        }
    }

    async fn diagnose(&self, ended: bool, symptom: &str) -> Trouble {
        match self.container.fate(ended).await {
            Fate::Infrastructure(error) => Trouble::Infrastructure(error),
            Fate::OutOfMemory => Trouble::OutOfMemory,
            Fate::OutOfStorage(how) => {
                Trouble::Wrecked(format!("the container outgrew its storage: {how}"))
            }
            Fate::Wrecked => Trouble::Wrecked(symptom.to_owned()),
        }
    }
}
