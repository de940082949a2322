//! The image that a submission runs in.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use drydock_core::{Cause, ImageSource};
use drydock_inputs::submission::{self, Submission};
use drydock_sandbox::images::{BASE, Images};

use super::definition::{Agent, AgentImage, Kind, Origin};
use super::python;

pub const BUILD_TIMEOUT: Duration = Duration::from_secs(1800);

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
    let chosen = agent.entry.agent.image.as_deref();
    // A user who has chosen gVisor does not trust the agent.
    let is_untrusted = agent.is_entrant || images.engine.capabilities().features.own_kernel;
    let source = match &submission.kind {
        Python { requirements, .. } => {
            let image =
                python::image(images, chosen, &submission.runtime, requirements.as_deref(), label);
            return match image.await? {
                AgentImage::Unloadable(why) if agent.origin != Origin::Own => {
                    bail!("{label} cannot run: {why}")
                }
                image => Ok(image),
            };
        }
        Program { image: Named(name), .. } => ImageSource::named(name),
        Program { image: Dockerfile, .. } => ImageSource {
            context: Some(submission.root().to_owned()),
            build_timeout: BUILD_TIMEOUT,
            offline: is_untrusted,
            is_untrusted,
            ..ImageSource::default()
        },
        _ => ImageSource::named(chosen.unwrap_or(BASE)),
    };
    let is_own_dockerfile = source.context.is_some();
    match images.get(&source, label).await {
        Ok(image) => Ok(AgentImage::Image(image)),
        Err(error) if is_own_dockerfile => unloadable_if_build_failed(error),
        Err(error) => Err(error),
    }
}

/// A submission is at fault only for a build that failed while the builder worked.
pub fn unloadable_if_build_failed(error: anyhow::Error) -> Result<AgentImage> {
    match Cause::of(&error) {
        Cause::Build => Ok(AgentImage::Unloadable(format!("{error:#}"))),
        _ => Err(error),
    }
}
