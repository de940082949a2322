//! The image of a Python agent: the version of Python that it needs, and its requirements.

mod layout;
mod packages;
mod requirements;
mod sdist;
mod version;

use anyhow::Result;
use drydock_core::ImageSource;
use drydock_inputs::submission::{Runtime, Wanted};
use drydock_sandbox::images::{BASE, Images};

use self::requirements::Requirements;
use super::definition::AgentImage;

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
        let wanted = &Wanted { requirements, is_locked: runtime.is_locked, built: None };
        return Requirements { images, parent, pythons, wanted, label }.image().await;
    }
    Ok(AgentImage::Image(match pythons.first().filter(|minor| **minor != Runtime::BASE_PYTHON) {
        Some(minor) => version::image(images, *minor, label).await?.0,
        None => images.get(&ImageSource::named(parent), label).await?,
    }))
}
