//! Describes a sandbox, and turns that into what an engine is asked to start.

use std::collections::BTreeMap;

use drydock_bridge::Defaults;
use drydock_core::Limits;
use drydock_guest::Configure;

use crate::engine::{ComposeProject, ContainerSpec, Image};

/// The name of the superuser.
pub const ROOT: &str = "root";

/// A sandbox to start.
pub struct SandboxSpec<'a> {
    /// What it runs.
    pub image: &'a Image,
    /// Its CPU, memory and process limits.
    pub limits: Limits,
    /// How much it may write over its image, if not the default.
    pub storage_mb: Option<u64>,
    /// The size of its `/dev/shm`, if not the engine's default.
    pub shm_mb: Option<u64>,
    /// The CPUs that it can expect to get, which may be fewer than its limit.
    pub reserved_cpus: f64,
    /// It starts with a network.
    pub online: bool,
    /// It may be put online later.
    pub online_later: bool,
    /// The folder that commands start in, in place of the image's.
    pub workdir: Option<&'a str>,
    /// Variables to set on top of the image's.
    pub env: BTreeMap<String, String>,
    /// It runs no entrypoint, and its processes get no Linux capabilities.
    pub confined: bool,
    /// The services to start around it.
    pub compose: Option<ComposeProject>,
}

impl<'a> SandboxSpec<'a> {
    /// A sandbox with no network, and with the defaults for everything else.
    pub fn offline(image: &'a Image, limits: Limits) -> Self {
        Self {
            image,
            limits,
            storage_mb: None,
            shm_mb: None,
            reserved_cpus: limits.cpus,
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

    /// The container that an engine must start for it.
    pub fn into_container_spec(self) -> ContainerSpec {
        let workdir = self.workdir();
        let user = Some(self.user());
        let folders = ["/app", &workdir, "/logs/agent", "/logs/verifier", "/logs/artifacts"];
        let mut entrypoint = if self.confined { Vec::new() } else { self.image.entrypoint.clone() };
        if !entrypoint.is_empty() {
            // Harbor passes this command too. It keeps an entrypoint that ends with `exec "$@"` alive.
            entrypoint.extend(["sh", "-c", "sleep infinity"].map(String::from));
        }
        let env = self.image.env.clone().into_iter().chain(self.env).collect();
        let configure = Configure {
            folders: folders.map(String::from).into(),
            defaults: Defaults { workdir, user, env },
            entrypoint,
            drop_capabilities: self.confined,
        };
        ContainerSpec {
            image: self.image.id.clone(),
            limits: self.limits,
            storage_mb: self.storage_mb,
            shm_mb: self.shm_mb,
            online: self.online,
            online_later: self.online_later,
            configure,
            compose: self.compose,
        }
    }
}
