//! A task's `docker-compose.yaml`. Compose itself parses it, so that drydock reads it the same way.

mod hazards;
mod images;
mod logs;
mod variables;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drydock_core::host::{self, Command, Stderr, compose_command};
use drydock_core::{ImageSource, KnownProvider, Limits, StatedLimits, TaskAdditions, Variables};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::environment::Environment;

const FILE: &str = "docker-compose.yaml";
const MAIN: &str = "main";
/// Keys of `main` that have no effect, each with the reason.
const IGNORED_IN_MAIN: [(&str, &str); 2] = [
    ("group_add", "add the user to those groups in the image"),
    ("memswap_limit", "the task's container gets no swap"),
];

/// A task's Compose file.
#[derive(Clone, Default)]
pub struct Compose {
    /// Its path. If only the job has Compose files, there is nothing there.
    pub file: PathBuf,
    /// The job's files, which are laid over it.
    overlays: Vec<PathBuf>,
    /// The job's mounts for `main`.
    mounts: Vec<Value>,
    /// The output of `docker compose config`, in which each `$` is written twice. It is null until
    /// the file has been read.
    pub model: Value,
    /// The image of each service but `main`.
    pub images: BTreeMap<String, ImageSource>,
    /// What the file sets that has no effect.
    pub ignored: Vec<String>,
    /// The variables that the file needs and the task does not give it.
    host_variables: Variables,
    /// Dockerfiles that are written out in the file.
    dockerfiles: Vec<Arc<NamedTempFile>>,
}

impl Compose {
    /// A service that is given this machine's key for a model provider, and the name of that key.
    pub fn service_with_provider_key(&self) -> Option<(&str, &'static str)> {
        let keys =
            || KnownProvider::key_names().filter(|key| self.host_variables.contains_key(*key));
        members(&self.model["services"]).filter(|(name, _)| *name != MAIN).find_map(
            |(name, service)| {
                Some((name.as_str(), keys().find(|key| !service["environment"][key].is_null())?))
            },
        )
    }

    /// What in the file gives a container access to this machine.
    pub fn hazards(&self) -> Vec<String> {
        hazards::find(&self.model)
    }
}

impl Environment {
    /// Its tables of variables, so that the caller can fill in `${NAME}` in their values. One holds
    /// what the Compose file reads from this machine.
    pub(super) fn variables_mut(&mut self) -> impl Iterator<Item = &mut Variables> {
        let of_compose = self.compose.as_mut().map(|compose| {
            compose.host_variables.retain(|name, _| !self.env.contains_key(name));
            &mut compose.host_variables
        });
        of_compose.into_iter().chain([&mut self.env])
    }

    /// Reads the Compose file, if there is one, and returns what in it needs the user's consent.
    ///
    /// As in Harbor, `task.toml` wins over the file for variables and the working directory, and
    /// the file wins for limits.
    pub(super) fn apply_compose_file(&mut self) -> Result<Vec<String>> {
        let Some(compose) = &mut self.compose else { return Ok(Vec::new()) };
        let mut offered = self.env.clone();
        offered.extend(variables::of_limits(&self.stated));
        compose.read(&offered, &mut self.image)?;
        for (name, value) in compose.main_variables() {
            self.env.entry(name).or_insert(value);
        }
        let main = &compose.model["services"][MAIN];
        self.workdir = self.workdir.take().or(text(&main["working_dir"]));
        self.stated = limits_of(main).or(self.stated);
        self.stated.validate().with_context(|| compose.file.display().to_string())?;
        self.limits = Limits {
            cpus: self.stated.cpus.unwrap_or(self.limits.cpus),
            memory_mb: self.stated.memory_mb.unwrap_or(self.limits.memory_mb),
            processes: self.stated.processes.unwrap_or(self.limits.processes),
        };
        let hazards = compose.hazards();
        // The user named these mounts, so they need no consent.
        compose.add_mounts();
        Ok(hazards)
    }
}

impl Compose {
    /// Where the task's own container has folders or files of the host.
    pub fn host_mounts(&self) -> impl Iterator<Item = String> {
        let volumes = self.model["services"]["main"]["volumes"].as_array().into_iter().flatten();
        let mounts = volumes.filter(|volume| volume["type"] == "bind");
        mounts.filter_map(|mount| Some(mount["target"].as_str()?.to_owned()))
    }

    pub(super) fn find(folder: &Path) -> Option<Self> {
        let file = Some(folder.join(FILE)).filter(|file| file.is_file())?;
        Some(Self { host_variables: host_variables_of(&file), file, ..Self::default() })
    }

    /// A start for the job's files, in the task at `task` that has none of its own.
    pub(super) fn without_file(task: &Path) -> Self {
        let folder = Some(task.join("environment")).filter(|it| it.is_dir());
        Self { file: folder.unwrap_or(task.to_owned()).join(FILE), ..Self::default() }
    }

    pub(super) fn with(mut self, additions: &TaskAdditions) -> Self {
        self.overlays = additions.compose_files.iter().map(|file| file.path.clone()).collect();
        self.host_variables.extend(self.overlays.iter().flat_map(|file| host_variables_of(file)));
        self.mounts = additions.mounts.clone();
        self
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.file].into_iter().filter(|file| file.is_file()).chain(&self.overlays)
    }

    fn add_mounts(&mut self) {
        for mut mount in self.mounts.clone() {
            for key in ["source", "target"] {
                mount[key] = json!(mount[key].as_str().map(|path| path.replace('$', "$$")));
            }
            let volumes = &mut self.model["services"][MAIN]["volumes"];
            let others = volumes.as_array().into_iter().flatten();
            let others = others.filter(|other| other["target"] != mount["target"]).cloned();
            *volumes = others.chain([mount.clone()]).collect();
        }
    }

    /// Has Compose parse the file, with `env` for its `${NAME}`. If the file gives the
    /// service `main` an image, that replaces `task_image`.
    fn read(&mut self, env: &Variables, task_image: &mut ImageSource) -> Result<()> {
        let file = Vec::from_iter(self.files().map(|it| it.display().to_string())).join(" with ");
        self.parse(env, task_image).context(file.clone())?;
        self.adapt().context(file.clone())?;
        self.find_images(task_image).context(file)
    }

    fn parse(&mut self, env: &Variables, task_image: &ImageSource) -> Result<()> {
        // Harbor lays the task's file over these two settings.
        let image = task_image.name.as_deref().unwrap_or(images::PLACEHOLDER);
        let main = json!({"image": image, "command": ["sh", "-c", "sleep infinity"]});
        let mut base = tempfile::Builder::new().suffix(".json").tempfile()?;
        write!(base, "{}", json!({"services": {MAIN: main}}))?;

        let words = compose_command()?;
        let folder = self.file.parent().unwrap_or(&self.file);
        let mut command = Command::new(words[0]);
        // The file sees none of this machine's variables but those that the user has agreed to.
        let needed = variables::OF_COMPOSE.into_iter();
        let needed = needed.filter_map(|name| Some((name, std::env::var_os(name)?)));
        let of_host = self.host_variables.iter().filter(|(_, value)| !value.is_empty());
        command.env_clear().envs(of_host).envs(env).envs(needed);
        command.envs(variables::of_harbor(folder, task_image));
        command.args(&words[1..]).args(["--project-name", "task", "--project-directory"]);
        command.arg(folder).arg("--file").arg(base.path());
        for file in self.files() {
            command.arg("--file").arg(file);
        }
        command.args(["config", "--format", "json"]);
        let limit = Duration::from_secs(120);
        let finished = host::output_blocking(&mut command, Stderr::Capture, limit)?;

        // Compose warns of each variable that neither drydock nor a `.env` beside the file gives.
        let is_named = |name: &str| finished.stderr.split(['"', '\\']).any(|part| part == name);
        let blank = self.host_variables.keys().filter(|name| is_named(name));
        let advice = "export it, or put it in an --env-file";
        self.ignored = blank.map(|name| format!("${{{name}}} is not set; {advice}")).collect();
        let errors = finished.stderr.lines().filter(|line| !line.contains("level=warning"));
        let errors: Vec<_> = errors.chain(self.ignored.iter().map(String::as_str)).collect();
        ensure!(finished.status.success(), "{}", errors.join("\n").trim());
        self.model = serde_json::from_str(&finished.stdout)?;
        Ok(())
    }

    /// Changes what would reach this machine without need, and notes what has no effect.
    fn adapt(&mut self) -> Result<()> {
        logs::replace_mounts(&mut self.model)?;
        let mut needs_default_network = false;
        for (name, service) in members_mut(&mut self.model["services"]) {
            ensure!(
                !wants_gpu(service),
                "the service {name} asks for GPUs; only main can have them, with gpus in task.toml"
            );
            let needs = &service["depends_on"][MAIN]["condition"];
            ensure!(
                needs != "service_completed_successfully",
                "the service {name} waits for main to exit, but the agent works in main"
            );
            // `up` would fill in a variable with no value from drydock's own environment.
            if let Some(Value::Object(variables)) = service.get_mut("environment") {
                let blank = variables.iter().filter(|(_, value)| value.is_null());
                self.ignored.extend(blank.map(|(variable, _)| {
                    format!("{variable} has no value in the service {name}; write {variable}=${{{variable}}}")
                }));
                variables.retain(|_, value| !value.is_null());
            }
            // This is the ordinary network, which the task's network settings must govern.
            if ["bridge", "default"].contains(&service["network_mode"].as_str().unwrap_or_default())
            {
                service.as_object_mut().map(|service| service.remove("network_mode"));
                service["networks"] = json!({"default": null});
                needs_default_network = true;
            }
        }
        if needs_default_network && self.model["networks"]["default"].is_null() {
            self.model["networks"]["default"] = json!({});
        }
        let main = &self.model["services"][MAIN];
        for (key, reason) in IGNORED_IN_MAIN.into_iter().filter(|(key, _)| is_set(&main[key])) {
            self.ignored.push(format!("`{key}` of the service main is not supported; {reason}"));
        }
        Ok(())
    }

    /// The variables that the file gives the service `main`.
    fn main_variables(&self) -> impl Iterator<Item = (String, String)> {
        members(&self.model["services"][MAIN]["environment"])
            .filter_map(|(name, value)| Some((name.clone(), text(value)?)))
    }
}

/// The variables that `file` needs, each to be read from this machine.
fn host_variables_of(file: &Path) -> Variables {
    // Compose reports a file that cannot be read.
    let text = fs_err::read(file).unwrap_or_default();
    let needed = variables::needed_by(&String::from_utf8_lossy(&text)).into_iter();
    needed.map(|name| (name.clone(), format!("${{{name}:-}}"))).collect()
}

/// The limits of a service. Compose has two ways to write each.
fn limits_of(service: &Value) -> StatedLimits {
    let limit = |own_key: &str, deploy_key: &str| {
        let values = [&service[own_key], &service["deploy"]["resources"]["limits"][deploy_key]];
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
        values.into_iter().filter_map(number).find(|number| *number > 0.0)
    };
    StatedLimits {
        cpus: limit("cpus", "cpus"),
        memory_mb: limit("mem_limit", "memory").map(|bytes| (bytes as u64).div_ceil(1 << 20)),
        processes: limit("pids_limit", "pids").map(|count| count as u32),
        ..StatedLimits::default()
    }
}

fn wants_gpu(service: &Value) -> bool {
    let devices = &service["deploy"]["resources"]["reservations"]["devices"];
    [&service["gpus"], devices].iter().any(|list| list.as_array().is_some_and(|it| !it.is_empty()))
}

/// A string of the model, as the file's author meant it.
fn text(value: &Value) -> Option<String> {
    Some(value.as_str()?.replace("$$", "$"))
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn members_mut(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false
}
