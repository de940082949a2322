//! A task's `docker-compose.yaml`, as Compose itself reads it.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use drydock_core::host::{Command, Stderr};
use serde_json::Value;

use super::Environment;
use drydock_core::{
    host::{self, compose_command},
    image::ImageSource,
};

/// Keys of a service that can reach the machine, whatever their value.
const PRIVILEGES: [&str; 8] = [
    "privileged",
    "cap_add",
    "devices",
    "device_cgroup_rules",
    "security_opt",
    "secrets",
    "use_api_socket",
    "provider",
];
/// Keys that can name one of the machine's own namespaces.
const NAMESPACES: [&str; 6] = ["network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup"];

#[derive(Clone)]
pub struct Compose {
    pub file: PathBuf,
    /// Null until the file has been read.
    pub model: Value,
    /// The image of each service but `main`.
    pub images: BTreeMap<String, ImageSource>,
}

impl Compose {
    pub(super) fn find(folder: &Path) -> Option<Self> {
        let file = folder.join("docker-compose.yaml");
        file.is_file().then(|| Self { file, model: Value::Null, images: BTreeMap::new() })
    }
}

impl Environment {
    /// Reads the Compose file, if there is one, and says what in it needs consent.
    pub(super) fn read_compose(&mut self) -> Result<Vec<String>> {
        let Some(compose) = &mut self.compose else { return Ok(Vec::new()) };
        let model = normalize(&compose.file, &self.env)
            .with_context(|| compose.file.display().to_string())?;
        let mut hazards = Vec::new();
        for (name, service) in model["services"].as_object().into_iter().flatten() {
            hazards.extend(
                hazards_of(service).iter().map(|hazard| format!("{hazard} in the service {name}")),
            );
            let source = source_of(service, self.image.build_timeout);
            if name != "main" {
                compose.images.insert(name.clone(), source);
            } else if source.context.is_some() || source.name.as_deref() != Some(PLACEHOLDER) {
                self.image =
                    ImageSource { name: source.name.filter(|name| name != PLACEHOLDER), ..source };
            }
        }
        for kind in ["networks", "volumes", "configs"] {
            let reaches_out = |it: &Value| {
                it["external"] == true
                    || ["driver_opts", "file"].iter().any(|key| is_set(&it[key]))
                    || it["driver"]
                        .as_str()
                        .is_some_and(|driver| !["bridge", "local"].contains(&driver))
            };
            let named = model[kind].as_object().into_iter().flatten();
            hazards.extend(
                named
                    .filter(|(_, it)| reaches_out(it))
                    .map(|(name, _)| format!("this machine's {kind}, as {name}")),
            );
        }
        let main = &model["services"]["main"];
        let variables = main["environment"].as_object().into_iter().flatten();
        for (name, value) in variables.filter_map(|(name, value)| Some((name, value.as_str()?))) {
            self.env.entry(name.clone()).or_insert(value.replace("$$", "$"));
        }
        self.workdir = self.workdir.take().or(main["working_dir"].as_str().map(str::to_owned));
        compose.model = model;
        Ok(hazards)
    }
}

/// Stands for the task's own image, since a task's file need not say what `main` runs.
const PLACEHOLDER: &str = "drydock-task-image";

fn normalize(file: &Path, variables: &super::Variables) -> Result<Value> {
    let mut base = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    write!(base, "services: {{main: {{image: {PLACEHOLDER}}}}}")?;
    let (words, folder) = (compose_command()?, file.parent().unwrap_or(file));
    let mut command = Command::new(words[0]);
    // `${NAME}` in the file sees the task's own variables, and not this machine's.
    let needed = ["PATH", "HOME", "DOCKER_CONFIG"]
        .into_iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(variables).envs(needed).env("CONTEXT_DIR", folder);
    command.args(&words[1..]).args(["--project-name", "task", "--project-directory"]).arg(folder);
    command
        .arg("--file")
        .arg(base.path())
        .arg("--file")
        .arg(file)
        .args(["config", "--format", "json"]);
    let finished = host::output_blocking(&mut command, Stderr::Capture, Duration::from_secs(120))?;
    ensure!(finished.status.success(), "{}", finished.stderr.trim());
    Ok(serde_json::from_str(&finished.stdout)?)
}

fn source_of(service: &Value, build_timeout: Duration) -> ImageSource {
    let (build, text) = (&service["build"], |value: &Value| value.as_str().map(str::to_owned));
    let arguments = build["args"].as_object().into_iter().flatten();
    let arguments = arguments
        .filter_map(|(name, value)| Some(format!("--build-arg={name}={}", value.as_str()?)));
    ImageSource {
        name: text(&service["image"]).filter(|_| build.is_null()),
        context: text(&build["context"]).map(PathBuf::from),
        dockerfile: text(&build["dockerfile"]).map(PathBuf::from),
        flags: arguments
            .chain(text(&build["target"]).map(|target| format!("--target={target}")))
            .collect(),
        build_timeout,
        ..ImageSource::default()
    }
}

fn hazards_of(service: &Value) -> Vec<String> {
    let privileges = PRIVILEGES.into_iter().filter(|key| is_set(&service[key])).map(str::to_owned);
    let is_own = |value: &str| {
        ["none", "private", "shareable"].contains(&value) || value.starts_with("service:")
    };
    let namespaces = NAMESPACES.into_iter().filter_map(|key| {
        Some(format!("{key}: {}", service[key].as_str().filter(|value| !is_own(value))?))
    });
    let mounts =
        service["volumes"].as_array().into_iter().flatten().filter(|mount| mount["type"] == "bind");
    let mounts = mounts.map(|mount| format!("a mount of {}", mount["source"]));
    privileges
        .chain(namespaces)
        .chain(mounts)
        .chain(is_set(&service["volumes_from"]).then(|| "volumes_from".to_owned()))
        .collect()
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false
}
