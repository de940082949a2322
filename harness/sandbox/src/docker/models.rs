//! The parts of the engine's descriptions of containers that drydock reads.
//!
//! bollard rejects a whole answer if it holds one state that Docker does not have. Podman reports
//! such states for a container that is just starting or has just stopped. These types accept any.

use std::collections::HashMap;

use bollard::errors::Error as ApiError;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

/// An entry in a list of containers.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ContainerSummary {
    pub id: String,
    pub created: Option<i64>,
    pub state: Option<String>,
    labels: Option<HashMap<String, String>>,
    network_settings: Option<NetworkSettings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSettings {
    networks: Option<HashMap<String, IgnoredAny>>,
}

impl ContainerSummary {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name).map(String::as_str)
    }

    pub fn networks(&self) -> impl Iterator<Item = &String> {
        self.network_settings.iter().flat_map(|all| &all.networks).flat_map(HashMap::keys)
    }
}

/// The answer to inspecting a container.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ContainerDetails {
    pub id: String,
    pub state: State,
    pub size_rw: Option<i64>,
    pub restart_count: Option<u32>,
    #[serde(default)]
    pub config: Config,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub env: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct State {
    pub status: String,
    pub exit_code: Option<i64>,
    #[serde(rename = "OOMKilled")]
    pub oom_killed: Option<bool>,
    pub finished_at: Option<String>,
    pub health: Option<Health>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Health {
    #[serde(default)]
    pub status: String,
}

/// Parses the answer to `request` as a `T`, whether or not bollard could parse it.
pub async fn parse_as<T: DeserializeOwned>(
    request: impl Future<Output = Result<impl Serialize, ApiError>>,
) -> Result<T, ApiError> {
    Ok(match request.await {
        Err(ApiError::JsonDataError { contents, .. }) => serde_json::from_str(&contents)?,
        answer => serde_json::from_str(&serde_json::to_string(&answer?)?)?,
    })
}
