//! Waits for the services of a Compose project, and reaches into them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::{
    ContainerCreateBody, ExecConfig, HealthConfig, HostConfig, HostConfigLogConfig,
};
use bollard::query_parameters::LogsOptions;
use drydock_bridge::{Defaults, rpc};
use drydock_core::{Cause, Failure, OrLog, awake, excerpt, text};
use drydock_guest::Configure;
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::StreamReader;

use super::compose::{UP_TIMEOUT, project_label};
use super::compose_file::MAIN;
use super::container::{DockerContainer, NO_NETWORK};
use super::daemon::{Daemon, call};
use super::labels;
use super::models::ContainerDetails;
use crate::engine::{Container, ExitCause, Visit, guest};

/// How much of the end of a failed service's log is searched for the cause.
const LOG_LINES: usize = 50;
const PAUSE: Duration = Duration::from_millis(200);
/// A service that has failed this often will not start. Docker has paused for 25 s in all by then.
const MAX_RESTARTS: u32 = 8;

/// What a service must have reached.
#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    /// It runs and passes any health check that it has, or it has exited with code 0.
    Healthy,
    /// It has exited with code 0.
    Completed,
}

/// The containers of a project's services other than `main`, each with its service's name.
async fn containers(daemon: &Daemon, project: &str) -> Result<Vec<(String, ContainerDetails)>> {
    let mut found = Vec::new();
    for container in daemon.containers(&project_label(project)).await? {
        if let Some(service) = container.label(labels::SERVICE).filter(|name| *name != MAIN) {
            let details = daemon.inspect(&container.id, false).await?;
            let details = details.with_context(|| format!("the service {service} was removed"))?;
            found.push((service.to_owned(), details));
        }
    }
    Ok(found)
}

/// Waits until each service has reached the condition that `wanted` gives for its name, if any.
/// Returns whether one of those runs with no health check, and so may not be ready yet.
pub async fn wait(
    daemon: &Daemon,
    project: &str,
    wanted: impl Fn(&str) -> Option<Condition>,
) -> Result<bool> {
    let clock = awake::Stopwatch::start();
    loop {
        let mut pending = None;
        let mut is_unchecked = false;
        for (service, details) in containers(daemon, project).await? {
            let Some(condition) = wanted(&service) else { continue };
            is_unchecked |= details.state.status == "running" && details.state.health.is_none();
            match has_reached(&details, condition) {
                Ok(true) => {}
                Ok(false) => pending = Some(service),
                Err(why) => bail!(failure(daemon, &service, &details, &why).await),
            }
        }
        let Some(service) = pending else { return Ok(is_unchecked) };
        if clock.elapsed() > UP_TIMEOUT {
            let seconds = UP_TIMEOUT.as_secs();
            bail!(
                Cause::Setup
                    .because(format!("the service {service} is not ready after {seconds} s"))
            );
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// The failure of the first service that will never be healthy, if there is one.
pub async fn find_failure(daemon: &Daemon, project: &str) -> Option<Failure> {
    for (service, details) in containers(daemon, project).await.or_log("looking at the services")? {
        if let Err(why) = has_reached(&details, Condition::Healthy) {
            return Some(failure(daemon, &service, &details, &why).await);
        }
    }
    None
}

/// Says `why` a service has failed, and what it printed about that.
async fn failure(daemon: &Daemon, service: &str, details: &ContainerDetails, why: &str) -> Failure {
    let options = LogsOptions {
        stdout: true,
        stderr: true,
        tail: LOG_LINES.to_string(),
        ..Default::default()
    };
    let lines =
        daemon.docker.logs(&details.id, Some(options)).map_ok(|it| it.into_bytes().to_vec());
    let log = call("reading a service's log", lines.take(LOG_LINES).try_concat()).await;
    let log = log.or_log("explaining a service's failure").unwrap_or_default();
    let printed = excerpt::of_failure(&log, 1).map(|it| format!(": {}", it.replace('\n', " … ")));
    let printed = text::abridge(&printed.unwrap_or_default(), 200);
    Cause::Setup.because(format!("the service {service} {why}{printed}"))
}

/// The error says why the container will never reach `condition`.
fn has_reached(details: &ContainerDetails, condition: Condition) -> Result<bool, String> {
    let state = &details.state;
    let health = state.health.as_ref().map(|health| health.status.as_str());
    match (state.status.as_str(), state.exit_code.unwrap_or_default()) {
        ("exited" | "dead", 0) => Ok(true),
        ("exited" | "dead", code) => Err(format!("exited with code {code}")),
        ("restarting", code) if details.restart_count >= Some(MAX_RESTARTS) => {
            Err(format!("keeps exiting with code {code}"))
        }
        ("running", _) if condition == Condition::Healthy => match health {
            Some("unhealthy") => Err("fails its health check".to_owned()),
            health => Ok(health != Some("starting")),
        },
        _ => Ok(false),
    }
}

/// Starts a guest that sees the files of `service`. `None` if the service has no container, or
/// nothing can run there any more.
pub async fn visit(daemon: &Arc<Daemon>, project: &str, service: &str) -> Result<Option<Visit>> {
    let containers = containers(daemon, project).await?;
    let Some((_, details)) = containers.into_iter().find(|(name, _)| name == service) else {
        return Ok(None);
    };
    let defaults = defaults_of(&details);
    let configure = Configure { defaults: defaults.clone(), ..Configure::default() };
    let configured = async |client: Result<rpc::Client>| {
        let client = client?;
        guest::configure(&client, &configure).await.map(|()| client)
    };
    if details.state.status == "running" {
        match configured(run_guest_in(daemon, &details.id).await).await {
            Ok(client) => {
                let container = Box::new(RunningService(daemon.clone()));
                return Ok(Some(Visit { container, client, defaults }));
            }
            // The agent may have made the service exit just now, or used up its processes.
            Err(error) => tracing::warn!("the guest does not run in {service}: {error:#}"),
        }
    }
    let copy = copy_of(daemon, &details.id).await?;
    let client = copy.attach().await?;
    let started = call("starting a container", daemon.docker.start_container(&copy.name, None));
    match configured(started.await.map(|()| client)).await {
        Ok(client) => Ok(Some(Visit { container: Box::new(copy), client, defaults })),
        // The engine has just made this container, so what is wrong is in the service's files. The
        // agent may have broken those, and that must not earn it a retry.
        Err(error) => {
            daemon.ping().await?;
            tracing::warn!("a copy of the service {service} does not start: {error:#}");
            Ok(None)
        }
    }
}

/// The user, folder and variables that `docker exec` would give a command.
fn defaults_of(details: &ContainerDetails) -> Defaults {
    let config = &details.config;
    let variables = config.env.iter().flatten().filter_map(|pair| pair.split_once('='));
    Defaults {
        workdir: config.working_dir.clone().filter(|it| !it.is_empty()).unwrap_or("/".into()),
        user: config.user.clone().filter(|user| !user.is_empty()),
        env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
    }
}

async fn run_guest_in(daemon: &Daemon, id: &str) -> Result<rpc::Client> {
    let exec = ExecConfig {
        cmd: Some(vec![guest::PROGRAM.into(), "visit".into()]),
        user: Some("0:0".into()),
        working_dir: Some("/".into()),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        ..ExecConfig::default()
    };
    let exec = call("entering a service", daemon.docker.create_exec(id, exec)).await?;
    let started = call("entering a service", daemon.docker.start_exec(&exec.id, None)).await?;
    let StartExecResults::Attached { output, input } = started else {
        bail!("the engine gave no stream for a command in a service");
    };
    let output = output.map_ok(LogOutput::into_bytes).map_err(io::Error::other);
    Ok(rpc::Client::new(StreamReader::new(output), input))
}

/// Creates a container with the files and volumes of one that has stopped, to run only the guest.
async fn copy_of(daemon: &Arc<Daemon>, id: &str) -> Result<DockerContainer> {
    let body = ContainerCreateBody {
        entrypoint: Some(vec![guest::PROGRAM.into(), "visit".into()]),
        user: Some("0:0".into()),
        working_dir: Some("/".into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        open_stdin: Some(true),
        stdin_once: Some(true),
        host_config: Some(HostConfig {
            network_mode: Some(NO_NETWORK.into()),
            runtime: daemon.runtime.chosen.clone(),
            volumes_from: Some(vec![id.to_owned()]),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    };
    DockerContainer::create_copy(daemon, id, body).await
}

/// A service that belongs to its project, and is removed with it.
struct RunningService(Arc<Daemon>);

#[async_trait::async_trait]
impl Container for RunningService {
    async fn exit_cause(&self, _ended: bool) -> ExitCause {
        self.0.ping().await.map_or_else(ExitCause::Infrastructure, |()| ExitCause::Broken)
    }
}
