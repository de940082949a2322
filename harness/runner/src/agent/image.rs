//! The image that a submission runs in, with its requirements installed once for each content.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use drydock_bridge::Exec;

use super::{Agent, Kind, contained};
use drydock_sandbox::{engine::{Build, Image}, images::{BASE, Images}, sandbox::{Sandbox, SandboxSpec}};
use drydock_core::{limits::Limits, image::ImageSource, results::Settings};
use drydock_inputs::submission::{self, Submission, WheelError, WheelTarget};

/// Podman and Docker's classic builder obey these. BuildKit has no such limits.
const ENTRANT_BUILD_LIMITS: [&str; 2] = ["--memory=2g", "--cpu-quota=100000"];
const BUILD_TIMEOUT: Duration = Duration::from_secs(1800);

/// Whether an agent can run, and in what.
#[derive(Clone)]
pub enum AgentImage {
    NeedsNoImage,
    Image(Image),
    /// The submission is at fault, so its trials are graded as they stand and not retried.
    Unloadable(String),
}

impl AgentImage {
    /// The container that the agent runs in, if it has one.
    pub fn setup(&self, limits: Limits) -> Option<SandboxSpec<'_>> {
        let Self::Image(image) = self else { return None };
        Some(contained::setup(image, limits))
    }
}

/// Whether the submission, rather than whoever runs it, chose its image.
pub(super) fn is_own(submission: &Submission) -> bool {
    use submission::{Image::Base, Kind::Program};
    matches!(&submission.kind, Program { image, .. } if !matches!(image, Base))
}

impl Agent {
    /// Gets the agent's image, the first time that it is asked for.
    pub async fn readiness(&self, images: &Images) -> Result<AgentImage> {
        let prepare = || async { self.prepare(images).await.map_err(|error| format!("{error:#}")) };
        self.readiness
            .get_or_init(|| Box::pin(prepare()))
            .await
            .clone()
            .map_err(|message| anyhow!(message))
    }

    async fn prepare(&self, images: &Images) -> Result<AgentImage> {
        let (spec, label) = (&self.entry.agent, self.entry.name.as_str());
        let submission = match &self.kind {
            Kind::Submitted(submission) if !spec.on_host => submission,
            _ => return Ok(AgentImage::NeedsNoImage),
        };
        let standard = spec.image.as_deref().unwrap_or(BASE);
        let source = match &submission.kind {
            submission::Kind::Python { requirements: Some(requirements), .. } => {
                return with_requirements(images, standard, requirements, label).await;
            }
            // In a challenge, the organizer has listed the image and answers for it.
            submission::Kind::Program { image: submission::Image::Named(name), .. }
                if self.is_entrant =>
            {
                return images.get(&ImageSource::named(name), label).await.map(AgentImage::Image);
            }
            submission::Kind::Program { image: submission::Image::Named(name), .. } => {
                ImageSource::named(name)
            }
            submission::Kind::Program { image: submission::Image::Dockerfile, .. } => {
                let context = Some(submission.root().to_owned());
                let flags = if self.is_entrant {
                    ENTRANT_BUILD_LIMITS.map(String::from).into()
                } else {
                    Vec::new()
                };
                ImageSource {
                    context,
                    build_timeout: BUILD_TIMEOUT,
                    offline: self.is_entrant,
                    parents_are_vetted: self.is_entrant,
                    flags,
                    ..ImageSource::default()
                }
            }
            _ => ImageSource::named(standard),
        };
        match images.get(&source, label).await {
            Ok(image) => Ok(AgentImage::Image(image)),
            // An entrant's parents are pulled before its build, which can print whatever it likes.
            Err(error) if !self.is_entrant && is_registry_outage(&error) => Err(error),
            Err(error) if is_own(submission) => blame(images, error).await,
            Err(error) => Err(error),
        }
    }
}

/// Whether a pull, alone or within a build, failed in a way that says nothing of the image.
fn is_registry_outage(error: &anyhow::Error) -> bool {
    const SYMPTOMS: [&str; 8] = [
        "toomanyrequests",
        "too many requests",
        "http 429",
        "unexpected http status: 5",
        "connect: connection refused",
        "connection reset by peer",
        "i/o timeout",
        "tls handshake timeout",
    ];
    let message = format!("{error:#}").to_lowercase();
    SYMPTOMS.iter().any(|symptom| message.contains(symptom))
}

/// A failed build is the submission's fault, so long as the engine is well.
async fn blame(images: &Images, error: anyhow::Error) -> Result<AgentImage> {
    match images.engine.answers_for(&error).await {
        true => Err(error),
        false => Ok(AgentImage::Unloadable(format!("{error:#}"))),
    }
}

async fn with_requirements(
    images: &Images,
    parent: &str,
    requirements: &str,
    label: &str,
) -> Result<AgentImage> {
    let plain = images.get(&ImageSource::named(parent), label).await?;
    let (tag, built) = images.remembered(&format!("{}\n{requirements}", plain.id)).await?;
    if let Some(image) = built {
        return Ok(AgentImage::Image(image));
    }
    let builder = images.ready_to_build(vec![parent]).await?;
    let _turn = images.begin_build(format!("installing the requirements of {label}")).await?;
    let target = wheel_target(images, &plain)
        .await
        .with_context(|| format!("the image {parent} has no working python3"))?;
    let context = tempfile::tempdir()?;
    let (wanted, wheels) = (requirements.to_owned(), context.path().to_owned());
    match tokio::task::spawn_blocking(move || submission::fetch_wheels(&wanted, &target, &wheels))
        .await?
    {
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
    let build = Build {
        context: context.path(),
        tag: &tag,
        timeout: BUILD_TIMEOUT,
        offline: true,
        fresh: false,
        flags: &[],
    };
    match builder.build(&build).await {
        Ok(()) => Ok(AgentImage::Image(images.made(&tag).await?)),
        Err(error) => blame(images, error.context("its requirements do not install")).await,
    }
}

/// Asks the image's Python which wheels it can use.
async fn wheel_target(images: &Images, image: &Image) -> Result<WheelTarget> {
    const PROBE: &str = "import json, platform, sys\n\
        name, version = platform.libc_ver()\n\
        glibc = [int(n) for n in version.split('.')[:2]] if name == 'glibc' else None\n\
        print(json.dumps([sys.version_info[:2], platform.machine(), glibc]))";
    let limits = Settings::AGENT_LIMITS;
    let setup = SandboxSpec { confined: true, ..SandboxSpec::offline(image, limits) };
    let sandbox = Sandbox::start(&images.engine, setup).await?;
    let output = sandbox
        .call(Exec { argv: ["python3", "-c", PROBE].map(String::from).into(), ..Exec::default() })
        .await?;
    let (python, arch, glibc) = serde_json::from_slice(&output.stdout)?;
    Ok(WheelTarget { python, arch, glibc })
}
