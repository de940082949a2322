//! Starts a trial's containers while the trial still waits to be admitted.
//!
//! Only the guest runs in such a container until its trial takes it, so the wait changes no score.
//! If the container has been lost meanwhile, the trial starts another.

use std::time::Duration;

use anyhow::Result;
use bollard::models::ContainerCreateBody;
use drydock_core::OrLog;
use tokio::sync::{Mutex, oneshot};

use super::launch::{Launched, Launcher};
use crate::engine::ContainerSpec;
use crate::engine::timeout::within;

/// An idle guest answers at once, unless its container has been paused.
const CONFIGURE_TIMEOUT: Duration = Duration::from_secs(5);

/// The containers that were started early for one trial.
#[derive(Default)]
pub struct Prewarmed(Mutex<Vec<(Key, oneshot::Receiver<Result<Launched>>)>>);

/// Everything about a container that is fixed once it is launched.
#[derive(PartialEq)]
struct Key {
    request: ContainerCreateBody,
    online: bool,
}

/// A Compose project has no key. It is never started early, since its services would run.
fn key(launcher: &Launcher, spec: &ContainerSpec) -> Option<Key> {
    let online = spec.online;
    spec.compose.is_none().then(|| Key { request: launcher.create_request(spec), online })
}

impl Prewarmed {
    pub fn start(launcher: &Launcher, specs: Vec<ContainerSpec>) -> Self {
        let start = |spec: ContainerSpec| {
            let key = key(launcher, &spec)?;
            let clone = launcher.clone();
            Some((key, launcher.daemon.background.spawn(async move { clone.launch(&spec).await })))
        };
        Self(Mutex::new(specs.into_iter().filter_map(start).collect()))
    }

    /// Configures and returns a container that fits `spec`, if there is one and it still works.
    pub async fn take(&self, launcher: &Launcher, spec: &ContainerSpec) -> Option<Launched> {
        let wanted = key(launcher, spec)?;
        let (_, launched) = self.0.lock().await.extract_if(.., |(key, _)| *key == wanted).next()?;
        let configure = async {
            let (container, client) = launched.await??;
            within(CONFIGURE_TIMEOUT, launcher.configure(&client, spec)).await?;
            anyhow::Ok((container, client))
        };
        configure.await.or_log("using a container that was started early")
    }
}
