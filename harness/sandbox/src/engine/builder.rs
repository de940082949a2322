//! Images, and the interface of whatever builds them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use serde::Deserialize;

use super::health::HealthCheck;
use super::layer::Layer;

/// The label of a built image that lists the ids of its parents, of those that the builder held.
pub(crate) const PARENTS_LABEL: &str = "drydock.parents";

/// Builds, pulls and stores images. Docker is its own builder. A cluster borrows a local Docker.
#[async_trait]
pub trait Builder: Send + Sync {
    /// The stored image of this name, if there is one.
    async fn image(&self, name: &str) -> Result<Option<Image>>;
    /// Builds a Dockerfile.
    async fn build(&self, build: &Build<'_>) -> Result<()>;
    /// Makes the image of `layer` without a build, and says whether this builder can.
    async fn load_layer(&self, _layer: &Layer) -> Result<bool> {
        Ok(false)
    }
    /// Pulls an image from its registry, for an architecture such as `arm64`.
    async fn pull(&self, name: &str, architecture: &str) -> Result<()>;
    /// Gives the image `id` one more name, which any other image then loses.
    async fn tag(&self, id: &str, name: &str) -> Result<()>;
    /// Pushes the image `id` under `name`. The builder does not keep that name.
    async fn push(&self, id: &str, name: &str) -> Result<()>;
    /// Makes an image of a root filesystem's tar archive. `changes` are Dockerfile lines.
    async fn import(&self, archive: &Path, tag: &str, changes: &[&str]) -> Result<()>;
    /// Removes a tag, and its image if that has no other. Given an id, it removes the image.
    async fn remove(&self, name: &str) -> Result<()>;
    /// The program that builds and pulls, or an error if it is not installed.
    fn program(&self) -> Result<&'static str>;
}

/// One build of a Dockerfile.
pub struct Build<'a> {
    /// The folder that the build can read.
    pub context: &'a Path,
    /// The file to build.
    pub dockerfile: &'a Path,
    /// The architecture to build for, such as `arm64`.
    pub architecture: &'a str,
    /// The name that the image gets.
    pub tag: &'a str,
    /// The build is stopped after this long.
    pub timeout: Duration,
    /// Its `RUN` steps get no network.
    pub offline: bool,
    /// It uses no cached layer.
    pub fresh: bool,
    /// More arguments for the build command.
    pub flags: &'a [String],
}

/// An image that the engine can run, and the parts of its configuration that commands inherit.
#[derive(Clone, Debug, Default)]
pub struct Image {
    /// What the engine is given to run exactly this image.
    pub id: String,
    /// Such as `amd64` or `arm64`.
    pub architecture: String,
    /// Its `ENV` variables.
    pub env: BTreeMap<String, String>,
    /// Its `USER`.
    pub user: Option<String>,
    /// Its `WORKDIR`.
    pub workdir: Option<String>,
    /// Its `ENTRYPOINT`.
    pub entrypoint: Vec<String>,
    /// Its `CMD`.
    pub command: Vec<String>,
    /// Its `HEALTHCHECK`.
    pub health_check: HealthCheck,
    /// Its `SHELL`.
    pub shell: Vec<String>,
    /// The instructions of its `ONBUILD` lines.
    pub on_build: Vec<String>,
    /// Its `LABEL`s.
    pub labels: BTreeMap<String, String>,
}

impl Image {
    /// Whether drydock built it while one of its parents had this id.
    pub(crate) fn was_built_on(&self, id: &str) -> bool {
        self.labels.get(PARENTS_LABEL).is_some_and(|ids| ids.split(',').any(|it| it == id))
    }
}

/// An image as Docker's API or a registry describes it.
#[derive(Deserialize)]
pub(crate) struct ImageDescription {
    /// Only Docker's API gives this.
    #[serde(rename = "Id")]
    id: Option<String>,
    #[serde(alias = "Architecture")]
    architecture: Option<String>,
    #[serde(alias = "Config")]
    config: Option<ImageConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImageConfig {
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    healthcheck: Option<HealthCheck>,
    shell: Option<Vec<String>>,
    on_build: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
}

impl ImageDescription {
    /// `name` becomes the image's id if the description has none. An empty field counts as absent.
    pub(crate) fn into_image(self, name: &str) -> Image {
        let config = self.config.unwrap_or_default();
        let variables = config.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        Image {
            id: self.id.unwrap_or_else(|| name.to_owned()),
            architecture: self.architecture.unwrap_or_default(),
            env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            user: config.user.filter(|user| !user.is_empty()),
            workdir: config.working_dir.filter(|workdir| !workdir.is_empty()),
            entrypoint: config.entrypoint.unwrap_or_default(),
            command: config.cmd.unwrap_or_default(),
            health_check: config.healthcheck.unwrap_or_default(),
            shell: config.shell.unwrap_or_default(),
            on_build: config.on_build.unwrap_or_default(),
            labels: config.labels.unwrap_or_default(),
        }
    }
}
