//! Gets a Python agent's packages: as wheels if it can, and otherwise by building those that have none.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use drydock_core::text;
use drydock_inputs::submission::{self, Scratch, Sdist, Wanted, WheelError, WheelTarget};
use drydock_sandbox::Image;
use drydock_sandbox::images::Images;

use super::{sdist, version};
use crate::agent::image::BUILD_TIMEOUT;
use crate::blocking::blocking;

const MAX_SDISTS: usize = 20;

pub struct Packages<'a> {
    pub images: &'a Images,
    /// The image that they are for, and which wheels its own Python can use.
    pub parent: (&'a Image, &'a WheelTarget),
    /// The parent is drydock's base image, so a compiler can be added to it.
    pub is_on_base: bool,
    pub wanted: &'a Wanted,
    /// The folder to unpack them in.
    pub dest: &'a Path,
    pub label: &'a str,
}

impl Packages<'_> {
    /// Unpacks them for the first of `targets` that has wheels for all. Failing that, it takes the first
    /// for which the missing wheels have sdists. The inner error is the submission's fault.
    pub async fn unpack(&self, targets: Vec<WheelTarget>) -> Result<Result<WheelTarget, String>> {
        let mut buildable = Vec::new();
        let mut refusals = Vec::new();
        for target in targets {
            match self.fetch(self.wanted, &target).await? {
                Ok(()) => return Ok(Ok(target)),
                Err(WheelError::NeedsBuild(sdist)) => buildable.push((target, sdist)),
                Err(WheelError::Unsatisfiable(why)) => refusals.push(why),
                Err(WheelError::Failed(error)) => return Err(error),
            }
        }
        let mut after_builds = Vec::new();
        let mut time_left = BUILD_TIMEOUT;
        for (target, sdist) in buildable {
            match self.unpack_with_builds(&target, sdist, &mut time_left).await? {
                Outcome::Unpacked => return Ok(Ok(target)),
                Outcome::Unsatisfiable(why) => after_builds.push(why),
                Outcome::NotBuilt(why) => return Ok(Err(why)),
            }
        }
        Ok(Err(after_builds.into_iter().chain(refusals).next().unwrap_or_default()))
    }

    /// An sdist's own requirements are known only once it is built. So each build is followed by another
    /// try, which may ask for the next.
    async fn unpack_with_builds(
        &self,
        target: &WheelTarget,
        mut sdist: Sdist,
        time_left: &mut Duration,
    ) -> Result<Outcome> {
        let wheels = Scratch::new()?;
        let wanted = Wanted { built: Some(wheels.path().to_owned()), ..self.wanted.clone() };
        let mut built = Vec::new();
        loop {
            let label = sdist.label.clone();
            if built.contains(&label) {
                return Ok(Outcome::NotBuilt(format!(
                    "the wheel that was built of {label} is not one of that package and version for this Python"
                )));
            } else if built.len() == MAX_SDISTS {
                return Ok(Outcome::NotBuilt(format!(
                    "more than {MAX_SDISTS} of its packages have no wheel"
                )));
            }
            if let Err(why) = self.build(&sdist, target, wheels.path(), time_left).await? {
                let why = text::printable(&why);
                return Ok(Outcome::NotBuilt(format!(
                    "{label} has no wheel, and its source does not build without a network: {why}"
                )));
            }
            built.push(label);
            sdist = match self.fetch(&wanted, target).await? {
                Ok(()) => return Ok(Outcome::Unpacked),
                Err(WheelError::NeedsBuild(next)) => next,
                Err(WheelError::Unsatisfiable(why)) => return Ok(Outcome::Unsatisfiable(why)),
                Err(WheelError::Failed(error)) => return Err(error),
            };
        }
    }

    async fn fetch(&self, wanted: &Wanted, target: &WheelTarget) -> Result<Result<(), WheelError>> {
        let _permit = self.images.wait_for_turn_to_build().await?;
        let (wanted, target, dest) = (wanted.clone(), target.clone(), self.dest.to_owned());
        blocking(move || Ok(submission::fetch_wheels(&wanted, &target, &dest))).await
    }

    /// Most sdists are plain Python, so a compiler is installed only for one that fails without it.
    async fn build(
        &self,
        sdist: &Sdist,
        target: &WheelTarget,
        wheels: &Path,
        time_left: &mut Duration,
    ) -> Result<Result<(), String>> {
        let Self { images, parent: (parent, parent_target), label, .. } = *self;
        let image = match target == parent_target {
            true => parent.clone(),
            false => version::image(images, target.python.1, label).await?.0,
        };
        let mut build_on = async |image: &Image| {
            let announcement = format!("building {} from source for {label}", sdist.label);
            let _permit = images.begin_build(announcement).await?;
            sdist::build(images, image, target, sdist, wheels, time_left).await
        };
        let mut outcome = build_on(&image).await?;
        if self.is_on_base && outcome.as_ref().is_err_and(|it| it.may_need_a_compiler) {
            outcome = build_on(&version::with_compiler(images, &image, label).await?).await?;
        }
        Ok(outcome.map_err(|failure| failure.why))
    }
}

/// How the attempt for one version of Python ended.
enum Outcome {
    Unpacked,
    /// Another version may do.
    Unsatisfiable(String),
    NotBuilt(String),
}
