//! Finds the engine as its own command would: variables, then contexts, then well-known sockets.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use drydock_core::{digest, host};
use serde_json::Value;

const HOW_TO_START: &str = if cfg!(target_os = "macos") {
    "start Docker Desktop (`open -a Docker`), or install it with `brew install --cask docker`"
} else {
    "start Docker with `sudo systemctl start docker`, or install it with `sudo apt-get install docker.io`"
};

const HOW_TO_START_PODMAN: &str = if cfg!(target_os = "macos") {
    "start Podman with `podman machine start`"
} else {
    "start Podman's service with `systemctl --user start podman.socket` (as root, without `--user`)"
};

/// The address of an engine.
pub struct Endpoint {
    pub host: String,
    /// Why drydock picked it, such as "named by DOCKER_HOST".
    pub reason: String,
    /// Whether the `docker` command would pick it too, without being told.
    is_docker_default: bool,
}

impl Endpoint {
    pub fn discover() -> Result<Self> {
        let chosen = |host, reason| Ok(Self { host, reason, is_docker_default: true });
        if let Some(host) = variable("DOCKER_HOST") {
            return chosen(host, "named by DOCKER_HOST".into());
        }
        if let Some((name, host)) = context()? {
            return chosen(host, format!("the Docker context {name:?}"));
        }
        let home = variable("HOME");
        let runtime = variable("XDG_RUNTIME_DIR");
        let below = |folder: &Option<String>, rest| {
            folder.as_ref().map(|folder| format!("{folder}/{rest}"))
        };
        let sockets = [
            (Some("/var/run/docker.sock".to_owned()), "Docker's default socket"),
            (below(&runtime, "docker.sock"), "rootless Docker's socket"),
            (below(&home, ".docker/run/docker.sock"), "Docker Desktop's socket"),
            (below(&runtime, "podman/podman.sock"), "rootless Podman's socket"),
            (Some("/run/podman/podman.sock".to_owned()), "Podman's socket"),
        ];
        let present = sockets.into_iter().filter_map(|(path, reason)| Some((path?, reason)));
        let present: Vec<_> = present.filter(|(path, _)| PathBuf::from(path).exists()).collect();
        // A socket file outlives its engine, so one that takes a connection comes first.
        let live =
            present.iter().find(|(path, _)| std::os::unix::net::UnixStream::connect(path).is_ok());
        match live.or(present.first()) {
            Some((path, reason)) => Ok(Self {
                host: format!("unix://{path}"),
                reason: (*reason).to_owned(),
                is_docker_default: false,
            }),
            None => bail!(
                "no container engine was found: there is no Docker or Podman socket\nTo mend it, {}.",
                if host::has("podman") { HOW_TO_START_PODMAN } else { HOW_TO_START }
            ),
        }
    }

    /// The variable that points Docker's commands at this endpoint, if they need one.
    pub fn docker_host(&self) -> Option<(&str, &str)> {
        (!self.is_docker_default).then_some(("DOCKER_HOST", self.host.as_str()))
    }

    /// The error for an engine that does not answer here, with advice on what to do.
    pub fn unreachable(&self, cause: &anyhow::Error) -> anyhow::Error {
        let cause = cause.root_cause().to_string();
        let advice = if self.host.ends_with("/podman.sock") {
            HOW_TO_START_PODMAN
        } else if cause.contains("ermission denied") {
            "run `sudo usermod -aG docker $USER` and log in again"
        } else {
            HOW_TO_START
        };
        let Self { host, reason, .. } = self;
        anyhow!("no container engine answers at {host} ({reason}): {cause}\nTo mend it, {advice}.")
    }
}

/// The current Docker context and its host, unless that is the default.
fn context() -> Result<Option<(String, String)>> {
    let folder =
        variable("DOCKER_CONFIG").or_else(|| Some(format!("{}/.docker", variable("HOME")?)));
    let folder = PathBuf::from(folder.unwrap_or_default());
    let field = |file: &str, pointer| {
        let json: Value = serde_json::from_slice(&std::fs::read(folder.join(file)).ok()?).ok()?;
        Some(json.pointer(pointer)?.as_str()?.to_owned())
    };
    let name = variable("DOCKER_CONTEXT").or_else(|| field("config.json", "/currentContext"));
    let Some(name) = name.filter(|name| !name.is_empty() && name != "default") else {
        return Ok(None);
    };
    let file = format!("contexts/meta/{}/meta.json", digest::of_bytes(&name));
    let host = field(&file, "/Endpoints/docker/Host").with_context(|| {
        format!("the Docker context {name:?} does not exist; see `docker context ls`")
    })?;
    Ok(Some((name, host)))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
