//! Turns a task's Compose file into the one that drydock runs. That has private names, no published
//! ports, internal networks, and the guest in `main`.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::daemon::Daemon;
use super::labels;
use crate::engine::{ComposeProject, ContainerSpec, MainIs, guest};

pub const MAIN: &str = "main";
/// The network that drydock adds to a project, through which its services go online.
pub const EGRESS: &str = "drydock-egress";
const GUEST_VOLUME: &str = "drydock-guest";
/// The key that marks a volume to which every user must be able to write.
const OPEN_VOLUME: &str = "x-drydock-open";
/// The service that opens those volumes before any other service starts.
const OPENER: &str = "drydock-open-volumes";

/// Returns the file for a project of this `name`, which its `main` container gets too.
pub fn confine(
    daemon: &Daemon,
    name: &str,
    project: &ComposeProject,
    spec: &ContainerSpec,
) -> Value {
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
    if spec.online {
        model["networks"][EGRESS] = json!({"labels": labels::owned()});
    }
    model["volumes"][GUEST_VOLUME] = json!({"external": true, "name": daemon.guest_volume()});

    add_opener(&mut model);
    for (service_name, service) in members(&mut model["services"]) {
        confine_service(service, project.images.get(service_name).unwrap_or(&spec.image));
        if let Some(runtime) = &daemon.runtime.chosen {
            service["runtime"] = runtime.as_str().into();
        }
        if spec.online && service["network_mode"].is_null() {
            service["networks"][EGRESS] = Value::Null;
        }
    }
    run_guest(&mut model["services"][MAIN], daemon, name, spec);
    model
}

fn confine_service(service: &mut Value, image: &str) {
    for key in ["build", "ports", "pull_policy"] {
        members(service).remove(key);
    }
    // Two trials cannot share a container's name, but other services may use it as a host name.
    if let Some(name) = members(service).remove("container_name")
        && let Some(networks) = service.get_mut("networks")
    {
        for network in members(networks).values_mut() {
            push(&mut network["aliases"], name.clone());
        }
    }
    // The engine would start such a service again when it restarts itself, with no drydock there.
    if ["always", "unless-stopped"].contains(&service["restart"].as_str().unwrap_or_default()) {
        service["restart"] = "on-failure".into();
    }
    service["image"] = image.into();
    add_owner(service);
    // Every service gets the guest, through which drydock collects its artifacts.
    let guest = json!({
        "type": "volume", "source": GUEST_VOLUME, "target": guest::FOLDER, "read_only": true,
        "volume": {"nocopy": true},
    });
    push(&mut service["volumes"], guest);
}

/// Makes the guest PID 1 of `main`. The guest runs what the file sets for the service's own process.
fn run_guest(main: &mut Value, daemon: &Daemon, name: &str, spec: &ContainerSpec) {
    // A hook would otherwise run as the guest does.
    let defaults = &spec.configure.defaults;
    for hook in main.get_mut("post_start").and_then(Value::as_array_mut).into_iter().flatten() {
        members(hook).entry("user").or_insert(json!(defaults.user));
    }
    let memory = spec.limits.memory_mb << 20;
    let overrides = json!({
        "container_name": name, "entrypoint": [guest::PROGRAM], "command": [], "user": "0:0",
        "working_dir": "/", "stdin_open": true, "tty": false, "init": false, "restart": "no",
        "logging": {"driver": "none"}, "healthcheck": {"disable": true}, "deploy": {},
        "cpus": spec.limits.cpus.min(daemon.machine.cpus.into()), "mem_limit": memory,
        "memswap_limit": memory, "pids_limit": spec.limits.processes,
    });
    members(main).extend(overrides.as_object().cloned().unwrap_or_default());
    members(main).extend(spec.shm_mb.map(|mb| ("shm_size".to_owned(), (mb << 20).into())));
    if spec.gpus > 0 {
        let devices = json!([{"count": spec.gpus, "capabilities": ["gpu"]}]);
        main["deploy"]["resources"]["reservations"]["devices"] = devices;
    }
    for capability in &spec.configure.withheld_capabilities {
        push(&mut main["cap_add"], capability.as_str().into());
    }
}

/// Adds the service [`OPENER`], if a volume needs it. A new volume belongs to root.
fn add_opener(model: &mut Value) {
    let volumes = members(&mut model["volumes"]).iter();
    let open = volumes.filter(|(_, volume)| volume[OPEN_VOLUME] == true);
    let open: Vec<_> = open.map(|(name, _)| name.clone()).collect();
    if open.is_empty() {
        return;
    }
    for service in members(&mut model["services"]).values_mut() {
        service["depends_on"][OPENER] = json!({"condition": "service_completed_successfully"});
    }
    let folders = open.iter().map(|name| format!("/{name}"));
    let mount = |name| json!({"type": "volume", "source": name, "target": format!("/{name}")});
    model["services"][OPENER] = json!({
        "entrypoint": [guest::PROGRAM, "open"], "command": Vec::from_iter(folders), "user": "0:0",
        "network_mode": "none", "healthcheck": {"disable": true},
        "volumes": Vec::from_iter(open.iter().map(mount)),
    });
}

/// The services that wait for `main`, directly or through others, until it has got so far.
pub fn waiting_for(model: &Value, main: MainIs) -> BTreeSet<String> {
    let mut waiting = BTreeSet::new();
    let mut awaited = vec![MAIN];
    while let Some(next) = awaited.pop() {
        for (name, service) in services(model) {
            let Some(dependency) = service["depends_on"].get(next) else { continue };
            let needs_health = dependency["condition"] == "service_healthy";
            let waits = next != MAIN || main == MainIs::Started || needs_health;
            if waits && waiting.insert(name.clone()) {
                awaited.push(name);
            }
        }
    }
    waiting
}

pub fn services(model: &Value) -> impl Iterator<Item = (&String, &Value)> {
    model["services"].as_object().into_iter().flatten()
}

/// Labels a service or a network as made by this process.
fn add_owner(entry: &mut Value) {
    let labels = labels::owned().into_iter().map(|(key, value)| (key, value.into()));
    members(&mut entry["labels"]).extend(labels);
}

/// Appends to a list, unless it holds `item` already. Any other value is replaced by a list.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) if items.contains(&item) => {}
        Value::Array(items) => items.push(item),
        other => *other = json!([item]),
    }
}

/// Returns an object's members. Any other value is replaced by an empty object first.
pub fn members(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(members) => members,
        other => {
            *other = Map::new().into();
            members(other)
        }
    }
}
