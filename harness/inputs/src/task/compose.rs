//! A task's `docker-compose.yaml`. Compose itself parses it, so that drydock reads it the same way.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drydock_core::host::{self, Command, Stderr, compose_command};
use drydock_core::{ImageSource, Variables};
use serde_json::Value;

/// Keys that give a service access to the host, whatever their value.
const PRIVILEGES: [&str; 9] = [
    "privileged",
    "cap_add",
    "devices",
    "device_cgroup_rules",
    "security_opt",
    "secrets",
    "use_api_socket",
    "provider",
    "volumes_from",
];
/// Keys that can put a service in one of the host's namespaces.
const NAMESPACES: [&str; 6] = ["network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup"];

/// A task's Compose file.
#[derive(Clone)]
pub struct Compose {
    /// Its path.
    pub file: PathBuf,
    /// The output of `docker compose config`. It is null until the file has been read.
    pub model: Value,
    /// The image of each service but `main`.
    pub images: BTreeMap<String, ImageSource>,
}

impl Compose {
    pub(super) fn find(folder: &Path) -> Option<Self> {
        let file = folder.join("docker-compose.yaml");
        file.is_file().then(|| Self { file, model: Value::Null, images: BTreeMap::new() })
    }

    /// Has Compose parse the file, with `env` for its `${NAME}`. If the file gives the
    /// service `main` an image, that replaces `task_image`.
    pub(super) fn read(&mut self, env: &Variables, task_image: &mut ImageSource) -> Result<()> {
        let parsed = normalize(&self.file, env);
        self.model = parsed.with_context(|| self.file.display().to_string())?;
        for (name, service) in members(&self.model["services"]) {
            let mut source = source_of(service, task_image.build_timeout);
            if name != "main" {
                self.images.insert(name.clone(), source);
            } else if source.context.is_some() || source.name.as_deref() != Some(PLACEHOLDER) {
                source.name.take_if(|name| name == PLACEHOLDER);
                *task_image = source;
            }
        }
        Ok(())
    }

    /// The variables that the file gives the service `main`.
    pub(super) fn main_variables(&self) -> impl Iterator<Item = (String, String)> {
        members(&self.model["services"]["main"]["environment"])
            .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.replace("$$", "$"))))
    }

    /// Describes each thing in the file that reaches the host, and so needs the user's consent.
    pub(super) fn hazards(&self) -> Vec<String> {
        let mut hazards = Vec::new();
        for (name, service) in members(&self.model["services"]) {
            let found = service_hazards(service).into_iter();
            hazards.extend(found.map(|hazard| format!("{hazard} in the service {name}")));
        }
        for kind in ["networks", "volumes", "configs"] {
            let found = members(&self.model[kind]).filter(|(_, resource)| is_on_host(resource));
            hazards.extend(found.map(|(name, _)| format!("this machine's {kind}, as {name}")));
        }
        hazards
    }
}

/// Stands for the task's own image. Compose needs an image for `main`, and a task's file may give
/// none.
const PLACEHOLDER: &str = "drydock-task-image";

fn normalize(file: &Path, variables: &Variables) -> Result<Value> {
    let mut base = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    write!(base, "services: {{main: {{image: {PLACEHOLDER}}}}}")?;
    let words = compose_command()?;
    let folder = file.parent().unwrap_or(file);
    let mut command = Command::new(words[0]);
    // `${NAME}` in the file sees the task's own variables, and not this machine's.
    let needed = ["PATH", "HOME", "DOCKER_CONFIG"];
    let needed = needed.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(variables).envs(needed).env("CONTEXT_DIR", folder);
    command.args(&words[1..]).args(["--project-name", "task", "--project-directory"]).arg(folder);
    command.arg("--file").arg(base.path()).arg("--file").arg(file);
    command.args(["config", "--format", "json"]);
    let finished = host::output_blocking(&mut command, Stderr::Capture, Duration::from_secs(120))?;
    ensure!(finished.status.success(), "{}", finished.stderr.trim());
    Ok(serde_json::from_str(&finished.stdout)?)
}

fn source_of(service: &Value, build_timeout: Duration) -> ImageSource {
    let build = &service["build"];
    let arguments = members(&build["args"])
        .filter_map(|(name, value)| Some(format!("--build-arg={name}={}", value.as_str()?)));
    let target = build["target"].as_str().map(|target| format!("--target={target}"));
    ImageSource {
        name: service["image"].as_str().filter(|_| build.is_null()).map(str::to_owned),
        context: build["context"].as_str().map(PathBuf::from),
        dockerfile: build["dockerfile"].as_str().map(PathBuf::from),
        flags: arguments.chain(target).collect(),
        build_timeout,
        ..ImageSource::default()
    }
}

fn service_hazards(service: &Value) -> Vec<String> {
    let privileges = PRIVILEGES.into_iter().filter(|key| is_set(&service[key])).map(str::to_owned);
    let is_private = |value: &str| {
        ["none", "private", "shareable"].contains(&value) || value.starts_with("service:")
    };
    let namespaces = NAMESPACES.into_iter().filter_map(|key| {
        Some(format!("{key}: {}", service[key].as_str().filter(|value| !is_private(value))?))
    });
    let volumes = service["volumes"].as_array().into_iter().flatten();
    let mounts = volumes.filter(|volume| volume["type"] == "bind");
    let mounts = mounts.map(|mount| format!("a mount of {}", mount["source"]));
    privileges.chain(namespaces).chain(mounts).collect()
}

/// Whether a network, a volume or a config is, or can be backed by, one of the host's.
fn is_on_host(resource: &Value) -> bool {
    resource["external"] == true
        || ["driver_opts", "file"].iter().any(|key| is_set(&resource[key]))
        || resource["driver"].as_str().is_some_and(|driver| !["bridge", "local"].contains(&driver))
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false
}
