//! An engine for tests, which runs in this process and works on tokio's paused clock.
//!
//! Each container is a temporary folder. No process is ever started: the fake interprets a few
//! commands itself, and a script may use only these.
//!
//! | line | effect |
//! | --- | --- |
//! | `echo TEXT` | prints `TEXT`, with any quotes left in |
//! | `echo TEXT > PATH` | writes a file |
//! | `sleep SECONDS` | waits on tokio's clock |
//! | `exit CODE` | ends the script |
//! | `freeze` | makes the container stop answering for good |

mod files;
mod guest;
mod script;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use drydock_bridge::rpc;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::files::Files;
use self::guest::Guest;
use crate::engine::{
    Build, Builder, Capabilities, Container, ContainerSpec, Diagnosis, Engine, ExitCause, Features,
    Image, Machine, SharedEngine,
};

/// How long a dropped container takes to be removed, in the background.
const REMOVAL_TIME: Duration = Duration::from_millis(100);

/// A fake engine. It has every image, and its clones share one state.
#[derive(Clone)]
pub struct FakeEngine {
    capabilities: Arc<Capabilities>,
    state: watch::Sender<FakeState>,
    removals: TaskTracker,
}

/// The faults that a test has asked for, and the engine's counters.
#[derive(Clone, Debug, Default)]
pub struct FakeState {
    /// How long each container takes to start.
    pub start_time: Duration,
    /// The starts that fail with an engine fault. The first start is 1.
    pub failing_starts: Vec<usize>,
    /// The engine does not answer. Setting this also ends the running containers.
    pub is_down: bool,
    /// How many starts were asked for, including those that failed.
    pub starts: usize,
    /// How many containers are started and not yet dropped.
    pub in_use: usize,
    /// The highest value that `in_use` has had.
    pub most_in_use: usize,
    /// How many containers are started and not yet removed.
    pub existing: usize,
}

impl FakeEngine {
    /// An engine whose containers share `machine`. With `None` it acts as a cluster.
    pub fn new(machine: Option<Machine>) -> Self {
        let features = Features {
            product: "Fake",
            compose: false,
            commit: false,
            switch_network: false,
            network: true,
            gpus: false,
            own_kernel: false,
        };
        let architecture = "amd64".to_owned();
        let capabilities =
            Arc::new(Capabilities { features, architecture, machine, unenforced_limits: vec![] });
        // A closed tracker still takes tasks. Closing it lets `wait` return whenever it is empty.
        let removals = TaskTracker::new();
        removals.close();
        Self { capabilities, state: watch::Sender::default(), removals }
    }

    /// A copy of the current state.
    pub fn state(&self) -> FakeState {
        self.state.borrow().clone()
    }

    /// Changes the state, for example to take the engine down.
    pub fn update(&self, change: impl FnOnce(&mut FakeState)) {
        self.state.send_modify(change);
    }

    fn ensure_up(&self) -> Result<()> {
        ensure!(!self.state.borrow().is_down, "the fake engine is down");
        Ok(())
    }

    /// Serves `guest` until `dropped` is cancelled or the engine goes down. Then removes its files.
    fn serve(&self, guest: Guest, dropped: CancellationToken) -> rpc::Client {
        let (to_guest, requests) = tokio::io::duplex(1 << 20);
        let (answers, from_guest) = tokio::io::duplex(1 << 20);
        let mut state = self.state.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                _ = rpc::serve(requests, answers, usize::MAX, &guest) => {}
                _ = state.wait_for(|state| state.is_down) => {}
                () = dropped.cancelled() => {}
            }
            guest.files.remove().await;
        });
        rpc::Client::new(from_guest, to_guest)
    }
}

#[async_trait]
impl Engine for FakeEngine {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn start(&self, spec: ContainerSpec) -> Result<(Box<dyn Container>, rpc::Client)> {
        self.update(|state| state.starts += 1);
        let FakeState { starts, start_time, failing_starts, .. } = self.state();
        sleep(start_time).await;
        self.ensure_up()?;
        ensure!(!failing_starts.contains(&starts), "start {starts} failed, as the test asked");
        let guest = Guest::new(Files::new(&spec.configure)?);
        self.update(|state| {
            state.existing += 1;
            state.in_use += 1;
            state.most_in_use = state.most_in_use.max(state.in_use);
        });
        let dropped = CancellationToken::new();
        let client = self.serve(guest, dropped.clone());
        Ok((Box::new(FakeContainer { engine: self.clone(), _stop: dropped.drop_guard() }), client))
    }

    fn for_trial(&self, _lifetime: Duration, _prewarm: Vec<ContainerSpec>) -> SharedEngine {
        Arc::new(self.clone())
    }

    async fn builder(&self) -> Result<&dyn Builder> {
        Ok(self)
    }

    async fn is_answering(&self) -> bool {
        self.ensure_up().is_ok()
    }

    fn sweep_in_background(&self) {}

    async fn wait_for_background(&self) {
        self.removals.wait().await;
    }

    async fn describe(&self) -> Vec<Diagnosis> {
        Vec::new()
    }

    async fn abandoned(&self) -> Result<Option<String>> {
        Ok(None)
    }
}

/// Every image is found, so none is ever built, pulled, pushed or imported.
#[async_trait]
impl Builder for FakeEngine {
    async fn image(&self, name: &str) -> Result<Option<Image>> {
        self.ensure_up()?;
        let architecture = self.capabilities.architecture.clone();
        Ok(Some(Image { id: name.to_owned(), architecture, ..Image::default() }))
    }

    async fn build(&self, _build: &Build<'_>) -> Result<()> {
        bail!("the fake engine cannot build")
    }

    async fn pull(&self, _name: &str, _architecture: &str) -> Result<()> {
        bail!("the fake engine cannot pull")
    }

    async fn tag(&self, _id: &str, _name: &str) -> Result<()> {
        bail!("the fake engine cannot name an image")
    }

    async fn push(&self, _id: &str, _name: &str) -> Result<()> {
        bail!("the fake engine cannot push")
    }

    async fn import(&self, _archive: &Path, _tag: &str, _changes: &[&str]) -> Result<()> {
        bail!("the fake engine cannot import")
    }

    async fn remove(&self, _tag: &str) -> Result<()> {
        bail!("the fake engine cannot remove an image")
    }

    fn program(&self) -> Result<&'static str> {
        bail!("the fake engine has no build program")
    }
}

struct FakeContainer {
    engine: FakeEngine,
    _stop: DropGuard,
}

#[async_trait]
impl Container for FakeContainer {
    async fn exit_cause(&self, ended: bool) -> ExitCause {
        // Only an outage ends a container that is in use, and only `freeze` silences one.
        if ended {
            return ExitCause::Infrastructure(anyhow::anyhow!("the fake engine went down"));
        }
        ExitCause::Broken
    }
}

impl Drop for FakeContainer {
    fn drop(&mut self) {
        let engine = self.engine.clone();
        engine.update(|state| state.in_use -= 1);
        self.engine.removals.spawn(async move {
            sleep(REMOVAL_TIME).await;
            engine.update(|state| state.existing -= 1);
        });
    }
}
