//! Looks images up in registries. A cluster runs an image by its digest there.

use std::io::Read;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use docker_credential::DockerCredential::UsernamePassword;
use docker_credential::{get_credential, get_podman_credential};
use drydock_core::{Cause, digest};
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::errors::{OciDistributionError as RegistryError, OciErrorCode};
use oci_client::manifest::{
    IMAGE_DOCKER_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE,
    IMAGE_LAYER_GZIP_MEDIA_TYPE, ImageIndexEntry, OciDescriptor,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

use super::builder::{Image, ImageDescription};
use super::guest::Program;
use super::layer::Layer;
use super::timeout::API_TIMEOUT;

const REQUESTS_AT_ONCE: usize = 8;

/// The registry that the user named. It can also look up an image in any other registry.
pub struct Registry {
    /// Such as `registry.example/team`.
    prefix: String,
    host: String,
    /// It was named with `http://`.
    uses_http: bool,
    pub(crate) architecture: String,
    guest: OnceCell<Image>,
    requests: Semaphore,
}

impl Registry {
    pub(crate) fn new(name: &str, architecture: String) -> Result<Self> {
        let prefix = name.trim_start_matches("http://").trim_start_matches("https://");
        let prefix = prefix.trim_end_matches('/').to_owned();
        // A name with no host would mean a stranger's account on Docker Hub.
        let image = reference(&format!("{prefix}/drydock"));
        let host = prefix.split('/').next().unwrap_or_default().to_owned();
        ensure!(
            image.is_ok_and(|image| image.registry() == host),
            "--registry {name:?} is not a host and a path, such as registry.example/team"
        );
        let uses_http = name.starts_with("http://");
        let requests = Semaphore::new(REQUESTS_AT_ONCE);
        Ok(Self { prefix, host, uses_http, architecture, guest: OnceCell::new(), requests })
    }

    /// The full name in this registry of an image that drydock made.
    pub fn name_of(&self, tag: &str) -> String {
        format!("{}/{tag}", self.prefix)
    }

    /// Whether the image `name` would be on this registry's host.
    pub fn hosts(&self, name: &str) -> bool {
        reference(name).is_ok_and(|image| image.registry() == self.host)
    }

    /// The image that drydock made with this tag, if it has been pushed.
    pub async fn own(&self, tag: &str) -> Result<Option<Image>> {
        let found = match self.find(&self.name_of(tag)).await {
            // Some registries deny access to a repository that does not exist. If the guest can be
            // found or pushed, the login works, and so the image is only absent.
            Err(error) if error.is::<Denied>() => Box::pin(self.guest()).await.map(|_| None),
            found => found,
        };
        found.map_err(|error| Cause::Engine.because(error).into())
    }

    /// The image `name` as its registry has it now.
    pub async fn find(&self, name: &str) -> Result<Option<Image>> {
        let image = reference(name)?;
        let _permit = self.requests.acquire().await?;
        let (client, login) = self.client(&image).await?;
        let (_, digest, file) =
            match Box::pin(client.pull_manifest_and_config(&image, &login)).await {
                Ok(found) => found,
                Err(error) if is_absence(&error) => return Ok(None),
                Err(error) => return Err(explain(error, &image, "looked up")),
            };
        let id = format!("{}/{}@{digest}", image.registry(), image.repository());
        let description: ImageDescription = serde_json::from_str(&file)?;
        // The digest is the id, whatever the file claims.
        Ok(Some(Image { id, ..description.into_image(name) }))
    }

    /// An image that holds only the guest. It is pushed if need be, which needs no builder.
    pub async fn guest(&self) -> Result<&Image> {
        let find_or_push = || async {
            let program = Program::for_architecture(&self.architecture)?;
            let name = self.name_of(&format!("drydock-guest:{}", program.version));
            match self.find(&name).await {
                Ok(Some(image)) => return Ok(image),
                absent => tracing::debug!(error = ?absent.err(), "pushing the image {name}"),
            }
            self.push_layer(&reference(&name)?, program.archive()?).await?;
            self.find(&name).await?.context("the registry does not have the guest after the push")
        };
        self.guest.get_or_try_init(find_or_push).await
    }

    /// Makes the image of `layer` here. That needs no builder.
    pub async fn add_layer(&self, layer: &Layer) -> Result<Image> {
        let tag = &layer.tag;
        let (parent, image) = (reference(&layer.parent_id)?, reference(&self.name_of(tag))?);
        let own = layer.clone();
        let (files, diff_id) = tokio::task::spawn_blocking(move || {
            let (files, diff_id) = own.archive()?;
            anyhow::Ok((gzip(files)?, diff_id))
        })
        .await??;
        let ((source, source_login), (client, login)) =
            (self.client(&parent).await?, self.client(&image).await?);
        let pulled = Box::pin(source.pull_manifest_and_config(&parent, &source_login)).await;
        let (mut manifest, _, file) =
            pulled.map_err(|error| explain(error, &parent, "looked up"))?;

        let mut file: Value = serde_json::from_str(&file)?;
        file["config"] = layer.added_to(file["config"].take());
        file["rootfs"]["diff_ids"].as_array_mut().context("it has no layers")?.push(diff_id.into());
        // A history must have a step for each layer, or be absent.
        file.as_object_mut().and_then(|keys| keys.remove("history"));
        let file = file.to_string().into_bytes();
        let described = |blob: &[u8], kind: &str| OciDescriptor {
            digest: format!("sha256:{}", digest::of_bytes(blob)),
            size: blob.len() as i64,
            media_type: kind.to_owned(),
            ..OciDescriptor::default()
        };
        let is_docker_s = manifest.config.media_type == IMAGE_DOCKER_CONFIG_MEDIA_TYPE;
        let kind = if is_docker_s {
            IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE
        } else {
            IMAGE_LAYER_GZIP_MEDIA_TYPE
        };
        let top = described(&files, kind);
        manifest.config = described(&file, &manifest.config.media_type);

        let push = async {
            client.auth(&image, &login, RegistryOperation::Push).await?;
            for below in &manifest.layers {
                if !client.blob_exists(&image, &below.digest).await? {
                    let mut blob = Vec::new();
                    source.pull_blob(&parent, below, &mut blob).await?;
                    client.push_blob(&image, blob, &below.digest).await?;
                }
            }
            client.push_blob(&image, files, &top.digest).await?;
            client.push_blob(&image, file, &manifest.config.digest).await?;
            manifest.layers.push(top);
            client.push_manifest(&image, &manifest.into()).await
        };
        Box::pin(push).await.map_err(|error| explain(error, &image, "pushed"))?;
        self.own(tag).await?.context("the registry does not have the image after the push")
    }

    async fn push_layer(&self, image: &Reference, archive: Vec<u8>) -> Result<()> {
        let layers = [format!("sha256:{}", digest::of_bytes(&archive))];
        let file = json!({
            "architecture": self.architecture,
            "os": "linux",
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": layers},
        });
        let layers = [ImageLayer::oci_v1_gzip(gzip(&archive[..])?, None)];
        let (client, login) = self.client(image).await?;
        let pushed =
            client.push(image, &layers, Config::oci_v1(file.to_string(), None), &login, None);
        Box::pin(pushed).await.map(drop).map_err(|error| explain(error, image, "pushed"))
    }

    /// A client for the image's registry, and the login that `docker login` left for it.
    async fn client(&self, image: &Reference) -> Result<(Client, RegistryAuth)> {
        let host = image.registry();
        let uses_http = is_loopback(host) || (self.uses_http && host == self.host);
        let architecture = self.architecture.clone();
        let pick = move |entries: &[ImageIndexEntry]| {
            let suits = |entry: &&ImageIndexEntry| {
                let platform = json!(entry.platform);
                platform["os"] == "linux" && platform["architecture"] == architecture
            };
            entries.iter().find(suits).map(|entry| entry.digest.clone())
        };
        let config = ClientConfig {
            protocol: if uses_http { ClientProtocol::Http } else { ClientProtocol::Https },
            platform_resolver: Some(Box::new(pick)),
            use_monolithic_push: true,
            connect_timeout: Some(API_TIMEOUT),
            read_timeout: Some(API_TIMEOUT),
            ..ClientConfig::default()
        };
        let server =
            if host == "docker.io" { "https://index.docker.io/v1/" } else { host }.to_owned();
        let load = move || {
            let login = match get_credential(&server).or_else(|_| get_podman_credential(&server)) {
                Ok(UsernamePassword(user, password)) => RegistryAuth::Basic(user, password),
                _ => RegistryAuth::Anonymous,
            };
            Ok((Client::try_from(config)?, login))
        };
        tokio::task::spawn_blocking(load).await?
    }
}

fn gzip(mut archive: impl Read) -> Result<Vec<u8>> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut archive, &mut gzip)?;
    Ok(gzip.finish()?)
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

/// A registry refused access.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Denied(String);

/// Words the error, and gives it the type that says who is to blame.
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
        Cause::Engine.because(message).into()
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
