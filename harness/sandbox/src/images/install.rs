//! Makes an image by installing something in a container and saving that container.
//!
//! The container has no network. It downloads through the download cache, so another image gets the
//! same bytes without fetching them again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use drydock_core::{Cause, Failure, Limits, OrLog, Variables, VerifierAccess, digest};
use drydock_guest::{BeginTurn, EndTurn};

use super::{Images, REPOSITORY, unique_tag, with_retries};
use crate::downloads::{
    DownloadCache, Log, Mode, RecordName, Reference, RunEnd, Session, UNLISTED,
};
use crate::engine::{Engine, HealthCheck, Image};
use crate::sandbox::{Sandbox, SandboxSpec};

/// An installer may need much more than the task does.
const LIMITS: Limits = Limits { cpus: 4.0, memory_mb: 4096, processes: 8192 };
/// The pause before each further try, after a download has failed.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

/// Something to install on an image.
pub struct Installation<'a> {
    /// What is installed, for messages and for the cache's listing.
    pub name: String,
    /// What the image is for, in messages.
    pub label: &'a str,
    /// The image to install on.
    pub parent: &'a Image,
    /// Identifies all else that the result depends on.
    pub identity: String,
    /// Installations with the same key share one record of downloads, and so get the same versions.
    pub record_key: String,
    /// What the installer may download.
    pub access: VerifierAccess,
    /// Variables to set on top of the image's.
    pub env: Variables,
    /// What does the work.
    pub installer: &'a dyn Installer,
}

/// Does an installation's work.
#[async_trait]
pub trait Installer: Sync {
    /// Installs in `sandbox`, whose commands are led to the download cache. An error means that the
    /// installer could not be run.
    async fn install(&self, sandbox: &Sandbox) -> Result<Result<(), String>, Failure>;

    /// Whether to do without an image, after an installation that made these requests.
    fn is_needless(&self, _downloads: &Log) -> bool {
        false
    }
}

/// How one try ended.
enum Attempt {
    Saved,
    Needless,
    Failed(String, Log),
}

impl Images {
    /// The parent with the installation's files, or the parent itself if the installer needs no image.
    pub async fn with_installation(&self, installation: &Installation<'_>) -> Result<Image> {
        let Installation { parent, name, label, .. } = installation;
        let (tag, existing) = self.lock_and_find(&installation.image_identity()).await?;
        let make = async {
            if let Some(image) = existing {
                return Ok(image);
            }
            let own_tag = unique_tag(&tag);
            match self.install_with_retries(installation, &own_tag).await? {
                true => self.publish_built(&own_tag, &tag).await,
                false => Ok(Image::clone(parent)),
            }
        };
        let saved = self.runnable.once(tag.clone(), Box::pin(make)).await;
        let saved = saved.with_context(|| format!("{name} could not be installed for {label}"))?;
        // A saved container has the guest's settings, and not those of its image.
        Ok(Image { id: saved.id, ..Image::clone(parent) })
    }

    /// Whether the image with this id, which drydock made, is still ready to run.
    pub async fn has(&self, id: &str) -> Result<bool> {
        let found = match self.engine.registry() {
            Some(registry) => with_retries(|| registry.find(id)).await?,
            None => self.engine.builder().await?.image(id).await?,
        };
        Ok(found.is_some())
    }

    /// What a Dockerfile's `FROM` calls the `image` that `installation` has made.
    pub async fn name_for_builds(
        &self,
        installation: &Installation<'_>,
        image: &Image,
    ) -> Result<String> {
        if self.engine.registry().is_some() {
            self.pull_into_builder(image).await?;
            return Ok(image.id.clone());
        }
        Ok(self.lock_and_find(&installation.image_identity()).await?.0.clone())
    }

    /// Says whether it has saved an image as `tag`.
    async fn install_with_retries(&self, what: &Installation<'_>, tag: &str) -> Result<bool> {
        let cache = self.downloads.get_or_try_init(|| async { DownloadCache::open(self.offline) });
        let cache = cache.await?;
        let engine = self.engine.engine_for_builds().await?;
        let features = engine.capabilities().features;
        ensure!(
            features.commit,
            "on {} that needs Docker 24, or --overlay2=none",
            features.product
        );
        self.pull_into_builder(what.parent).await?;
        let mut record_key = what.record_key.clone();
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            let record = what.record_name(&record_key);
            // The first installation makes the record alone, so that the others agree with it.
            let mut alone = Some(self.cache.lock(&record.id).await);
            let session = self.open_record(cache, record).await?;
            alone.take_if(|_| !session.is_empty());
            let announcement = format!("installing {} for {}, once", what.name, what.label);
            let permit = self.begin_build(announcement).await?;
            let attempt = what.attempt(&*engine, &session, tag).await;
            engine.wait_for_background().await;
            drop((permit, alone));
            let (why, downloads) = match attempt? {
                Attempt::Saved => return Ok(true),
                Attempt::Needless => return Ok(false),
                Attempt::Failed(why, downloads) => (why, downloads),
            };
            tracing::warn!("{} was not installed: {why}", what.name);
            let used_shared_record = downloads.totals().cached > 0 && record_key == what.record_key;
            if let Some(pause) = downloads.first_lost().and_then(|_| pauses.next()) {
                tokio::time::sleep(pause).await;
            } else if used_shared_record && !self.offline {
                // This image may hold newer packages than the shared record's indexes know.
                record_key += &what.parent.id;
            } else {
                return Err(Cause::AgentSetup.because(explain(&why, &downloads)).into());
            }
        }
    }

    /// With `force_build`, a job's first use of a record starts it anew.
    async fn open_record(
        &self,
        cache: &Arc<DownloadCache>,
        name: RecordName,
    ) -> Result<Arc<Session>> {
        if self.force_build && !self.offline && self.renewed.lock().await.insert(name.id.clone()) {
            cache.remove_record(&name.id)?;
        }
        let mode = if self.offline { Mode::Replaying } else { Mode::Recording(Reference::Oracle) };
        let session = Session::open(cache, name, true, |_| mode).await?;
        session.override_trust();
        Ok(session)
    }

    /// Makes sure that the builder has an image that is ready to run.
    async fn pull_into_builder(&self, image: &Image) -> Result<()> {
        let builder = self.engine.builder().await?;
        if self.engine.registry().is_some() && builder.image(&image.id).await?.is_none() {
            with_retries(|| builder.pull(&image.id, &image.architecture)).await?;
        }
        Ok(())
    }
}

/// Why an installation failed. A download that went wrong says more than the installer's own error.
fn explain(why: &str, downloads: &Log) -> String {
    let troubles = downloads.troubles();
    let Some(trouble) = troubles.last() else { return why.to_owned() };
    let cause = match trouble.error.as_deref() {
        Some(UNLISTED) => {
            format!(
                "it may not reach {}; add --allow-agent-host {}",
                trouble.origin(),
                trouble.host()
            )
        }
        _ => trouble.to_string(),
    };
    format!("{cause} ({why})")
}

impl Installation<'_> {
    fn image_identity(&self) -> String {
        format!("installed {:?}", (&self.parent.id, &self.parent.user, &self.env, &self.identity))
    }

    fn record_name(&self, key: &str) -> RecordName {
        RecordName {
            task: format!("the installation of {}", self.name),
            id: format!("{}-{}", digest::of_bytes(key), self.parent.architecture),
            images: String::new(),
            networks: String::new(),
            setup: String::new(),
        }
    }

    async fn attempt(
        &self,
        engine: &dyn Engine,
        session: &Arc<Session>,
        tag: &str,
    ) -> Result<Attempt> {
        // What an entrypoint does would be saved, and then be done again in each trial.
        let idle = Image {
            entrypoint: Vec::new(),
            health_check: HealthCheck::default(),
            ..self.parent.clone()
        };
        let spec = SandboxSpec { env: self.env.clone(), ..SandboxSpec::offline(&idle, LIMITS) };
        let sandbox = Sandbox::start(engine, spec).await.map_err(|it| Cause::Engine.because(it))?;
        let not_a_score = |failure: Failure| failure.blame_task_instead(Cause::AgentSetup, "");
        let install = async {
            // Otherwise each container would compile what uv has installed, which can take a minute.
            let mut env = Variables::from([("UV_COMPILE_BYTECODE".into(), "1".into())]);
            let served = session.serve(&sandbox, false, self.access.clone(), &mut env).await?;
            sandbox.call_guest(BeginTurn { user: sandbox.user.clone(), env, watch: false }).await?;
            let outcome = self.installer.install(&sandbox).await?;
            sandbox.call_guest(EndTurn { end_leftovers: true }).await?;
            served.end(&sandbox).await?;
            Ok(outcome)
        };
        let outcome = install.await.map_err(not_a_score)?;
        let downloads = session.log();
        if self.installer.is_needless(&downloads) {
            return Ok(Attempt::Needless);
        }
        if let Err(why) = outcome {
            return Ok(Attempt::Failed(why, downloads));
        }
        session.save(RunEnd::Passed, false).await.or_log("recording an installation's downloads");
        let tag = tag.rsplit(':').next().unwrap_or(tag);
        let saved = sandbox.container.commit(REPOSITORY, tag).await;
        saved.map_err(|error| Cause::Engine.because(error))?;
        Ok(Attempt::Saved)
    }
}
