//! Delivers the guest in a read-only volume, which needs no bind mount and suits any image.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bollard::models::{
    ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions, VolumeCreateRequest,
};
use bollard::query_parameters::UploadToContainerOptions;
use tokio::sync::OnceCell;

use super::container::{DockerContainer, NO_NETWORK};
use super::daemon::{Daemon, call, call_if_present};
use super::labels::GUEST_VOLUME;
use crate::engine::guest::{FOLDER, PROGRAM};

/// The volume that holds this build's guest.
pub struct GuestVolume {
    daemon: Arc<Daemon>,
    exists: OnceCell<()>,
    filled: OnceCell<()>,
}

impl GuestVolume {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self { daemon, exists: OnceCell::new(), filled: OnceCell::new() }
    }

    pub fn mount(&self, read_only: bool) -> Mount {
        let options =
            MountVolumeOptions { no_copy: Some(true), labels: labels(), ..Default::default() };
        Mount {
            typ: Some(MountType::VOLUME),
            source: Some(self.daemon.guest_volume()),
            target: Some(FOLDER.to_owned()),
            read_only: Some(read_only),
            volume_options: Some(options),
            ..Mount::default()
        }
    }

    /// Makes the volume if the engine lacks it. Any `image` will do, since it is not run.
    pub async fn ensure_exists(&self, image: &str) -> Result<()> {
        let ensure = || async {
            let name = self.daemon.guest_volume();
            let request = self.daemon.docker.inspect_volume(&name);
            match call_if_present("looking for the guest's volume", request).await? {
                Some(_) => Ok(()),
                None => self.fill(image).await,
            }
        };
        self.exists.get_or_try_init(ensure).await.copied()
    }

    /// Writes the guest into the volume, at most once. This also repairs a volume that a killed
    /// drydock left half written.
    pub async fn fill(&self, image: &str) -> Result<()> {
        self.filled.get_or_try_init(|| self.write_guest(image)).await.copied()
    }

    async fn write_guest(&self, image: &str) -> Result<()> {
        let docker = &self.daemon.docker;
        // Mounting the volume would make it too, but Podman would leave out the labels.
        let name = Some(self.daemon.guest_volume());
        let volume = VolumeCreateRequest { name, labels: labels(), ..Default::default() };
        call("making the guest's volume", docker.create_volume(volume)).await?;
        let mounts = Some(vec![self.mount(false)]);
        let network_mode = Some(NO_NETWORK.into());
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec![PROGRAM.to_owned()]),
            host_config: Some(HostConfig { mounts, network_mode, ..HostConfig::default() }),
            ..ContainerCreateBody::default()
        };
        let container = DockerContainer::create(&self.daemon, body).await?;
        let options = UploadToContainerOptions { path: FOLDER.to_owned(), ..Default::default() };
        let archive = bollard::body_full(self.daemon.guest.archive()?.into());
        let upload = docker.upload_to_container(&container.name, Some(options), archive);
        call("copying the guest", upload).await
    }
}

fn labels() -> Option<HashMap<String, String>> {
    Some(HashMap::from([(GUEST_VOLUME.to_owned(), String::new())]))
}
