//! Runs a container with services around it. Compose starts them all, and the API removes them.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use drydock_core::Cause;
use drydock_core::host::{self, Command};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::compose_file::{self, members};
use super::daemon::{Daemon, call_if_present};
use super::services::{self, Condition};
use super::subnets::{self, Lease};
use super::{labels, watchdog};
use crate::engine::{ComposeProject, ContainerSpec, MainIs};

pub const UP_TIMEOUT: Duration = Duration::from_secs(900);
/// The time that a service with no health check gets to start. Harbor takes about as long to reach
/// the agent's first command, and tasks rely on that without saying so.
const GRACE: Duration = Duration::from_secs(3);

/// A project whose `main` runs.
///
/// The command of `main` runs only once its guest has been configured, and the guest runs its
/// health check, so Compose cannot tell how far `main` has got. The services that depend on `main`
/// are therefore held back until [`Self::proceed`].
pub struct Started {
    model: Value,
    started_at: Instant,
    _subnets: Vec<Arc<Lease>>,
}

/// Starts `main` and the services that do not wait for it, as a project of this `name`.
pub async fn start(
    daemon: &Daemon,
    name: &str,
    project: &ComposeProject,
    spec: &ContainerSpec,
) -> Result<Started> {
    let mut model = compose_file::confine(daemon, name, project, spec);
    let subnets = assign_subnets(daemon, &mut model).await?;
    let held_back = compose_file::waiting_for(&model, MainIs::Started);
    let names = compose_file::services(&model).map(|(name, _)| name);
    let first: Vec<_> = names.filter(|name| !held_back.contains(*name)).collect();
    watchdog::start(name, command(daemon, name)?.args(["down", "--volumes", "--timeout", "0"]))?;
    up(daemon, name, &model, &[], &first).await.map_err(|it| with_network_hint(it, &model))?;
    Ok(Started { model, started_at: Instant::now(), _subnets: subnets })
}

impl Started {
    /// Starts the services that wait for `main` to get so far. Once that is healthy, this also waits
    /// until every service is.
    pub async fn proceed(&self, daemon: &Daemon, name: &str, main: MainIs) -> Result<()> {
        let started = self.start_and_wait(daemon, name, main).await;
        started.map_err(|error| with_network_hint(error, &self.model))
    }

    async fn start_and_wait(&self, daemon: &Daemon, name: &str, main: MainIs) -> Result<()> {
        let held_back = compose_file::waiting_for(&self.model, MainIs::Started);
        let last = compose_file::waiting_for(&self.model, MainIs::Healthy);
        let group: Vec<_> = match main {
            MainIs::Started => held_back.difference(&last).collect(),
            MainIs::Healthy => last.iter().collect(),
        };
        if !group.is_empty() {
            // Compose would run a finished service again if it were left to check dependencies.
            services::wait(daemon, name, |service| self.awaited_by(&group, service)).await?;
            up(daemon, name, &self.model, &["--no-deps"], &group).await?;
        }
        if main == MainIs::Started {
            return Ok(());
        }
        let started_at = if held_back.is_empty() { self.started_at } else { Instant::now() };
        let all_healthy = |_: &str| Some(Condition::Healthy);
        let is_unchecked = services::wait(daemon, name, all_healthy).await?;
        if is_unchecked {
            sleep_until(started_at + GRACE).await;
            services::wait(daemon, name, all_healthy).await?;
        }
        Ok(())
    }

    /// What the services of `group` need of `service`, beyond its having started.
    fn awaited_by(&self, group: &[&String], service: &str) -> Option<Condition> {
        let is_awaited = |condition: &str| {
            let mut waiting = group.iter().map(|name| &self.model["services"][name]);
            waiting.any(|it| it["depends_on"][service]["condition"] == condition)
        };
        if is_awaited("service_completed_successfully") {
            return Some(Condition::Completed);
        }
        is_awaited("service_healthy").then_some(Condition::Healthy)
    }
}

/// Gives a small subnet to each network whose addresses the file leaves to Docker.
async fn assign_subnets(daemon: &Daemon, model: &mut Value) -> Result<Vec<Arc<Lease>>> {
    let copies = |(_, service): (_, &Value)| {
        service["scale"].as_u64().or(service["deploy"]["replicas"].as_u64()).unwrap_or(1) as usize
    };
    let containers = compose_file::services(model).map(copies).fold(0, usize::saturating_add);
    let mut leases = Vec::new();
    for network in members(&mut model["networks"]).values_mut() {
        let has_addresses = network["ipam"].as_object().is_some_and(|ipam| !ipam.is_empty());
        if network["external"] == true || has_addresses || containers > subnets::MAX_CONTAINERS {
            continue;
        }
        if let Some(lease) = daemon.subnets.lease(daemon).await? {
            network["ipam"] = json!({"config": [{"subnet": lease.subnet.to_string()}]});
            network["labels"][labels::BLOCK] = lease.block.to_string().into();
            leases.push(lease);
        }
    }
    Ok(leases)
}

async fn up(
    daemon: &Daemon,
    project: &str,
    model: &Value,
    flags: &[&str],
    services: &[&String],
) -> Result<()> {
    let mut file = tempfile::Builder::new().suffix(".json").tempfile()?;
    write!(file, "{model}")?;
    let mut up = command(daemon, project)?;
    up.arg("--file").arg(file.path());
    up.args(["up", "--detach", "--no-build", "--no-recreate", "--pull", "never"]);
    up.args(flags).arg("--").args(services);
    let Err(error) = host::run(&mut up, UP_TIMEOUT).await else { return Ok(()) };
    // Compose says only that a service which another waits for is unhealthy.
    let failure = services::find_failure(daemon, project).await;
    Err(failure.map_or(error.context("the task's services did not start"), Into::into))
}

/// Many services download what they need as they start, since in Harbor they are online by default.
fn with_network_hint(error: anyhow::Error, model: &Value) -> anyhow::Error {
    if Cause::of(&error) != Cause::Setup || model["networks"].get(compose_file::EGRESS).is_some() {
        return error;
    }
    Cause::Setup
        .because(format!("{error}; if it needs the network to start, pass --network public"))
        .into()
}

fn command(daemon: &Daemon, project: &str) -> Result<Command> {
    let words = host::compose_command()?;
    let mut command = Command::new(words[0]);
    command.envs(daemon.endpoint.docker_host());
    command.args(&words[1..]).args(["--ansi", "never", "--project-name", project]);
    Ok(command)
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

/// The filter that finds the parts of a project.
pub fn project_label(name: &str) -> String {
    format!("{}={name}", labels::PROJECT)
}
