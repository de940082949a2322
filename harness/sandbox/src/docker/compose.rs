//! A container with services around it. Compose starts them all, and the API removes them.

mod watchdog;

use std::{io::Write, time::Duration};

use anyhow::{Context, Result};
use bollard::{
    models::{NetworkConnectRequest, NetworkDisconnectRequest},
    query_parameters::{ListNetworksOptions, ListVolumesOptions, RemoveVolumeOptions},
};
use serde_json::{Map, Value, json};

use super::{Container, Daemon, absent_is_none, api, deadline::persist, sweep};
use crate::engine::{ComposeProject, ContainerSpec, guest};
use drydock_core::host::{self, compose_command};

/// The label that Compose puts on all that it makes.
pub(super) const PROJECT: &str = "com.docker.compose.project";
const UP_TIMEOUT: Duration = Duration::from_secs(900);
const EGRESS: &str = "drydock-egress";

impl Daemon {
    pub(super) async fn compose_up(
        &self,
        composition: &ComposeProject,
        spec: &ContainerSpec,
    ) -> Result<Container> {
        let mut container = Container::named_afresh(self);
        let project = container.name.clone();
        container.uplink =
            Some(if spec.online { format!("{project}_{EGRESS}") } else { "bridge".to_owned() });
        let mut file = tempfile::Builder::new().suffix(".json").tempfile()?;
        write!(file, "{}", self.confine(composition, spec, &project))?;

        let mut down = self.compose(&project)?;
        watchdog::engage(&project, down.args(["down", "--volumes", "--timeout", "0"]))?;
        let mut up = self.compose(&project)?;
        up.arg("--file").arg(file.path());
        up.args(["up", "--detach", "--wait", "--no-build", "--pull", "never"]);
        host::run(&mut up, UP_TIMEOUT).await.context("the task's services did not start")?;
        Ok(container)
    }

    fn compose(&self, project: &str) -> Result<tokio::process::Command> {
        let words = compose_command()?;
        let mut command = tokio::process::Command::new(words[0]);
        if !self.endpoint.is_dockers_choice {
            command.env("DOCKER_HOST", &self.endpoint.host);
        }
        command.args(&words[1..]).args(["--ansi", "never", "--project-name", project]);
        Ok(command)
    }

    /// The model as it is run: private names, no published port, internal networks, and the guest
    /// in `main`.
    fn confine(&self, composition: &ComposeProject, spec: &ContainerSpec, project: &str) -> Value {
        let mut model = composition.model.clone();
        for kind in ["networks", "volumes"] {
            for own in members(&mut model[kind]).values_mut().filter(|it| it["external"] != true) {
                members(own).remove("name");
                if kind == "networks" {
                    own["internal"] = true.into();
                    // Otherwise the host has an address there, and its own services are in reach.
                    own["driver_opts"]["com.docker.network.bridge.inhibit_ipv4"] = "true".into();
                    label(own);
                }
            }
        }
        model["networks"][EGRESS] = json!({"labels": sweep::labels()});
        model["volumes"]["drydock-guest"] = json!({"external": true, "name": self.guest.name});

        for (name, service) in members(&mut model["services"]) {
            for key in ["build", "ports", "container_name", "pull_policy", "restart"] {
                members(service).remove(key);
            }
            service["image"] = json!(composition.images.get(name).unwrap_or(&spec.image));
            label(service);
            if spec.online && service["network_mode"].is_null() {
                service["networks"][EGRESS] = Value::Null;
            }
        }
        let main = &mut model["services"]["main"];
        let mut volumes = main["volumes"].as_array().cloned().unwrap_or_default();
        volumes.push(json!({"type": "volume", "source": "drydock-guest", "target": guest::FOLDER, "read_only": true, "volume": {"nocopy": true}}));
        let memory = spec.limits.memory_mb << 20;
        let ours = json!({
            "container_name": project, "entrypoint": [guest::PROGRAM], "command": [], "user": "0:0", "working_dir": "/",
            "stdin_open": true, "tty": false, "init": false, "logging": {"driver": "none"}, "healthcheck": {"disable": true},
            "cpus": spec.limits.cpus.min(self.machine.cpus.into()), "mem_limit": memory, "memswap_limit": memory,
            "pids_limit": spec.limits.processes, "deploy": {}, "volumes": volumes,
        });
        members(main).extend(ours.as_object().cloned().unwrap_or_default());
        model
    }

    /// Moves every service at once, since one that stayed online could relay for the rest.
    pub(super) async fn switch_project(
        &self,
        project: &str,
        uplink: &str,
        online: bool,
    ) -> Result<()> {
        for found in self.containers(&label_of(project)).await? {
            let container = found.id.clone();
            if online && found.networks().any(|name| name.starts_with(project)) {
                let join = NetworkConnectRequest { container, ..Default::default() };
                api("joining a network", self.docker.connect_network(uplink, join)).await?;
            } else if !online && found.networks().any(|name| name == uplink) {
                let leave = NetworkDisconnectRequest { container, force: Some(true) };
                api("leaving a network", self.docker.disconnect_network(uplink, leave)).await?;
            }
        }
        Ok(())
    }

    /// Removes one of this drydock's projects, even if the engine is away for a while.
    pub(super) async fn remove_project(&self, project: &str) -> Result<()> {
        persist(|| self.remove_project_now(project)).await?;
        watchdog::dismiss(project);
        Ok(())
    }

    /// The networks go last, so that a sweep can find a project that is half removed.
    pub(super) async fn remove_project_now(&self, project: &str) -> Result<()> {
        let label = label_of(project);
        for container in self.containers(&label).await? {
            self.remove_now(&container.id).await?;
        }
        let volumes =
            self.docker.list_volumes(Some(ListVolumesOptions { filters: sweep::labelled(&label) }));
        for volume in api("listing volumes", volumes).await?.volumes.unwrap_or_default() {
            let removal = self.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>);
            api("removing a volume", absent_is_none(removal)).await?;
        }
        let networks = self
            .docker
            .list_networks(Some(ListNetworksOptions { filters: sweep::labelled(&label) }));
        for network in
            api("listing networks", networks).await?.into_iter().filter_map(|found| found.id)
        {
            api("removing a network", absent_is_none(self.docker.remove_network(&network))).await?;
        }
        Ok(())
    }
}

/// Marks a service or a network as this drydock's.
fn label(part: &mut Value) {
    let labels = sweep::labels().into_iter().map(|(key, value)| (key, value.into()));
    members(&mut part["labels"]).extend(labels);
}

fn label_of(project: &str) -> String {
    format!("{PROJECT}={project}")
}

/// An object's members. Anything else becomes an empty object first.
fn members(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(members) => members,
        other => {
            *other = Map::new().into();
            members(other)
        }
    }
}
