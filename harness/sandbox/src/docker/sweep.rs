//! Removes what drydock processes that have ended left behind.

use std::collections::BTreeSet;

use anyhow::Result;
use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};
use drydock_core::OrLog;

use super::compose;
use super::daemon::{Daemon, call};
use super::labels::{GUEST_VOLUME, OWNER, PROJECT};
use super::models::ContainerSummary;
use crate::engine::owner;

/// A stopped container that another machine's drydock made is abandoned once it is this old.
const FOREIGN_AGE_SECONDS: i64 = 24 * 3600;

fn is_abandoned(container: &ContainerSummary) -> bool {
    // A container with an empty owner is a user's own, made from an image that `--keep` saved.
    let Some(owner) = container.label(OWNER).filter(|owner| !owner.is_empty()) else {
        return false;
    };
    owner::is_dead(owner).unwrap_or_else(|| {
        let age = jiff::Timestamp::now().as_second() - container.created.unwrap_or(i64::MAX);
        let stopped = container.state.as_ref().is_some_and(|state| state != "running");
        stopped && age > FOREIGN_AGE_SECONDS
    })
}

/// The containers whose drydock is dead. A running job's are never among them.
pub async fn abandoned_containers(daemon: &Daemon) -> Result<Vec<ContainerSummary>> {
    Ok(daemon.containers(OWNER).await?.into_iter().filter(is_abandoned).collect())
}

/// Removes abandoned containers and Compose projects, and returns the number of containers. If
/// one cannot be removed, the rest still are.
pub async fn remove_abandoned(daemon: &Daemon) -> Result<usize> {
    let (containers, networks) =
        tokio::try_join!(abandoned_containers(daemon), daemon.networks(OWNER))?;
    let mut projects = BTreeSet::new();
    // A project's networks are removed last, so they reveal a project that is half removed.
    for mut labels in networks.into_iter().filter_map(|network| network.labels) {
        if labels.get(OWNER).is_some_and(|owner| owner::is_dead(owner) == Some(true)) {
            projects.extend(labels.remove(PROJECT));
        }
    }
    let mut outcome = Ok(containers.len());
    for container in containers {
        if let Some(project) = container.label(PROJECT).filter(|name| !name.is_empty()) {
            projects.insert(project.to_owned());
        } else {
            outcome = daemon.remove_container(&container.id).await.and(outcome);
        }
    }
    for project in projects {
        outcome = compose::remove(daemon, &project).await.and(outcome);
    }
    outcome
}

/// Removes the guest volumes of other builds that no container uses, and returns their number.
pub async fn remove_old_guests(daemon: &Daemon) -> Result<usize> {
    let mut removed = 0;
    for volume in daemon.volumes(GUEST_VOLUME).await? {
        if volume.name != daemon.guest_volume() {
            let outcome = daemon.remove_volume(&volume.name).await;
            removed += usize::from(outcome.or_log("removing an old guest") == Some(true));
        }
    }
    Ok(removed)
}

/// Removes the tags of `repository` that no container uses, and returns the number of images that
/// this leaves with no name.
pub async fn remove_images(daemon: &Daemon, repository: &str) -> Result<usize> {
    let docker = &daemon.docker;
    let images = call("listing images", docker.list_images(None::<ListImagesOptions>)).await?;
    let mut removed = 0;
    for image in images.iter().filter(|image| !image.repo_tags.is_empty()) {
        let mut tags_left = image.repo_tags.len();
        for tag in &image.repo_tags {
            if tag.trim_start_matches("localhost/").starts_with(&format!("{repository}:")) {
                let request = docker.remove_image(tag, None::<RemoveImageOptions>, None);
                let outcome = call("removing an image", request).await;
                tags_left -= usize::from(outcome.or_log("removing a built image").is_some());
            }
        }
        removed += usize::from(tags_left == 0);
    }
    Ok(removed)
}
