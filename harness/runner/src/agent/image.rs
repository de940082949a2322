//! The image that a submission runs in, with its requirements installed once for each content.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use drydock_bridge::Exec;
use drydock_core::{Cause, ImageSource, Settings};
use drydock_inputs::submission::{self, Scratch, Submission, WheelError, WheelTarget};
use drydock_sandbox::images::{BASE, Images};
use drydock_sandbox::{Build, Image, Sandbox, SandboxSpec};

use super::definition::{Agent, AgentImage, Kind};
use crate::blocking::blocking;

/// Podman and Docker's classic builder obey these. BuildKit has no such limits.
const ENTRANT_BUILD_LIMITS: [&str; 2] = ["--memory=2g", "--cpu-quota=100000"];
const BUILD_TIMEOUT: Duration = Duration::from_secs(1800);

/// Whether the submission chose its image, rather than whoever runs it.
pub fn brings_its_image(submission: &Submission) -> bool {
    use submission::Image::Base;
    use submission::Kind::Program;
    matches!(&submission.kind, Program { image, .. } if !matches!(image, Base))
}

/// The agent's image. The first call gets it, and later calls have the same result.
pub async fn image(agent: &Agent, images: &Images) -> Result<AgentImage> {
    let get = || async { Box::pin(get(agent, images)).await.map_err(|error| format!("{error:#}")) };
    agent.image.get_or_init(get).await.clone().map_err(|message| anyhow!(message))
}

async fn get(agent: &Agent, images: &Images) -> Result<AgentImage> {
    use submission::Image::{Dockerfile, Named};
    use submission::Kind::{Program, Python};
    let label = &agent.entry.name;
    let submission = match &agent.kind {
        Kind::Submitted(submission) if !agent.entry.agent.on_host => submission,
        _ => return Ok(AgentImage::NeedsNoImage),
    };
    let base = agent.entry.agent.image.as_deref().unwrap_or(BASE);
    let limits: &[_] = if agent.is_entrant { &ENTRANT_BUILD_LIMITS } else { &[] };
    let source = match &submission.kind {
        Python { requirements: Some(requirements), .. } => {
            return with_requirements(images, base, requirements, label).await;
        }
        Program { image: Named(name), .. } => ImageSource::named(name),
        Program { image: Dockerfile, .. } => ImageSource {
            context: Some(submission.root().to_owned()),
            build_timeout: BUILD_TIMEOUT,
            offline: agent.is_entrant,
            parents_are_vetted: agent.is_entrant,
            flags: limits.iter().map(|flag| flag.to_string()).collect(),
            ..ImageSource::default()
        },
        _ => ImageSource::named(base),
    };
    let is_own_dockerfile = source.context.is_some();
    match images.get(&source, label).await {
        Ok(image) => Ok(AgentImage::Image(image)),
        Err(error) if is_own_dockerfile => unloadable_if_build_failed(error),
        Err(error) => Err(error),
    }
}

/// A submission is at fault only for a build that failed while the builder worked.
fn unloadable_if_build_failed(error: anyhow::Error) -> Result<AgentImage> {
    match Cause::of(&error) {
        Cause::Build => Ok(AgentImage::Unloadable(format!("{error:#}"))),
        _ => Err(error),
    }
}

/// Builds `parent` plus a Python agent's requirements. The wheels are downloaded on this machine,
/// so that the build itself needs no network.
async fn with_requirements(
    images: &Images,
    parent: &str,
    requirements: &str,
    label: &str,
) -> Result<AgentImage> {
    let parent_image = images.get(&ImageSource::named(parent), label).await?;
    let (tag, built) =
        images.lock_and_find(&format!("{}\n{requirements}", parent_image.id)).await?;
    if let Some(image) = built {
        return Ok(AgentImage::Image(image));
    }
    ensure!(
        !images.offline,
        "the requirements of {label} are not installed yet, and drydock is offline; run once with --build-only while online"
    );
    let builder = images.ready_to_build(vec![parent]).await?;
    let _permit = images.begin_build(format!("installing the requirements of {label}")).await?;
    let target = wheel_target(images, &parent_image).await;
    let target = target.with_context(|| format!("the image {parent} has no working python3"))?;
    let context = Scratch::new()?;
    let wanted = requirements.to_owned();
    let wheels = context.path().to_owned();
    match blocking(move || Ok(submission::fetch_wheels(&wanted, &target, &wheels))).await? {
        Ok(()) => {}
        Err(WheelError::Unsatisfiable(why)) => return Ok(AgentImage::Unloadable(why)),
        Err(WheelError::Failed(error)) => return Err(error),
    }
    fs_err::write(context.path().join("requirements.txt"), requirements)?;
    let dockerfile = format!(
        "FROM {parent}\nUSER 0\nCOPY . /wheels\n\
         RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --quiet --no-index --no-cache-dir \
         --ignore-installed --find-links /wheels -r /wheels/requirements.txt && rm -r /wheels\n"
    );
    fs_err::write(context.path().join("Dockerfile"), dockerfile)?;
    let context = context.path();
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
