//! Delivers the guest in a read-only volume, which needs no bind mount and suits any image.

use std::collections::HashMap;

use anyhow::Result;
use bollard::{
    models::{
        ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions, VolumeCreateRequest,
    },
    query_parameters::UploadToContainerOptions,
};
use tokio::sync::OnceCell;

use super::{Daemon, absent_is_none, api, sweep};
use crate::engine::guest::{FOLDER, PROGRAM, Program};

pub(super) struct Volume {
    program: Program,
    pub(super) name: String,
    present: OnceCell<()>,
    filled: OnceCell<()>,
}

impl Volume {
    pub(super) fn new(architecture: &str) -> Result<Self> {
        let program = Program::for_architecture(architecture)?;
        let name = format!("drydock-guest-{}", program.version);
        Ok(Self { program, name, present: OnceCell::new(), filled: OnceCell::new() })
    }

    pub(super) fn mount(&self, read_only: bool) -> Mount {
        let options = MountVolumeOptions {
            no_copy: Some(true),
            labels: Some(labels()),
            ..Default::default()
        };
        Mount {
            typ: Some(MountType::VOLUME),
            source: Some(self.name.clone()),
            target: Some(FOLDER.to_owned()),
            read_only: Some(read_only),
            volume_options: Some(options),
            ..Mount::default()
        }
    }
}

fn labels() -> HashMap<String, String> {
    HashMap::from([(sweep::LABEL.to_owned(), String::new())])
}

impl Daemon {
    /// Makes the volume if the engine lacks it. Any image serves, as none is run.
    pub(super) async fn ensure_guest(&self, image: &str) -> Result<()> {
        let ensure = || async {
            let volume = absent_is_none(self.docker.inspect_volume(&self.guest.name));
            match api("looking for the guest's volume", volume).await? {
                Some(_) => Ok(()),
                None => self.fill_guest(image).await,
            }
        };
        self.guest.present.get_or_try_init(ensure).await.copied()
    }

    /// Writes the guest into its volume, at most once. This also mends a volume that a killed
    /// drydock left half written.
    pub(super) async fn fill_guest(&self, image: &str) -> Result<()> {
        let fill = || async {
            // The mount would make it too, but Podman would leave out the labels.
            let (name, labels) = (Some(self.guest.name.clone()), Some(labels()));
            let volume = VolumeCreateRequest { name, labels, ..Default::default() };
            api("making the guest's volume", self.docker.create_volume(volume)).await?;
            let mounts = Some(vec![self.guest.mount(false)]);
            let container = self
                .create(ContainerCreateBody {
                    image: Some(image.to_owned()),
                    entrypoint: Some(vec![PROGRAM.to_owned()]),
                    host_config: Some(HostConfig {
                        mounts,
                        network_mode: Some("none".into()),
                        ..HostConfig::default()
                    }),
                    ..ContainerCreateBody::default()
                })
                .await?;
            let options =
                UploadToContainerOptions { path: FOLDER.to_owned(), ..Default::default() };
            let body = bollard::body_full(self.guest.program.archive()?.into());
            api(
                "copying the guest",
                self.docker.upload_to_container(&container.name, Some(options), body),
            )
            .await
        };
        self.guest.filled.get_or_try_init(fill).await.copied()
    }
}
