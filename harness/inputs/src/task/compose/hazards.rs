//! Finds what in a Compose file reaches the host, and so needs the user's consent.

use serde_json::Value;

use super::{is_set, members};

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

/// Describes each such thing in `model`.
pub fn find(model: &Value) -> Vec<String> {
    let mut hazards = Vec::new();
    for (name, service) in members(&model["services"]) {
        let found = service_hazards(service).into_iter();
        hazards.extend(found.map(|hazard| format!("{hazard} in the service {name}")));
    }
    for kind in ["networks", "volumes", "configs"] {
        let found = members(&model[kind]).filter(|(_, resource)| is_on_host(resource));
        hazards.extend(found.map(|(name, _)| format!("this machine's {kind}, as {name}")));
    }
    hazards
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
    let build_network = service["build"]["network"] == "host";
    let build_network = build_network.then(|| "this machine's network for the build".to_owned());
    privileges.chain(namespaces).chain(mounts).chain(build_network).collect()
}

/// Whether a network, a volume or a config is, or can be backed by, one of the host's.
fn is_on_host(resource: &Value) -> bool {
    resource["external"] == true
        || ["driver_opts", "file", "environment"].iter().any(|key| is_set(&resource[key]))
        || resource["driver"].as_str().is_some_and(|driver| !["bridge", "local"].contains(&driver))
}
