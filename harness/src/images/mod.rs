//! Gets each image once: found, pulled, or built under a tag that is its content's hash.

mod base;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
pub use base::{BASE, can_bootstrap};
use tokio::sync::{Mutex, OnceCell, Semaphore};

use crate::{
    digest,
    engine::{Build, Engine, Image},
    event::{Event, Events},
    host, text,
};

/// Every image that drydock builds is a tag of this.
pub const REPOSITORY: &str = "drydock-built";
const BUILDS_AT_ONCE: usize = 2;

/// Where an image comes from. With both, the folder is built if the name cannot be had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: Option<String>,
    /// A folder with a Dockerfile.
    pub context: Option<PathBuf>,
    pub build_timeout: Duration,
    /// Its build gets no network.
    pub offline: bool,
    /// In place of `Dockerfile`.
    pub dockerfile: Option<PathBuf>,
    /// More arguments for the build command.
    pub flags: Vec<String>,
}

impl Source {
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::default() }
    }
}

/// A failure is remembered too, so that a hundred trials do not each wait for it.
type Outcome = Arc<OnceCell<Result<Image, String>>>;

pub struct Images {
    pub engine: Engine,
    events: Events,
    force_build: bool,
    outcomes: Mutex<HashMap<Source, Outcome>>,
    by_tag: Mutex<HashMap<String, Outcome>>,
    builds: Semaphore,
}

impl Images {
    pub fn new(engine: Engine, events: Events, force_build: bool) -> Self {
        let (outcomes, by_tag) = Default::default();
        Self {
            engine,
            events,
            force_build,
            outcomes,
            by_tag,
            builds: Semaphore::new(BUILDS_AT_ONCE),
        }
    }

    /// The image of `source`. `label` says what it is for, in progress messages.
    pub async fn get(&self, source: &Source, label: &str) -> Result<Image> {
        let outcome = self.outcomes.lock().await.entry(source.clone()).or_default().clone();
        once(&outcome, Box::pin(self.obtain(source, label))).await
    }

    async fn obtain(&self, source: &Source, label: &str) -> Result<Image> {
        let image = match (&source.name, &source.context) {
            (Some(name), None) => self.named(name).await?,
            (Some(name), Some(context)) if !self.force_build => match self.named(name).await {
                Ok(image) => image,
                Err(_) => self.built(context, source, label).await?,
            },
            (_, Some(context)) => self.built(context, source, label).await?,
            (None, None) => bail!("{label} has no image"),
        };
        let (own, native) = (&image.architecture, &self.engine.about.architecture);
        if own != native {
            self.events.send(Event::Warning(format!(
                "the image of {label} is {own} and the engine is {native}: emulation is slow, which can change scores"
            )));
        }
        Ok(image)
    }

    async fn named(&self, name: &str) -> Result<Image> {
        let name = if base::is_named(name) { BASE } else { name };
        let outcome = self.by_tag.lock().await.entry(name.to_owned()).or_default().clone();
        let find = async {
            if let Some(image) = self.engine.image(name).await? {
                return Ok(image);
            }
            if name == BASE {
                self.events.send(Event::Preparing(format!(
                    "making {BASE}, which takes a few minutes, once"
                )));
                base::make(&self.engine).await.context("the base image could not be made")?;
            } else {
                may_pull(name)?;
                self.events.send(Event::Preparing(format!("pulling {name}")));
                thrice(|| self.engine.pull(name))
                    .await
                    .with_context(|| format!("{name} could not be pulled"))?;
            }
            self.made(name).await
        };
        once(&outcome, find).await
    }

    async fn built(&self, context: &Path, source: &Source, label: &str) -> Result<Image> {
        let dockerfile =
            context.join(source.dockerfile.as_deref().unwrap_or(Path::new("Dockerfile")));
        let recipe = fs_err::read(&dockerfile)?;
        let parents = parents(&String::from_utf8_lossy(&recipe));
        let flags =
            [source.flags.as_slice(), &[format!("--file={}", dockerfile.display())]].concat();
        let folder = context.to_owned();
        let mut identity =
            tokio::task::spawn_blocking(move || digest::of_context(&folder)).await??;
        identity += &(digest::of_bytes(recipe) + &source.flags.join("\n"));
        if parents.iter().any(|parent| base::is_named(parent)) {
            identity += &self.named(BASE).await?.id;
        }
        let (tag, known) = self.remembered(&identity).await?;
        let outcome = self.by_tag.lock().await.entry(tag.clone()).or_default().clone();
        let build = async {
            if let Some(image) = known {
                return Ok(image);
            }
            for parent in &parents {
                if self.engine.image(parent).await?.is_none() {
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
            // With no network, a second try would end as the first did.
            if offline {
                self.engine.build(&build).await?
            } else {
                thrice(|| self.engine.build(&build)).await?
            }
            self.made(&tag).await
        };
        once(&outcome, build)
            .await
            .with_context(|| format!("{} does not build", dockerfile.display()))
    }

    /// Gets what a build needs and its author cannot be blamed for: the engine's command, the base
    /// image and, if they have been `vetted`, its other parents.
    pub async fn ready_to_build(&self, dockerfile: &Path, vetted: bool) -> Result<()> {
        self.engine.program()?;
        for parent in parents(&String::from_utf8_lossy(&fs_err::read(dockerfile)?)) {
            if vetted || base::is_named(&parent) {
                self.named(&parent).await?;
            }
        }
        Ok(())
    }

    /// Waits for a turn to build, and announces it.
    pub async fn begin_build(&self, what: String) -> Result<tokio::sync::SemaphorePermit<'_>> {
        let turn = self.builds.acquire().await?;
        self.events.send(Event::Preparing(what));
        Ok(turn)
    }

    /// The tag for an image of this identity, and the image if it was built already.
    pub async fn remembered(&self, identity: &str) -> Result<(String, Option<Image>)> {
        let tag = format!("{REPOSITORY}:{:.32}", digest::of_bytes(identity));
        let image = self.engine.image(&tag).await?.filter(|_| !self.force_build);
        Ok((tag, image))
    }

    pub async fn made(&self, tag: &str) -> Result<Image> {
        self.engine
            .image(tag)
            .await?
            .with_context(|| format!("the engine does not have {tag} after making it"))
    }
}

async fn once(outcome: &Outcome, work: impl Future<Output = Result<Image>>) -> Result<Image> {
    let remembered =
        outcome.get_or_init(|| async { work.await.map_err(|error| format!("{error:#}")) });
    remembered.await.clone().map_err(|message| anyhow!(message))
}

/// Registries and package mirrors fail now and then. Layers that were done are not done again.
async fn thrice<F: Future<Output = Result<()>>>(attempt: impl Fn() -> F) -> Result<()> {
    for pause in [Duration::from_millis(500), Duration::from_secs(2)] {
        match attempt().await {
            Err(error) if !error.is::<host::TimedOut>() => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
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
