//! Gets each image once. An image is found, pulled, or built under a tag that is its content's hash.

mod base;
mod build;
mod confined_build;
mod confined_plan;
mod dockerfile;
mod install;
mod memo;
mod pull;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::{Cause, Events, ImageSource, OrLog, digest, host};
use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard, Semaphore, SemaphorePermit};

pub use self::base::BASE;
pub(crate) use self::dockerfile::runs_commands;
pub use self::install::{Installation, Installer};
use self::memo::Memo;
pub(crate) use self::pull::DEFAULT_PLATFORM;
use crate::background::Discarded;
use crate::downloads::DownloadCache;
use crate::engine::{Build, Builder, Engine, Image, Registry, SharedEngine};
use crate::retry::retry;

/// Every image that drydock builds is a tag of this repository.
pub const REPOSITORY: &str = "drydock-built";
const BUILDS_AT_ONCE: usize = 2;
/// Registries and package mirrors fail now and then. A retry does not repeat the finished layers.
const RETRY_PAUSES: &[Duration] = &[Duration::from_millis(500), Duration::from_secs(2)];

/// An image's name, and the sole right to make an image of that name until this is dropped.
pub type LockedName = OwnedMutexGuard<String>;

/// The images of one engine, which its jobs share.
pub struct ImageCache {
    engine: SharedEngine,
    builds: Semaphore,
    locks: Mutex<HashMap<String, Arc<Mutex<String>>>>,
}

impl ImageCache {
    /// A cache over the images that `engine` has.
    pub fn new(engine: SharedEngine) -> Arc<Self> {
        Arc::new(Self { engine, builds: Semaphore::new(BUILDS_AT_ONCE), locks: Mutex::default() })
    }

    /// Waits until no other job is making the image `name`.
    async fn lock(&self, name: &str) -> LockedName {
        let new_lock = Arc::new(Mutex::new(name.to_owned()));
        let lock = self.locks.lock().await.entry(name.to_owned()).or_insert(new_lock).clone();
        lock.lock_owned().await
    }
}

/// One job's use of an [`ImageCache`]. A failure is remembered for this job only.
pub struct Images {
    cache: Arc<ImageCache>,
    /// The engine that the images are for.
    pub engine: SharedEngine,
    /// Nothing may be pulled, and builds get no network.
    pub offline: bool,
    /// The job has one trial, so work that only makes later trials faster can wait.
    pub is_for_one_trial: bool,
    events: Events,
    force_build: bool,
    by_source: Memo<ImageSource>,
    /// What the builder has, by name.
    in_builder: Memo<String>,
    /// What is ready to run, by name or tag.
    runnable: Memo<String>,
    /// What installations download through.
    downloads: OnceCell<Arc<DownloadCache>>,
    /// The records of installations that `force_build` has started anew.
    renewed: Mutex<HashSet<String>>,
    discarded: Discarded,
}

impl Images {
    /// With `force_build`, the job builds each Dockerfile anew, and uses no cached layer.
    pub fn new(cache: Arc<ImageCache>, events: Events, force_build: bool) -> Self {
        let engine = cache.engine.clone();
        let (by_source, in_builder, runnable, downloads, renewed) = Default::default();
        Self {
            cache,
            engine,
            offline: false,
            is_for_one_trial: false,
            events,
            force_build,
            by_source,
            in_builder,
            runnable,
            downloads,
            renewed,
            discarded: Discarded::default(),
        }
    }

    /// Removes a build's temporary `folder`, which may be large, while the job goes on.
    pub fn discard(&self, folder: impl Send + 'static) {
        self.discarded.add(folder);
    }

    /// The image of `source`. `label` says what it is for, in progress messages.
    pub async fn get(&self, source: &ImageSource, label: &str) -> Result<Image> {
        self.by_source.once(source.clone(), Box::pin(self.find_or_build(source, label))).await
    }

    async fn find_or_build(&self, source: &ImageSource, label: &str) -> Result<Image> {
        let image = match (&source.name, &source.context) {
            (Some(name), None) => self.get_named(name).await?,
            (Some(name), Some(context)) if !self.force_build => {
                match self.get_named(name).await.or_log("getting a prebuilt image") {
                    Some(image) => image,
                    None => self.build(context, source, label).await?,
                }
            }
            (_, Some(context)) => self.build(context, source, label).await?,
            (None, None) => bail!("{label} has no image"),
        };
        let native = &self.engine.capabilities().architecture;
        if image.architecture != *native {
            self.events.warn(format!(
                "the image of {label} is {} and the engine is {native}: emulation is slow, which can change scores",
                image.architecture
            ));
        }
        Ok(image)
    }

    async fn get_named(&self, name: &str) -> Result<Image> {
        let name = base::full_name(name);
        let Some(registry) = self.engine.registry() else { return self.get_in_builder(name).await };
        self.runnable.once(name.to_owned(), Box::pin(self.get_in_registry(registry, name))).await
    }

    /// Finds a named image in its registry. Failing that, pushes the builder's image of that name.
    async fn get_in_registry(&self, registry: &Registry, name: &str) -> Result<Image> {
        if name == BASE {
            let _lock = self.cache.lock(&registry.name_of(BASE)).await;
            return match with_retries(|| registry.own(BASE)).await? {
                Some(image) => Ok(image),
                None => self.publish(&self.get_in_builder(BASE).await?, BASE, BASE).await,
            };
        }
        let find = async {
            if !registry.hosts(name) {
                self.check_may_pull(name)?;
            }
            let found = with_retries(|| registry.find(name)).await?;
            found.with_context(|| format!("no registry has {name}"))
        };
        let cause = match find.await {
            Ok(image) => return Ok(image),
            Err(cause) => cause,
        };
        tracing::debug!("looking for {name} in the builder: {cause:#}");
        // A drydock with no builder knows only the name. An alias leads it to the last image that
        // was pushed for that name.
        let (alias, latest) = self.lock_and_find(&format!("named {name}")).await?;
        let Some(builder) = self.engine.builder().await.or_log("reaching a builder") else {
            return latest.ok_or(cause);
        };
        let image = builder.image(name).await?.ok_or(cause)?;
        let pushed = match self.lock_and_find(&image.id).await? {
            (_, Some(pushed)) => pushed,
            (tag, None) => self.publish(&image, &tag, name).await?,
        };
        if latest.is_none_or(|latest| latest.id != pushed.id) {
            with_retries(|| push(builder, registry, &image, &alias)).await?;
        }
        Ok(pushed)
    }

    /// Finds a named image in the builder, which makes it or pulls it if need be.
    async fn get_in_builder(&self, name: &str) -> Result<Image> {
        let name = base::full_name(name);
        let builder = self.engine.builder().await?;
        let get = async {
            let _lock = self.cache.lock(name).await;
            if let Some(image) = builder.image(name).await? {
                return Ok(image);
            }
            if name == BASE {
                self.check_online(&format!("the image {BASE}"))?;
                self.events.preparing(format!("making {BASE}, which takes a few minutes, once"));
                let own_tag = unique_tag(&format!("{REPOSITORY}:base"));
                let made = base::make(builder, &own_tag, &self.engine.capabilities().architecture);
                made.await.context("the base image could not be made")?;
                return share(builder, &own_tag, BASE).await;
            }
            self.check_may_pull(name)?;
            self.events.preparing(format!("pulling {name}"));
            self.pull(builder, name).await?;
            just_made(builder, name).await
        };
        self.in_builder.once(name.to_owned(), Box::pin(get)).await
    }

    /// Builds the Dockerfile in `context`, unless an image of the same content exists.
    async fn build(&self, context: &Path, source: &ImageSource, label: &str) -> Result<Image> {
        let file = context.join(source.dockerfile.as_deref().unwrap_or(Path::new("Dockerfile")));
        let text = fs_err::read(&file)?;
        let parents = dockerfile::parents(&String::from_utf8_lossy(&text));
        let architecture = self.architecture();
        let is_base = |parent: &str| base::full_name(parent) == BASE;

        // With a registry, only a file's executable bit counts. A volume in a cluster changes the
        // other bits, and a drydock that reads the task from there must find the same tag.
        let mode_mask = if self.engine.registry().is_some() { 0o100 } else { u32::MAX };
        let folder = context.to_owned();
        let hashing = tokio::task::spawn_blocking(move || digest::of_context(&folder, mode_mask));
        let mut identity = hashing.await?? + &digest::of_bytes(text) + &source.flags.join("\n");
        identity += &format!("\n{architecture} {}\n", source.is_untrusted);
        if parents.iter().any(|parent| is_base(parent)) {
            identity += &self.get_named(BASE).await?.id;
        }

        let (tag, existing) = self.lock_and_find(&identity).await?;
        let build = async {
            let others = Vec::from_iter(parents.iter().filter(|parent| !is_base(parent)).cloned());
            if let Some(image) = existing
                && !self.is_stale(&image, &others).await?
            {
                return Ok(image);
            }
            let is_vetted = |parent: &&str| source.is_untrusted || is_base(parent);
            let vetted = parents.iter().map(String::as_str).filter(is_vetted).collect();
            let builder = self.ready_to_build(vetted).await?;
            for parent in &parents {
                if builder.image(parent).await?.is_none() {
                    self.check_may_pull(parent)?;
                }
            }
            let _permit = self.begin_build(format!("building the image of {label}")).await?;
            let build = Build {
                context,
                dockerfile: &file,
                architecture: &architecture,
                tag: &unique_tag(&tag),
                timeout: source.build_timeout,
                offline: source.offline || self.offline,
                fresh: self.force_build,
                flags: &source.flags,
            };
            let built = if source.is_untrusted {
                Box::pin(self.run_confined_build(builder, &build, &others)).await
            } else {
                self.run_build(builder, &build, &others).await
            };
            if let Err(error) = built {
                // With a network it might have built, so its author is not to blame.
                if !source.offline {
                    self.check_online(&format!("the image of {label}"))?;
                }
                return Err(error);
            }
            self.publish_built(build.tag, &tag).await
        };
        let built = self.runnable.once(tag.clone(), Box::pin(build)).await;
        built.with_context(|| format!("{} does not build", file.display()))
    }

    /// Gets what a build needs and its author cannot be blamed for: the builder, its command, and
    /// these parents.
    pub async fn ready_to_build(&self, parents: Vec<&str>) -> Result<&dyn Builder> {
        let ready = async {
            let builder = self.engine.builder().await?;
            builder.program()?;
            for parent in parents {
                self.get_in_builder(parent).await?;
            }
            anyhow::Ok(builder)
        };
        ready.await.map_err(|error| Cause::Engine.because(error).into())
    }

    /// Waits for a turn to build, and announces it.
    pub async fn begin_build(&self, announcement: String) -> Result<SemaphorePermit<'_>> {
        let permit = self.wait_for_turn_to_build().await?;
        self.events.preparing(announcement);
        Ok(permit)
    }

    /// Waits for a turn to build.
    pub async fn wait_for_turn_to_build(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.cache.builds.acquire().await?)
    }

    /// Locks the tag for the image that `identity` describes, and returns that image if it exists.
    ///
    /// A caller that builds the image keeps the lock until it is done. Another job that needs the
    /// same image waits here, and then finds it.
    pub async fn lock_and_find(&self, identity: &str) -> Result<(LockedName, Option<Image>)> {
        let tag =
            self.cache.lock(&format!("{REPOSITORY}:{:.32}", digest::of_bytes(identity))).await;
        let image = with_retries(|| find_own(&*self.engine, &tag)).await?;
        Ok((tag, image.filter(|_| !self.force_build)))
    }

    /// Gives the image that was just made as `own_tag` the `tag` under which other jobs look for it,
    /// and makes it ready to run. See [`unique_tag`].
    pub async fn publish_built(&self, own_tag: &str, tag: &str) -> Result<Image> {
        let image = share(self.engine.builder().await?, own_tag, tag).await?;
        self.publish(&image, tag, tag).await
    }

    /// Makes one of the builder's images ready to run, by pushing it if the engine has a registry.
    async fn publish(&self, image: &Image, tag: &str, label: &str) -> Result<Image> {
        let Some(registry) = self.engine.registry() else { return Ok(image.clone()) };
        self.events.preparing(format!("pushing {label}"));
        let builder = self.engine.builder().await?;
        with_retries(|| push(builder, registry, image, tag)).await
    }
}

/// A tag like `tag` that no other build gets. Every image is made under such a tag, and keeps it.
///
/// Another drydock may make the same image at the same time, or again with `--force-build`. It then
/// takes `tag` over. Docker's containerd store deletes an image that loses its last tag in this way,
/// even though a job still needs it.
pub fn unique_tag(tag: &str) -> String {
    format!("{tag}-{:.12}", uuid::Uuid::new_v4().simple().to_string())
}

/// Gives the image of `own_tag` the name `tag` too.
async fn share(builder: &dyn Builder, own_tag: &str, tag: &str) -> Result<Image> {
    let image = just_made(builder, own_tag).await?;
    // Of two builds that take a tag at the same moment, the engine may refuse one.
    with_retries(|| builder.tag(&image.id, tag)).await?;
    Ok(image)
}

/// The image that drydock made with this tag, if it is ready for `engine` to run.
pub async fn find_own(engine: &dyn Engine, tag: &str) -> Result<Option<Image>> {
    match engine.registry() {
        Some(registry) => registry.own(tag).await,
        None => engine.builder().await?.image(tag).await,
    }
}

/// Pushes `image` as `tag`, and returns it as the registry then has it.
async fn push(builder: &dyn Builder, to: &Registry, image: &Image, tag: &str) -> Result<Image> {
    let name = to.name_of(tag);
    let push = async {
        let (actual, wanted) = (&image.architecture, &to.architecture);
        ensure!(
            actual == wanted,
            "it is {actual} and the nodes are {wanted}; build it on such a machine"
        );
        builder.push(&image.id, &name).await?;
        to.own(tag).await?.context("the registry does not have it afterwards")
    };
    let pushed = push.await.with_context(|| format!("{name} could not be pushed"));
    pushed.map_err(|error| Cause::Engine.because(error).into())
}

async fn just_made(builder: &dyn Builder, tag: &str) -> Result<Image> {
    let image = builder.image(tag).await?;
    image.with_context(|| format!("the engine does not have {tag} after making it"))
}

async fn with_retries<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    retry(RETRY_PAUSES.iter().copied(), is_worth_retrying, attempt).await
}

fn is_worth_retrying(error: &anyhow::Error) -> bool {
    !error.is::<host::TimedOut>()
}
