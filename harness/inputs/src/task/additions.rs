//! Applies what a job adds to every task: instructions, artifacts, Compose files and the like.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drydock_core::{PinnedPath, Settings, TaskAdditions, secret};
use serde::Deserialize;
use serde_json::{Value, json};

use super::compose::Compose;
use super::config::Artifact;
use super::load::Task;
use super::step::artifacts;
use crate::document;

/// Checks `additions`, and returns them with absolute paths and with their files' hashes.
pub fn checked_additions(additions: &TaskAdditions) -> Result<TaskAdditions> {
    for instruction in &additions.instructions {
        ensure!(
            secret::keys_in(instruction).next().is_none(),
            "an extra instruction is saved with the results, so it may hold no key; pass that with --ae"
        );
    }
    artifacts(added_artifacts(additions)?)?;
    let compose_files = additions.compose_files.iter().map(PinnedPath::pinned);
    Ok(TaskAdditions {
        compose_files: compose_files.collect::<Result<_>>().context("an extra Compose file")?,
        mounts: additions.mounts.iter().map(mount).collect::<Result<_>>().context("a mount")?,
        ..additions.clone()
    })
}

fn added_artifacts(additions: &TaskAdditions) -> Result<Vec<Artifact>> {
    additions.artifacts.iter().map(document::parse).collect::<Result<_>>().context("an artifact")
}

fn mount(written: &Value) -> Result<Value> {
    #[derive(Deserialize)]
    struct Mount {
        r#type: String,
        source: String,
        target: String,
    }
    let Mount { r#type, source, target } = document::parse(written)?;
    ensure!(target.starts_with('/'), "the target {target:?} must start with /");
    ensure!(
        r#type == "bind",
        "only the type \"bind\" is supported; declare a volume in a file for --extra-docker-compose"
    );
    let mut mount = written.clone();
    mount["source"] = json!(fs_err::canonicalize(Path::new(&source))?.to_string_lossy());
    Ok(mount)
}

impl Task {
    /// Applies the additions of a job with these `settings`. Call this before the task's own variables
    /// are filled in: it removes those that the job replaces, and the caller then adds the job's.
    pub fn add(&mut self, settings: &Settings) -> Result<()> {
        let Settings { additions, timeouts, .. } = settings;
        let added = added_artifacts(additions)?;
        let added = if added.is_empty() { added } else { artifacts(added)? };
        for step in &mut self.steps {
            for instruction in &additions.instructions {
                step.instruction += &format!("\n\n{instruction}");
            }
            for added in &added {
                let is_same =
                    |it: &Artifact| (&it.source, &it.service) == (&added.source, &added.service);
                if !step.artifacts.iter().any(is_same) {
                    step.artifacts.push(added.clone());
                }
            }
        }
        let verifiers = self.steps.iter_mut().filter_map(|step| step.separate.as_mut());
        for environment in verifiers.chain([&mut self.environment]) {
            let image = &mut environment.image;
            image.build_timeout = timeouts.build.apply(image.build_timeout, 1.0);
        }
        let environment = &mut self.environment;
        environment.env.retain(|name, _| !additions.env.contains_key(name));
        environment.gpus = additions.gpus.unwrap_or(environment.gpus);
        if !additions.compose_files.is_empty() || !additions.mounts.is_empty() {
            let own = environment.compose.take();
            let compose = own.unwrap_or_else(|| Compose::without_file(&self.path));
            environment.compose = Some(compose.with(additions));
        }
        Ok(())
    }
}
