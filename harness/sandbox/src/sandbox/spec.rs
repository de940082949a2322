//! Describes a sandbox, and turns that into what an engine is asked to start.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drydock_bridge::Defaults;
use drydock_core::Limits;
use drydock_guest::{Configure, StartCommand};
use serde::Deserialize;

use crate::engine::{ComposeProject, ContainerSpec, HealthCheck, Image, guest};

/// The name of the superuser.
pub const ROOT: &str = "root";
/// The command that Harbor gives a container, in place of its image's.
const KEEP_ALIVE: [&str; 3] = ["sh", "-c", "sleep infinity"];
const LOG_FOLDERS: [&str; 3] = ["/logs/agent", "/logs/verifier", "/logs/artifacts"];

/// What a Compose file sets for the process of its service `main`. The guest applies these, since
/// the container's own process is the guest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct MainService {
    entrypoint: Option<Vec<String>>,
    command: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    healthcheck: HealthCheck,
    cap_add: Vec<String>,
    cap_drop: Vec<String>,
}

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
    /// How many GPUs it gets.
    pub gpus: u32,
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
    /// It gets the folders that tasks and agents expect, such as `/app` and `/logs`.
    pub makes_folders: bool,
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
            gpus: 0,
            reserved_cpus: limits.cpus,
            online: false,
            online_later: false,
            workdir: None,
            env: BTreeMap::new(),
            confined: false,
            makes_folders: true,
            compose: None,
        }
    }

    fn parse_main_service(&self) -> Option<serde_json::Result<MainService>> {
        // Compose writes each `$` twice, so that its output can be read as a Compose file again.
        let text = self.compose.as_ref()?.model["services"]["main"].to_string().replace("$$", "$");
        Some(serde_json::from_str(&text))
    }

    pub(super) fn check_main_service(&self) -> Result<()> {
        self.parse_main_service().transpose().context("the service main cannot be read").map(drop)
    }

    fn main_service(&self) -> Option<MainService> {
        self.parse_main_service()?.ok()
    }

    pub(super) fn workdir(&self) -> String {
        self.workdir.or(self.image.workdir.as_deref()).unwrap_or("/app").to_owned()
    }

    /// The folder of the entrypoint and the health check. As in Harbor, that is the container's own.
    pub(super) fn start_folder(&self) -> String {
        let of_service = self.main_service().and_then(|main| main.working_dir);
        of_service.or_else(|| self.image.workdir.clone()).unwrap_or("/".to_owned())
    }

    /// The user that its commands run as, unless they name one.
    pub fn user(&self) -> String {
        let of_service = self.main_service().and_then(|main| main.user);
        of_service.or_else(|| self.image.user.clone()).unwrap_or(ROOT.to_owned())
    }

    pub(super) fn health_check(&self) -> Option<HealthCheck> {
        let of_service = self.main_service().unwrap_or_default().healthcheck;
        (!self.confined).then(|| of_service.or(&self.image.health_check))
    }

    /// What runs beside the guest. A command that would only keep the container alive is left out.
    pub(super) fn start_command(&self) -> Option<StartCommand> {
        let (entrypoint, command) = match self.main_service() {
            None => (self.image.entrypoint.clone(), KEEP_ALIVE.map(String::from).into()),
            Some(MainService { entrypoint: Some(entrypoint), command, .. }) => {
                (entrypoint, command.unwrap_or_default())
            }
            // The command is absent only if the file has cleared it, which brings the image's back.
            Some(MainService { command, .. }) => {
                let command = command.filter(|command| !command.is_empty());
                (self.image.entrypoint.clone(), command.unwrap_or(self.image.command.clone()))
            }
        };
        let does_nothing = entrypoint.is_empty() && (command.is_empty() || command == KEEP_ALIVE);
        if self.confined || does_nothing {
            return None;
        }
        Some(StartCommand { entrypoint, command, folder: self.start_folder() })
    }

    /// The capabilities that the guest needs and the Compose file takes away.
    fn withheld_capabilities(&self) -> Vec<String> {
        let MainService { cap_add, cap_drop, .. } = self.main_service().unwrap_or_default();
        let covers = |list: &[String], name: &str| {
            let mut names = list.iter().map(|it| it.to_uppercase());
            names.any(|it| ["ALL", name].contains(&it.trim_start_matches("CAP_")))
        };
        let is_dropped = |name: &&str| covers(&cap_drop, name) && !covers(&cap_add, name);
        guest::CAPABILITIES.into_iter().filter(is_dropped).map(String::from).collect()
    }

    /// The container that an engine must start for it.
    pub fn into_container_spec(self) -> ContainerSpec {
        let workdir = self.workdir();
        let mut env = self.image.env.clone();
        env.extend(self.env.clone());
        let mut folders = vec![workdir.clone()];
        let mut log_folders = Vec::new();
        if self.makes_folders {
            folders.insert(0, "/app".to_owned());
            folders.extend((!self.confined).then(|| self.start_folder()));
            log_folders = LOG_FOLDERS.map(String::from).into();
        }
        let configure = Configure {
            folders,
            log_folders,
            defaults: Defaults { workdir, user: Some(self.user()), env },
            start: self.start_command(),
            drop_capabilities: self.confined,
            withheld_capabilities: self.withheld_capabilities(),
        };
        ContainerSpec {
            image: self.image.id.clone(),
            limits: self.limits,
            storage_mb: self.storage_mb,
            shm_mb: self.shm_mb,
            gpus: self.gpus,
            online: self.online,
            online_later: self.online_later,
            configure,
            compose: self.compose,
        }
    }
}
