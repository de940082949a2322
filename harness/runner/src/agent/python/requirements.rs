//! The image with a Python agent's requirements. Their wheels are unpacked on this machine, so the
//! build needs no network and runs none of their code.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use drydock_core::{ImageSource, OrLog};
use drydock_inputs::submission::{self, Scratch, Wanted, WheelTarget};
use drydock_sandbox::images::{BASE, Images, unique_tag};
use drydock_sandbox::{Build, Image, Layer};

use super::layout::{Layout, set_plain_modes};
use super::packages::Packages;
use super::version;
use crate::agent::definition::AgentImage;
use crate::agent::image::{BUILD_TIMEOUT, unloadable_if_build_failed};
use crate::blocking::blocking;

const UNPACKED: &str = "unpacked";
/// The folder of the build's context that is copied to the image's `/`.
const ROOT: &str = "root";
const TOKENIZERS: &str = "opt/tiktoken";
/// Where the last step finds the packages.
const PACKAGES_LABEL: &str = "drydock.packages";
/// With `-I -S`, Python imports none of the packages and reads none of their `.pth` files. A file
/// that does not compile fails only if it is imported. Each process has a limit on its memory.
const COMPILE: &str = "import compileall, resource, sys; \
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)); \
    compileall.compile_dir(sys.argv[1], quiet=2, workers=0)";

pub struct Requirements<'a> {
    pub images: &'a Images,
    /// The image to add them to.
    pub parent: &'a str,
    /// The minor versions of Python to try, in order. With none, the parent's own is used.
    pub pythons: &'a [u32],
    pub wanted: &'a Wanted,
    pub label: &'a str,
}

impl Requirements<'_> {
    /// Finds or builds the image.
    ///
    /// Compiling every package takes longer than one trial takes to compile what it imports. So if
    /// the first job has one trial, the packages are compiled only for the next job.
    pub async fn image(&self) -> Result<AgentImage> {
        let Self { images, parent, pythons, wanted, label } = *self;
        let parent_image = images.get(&ImageSource::named(parent), label).await?;
        let locked = if wanted.is_locked { "locked" } else { "" };
        let identity = format!("{}\n{pythons:?}\n{}{locked}", parent_image.id, wanted.requirements);
        let (compiled_tag, compiled) = images.lock_and_find(&identity).await?;
        if let Some(image) = compiled {
            return Ok(AgentImage::Image(image));
        }
        let (plain_tag, plain) = images.lock_and_find(&format!("{identity}\nnot compiled")).await?;
        let scratch = Scratch::new()?;
        let context = scratch.path();
        // A cluster's builder may not have the image that its registry has.
        let is_local = images.engine.registry().is_none();
        if let Some(packages) = plain.as_ref().and_then(|image| image.labels.get(PACKAGES_LABEL))
            && is_local
        {
            let _permit =
                images.begin_build(format!("compiling the requirements of {label}")).await?;
            let dockerfile = format!("FROM {}\n{}", *plain_tag, compile_step(packages));
            return self.build(context, &dockerfile, &compiled_tag).await;
        }

        // A drydock in a cluster has no builder. It adds the packages in the registry, and cannot compile them.
        let has_builder =
            is_local || images.engine.builder().await.or_log("reaching a builder").is_some();
        if let Some(image) = plain.filter(|_| !has_builder) {
            return Ok(AgentImage::Image(image));
        }
        ensure!(
            !images.offline,
            "the requirements of {label} are not installed yet, and drydock is offline; run once with --build-only while online"
        );
        if let Some(registry) = images.engine.registry().filter(|_| !has_builder) {
            return match self.prepare(context, &parent_image, plain_tag.clone()).await? {
                Ok(layer) => registry.add_layer(&layer).await.map(AgentImage::Image),
                Err(why) => Ok(AgentImage::Unloadable(why)),
            };
        }
        let builder = images.ready_to_build(vec![parent]).await?;
        let layer = match self.prepare(context, &parent_image, unique_tag(&plain_tag)).await? {
            Ok(layer) => layer,
            Err(why) => return Ok(AgentImage::Unloadable(why)),
        };
        let _permit = images.wait_for_turn_to_build().await?;
        // If this fails, the build finds out whose fault that is.
        let is_loaded = builder.load_layer(&layer).await.or_log("loading a layer") == Some(true);
        let compile = compile_step(&layer.labels[PACKAGES_LABEL]);
        let image = match (is_loaded, images.is_for_one_trial && is_local) {
            (true, true) => {
                Ok(AgentImage::Image(images.publish_built(&layer.tag, &plain_tag).await?))
            }
            (true, false) => {
                let dockerfile = format!("FROM {}\n{compile}", layer.tag);
                self.build(Scratch::new()?.path(), &dockerfile, &compiled_tag).await
            }
            (false, true) => self.build(context, &layer.dockerfile(), &plain_tag).await,
            (false, false) => {
                self.build(context, &(layer.dockerfile() + &compile), &compiled_tag).await
            }
        };
        images.discard(scratch);
        image
    }

    /// Puts the packages in a build's `context`, as the layer of the image `tag`. The inner error says
    /// why the requirements cannot be met.
    async fn prepare(
        &self,
        context: &Path,
        parent_image: &Image,
        tag: String,
    ) -> Result<Result<Layer, String>> {
        let Self { images, parent, pythons, wanted, label } = *self;
        let permit = images.begin_build(format!("installing the requirements of {label}")).await?;
        let layout = Layout::of(images, parent_image).await;
        let mut layout =
            layout.with_context(|| format!("the image {parent} has no working python3"))?;
        let for_python = |minor: &u32| WheelTarget { python: (3, *minor), ..layout.target.clone() };
        let mut targets = Vec::from_iter(pythons.iter().map(for_python));
        targets.extend(pythons.is_empty().then(|| layout.target.clone()));
        drop(permit);

        let (unpacked, root) = (context.join(UNPACKED), context.join(ROOT));
        let packages = Packages {
            images,
            parent: (parent_image, &layout.target),
            is_on_base: parent == BASE,
            wanted,
            dest: &unpacked,
            label,
        };
        let target = match Box::pin(packages.unpack(targets)).await? {
            Ok(target) => target,
            Err(why) => return Ok(Err(why)),
        };
        let (from, for_target, to) = (unpacked.clone(), target.clone(), root.join(TOKENIZERS));
        blocking(move || submission::fetch_tokenizers(&from, &for_target, &to)).await?;

        let (mut parent, mut parent_id) = (parent.to_owned(), parent_image.id.clone());
        let mut env = BTreeMap::new();
        if target != layout.target {
            let image;
            (image, parent) = version::image(images, target.python.1, label).await?;
            let path = image.env.get("PATH").context("the base image has no PATH")?;
            env.insert("PATH".to_owned(), format!("{}:{path}", version::PROGRAMS));
            layout = Layout::of(images, &image).await?;
            parent_id = image.id;
        }
        if root.join(TOKENIZERS).exists() {
            env.insert("TIKTOKEN_CACHE_DIR".to_owned(), format!("/{TOKENIZERS}"));
        }
        let labels = [(PACKAGES_LABEL.to_owned(), layout.packages.display().to_string())].into();
        let layer = Layer { parent, parent_id, root: root.clone(), env, labels, tag };
        blocking(move || layout.arrange(&unpacked, &root).and_then(|()| set_plain_modes(&root)))
            .await?;
        Ok(Ok(layer))
    }

    async fn build(&self, context: &Path, text: &str, tag: &str) -> Result<AgentImage> {
        let images = self.images;
        let dockerfile = &context.join("Dockerfile");
        fs_err::write(dockerfile, text)?;
        let build = Build {
            context,
            dockerfile,
            architecture: &images.architecture(),
            tag: &unique_tag(tag),
            timeout: BUILD_TIMEOUT,
            offline: true,
            fresh: false,
            flags: &[],
        };
        match images.run_build(images.ready_to_build(Vec::new()).await?, &build, &[]).await {
            Ok(()) => Ok(AgentImage::Image(images.publish_built(build.tag, tag).await?)),
            Err(error) => {
                unloadable_if_build_failed(error.context("its requirements do not install"))
            }
        }
    }
}

/// The Dockerfile's lines that compile what is in the folder `packages`.
fn compile_step(packages: &str) -> String {
    let argv = serde_json::json!(["python3", "-I", "-S", "-c", COMPILE, packages]);
    format!("USER 0\nRUN {argv}\n")
}
