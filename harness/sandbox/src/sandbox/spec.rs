//! What a sandbox is to be, and what that asks of an engine.

use std::collections::BTreeMap;

use drydock_bridge::Defaults;
use drydock_guest::Configure;

use super::ROOT;
use crate::engine::{ComposeProject, ContainerSpec, Image};
use drydock_core::limits::Limits;

pub struct SandboxSpec<'a> {
    pub image: &'a Image,
    pub limits: Limits,
    pub storage_mb: Option<u64>,
    pub online: bool,
    /// It may be put online later.
    pub online_later: bool,
    /// In place of the image's.
    pub workdir: Option<&'a str>,
    pub env: BTreeMap<String, String>,
    /// Run no entrypoint, and keep every capability from its processes.
    pub confined: bool,
    /// The services to start around it.
    pub compose: Option<ComposeProject>,
}

impl<'a> SandboxSpec<'a> {
    pub fn offline(image: &'a Image, limits: Limits) -> Self {
        Self {
            image,
            limits,
            storage_mb: None,
            online: false,
            online_later: false,
            workdir: None,
            env: BTreeMap::new(),
            confined: false,
            compose: None,
        }
    }

    pub(super) fn workdir(&self) -> String {
        self.workdir.or(self.image.workdir.as_deref()).unwrap_or("/app").to_owned()
    }

    pub(super) fn user(&self) -> String {
        self.image.user.as_deref().unwrap_or(ROOT).to_owned()
    }

    pub fn into_spec(self) -> ContainerSpec {
        let (image, workdir, user) = (self.image, self.workdir(), Some(self.user()));
        let folders = ["/app", &workdir, "/logs/agent", "/logs/verifier", "/logs/artifacts"];
        let mut entrypoint = if self.confined { Vec::new() } else { image.entrypoint.clone() };
        if !entrypoint.is_empty() {
            // As in Harbor, for entrypoints that end with `exec "$@"`.
            entrypoint.extend(["sh", "-c", "sleep infinity"].map(String::from));
        }
        let env = image.env.clone().into_iter().chain(self.env).collect();
        let configure = Configure {
            folders: folders.map(String::from).into(),
            defaults: Defaults { workdir, user, env },
            entrypoint,
            drop_capabilities: self.confined,
        };
        ContainerSpec {
            image: image.id.clone(),
            limits: self.limits,
            storage_mb: self.storage_mb,
            online: self.online,
            online_later: self.online_later,
            configure,
            compose: self.compose,
        }
    }
}
