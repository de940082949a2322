//! Images as a cluster gets them: by digest, from a registry.

use std::{io::Write, net::IpAddr};

use anyhow::{Context, Result, anyhow};
use docker_credential::{DockerCredential, get_credential, get_podman_credential};
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol, Config, ImageLayer},
    errors::{OciDistributionError as RegistryError, OciErrorCode},
    manifest::ImageIndexEntry,
    secrets::RegistryAuth,
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{OnceCell, Semaphore};

use crate::engine::{Image, PATIENCE, Unavailable, guest::Program};
use drydock_core::digest;

const REQUESTS_AT_ONCE: usize = 8;

/// The registry that the user named, and the way to any other.
pub struct Registry {
    /// Such as `registry.example/team`.
    prefix: String,
    host: String,
    /// It was named with `http://`.
    is_plain: bool,
    pub(crate) architecture: String,
    guest: OnceCell<Image>,
    requests: Semaphore,
}

#[derive(Deserialize)]
struct ImageFile {
    architecture: String,
    config: Option<Defaults>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Defaults {
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    entrypoint: Option<Vec<String>>,
}

impl Registry {
    pub(crate) fn new(name: &str, architecture: String) -> Result<Self> {
        let prefix = name.trim_start_matches("http://").trim_start_matches("https://");
        let prefix = prefix.trim_end_matches('/').to_owned();
        // A name with no host would mean a stranger's account on Docker Hub.
        let host = reference(&format!("{prefix}/drydock")).ok().map(|it| it.registry().to_owned());
        let host =
            host.filter(|host| prefix.split('/').next() == Some(host)).with_context(|| {
                format!(
                    "--registry {name:?} is not a host and a path, such as registry.example/team"
                )
            })?;
        let (guest, requests) = (OnceCell::new(), Semaphore::new(REQUESTS_AT_ONCE));
        Ok(Self {
            prefix,
            host,
            is_plain: name.starts_with("http://"),
            architecture,
            guest,
            requests,
        })
    }

    /// What an image of drydock's making is called here.
    pub fn name_of(&self, tag: &str) -> String {
        format!("{}/{tag}", self.prefix)
    }

    /// Whether the image `name` would be on this registry's host.
    pub fn hosts(&self, name: &str) -> bool {
        reference(name).is_ok_and(|image| image.registry() == self.host)
    }

    /// The image of drydock's making with this tag, if it has been pushed.
    pub async fn own(&self, tag: &str) -> Result<Option<Image>> {
        let found = match self.find(&self.name_of(tag)).await {
            // Some registries deny a repository that does not exist. The guest proves the login.
            Err(error) if error.is::<Denied>() => Box::pin(self.guest()).await.map(|_| None),
            found => found,
        };
        found.map_err(|error| Unavailable(error).into())
    }

    /// The image `name` as its registry has it now.
    pub async fn find(&self, name: &str) -> Result<Option<Image>> {
        let (image, _turn) = (reference(name)?, self.requests.acquire().await?);
        let (client, login) = self.client(&image).await?;
        let (_, digest, file) =
            match Box::pin(client.pull_manifest_and_config(&image, &login)).await {
                Ok(found) => found,
                Err(error) if is_absence(&error) => return Ok(None),
                Err(error) => return Err(explain(error, &image, "looked up")),
            };
        let ImageFile { architecture, config } = serde_json::from_str(&file)?;
        let Defaults { env, user, working_dir, entrypoint } = config.unwrap_or_default();
        let id = format!("{}/{}@{digest}", image.registry(), image.repository());
        Ok(Some(Image::new(id, architecture, env, user, working_dir, entrypoint)))
    }

    /// An image of the guest alone, pushed the first time. That needs no builder.
    pub async fn guest(&self) -> Result<&Image> {
        let find_or_push = || async {
            let program = Program::for_architecture(&self.architecture)?;
            let name = self.name_of(&format!("drydock-guest:{}", program.version));
            if let Ok(Some(image)) = self.find(&name).await {
                return Ok(image);
            }
            self.push_layer(&reference(&name)?, program.archive()?).await?;
            self.find(&name).await?.context("the registry does not have the guest after the push")
        };
        self.guest.get_or_try_init(find_or_push).await
    }

    async fn push_layer(&self, image: &Reference, archive: Vec<u8>) -> Result<()> {
        let layers = [format!("sha256:{}", digest::of_bytes(&archive))];
        let file = json!({
            "architecture": self.architecture,
            "os": "linux",
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": layers},
        });
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&archive)?;
        let layers = [ImageLayer::oci_v1_gzip(packer.finish()?, None)];
        let (client, login) = self.client(image).await?;
        let pushed =
            client.push(image, &layers, Config::oci_v1(file.to_string(), None), &login, None);
        Box::pin(pushed).await.map(drop).map_err(|error| explain(error, image, "pushed"))
    }

    /// A client for the image's registry, and the login that `docker login` left for it.
    async fn client(&self, image: &Reference) -> Result<(Client, RegistryAuth)> {
        let host = image.registry();
        let is_plain = is_loopback(host) || (self.is_plain && host == self.host);
        let architecture = self.architecture.clone();
        let pick = move |entries: &[ImageIndexEntry]| {
            let suits = |entry: &&ImageIndexEntry| {
                let platform = json!(entry.platform);
                platform["os"] == "linux" && platform["architecture"] == architecture
            };
            entries.iter().find(suits).map(|entry| entry.digest.clone())
        };
        let config = ClientConfig {
            protocol: if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            platform_resolver: Some(Box::new(pick)),
            use_monolithic_push: true,
            connect_timeout: Some(PATIENCE),
            read_timeout: Some(PATIENCE),
            ..ClientConfig::default()
        };
        let server =
            if host == "docker.io" { "https://index.docker.io/v1/" } else { host }.to_owned();
        let load = move || {
            let login = match get_credential(&server).or_else(|_| get_podman_credential(&server)) {
                Ok(DockerCredential::UsernamePassword(user, word)) => {
                    RegistryAuth::Basic(user, word)
                }
                _ => RegistryAuth::Anonymous,
            };
            Ok((Client::try_from(config)?, login))
        };
        tokio::task::spawn_blocking(load).await?
    }
}

fn reference(name: &str) -> Result<Reference> {
    name.parse().with_context(|| format!("{name:?} is not the name of an image"))
}

/// Like Docker, drydock speaks plain HTTP to a registry on its own machine.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
    name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn is_absence(error: &RegistryError) -> bool {
    use OciErrorCode::{ManifestUnknown, NameUnknown, NotFound};
    match error {
        RegistryError::RegistryError { envelope, .. } => envelope
            .errors
            .iter()
            .any(|it| matches!(it.code, ManifestUnknown | NameUnknown | NotFound)),
        RegistryError::ServerError { code, .. } => *code == 404,
        _ => false,
    }
}

/// A registry's "not for you".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Denied(String);

fn explain(error: RegistryError, image: &Reference, verb: &str) -> anyhow::Error {
    use OciErrorCode::{Denied as Forbidden, Unauthorized};
    let is_denial = match &error {
        RegistryError::UnauthorizedError { .. }
        | RegistryError::AuthenticationFailure(_)
        | RegistryError::ServerError { code: 401 | 403, .. } => true,
        RegistryError::RegistryError { envelope, .. } => {
            envelope.errors.iter().any(|it| matches!(it.code, Forbidden | Unauthorized))
        }
        _ => false,
    };
    let lacks_platform = matches!(error, RegistryError::ImageManifestNotFoundError(_));
    let message =
        format!("{image} could not be {verb}: {}", anyhow::Error::from(error).root_cause());
    if is_denial {
        Denied(format!("{message}; try `docker login {}`", image.registry())).into()
    } else if lacks_platform {
        anyhow!(message)
    } else {
        Unavailable(anyhow!(message)).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_is_named_with_its_host() {
        let name_of = |name| Registry::new(name, String::new()).map(|it| it.name_of("a:1")).ok();
        assert_eq!(name_of("https://r.example/team/").unwrap(), "r.example/team/a:1");
        assert_eq!(name_of("localhost:5000").unwrap(), "localhost:5000/a:1");
        assert_eq!(
            ["team", "", "r.example/Team", "r.example/a:1"].map(name_of),
            [const { None }; 4]
        );
    }
}
