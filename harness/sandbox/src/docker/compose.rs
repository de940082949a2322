//! Runs a container with services around it. Compose starts them all, and the API removes them.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use drydock_core::host::{self, Command};
use serde_json::{Map, Value, json};

use super::daemon::{Daemon, call_if_present};
use super::{labels, watchdog};
use crate::engine::{ComposeProject, ContainerSpec, guest};

const UP_TIMEOUT: Duration = Duration::from_secs(900);
/// The network that drydock adds to a project, through which its services go online.
pub const EGRESS: &str = "drydock-egress";

/// Starts `project` under this `name`. Its `main` service gets the same name.
pub async fn up(
    daemon: &Daemon,
    name: &str,
    project: &ComposeProject,
    spec: &ContainerSpec,
) -> Result<()> {
    let mut file = tempfile::Builder::new().suffix(".json").tempfile()?;
    write!(file, "{}", confine(daemon, name, project, spec))?;
    watchdog::start(name, command(daemon, name)?.args(["down", "--volumes", "--timeout", "0"]))?;
    let mut up = command(daemon, name)?;
    up.arg("--file").arg(file.path());
    up.args(["up", "--detach", "--wait", "--no-build", "--pull", "never"]);
    host::run(&mut up, UP_TIMEOUT).await.context("the task's services did not start")
}

fn command(daemon: &Daemon, project: &str) -> Result<Command> {
    let words = host::compose_command()?;
    let mut command = Command::new(words[0]);
    command.envs(daemon.endpoint.docker_host());
    command.args(&words[1..]).args(["--ansi", "never", "--project-name", project]);
    Ok(command)
}

/// Returns the Compose file that drydock runs. It has private names, no published ports, internal
/// networks, and the guest in `main`.
fn confine(daemon: &Daemon, name: &str, project: &ComposeProject, spec: &ContainerSpec) -> Value {
    let mut model = project.model.clone();
    for kind in ["networks", "volumes"] {
        for entry in members(&mut model[kind]).values_mut().filter(|it| it["external"] != true) {
            members(entry).remove("name");
            if kind == "networks" {
                entry["internal"] = true.into();
                // Otherwise the host has an address there, and containers can reach its services.
                entry["driver_opts"]["com.docker.network.bridge.inhibit_ipv4"] = "true".into();
                add_owner(entry);
            }
        }
    }
    model["networks"][EGRESS] = json!({"labels": labels::owned()});
    model["volumes"]["drydock-guest"] = json!({"external": true, "name": daemon.guest_volume()});

    for (service_name, service) in members(&mut model["services"]) {
        for key in ["build", "ports", "container_name", "pull_policy", "restart"] {
            members(service).remove(key);
        }
        service["image"] = json!(project.images.get(service_name).unwrap_or(&spec.image));
        add_owner(service);
        if spec.online && service["network_mode"].is_null() {
            service["networks"][EGRESS] = Value::Null;
        }
    }
    let main = &mut model["services"]["main"];
    let mut volumes = main["volumes"].as_array().cloned().unwrap_or_default();
    volumes.push(json!({"type": "volume", "source": "drydock-guest", "target": guest::FOLDER, "read_only": true, "volume": {"nocopy": true}}));
    let memory = spec.limits.memory_mb << 20;
    let overrides = json!({
        "container_name": name, "entrypoint": [guest::PROGRAM], "command": [], "user": "0:0", "working_dir": "/",
        "stdin_open": true, "tty": false, "init": false, "logging": {"driver": "none"}, "healthcheck": {"disable": true},
        "cpus": spec.limits.cpus.min(daemon.machine.cpus.into()), "mem_limit": memory, "memswap_limit": memory,
        "pids_limit": spec.limits.processes, "deploy": {}, "volumes": volumes,
    });
    members(main).extend(overrides.as_object().cloned().unwrap_or_default());
    members(main).extend(spec.shm_mb.map(|mb| ("shm_size".to_owned(), (mb << 20).into())));
    model
}

/// Connects every service to the `egress` network, or disconnects them all. A service that stayed
/// online could relay traffic for the rest.
pub async fn switch_network(daemon: &Daemon, name: &str, egress: &str, online: bool) -> Result<()> {
    for container in daemon.containers(&project_label(name)).await? {
        if online && container.networks().any(|network| network.starts_with(name)) {
            daemon.join_network(&container.id, egress).await?;
        } else if !online && container.networks().any(|network| network == egress) {
            daemon.leave_network(&container.id, egress).await?;
        }
    }
    Ok(())
}

/// Removes a project. The networks go last, so that a sweep can find a half-removed project.
pub async fn remove(daemon: &Daemon, name: &str) -> Result<()> {
    let label = project_label(name);
    for container in daemon.containers(&label).await? {
        daemon.remove_container(&container.id).await?;
    }
    for volume in daemon.volumes(&label).await? {
        daemon.remove_volume(&volume.name).await?;
    }
    for id in daemon.networks(&label).await?.into_iter().filter_map(|network| network.id) {
        call_if_present("removing a network", daemon.docker.remove_network(&id)).await?;
    }
    watchdog::stop(name);
    Ok(())
}

/// Labels a service or a network as made by this process.
fn add_owner(entry: &mut Value) {
    let labels = labels::owned().into_iter().map(|(key, value)| (key, value.into()));
    members(&mut entry["labels"]).extend(labels);
}

fn project_label(name: &str) -> String {
    format!("{}={name}", labels::PROJECT)
}

/// Returns an object's members. Any other value is replaced by an empty object first.
fn members(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(members) => members,
        other => {
            *other = Map::new().into();
            members(other)
        }
    }
}
