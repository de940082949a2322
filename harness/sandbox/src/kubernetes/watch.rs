//! One watch for all of this connection's pods, however many there are.
//!
//! kube's own watcher is not used. It puts no deadline on listing pods or on opening a watch, so
//! an API server that hangs would stall it for good.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use drydock_core::OrLog;
use futures_util::TryStreamExt;
use kube::api::WatchEvent;
use tokio::sync::watch;

use super::api::Api;
use super::status::PodInfo;
use crate::engine::timeout::within;

/// The server sends a bookmark about once a minute. A quieter watch may have lost its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

pub enum PodState {
    NotCreated,
    Exists(Box<PodInfo>),
    Deleted,
}

/// The latest state of each pod that is being followed, by name. Clones share it.
#[derive(Clone, Default)]
pub struct PodWatch(Arc<Mutex<HashMap<String, watch::Sender<PodState>>>>);

impl PodWatch {
    /// Keeps the states of the pods that match `selector` up to date. It never completes.
    pub async fn run(self, api: Api, selector: String) {
        loop {
            self.list_and_watch(&api, &selector).await.or_log("watching pods");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub fn follow(&self, name: &str) -> watch::Receiver<PodState> {
        let (sender, receiver) = watch::channel(PodState::NotCreated);
        self.pods().insert(name.to_owned(), sender);
        receiver
    }

    /// Stops following a pod, and says whether it was still being followed.
    pub fn unfollow(&self, name: &str) -> bool {
        self.pods().remove(name).is_some()
    }

    /// Notes that a pod exists, so that its absence from a later list means that it was deleted.
    pub fn mark_created(&self, name: &str) {
        if let Some(state) = self.pods().get(name)
            && matches!(*state.borrow(), PodState::NotCreated)
        {
            state.send_replace(PodState::Exists(Box::default()));
        }
    }

    async fn list_and_watch(&self, api: &Api, selector: &str) -> Result<()> {
        // A pod that existed before the list, and is not in it, has been deleted.
        let mut states = HashMap::new();
        for (name, state) in self.pods().iter() {
            if matches!(*state.borrow(), PodState::Exists(_)) {
                states.insert(name.clone(), PodState::Deleted);
            }
        }
        let listed = api.list(selector).await?;
        for pod in listed.items {
            states.insert(pod.metadata.name.clone(), PodState::Exists(pod.into()));
        }
        states.into_iter().for_each(|(name, state)| self.update(&name, state));

        let mut events = pin!(api.watch(selector, &listed.metadata).await?);
        while let Some(event) = within(IDLE_TIMEOUT, events.try_next()).await? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    self.update(&pod.metadata.name.clone(), PodState::Exists(pod.into()));
                }
                WatchEvent::Deleted(pod) => self.update(&pod.metadata.name, PodState::Deleted),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(status) => bail!(status.message),
            }
        }
        Ok(())
    }

    fn update(&self, name: &str, state: PodState) {
        if let Some(sender) = self.pods().get(name) {
            sender.send_replace(state);
        }
    }

    fn pods(&self) -> MutexGuard<'_, HashMap<String, watch::Sender<PodState>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
