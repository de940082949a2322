//! What drydock reads of the engine's descriptions of containers.
//!
//! bollard refuses a whole answer for one word that Docker lacks, and Podman has such words for a
//! container that is just starting or has just stopped. These types take any.

use std::collections::HashMap;

use anyhow::Result;
use bollard::query_parameters::{InspectContainerOptions, ListContainersOptions};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{ApiError, Daemon, absent_is_none, api, sweep};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Listed {
    pub(super) id: String,
    pub(super) created: Option<i64>,
    pub(super) state: Option<String>,
    labels: Option<HashMap<String, String>>,
    network_settings: Option<NetworkSettings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSettings {
    networks: Option<HashMap<String, IgnoredAny>>,
}

impl Listed {
    pub(super) fn label(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name).map(String::as_str)
    }

    pub(super) fn networks(&self) -> impl Iterator<Item = &String> {
        self.network_settings.iter().flat_map(|all| &all.networks).flat_map(HashMap::keys)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Inspected {
    pub(super) state: State,
    pub(super) size_rw: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct State {
    pub(super) status: String,
    pub(super) exit_code: Option<i64>,
    #[serde(rename = "OOMKilled")]
    pub(super) oom_killed: Option<bool>,
    pub(super) finished_at: Option<String>,
}

impl Daemon {
    /// The containers with this label, running or not.
    pub(super) async fn containers(&self, label: &str) -> Result<Vec<Listed>> {
        let filters = sweep::labelled(label);
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        api("listing containers", reread(self.docker.list_containers(Some(options)))).await
    }

    /// The container of this name, if there is one. Its `size` is costly to find.
    pub(super) async fn inspect(&self, name: &str, size: bool) -> Result<Option<Inspected>> {
        let answer = self.docker.inspect_container(name, Some(InspectContainerOptions { size }));
        api("inspecting a container", absent_is_none(reread(answer))).await
    }
}

/// Reads an answer as a `T`, whether or not bollard could read it.
async fn reread<T: DeserializeOwned>(
    call: impl Future<Output = Result<impl Serialize, ApiError>>,
) -> Result<T, ApiError> {
    Ok(match call.await {
        Err(ApiError::JsonDataError { contents, .. }) => serde_json::from_str(&contents)?,
        answer => serde_json::from_str(&serde_json::to_string(&answer?)?)?,
    })
}
