//! Images, and the interface of whatever builds them.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::Result;
use async_trait::async_trait;

/// Builds, pulls and stores images. Docker is its own builder. A cluster borrows a local Docker.
#[async_trait]
pub trait Builder: Send + Sync {
    /// The stored image of this name, if there is one.
    async fn image(&self, name: &str) -> Result<Option<Image>>;
    /// Builds a Dockerfile.
    async fn build(&self, build: &Build<'_>) -> Result<()>;
    /// Pulls an image from its registry.
    async fn pull(&self, name: &str) -> Result<()>;
    /// Pushes the image `id` under `name`. The builder does not keep that name.
    async fn push(&self, id: &str, name: &str) -> Result<()>;
    /// Makes an image of a root filesystem's tar archive. `changes` are Dockerfile lines.
    async fn import(&self, archive: &Path, tag: &str, changes: &[&str]) -> Result<()>;
    /// The program that builds and pulls, or an error if it is not installed.
    fn program(&self) -> Result<&'static str>;
}

/// One build of a Dockerfile.
pub struct Build<'a> {
    pub context: &'a Path,
    pub tag: &'a str,
    pub timeout: Duration,
    /// Its `RUN` steps get no network.
    pub offline: bool,
    /// Use no cached layer.
    pub fresh: bool,
    pub flags: &'a [String],
}

/// An image that the engine can run, and the parts of its configuration that commands inherit.
#[derive(Clone, Debug)]
pub struct Image {
    pub id: String,
    pub architecture: String,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub entrypoint: Vec<String>,
}

impl Image {
    /// From the fields of an image's configuration, in which empty is the same as absent.
    pub(crate) fn new(
        id: String,
        architecture: String,
        env: Option<Vec<String>>,
        user: Option<String>,
        workdir: Option<String>,
        entrypoint: Option<Vec<String>>,
    ) -> Self {
        let variables = env.iter().flatten().filter_map(|pair| pair.split_once('='));
        Self {
            id,
            architecture,
            env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            user: user.filter(|user| !user.is_empty()),
            workdir: workdir.filter(|workdir| !workdir.is_empty()),
            entrypoint: entrypoint.unwrap_or_default(),
        }
    }
}
