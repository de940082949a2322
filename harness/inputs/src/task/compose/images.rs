//! Finds out where the image of each service in a Compose file comes from.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use drydock_core::ImageSource;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Compose, MAIN, members, text};

/// Stands for the task's own image. Compose needs an image for `main`, and a task's file may give
/// none.
pub const PLACEHOLDER: &str = "drydock-task-image";
/// The keys under `build` that drydock follows.
const FOLLOWED: [&str; 7] =
    ["context", "dockerfile", "dockerfile_inline", "args", "target", "network", "extra_hosts"];
/// The keys under `build` that change nothing inside the image.
const WITHOUT_TRACE: [&str; 8] =
    ["cache_from", "cache_to", "labels", "no_cache", "provenance", "pull", "sbom", "tags"];

impl Compose {
    /// Fills in [`Self::images`], and replaces `task_image` if the file gives `main` another.
    pub(super) fn find_images(&mut self, task_image: &mut ImageSource) -> Result<()> {
        let services = self.model["services"].clone();
        let build_timeout = task_image.build_timeout;
        let main = &services[MAIN];
        let name = text(&main["image"]).filter(|name| name != PLACEHOLDER);
        if !main["build"].is_null() {
            let prebuilt = name.filter(|name| task_image.name.as_ref() == Some(name));
            *task_image =
                ImageSource { name: prebuilt, ..self.build_of(MAIN, main, build_timeout)? };
        } else if name.is_some() && name != task_image.name {
            // Without a `docker_image`, Harbor builds the Dockerfile, and `image` only names that.
            if task_image.name.is_some() || task_image.context.is_none() {
                *task_image = ImageSource { name, build_timeout, ..ImageSource::default() };
            }
        }
        let has_image = task_image.name.is_some() || task_image.context.is_some();
        ensure!(has_image, "the service main has no image; add a Dockerfile beside this file");

        let others = || members(&services).filter(|(name, _)| *name != MAIN);
        for (name, service) in others().filter(|(_, service)| !service["build"].is_null()) {
            let source = self.build_of(name, service, build_timeout)?;
            self.images.insert(name.clone(), source);
        }
        for (name, service) in others().filter(|(_, service)| service["build"].is_null()) {
            let image = &service["image"];
            let builds_it =
                |(_, other): &(_, &Value)| !other["build"].is_null() && other["image"] == *image;
            let source = if *image == PLACEHOLDER || *image == main["image"] {
                task_image.clone()
            } else if let Some((builder, _)) = others().find(builds_it) {
                self.images[builder].clone()
            } else {
                ImageSource { name: text(image), build_timeout, ..ImageSource::default() }
            };
            self.images.insert(name.clone(), source);
        }
        Ok(())
    }

    fn build_of(&mut self, name: &str, service: &Value, timeout: Duration) -> Result<ImageSource> {
        let build = &service["build"];
        for (key, _) in members(build) {
            if !FOLLOWED.contains(&key.as_str()) && !WITHOUT_TRACE.contains(&key.as_str()) {
                self.ignored.push(format!("`build.{key}` of the service {name} is not supported"));
            }
        }
        let context = text(&build["context"]).map(PathBuf::from);
        ensure!(
            context.as_ref().is_some_and(|context| context.is_dir()),
            "the build context of the service {name} is not a folder: {}",
            build["context"]
        );
        let mut dockerfile = text(&build["dockerfile"]).map(PathBuf::from);
        if let Some(content) = text(&build["dockerfile_inline"]) {
            let mut file = NamedTempFile::with_prefix("Dockerfile.")?;
            file.write_all(content.as_bytes())?;
            dockerfile = Some(file.path().to_owned());
            self.dockerfiles.push(Arc::new(file));
        }
        Ok(ImageSource {
            context,
            dockerfile,
            flags: build_flags(service),
            offline: build["network"] == "none",
            build_timeout: timeout,
            ..ImageSource::default()
        })
    }
}

fn build_flags(service: &Value) -> Vec<String> {
    let build = &service["build"];
    let mut flags = Vec::new();
    for (name, value) in members(&build["args"]) {
        flags.extend(text(value).map(|value| format!("--build-arg={name}={value}")));
    }
    flags.extend(text(&build["target"]).map(|target| format!("--target={target}")));
    flags.extend(text(&service["platform"]).map(|platform| format!("--platform={platform}")));
    if build["network"] == "host" {
        flags.push("--network=host".to_owned());
    }
    for host in build["extra_hosts"].as_array().into_iter().flatten().filter_map(text) {
        flags.push(format!("--add-host={}", host.replacen('=', ":", 1)));
    }
    flags
}
