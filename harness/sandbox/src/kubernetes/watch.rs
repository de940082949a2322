//! One watch for all of this drydock's pods, however many there are.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use futures_util::TryStreamExt;
use kube::api::WatchEvent;
use tokio::sync::watch;

use super::{api::Api, view::PodView};

/// The label that tells one drydock's pods from another's.
pub(super) const RUN: &str = "drydock/run";
/// The server sends a bookmark about once a minute. A quieter watch may have lost its connection.
const SILENCE: Duration = Duration::from_secs(90);

pub(super) enum PodState {
    NotYet,
    Seen(Box<PodView>),
    Gone,
}

#[derive(Clone, Default)]
pub(super) struct Watch(Arc<Mutex<HashMap<String, watch::Sender<PodState>>>>);

impl Watch {
    pub(super) fn start(api: Api, run: &str) -> Self {
        let (watch, labels) = (Self::default(), format!("{RUN}={run}"));
        let own = watch.clone();
        tokio::spawn(async move {
            loop {
                drop(own.list_and_watch(&api, &labels).await);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        watch
    }

    pub(super) fn follow(&self, name: &str) -> watch::Receiver<PodState> {
        let (sender, receiver) = watch::channel(PodState::NotYet);
        self.pods().insert(name.to_owned(), sender);
        receiver
    }

    /// Says whether the pod was still being followed.
    pub(super) fn forget(&self, name: &str) -> bool {
        self.pods().remove(name).is_some()
    }

    /// Notes that a pod exists, so that its absence from a later list means that it is gone.
    pub(super) fn created(&self, name: &str) {
        if let Some(sender) =
            self.pods().get(name).filter(|it| matches!(*it.borrow(), PodState::NotYet))
        {
            sender.send_replace(PodState::Seen(Box::default()));
        }
    }

    async fn list_and_watch(&self, api: &Api, labels: &str) -> Result<()> {
        let exists = |(name, sender): (&String, &watch::Sender<PodState>)| {
            matches!(*sender.borrow(), PodState::Seen(_)).then(|| (name.clone(), PodState::Gone))
        };
        let mut sights: HashMap<_, _> = self.pods().iter().filter_map(exists).collect();
        let listed = api.list(labels).await?;
        for pod in listed.items {
            sights.insert(pod.metadata.name.clone(), PodState::Seen(pod.into()));
        }
        sights.into_iter().for_each(|(name, sight)| self.tell(&name, sight));

        let mut events = pin!(api.watch(labels, &listed.metadata.resource_version).await?);
        while let Some(event) = tokio::time::timeout(SILENCE, events.try_next()).await?? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    self.tell(&pod.metadata.name.clone(), PodState::Seen(pod.into()));
                }
                WatchEvent::Deleted(pod) => self.tell(&pod.metadata.name, PodState::Gone),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(_) => break,
            }
        }
        Ok(())
    }

    fn tell(&self, name: &str, sight: PodState) {
        if let Some(sender) = self.pods().get(name) {
            sender.send_replace(sight);
        }
    }

    fn pods(&self) -> MutexGuard<'_, HashMap<String, watch::Sender<PodState>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
