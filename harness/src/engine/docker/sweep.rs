//! Labels what drydock makes, and removes what a dead drydock left.

use std::collections::HashMap;

use anyhow::Result;
use bollard::{
    models::ContainerSummary,
    query_parameters::{
        ListContainersOptions, ListImagesOptions, ListVolumesOptions, RemoveContainerOptions,
        RemoveImageOptions, RemoveVolumeOptions,
    },
};

use super::{ApiError, Daemon, api};
use crate::engine::owner;

pub(super) const LABEL: &str = "drydock";
/// On a container: the machine and process id of the drydock that made it.
const OWNER: &str = "drydock.owner";
/// A stopped container of another machine's drydock is abandoned once it is this old.
const FOREIGN_AGE_SECONDS: i64 = 24 * 3600;

pub(super) fn labels() -> HashMap<String, String> {
    HashMap::from([(OWNER.to_owned(), owner::own())])
}

pub(super) fn no_owner() -> HashMap<String, String> {
    HashMap::from([(OWNER.to_owned(), String::new())])
}

fn is_abandoned(container: &ContainerSummary) -> bool {
    let label = container.labels.as_ref().and_then(|labels| labels.get(OWNER));
    label.and_then(|label| owner::is_dead(label)).unwrap_or_else(|| {
        let age = jiff::Timestamp::now().as_second() - container.created.unwrap_or(i64::MAX);
        let stopped = container.state.is_some_and(|state| state.as_ref() != "running");
        stopped && age > FOREIGN_AGE_SECONDS
    })
}

pub(super) fn labelled(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([("label".to_owned(), vec![label.to_owned()])]))
}

impl Daemon {
    pub(super) async fn remove(&self, container: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        let removed = async {
            match self.docker.remove_container(container, Some(options)).await {
                // It is gone, or another drydock is removing it.
                Err(ApiError::DockerResponseServerError { status_code: 404 | 409, .. }) => Ok(()),
                removed => removed,
            }
        };
        api("removing a container", removed).await
    }

    /// The containers whose drydock is dead. A live job's are never among them.
    pub async fn count_abandoned(&self) -> Result<usize> {
        Ok(self.abandoned().await?.len())
    }

    async fn abandoned(&self) -> Result<Vec<ContainerSummary>> {
        let options =
            ListContainersOptions { all: true, filters: labelled(OWNER), ..Default::default() };
        let containers =
            api("listing containers", self.docker.list_containers(Some(options))).await?;
        Ok(containers.into_iter().filter(is_abandoned).collect())
    }

    /// Removes abandoned containers, and says how many.
    pub async fn sweep(&self) -> Result<usize> {
        let abandoned = self.abandoned().await?;
        for container in &abandoned {
            match container.labels.as_ref().and_then(|labels| labels.get(super::compose::PROJECT)) {
                Some(project) => self.remove_project(project).await?,
                None => self.remove(container.id.as_deref().unwrap_or_default()).await?,
            }
        }
        Ok(abandoned.len())
    }

    /// Sweeps while other work goes on.
    pub fn sweep_in_background(&self) {
        let engine = self.clone();
        self.chores.spawn(async move { drop(engine.sweep().await) });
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
