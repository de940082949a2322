//! Labels what drydock makes, and removes what a dead drydock left.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use bollard::query_parameters::{
    ListImagesOptions, ListNetworksOptions, ListVolumesOptions, RemoveContainerOptions,
    RemoveImageOptions, RemoveVolumeOptions,
};
use futures_util::StreamExt;

use super::{ApiError, Daemon, api, compose::PROJECT, deadline::persist, models::Listed};
use crate::engine::owner;

pub(super) const LABEL: &str = "drydock";
/// On a container or a network: the machine and process id of the drydock that made it.
const OWNER: &str = "drydock.owner";
/// A stopped container of another machine's drydock is abandoned once it is this old.
const FOREIGN_AGE_SECONDS: i64 = 24 * 3600;
/// The engine goes on creating a container after the request for it has been cut off.
const CREATION_TIME: Duration = Duration::from_secs(3);
/// A guest exits once its stream is closed, which saves the engine the work of killing it.
const EXIT_TIME: Duration = Duration::from_millis(200);

pub(super) fn labels() -> HashMap<String, String> {
    HashMap::from([(OWNER.to_owned(), owner::own())])
}

pub(super) fn no_owner() -> HashMap<String, String> {
    HashMap::from([(OWNER.to_owned(), String::new())])
}

fn is_abandoned(container: &Listed) -> bool {
    // With no owner, it is a user's own container of a kept image.
    let Some(owner) = container.label(OWNER).filter(|owner| !owner.is_empty()) else {
        return false;
    };
    owner::is_dead(owner).unwrap_or_else(|| {
        let age = jiff::Timestamp::now().as_second() - container.created.unwrap_or(i64::MAX);
        let stopped = container.state.as_ref().is_some_and(|state| state != "running");
        stopped && age > FOREIGN_AGE_SECONDS
    })
}

pub(super) fn labelled(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([("label".to_owned(), vec![label.to_owned()])]))
}

impl Daemon {
    /// Removes one of this drydock's containers, even if the engine is away for a while.
    pub(super) async fn remove(&self, container: &str) -> Result<()> {
        let mut exit = self.docker.wait_container(container, None);
        drop(tokio::time::timeout(EXIT_TIME, exit.next()).await);
        if !persist(|| self.remove_now(container)).await? {
            tokio::time::sleep(CREATION_TIME).await;
            persist(|| self.remove_now(container)).await?;
        }
        Ok(())
    }

    /// Removes a container, and says whether there was one.
    pub(super) async fn remove_now(&self, container: &str) -> Result<bool> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        let removed = async {
            match self.docker.remove_container(container, Some(options)).await {
                Err(ApiError::DockerResponseServerError { status_code: 404, .. }) => Ok(false),
                // It is being removed already.
                Err(ApiError::DockerResponseServerError { status_code: 409, .. }) => Ok(true),
                removed => removed.map(|()| true),
            }
        };
        api("removing a container", removed).await
    }

    /// The containers whose drydock is dead. A live job's are never among them.
    pub async fn count_abandoned(&self) -> Result<usize> {
        Ok(self.abandoned().await?.len())
    }

    async fn abandoned(&self) -> Result<Vec<Listed>> {
        Ok(self.containers(OWNER).await?.into_iter().filter(is_abandoned).collect())
    }

    /// The Compose projects whose drydock is dead, found by their networks, which go last.
    async fn abandoned_projects(&self) -> Result<Vec<String>> {
        let options = ListNetworksOptions { filters: labelled(OWNER) };
        let networks = api("listing networks", self.docker.list_networks(Some(options))).await?;
        let project = |mut labels: HashMap<String, String>| {
            owner::is_dead(labels.get(OWNER)?)?.then(|| labels.remove(PROJECT))?
        };
        Ok(networks.into_iter().filter_map(|network| project(network.labels?)).collect())
    }

    /// Removes abandoned containers, and says how many. One that resists does not save the rest.
    pub async fn sweep(&self) -> Result<usize> {
        let (abandoned, mut projects) =
            tokio::try_join!(self.abandoned(), self.abandoned_projects())?;
        let mut outcome = Ok(abandoned.len());
        for container in abandoned {
            match container.label(PROJECT) {
                Some(project) => projects.push(project.to_owned()),
                None => outcome = self.remove_now(&container.id).await.and(outcome),
            }
        }
        projects.sort();
        projects.dedup();
        for project in projects {
            outcome = self.remove_project_now(&project).await.and(outcome);
        }
        outcome
    }

    /// Removes the guests of other versions that no container uses, and says how many.
    pub async fn remove_old_guests(&self) -> Result<usize> {
        let options = ListVolumesOptions { filters: labelled(LABEL) };
        let volumes = api("listing volumes", self.docker.list_volumes(Some(options))).await?;
        let mut removed = 0;
        for volume in
            volumes.volumes.iter().flatten().filter(|volume| volume.name != self.guest.name)
        {
            let removal = self.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>);
            removed += usize::from(api("removing a volume", removal).await.is_ok());
        }
        Ok(removed)
    }

    /// Removes the tags that `is_ours` picks, unless a container uses them, and says how many.
    pub async fn remove_images(&self, is_ours: impl Fn(&str) -> bool) -> Result<usize> {
        let images =
            api("listing images", self.docker.list_images(None::<ListImagesOptions>)).await?;
        let mut removed = 0;
        for tag in images.iter().flat_map(|image| &image.repo_tags).filter(|tag| is_ours(tag)) {
            let removal = self.docker.remove_image(tag, None::<RemoveImageOptions>, None);
            removed += usize::from(api("removing an image", removal).await.is_ok());
        }
        Ok(removed)
    }
}
