//! The image of a Python agent: the version of Python that it needs, and its requirements.

mod version;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drydock_bridge::Exec;
use drydock_core::{ImageSource, Settings};
use drydock_inputs::submission::{self, Runtime, Scratch, WheelError, WheelTarget};
use drydock_sandbox::images::{BASE, Images};
use drydock_sandbox::{Build, Image, Sandbox, SandboxSpec};

use super::definition::AgentImage;
use super::image::{BUILD_TIMEOUT, unloadable_if_build_failed};
use crate::blocking::blocking;

const WHEELS: &str = "wheels";
const TOKENIZERS: &str = "tokenizers";
/// pip would do this on one core, and it is most of the time that a large package takes.
const COMPILE: &str = "import compileall, sysconfig; \
    compileall.compile_dir(sysconfig.get_path(\"purelib\"), quiet=2, workers=0)";

/// `chosen` is the user's `--agent-image`, whose own Python is then used.
pub async fn image(
    images: &Images,
    chosen: Option<&str>,
    runtime: &Runtime,
    requirements: Option<&str>,
    label: &str,
) -> Result<AgentImage> {
    let (pythons, requirements) = match chosen {
        Some(_) => (&[][..], requirements.map(str::to_owned)),
        None => (&runtime.pythons[..], runtime.complete(requirements)),
    };
    let parent = chosen.unwrap_or(BASE);
    if let Some(requirements) = requirements {
        return with_requirements(images, parent, pythons, &requirements, label).await;
    }
    Ok(AgentImage::Image(match pythons.first().filter(|minor| **minor != Runtime::BASE_PYTHON) {
        Some(minor) => version::image(images, *minor, label).await?.0,
        None => images.get(&ImageSource::named(parent), label).await?,
    }))
}

/// Builds `parent` plus the requirements, on the first of `pythons` that has wheels for them. The
/// wheels are downloaded on this machine, so that the build itself needs no network.
async fn with_requirements(
    images: &Images,
    parent: &str,
    pythons: &[u32],
    requirements: &str,
    label: &str,
) -> Result<AgentImage> {
    let parent_image = images.get(&ImageSource::named(parent), label).await?;
    let identity = format!("{}\n{pythons:?}\n{requirements}", parent_image.id);
    let (tag, built) = images.lock_and_find(&identity).await?;
    if let Some(image) = built {
        return Ok(AgentImage::Image(image));
    }
    ensure!(
        !images.offline,
        "the requirements of {label} are not installed yet, and drydock is offline; run once with --build-only while online"
    );
    let builder = images.ready_to_build(vec![parent]).await?;
    let permit = images.begin_build(format!("installing the requirements of {label}")).await?;
    let own = wheel_target(images, &parent_image).await;
    let own = own.with_context(|| format!("the image {parent} has no working python3"))?;
    let for_python = |minor: &u32| WheelTarget { python: (3, *minor), ..own.clone() };
    let mut targets = Vec::from_iter(pythons.iter().map(for_python));
    targets.extend(pythons.is_empty().then(|| own.clone()));
    let context = Scratch::new()?;
    let (wanted, folder) = (requirements.to_owned(), context.path().to_owned());
    let target = match blocking(move || Ok(download(&wanted, targets, &folder))).await? {
        Ok(target) => target,
        Err(WheelError::Unsatisfiable(why)) => return Ok(AgentImage::Unloadable(why)),
        Err(WheelError::Failed(error)) => return Err(error),
    };
    drop(permit);

    let mut dockerfile = format!("FROM {parent}\n");
    if target != own {
        let (_, name) = version::image(images, target.python.1, label).await?;
        dockerfile = format!("FROM {name}\nENV PATH={}:$PATH\n", version::PROGRAMS);
    }
    let context = context.path();
    fs_err::write(context.join("Dockerfile"), dockerfile + &install_steps(context)?)?;
    let _permit = images.wait_for_turn_to_build().await?;
    let build = Build {
        context,
        tag: &tag,
        timeout: BUILD_TIMEOUT,
        offline: true,
        fresh: false,
        flags: &[],
    };
    match images.run_build(builder, &build, &[]).await {
        Ok(()) => Ok(AgentImage::Image(images.publish_built(&tag).await?)),
        Err(error) => unloadable_if_build_failed(error.context("its requirements do not install")),
    }
}

/// Fills a build's `context` for the first of `targets` that has wheels. If none has, the error is
/// that of the first.
fn download(
    requirements: &str,
    targets: Vec<WheelTarget>,
    context: &Path,
) -> Result<WheelTarget, WheelError> {
    let (wheels, tokenizers) = (context.join(WHEELS), context.join(TOKENIZERS));
    let mut first_refusal = None;
    for target in targets {
        match submission::fetch_wheels(requirements, &target, &wheels) {
            Err(WheelError::Unsatisfiable(why)) => _ = first_refusal.get_or_insert(why),
            Err(failed) => return Err(failed),
            Ok(()) => {
                let finish = || {
                    fs_err::create_dir_all(&wheels)?;
                    fs_err::create_dir(&tokenizers)?;
                    fs_err::write(wheels.join("requirements.txt"), requirements)?;
                    submission::fetch_tokenizers(&wheels, &target, &tokenizers)
                };
                finish()?;
                return Ok(target);
            }
        }
    }
    Err(WheelError::Unsatisfiable(first_refusal.unwrap_or_default()))
}

/// The Dockerfile's lines that install what is in `context`.
fn install_steps(context: &Path) -> Result<String> {
    let mut steps = format!(
        "USER 0\nCOPY {WHEELS} /wheels\n\
         RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --quiet --no-index --no-cache-dir \
         --no-compile --ignore-installed --find-links /wheels -r /wheels/requirements.txt \
         && rm -r /wheels && python3 -c '{COMPILE}'\n"
    );
    if fs_err::read_dir(context.join(TOKENIZERS))?.next().is_some() {
        steps += &format!(
            "COPY {TOKENIZERS} /opt/tiktoken\nRUN chmod -R a+rX /opt/tiktoken\n\
             ENV TIKTOKEN_CACHE_DIR=/opt/tiktoken\n"
        );
    }
    Ok(steps)
}

/// Asks the image's Python which wheels it can use.
async fn wheel_target(images: &Images, image: &Image) -> Result<WheelTarget> {
    const PROBE: &str = "import json, platform, sys\n\
        name, version = platform.libc_ver()\n\
        glibc = [int(n) for n in version.split('.')[:2]] if name == 'glibc' else None\n\
        print(json.dumps([sys.version_info[:2], platform.machine(), glibc]))";
    let limits = Settings::AGENT_LIMITS;
    let spec = SandboxSpec { confined: true, ..SandboxSpec::offline(image, limits) };
    let sandbox = Sandbox::start(&*images.engine, spec).await?;
    let argv = ["python3", "-c", PROBE].map(String::from).into();
    let output = sandbox.call(Exec { argv, ..Exec::default() }).await?;
    let (python, arch, glibc) = serde_json::from_slice(&output.stdout)?;
    Ok(WheelTarget { python, arch, glibc })
}
