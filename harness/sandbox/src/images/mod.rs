//! Gets each image once: found, pulled, or built under a tag that is its content's hash.

mod base;

use std::{collections::HashMap, path::Path, pin::Pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
pub use base::{BASE, can_bootstrap};
use tokio::sync::{Mutex, OnceCell, Semaphore};

use crate::engine::{Build, Builder, Engine, Image, Registry, SharedEngine, Unavailable};
use drydock_core::{digest, event::Events, host, image::ImageSource, text};

/// Every image that drydock builds is a tag of this.
pub const REPOSITORY: &str = "drydock-built";
const BUILDS_AT_ONCE: usize = 2;
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// A failure is remembered too, so that a hundred trials do not each wait for it.
type Outcome = Arc<OnceCell<Result<Image, Failure>>>;

#[derive(Clone)]
struct Failure {
    message: String,
    is_unavailable: bool,
}

/// The images of one engine, which its jobs share.
pub struct ImageCache {
    engine: SharedEngine,
    builds: Semaphore,
}

impl ImageCache {
    /// A cache over the images that `engine` has.
    pub fn new(engine: SharedEngine) -> Arc<Self> {
        Arc::new(Self { engine, builds: Semaphore::new(BUILDS_AT_ONCE) })
    }
}

/// One job's use of an [`ImageCache`].
pub struct Images {
    cache: Arc<ImageCache>,
    pub engine: SharedEngine,
    events: Events,
    force_build: bool,
    outcomes: Mutex<HashMap<ImageSource, Outcome>>,
    /// What the builder has, by name.
    local: Mutex<HashMap<String, Outcome>>,
    /// What is ready to run, by name or tag.
    ready: Mutex<HashMap<String, Outcome>>,
}

impl Images {
    pub fn new(cache: Arc<ImageCache>, events: Events, force_build: bool) -> Self {
        let (outcomes, local, ready) = Default::default();
        Self { engine: cache.engine.clone(), cache, events, force_build, outcomes, local, ready }
    }

    /// The image of `source`. `label` says what it is for, in progress messages.
    pub async fn get(&self, source: &ImageSource, label: &str) -> Result<Image> {
        let outcome = self.outcomes.lock().await.entry(source.clone()).or_default().clone();
        once(&outcome, Box::pin(self.obtain(source, label))).await
    }

    async fn obtain(&self, source: &ImageSource, label: &str) -> Result<Image> {
        let image = match (&source.name, &source.context) {
            (Some(name), None) => self.named(name).await?,
            (Some(name), Some(context)) if !self.force_build => match self.named(name).await {
                Ok(image) => image,
                Err(_) => self.built(context, source, label).await?,
            },
            (_, Some(context)) => self.built(context, source, label).await?,
            (None, None) => bail!("{label} has no image"),
        };
        let (own, native) = (&image.architecture, &self.engine.capabilities().architecture);
        if own != native {
            self.events.warn(format!(
                "the image of {label} is {own} and the engine is {native}: emulation is slow, which can change scores"
            ));
        }
        Ok(image)
    }

    async fn named(&self, name: &str) -> Result<Image> {
        let name = base::in_full(name);
        let Some(registry) = self.engine.registry() else { return self.local(name).await };
        let outcome = self.ready.lock().await.entry(name.to_owned()).or_default().clone();
        once(&outcome, Box::pin(self.remote(registry, name))).await
    }

    /// A named image as its registry has it, else the builder's own, pushed.
    async fn remote(&self, registry: &Registry, name: &str) -> Result<Image> {
        if name == BASE {
            return match self.ready_made(BASE).await? {
                Some(image) => Ok(image),
                None => self.publish(&self.local(BASE).await?, BASE, BASE).await,
            };
        }
        let find = async {
            if !registry.hosts(name) {
                may_pull(name)?;
            }
            with_retries(|| registry.find(name))
                .await?
                .with_context(|| format!("no registry has {name}"))
        };
        let cause = match find.await {
            Ok(image) => return Ok(image),
            Err(cause) => cause,
        };
        // A drydock with no builder knows only the name, so that leads to the last one pushed.
        let (alias, latest) = self.remembered(&format!("named {name}")).await?;
        let Ok(builder) = self.engine.builder().await else { return latest.ok_or(cause) };
        let image = builder.image(name).await?.ok_or(cause)?;
        let pushed = match self.remembered(&image.id).await? {
            (_, Some(pushed)) => pushed,
            (tag, None) => self.publish(&image, &tag, name).await?,
        };
        if latest.is_none_or(|latest| latest.id != pushed.id) {
            with_retries(|| publish(&*self.engine, &image, &alias)).await?;
        }
        Ok(pushed)
    }

    /// A named image as the builder has it: found, made or pulled.
    async fn local(&self, name: &str) -> Result<Image> {
        let (name, builder) = (base::in_full(name), self.engine.builder().await?);
        let outcome = self.local.lock().await.entry(name.to_owned()).or_default().clone();
        let find = async {
            if let Some(image) = builder.image(name).await? {
                return Ok(image);
            }
            if name == BASE {
                self.events.preparing(format!("making {BASE}, which takes a few minutes, once"));
                base::make(builder).await.context("the base image could not be made")?;
            } else {
                may_pull(name)?;
                self.events.preparing(format!("pulling {name}"));
                with_retries(|| builder.pull(name))
                    .await
                    .with_context(|| format!("{name} could not be pulled"))?;
            }
            just_made(builder, name).await
        };
        once(&outcome, Box::pin(find)).await
    }

    async fn built(&self, context: &Path, source: &ImageSource, label: &str) -> Result<Image> {
        let dockerfile =
            context.join(source.dockerfile.as_deref().unwrap_or(Path::new("Dockerfile")));
        let recipe = fs_err::read(&dockerfile)?;
        let parents = parents(&String::from_utf8_lossy(&recipe));
        let flags =
            [source.flags.as_slice(), &[format!("--file={}", dockerfile.display())]].concat();
        // A volume in a cluster changes the other bits, and its drydock must find the same tag.
        let (folder, modes) =
            (context.to_owned(), self.engine.registry().map_or(u32::MAX, |_| 0o100));
        let mut identity =
            tokio::task::spawn_blocking(move || digest::of_context(&folder, modes)).await??;
        identity += &(digest::of_bytes(recipe) + &source.flags.join("\n"));
        if parents.iter().any(|parent| base::in_full(parent) == BASE) {
            identity += &self.named(BASE).await.map_err(Unavailable)?.id;
        }
        let (tag, known) = self.remembered(&identity).await?;
        let outcome = self.ready.lock().await.entry(tag.clone()).or_default().clone();
        let build = async {
            if let Some(image) = known {
                return Ok(image);
            }
            let is_ours =
                |parent: &&str| source.parents_are_vetted || base::in_full(parent) == BASE;
            let builder = self
                .ready_to_build(parents.iter().map(String::as_str).filter(is_ours).collect())
                .await?;
            for parent in &parents {
                if builder.image(parent).await?.is_none() {
                    may_pull(parent)?;
                }
            }
            let _turn = self.begin_build(format!("building the image of {label}")).await?;
            let (timeout, offline) = (source.build_timeout, source.offline);
            let build = Build {
                context,
                tag: &tag,
                timeout,
                offline,
                fresh: self.force_build,
                flags: &flags,
            };
            // With no network, only a restart of the engine could make another try end otherwise.
            retried(if offline { &[Duration::ZERO] } else { &PAUSES }, || builder.build(&build))
                .await?;
            self.made(&tag).await
        };
        once(&outcome, Box::pin(build))
            .await
            .with_context(|| format!("{} does not build", dockerfile.display()))
    }

    /// Gets what a build needs and its author cannot be blamed for: the builder, its command, and
    /// these parents.
    pub async fn ready_to_build(&self, parents: Vec<&str>) -> Result<&dyn Builder> {
        let ready = async {
            let builder = self.engine.builder().await?;
            builder.program()?;
            for parent in parents {
                self.local(parent).await?;
            }
            Ok(builder)
        };
        ready.await.map_err(|error| Unavailable(error).into())
    }

    /// Waits for a turn to build, and announces it.
    pub async fn begin_build(&self, what: String) -> Result<tokio::sync::SemaphorePermit<'_>> {
        let turn = self.cache.builds.acquire().await?;
        self.events.preparing(what);
        Ok(turn)
    }

    /// The tag for an image of this identity, and the image if it was built already.
    pub async fn remembered(&self, identity: &str) -> Result<(String, Option<Image>)> {
        let tag = format!("{REPOSITORY}:{:.32}", digest::of_bytes(identity));
        let image = self.ready_made(&tag).await?.filter(|_| !self.force_build);
        Ok((tag, image))
    }

    async fn ready_made(&self, tag: &str) -> Result<Option<Image>> {
        with_retries(|| find_own(&*self.engine, tag)).await
    }

    /// The image that the builder has just given this tag, ready to run.
    pub async fn made(&self, tag: &str) -> Result<Image> {
        self.publish(&just_made(self.engine.builder().await?, tag).await?, tag, tag).await
    }

    async fn publish(&self, image: &Image, tag: &str, label: &str) -> Result<Image> {
        if self.engine.registry().is_some() {
            self.events.preparing(format!("pushing {label}"));
        }
        with_retries(|| publish(&*self.engine, image, tag)).await
    }
}

/// The image that drydock made with this tag, if it is ready for `engine` to run.
pub async fn find_own(engine: &dyn Engine, tag: &str) -> Result<Option<Image>> {
    match engine.registry() {
        Some(registry) => registry.own(tag).await,
        None => engine.builder().await?.image(tag).await,
    }
}

/// Makes one of the builder's images ready to run, as `tag`.
async fn publish(engine: &dyn Engine, image: &Image, tag: &str) -> Result<Image> {
    let Some(registry) = engine.registry() else { return Ok(image.clone()) };
    let name = registry.name_of(tag);
    let push = async {
        let (own, wanted) = (&image.architecture, &engine.capabilities().architecture);
        anyhow::ensure!(
            own == wanted,
            "it is {own} and the nodes are {wanted}; build on such a machine, or set DOCKER_DEFAULT_PLATFORM=linux/{wanted}"
        );
        engine.builder().await?.push(&image.id, &name).await?;
        registry.own(tag).await?.context("the registry does not have it afterwards")
    };
    let pushed = push.await.with_context(|| format!("{name} could not be pushed"));
    pushed.map_err(|error| Unavailable(error).into())
}

async fn just_made(builder: &dyn Builder, tag: &str) -> Result<Image> {
    let image = builder.image(tag).await?;
    image.with_context(|| format!("the engine does not have {tag} after making it"))
}

/// The work is boxed, since these futures nest and would otherwise outgrow a stack.
async fn once(
    outcome: &Outcome,
    work: Pin<Box<impl Future<Output = Result<Image>>>>,
) -> Result<Image> {
    let remember = |error: anyhow::Error| Failure {
        message: format!("{error:#}"),
        is_unavailable: error.is::<Unavailable>(),
    };
    let remembered = outcome.get_or_init(|| async { work.await.map_err(remember) }).await;
    remembered.clone().map_err(|Failure { message, is_unavailable }| match is_unavailable {
        true => Unavailable(anyhow!(message)).into(),
        false => anyhow!(message),
    })
}

/// Registries and package mirrors fail now and then. Layers that were done are not done again.
async fn with_retries<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    retried(&PAUSES, attempt).await
}

async fn retried<T, F: Future<Output = Result<T>>>(
    pauses: &[Duration],
    attempt: impl Fn() -> F,
) -> Result<T> {
    for &pause in pauses {
        match attempt().await {
            Err(error) if !error.is::<host::TimedOut>() => {}
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
    }
    attempt().await
}

fn may_pull(name: &str) -> Result<()> {
    if std::env::var_os("DRYDOCK_NO_PULL").is_some_and(|value| !value.is_empty() && value != "0") {
        bail!("the image {} is not here, and DRYDOCK_NO_PULL is set", text::printable(name));
    }
    Ok(())
}

/// The images that a Dockerfile's `FROM` lines name outright.
fn parents(dockerfile: &str) -> Vec<String> {
    let (mut stages, mut parents) = (vec!["scratch".to_owned()], Vec::new());
    for line in dockerfile.trim_start_matches('\u{feff}').lines() {
        let words: Vec<_> =
            line.split_whitespace().filter(|word| !word.starts_with("--")).collect();
        if let [instruction, image, rest @ ..] = words.as_slice()
            && instruction.eq_ignore_ascii_case("from")
            && rest.first().is_none_or(|word| word.eq_ignore_ascii_case("as"))
        {
            if !stages.contains(&image.to_lowercase()) && !image.contains(['$', '\\']) {
                parents.push((*image).to_owned());
            }
            stages.extend(rest.get(1).map(|stage| stage.to_lowercase()));
        }
    }
    parents
}

#[cfg(test)]
mod tests {
    #[test]
    fn parents_are_images_not_stages_or_python_imports() {
        let dockerfile = "\u{feff}FROM --platform=linux/amd64 a:1 AS Build\r\nRUN python <<E\nfrom os import path\nE\nfrom build\nFROM scratch\nFROM $X\nFROM b";
        assert_eq!(super::parents(dockerfile), ["a:1", "b"]);
    }
}
