//! Builds an untrusted Dockerfile.
//!
//! No builder can be trusted with its commands. BuildKit has no limits and shares its cache mounts,
//! every builder shares the layers of equal commands, and none can be given a runtime. So each `RUN`
//! gets a sandbox of drydock's own, which is then saved. The builder does the rest, such as `COPY`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use drydock_bridge::Exec;
use drydock_core::{Blame, Cause, Failure, Limits, OrLog, awake, excerpt, text};

use super::confined_plan::ConfinedPlan;
use super::{Images, REPOSITORY, dockerfile, just_made, unique_tag};
use crate::engine::{Build, Builder, HealthCheck, Image, SharedEngine};
use crate::sandbox::{Sandbox, SandboxSpec};

const LIMITS: Limits = Limits { cpus: 1.0, memory_mb: 2048, processes: 1024 };
/// What all the commands of one build may write.
const STORAGE_MB: u64 = 8 << 10;
const OUTPUT_BYTES: usize = 64 << 10;

struct ConfinedBuild<'a> {
    images: &'a Images,
    builder: &'a dyn Builder,
    engine: SharedEngine,
    build: &'a Build<'a>,
    plan: ConfinedPlan,
    clock: awake::Stopwatch,
    storage_left_mb: u64,
    /// The tags of the images on the way, oldest first.
    steps: Vec<String>,
}

impl Images {
    /// Like [`Self::run_build`], for a Dockerfile that nobody has checked.
    pub(super) async fn run_confined_build(
        &self,
        builder: &dyn Builder,
        build: &Build<'_>,
        parents: &[String],
    ) -> Result<()> {
        let mut confined = ConfinedBuild {
            images: self,
            builder,
            engine: self.engine.engine_for_builds().await?,
            build,
            plan: ConfinedPlan::default(),
            clock: awake::Stopwatch::start(),
            storage_left_mb: STORAGE_MB,
            steps: Vec::new(),
        };
        let built = confined.run(parents).await;
        confined.engine.wait_for_background().await;
        for tag in confined.steps.iter().rev() {
            builder.remove(tag).await.or_log("removing a step of a build");
        }
        built
    }
}

impl ConfinedBuild<'_> {
    async fn run(&mut self, parents: &[String]) -> Result<()> {
        // Set while no instruction has followed a `RUN`.
        let mut saved = None;
        for instruction in dockerfile::instructions(&dockerfile::read(self.build.dockerfile)?) {
            if instruction.keyword != "RUN" {
                self.plan.add(&instruction).map_err(author_s_fault)?;
                saved = None;
                continue;
            }
            let image = match saved {
                Some(image) => image,
                None => {
                    let tag = self.name_step();
                    self.build_so_far(&tag, parents).await?;
                    just_made(self.builder, &tag).await?
                }
            };
            let tag = self.name_step();
            self.run_command(&instruction.arguments, &image, &tag).await?;
            self.plan.continue_from(&tag, &image).map_err(author_s_fault)?;
            saved = Some(Image { id: just_made(self.builder, &tag).await?.id, ..image });
        }
        self.build_so_far(self.build.tag, parents).await
    }

    fn name_step(&mut self) -> String {
        let tag = unique_tag(&format!("{REPOSITORY}:step"));
        self.steps.push(tag.clone());
        tag
    }

    fn time_left(&self) -> Result<Duration> {
        let limit = self.build.timeout;
        let late = || author_s_fault(anyhow!("it timed out after {} s", limit.as_secs()));
        limit.checked_sub(self.clock.elapsed()).ok_or_else(late)
    }

    async fn build_so_far(&self, tag: &str, parents: &[String]) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let dockerfile = folder.path().join("Dockerfile");
        let text = self.plan.dockerfile();
        self.refuse_triggers(&text).await?;
        fs_err::write(&dockerfile, text)?;
        let timeout = self.time_left()?;
        let build = Build { dockerfile: &dockerfile, tag, timeout, ..*self.build };
        self.images.run_build(self.builder, &build, parents).await
    }

    /// Refuses a parent with an `ONBUILD RUN`, which the builder itself would carry out.
    async fn refuse_triggers(&self, text: &str) -> Result<()> {
        for parent in dockerfile::parents(text) {
            if self.steps.contains(&parent) {
                continue;
            }
            let image = self.images.get_in_builder(&parent).await;
            let triggers = image.map_err(|error| Cause::Engine.because(error))?.on_build.join("\n");
            if dockerfile::instructions(&triggers).iter().any(|it| it.keyword == "RUN") {
                return Err(author_s_fault(anyhow!("its parent {parent} has an ONBUILD RUN")));
            }
        }
        Ok(())
    }

    /// Carries out a `RUN` in a container of `image`, and saves that as `tag`.
    async fn run_command(&mut self, arguments: &str, image: &Image, tag: &str) -> Result<()> {
        let argv = self.plan.command(arguments, image).map_err(author_s_fault)?;
        let features = self.engine.capabilities().features;
        ensure!(features.commit, "RUN on {} needs Docker 24, or --overlay2=none", features.product);
        let idle =
            Image { entrypoint: Vec::new(), health_check: HealthCheck::default(), ..image.clone() };
        let spec = SandboxSpec {
            workdir: Some(image.workdir.as_deref().unwrap_or("/")),
            env: self.plan.args(image),
            storage_mb: Some(self.storage_left_mb),
            makes_folders: false,
            ..SandboxSpec::offline(&idle, LIMITS)
        };
        let ran = match Sandbox::start(&*self.engine, spec).await {
            Ok(sandbox) => execute(&sandbox, argv, self.time_left()?).await.map(|()| sandbox),
            // An earlier command may have broken the image.
            Err(error) => Err(Cause::ContainerBroken.because(error)),
        };
        let sandbox = match ran {
            Ok(sandbox) => sandbox,
            Err(failure) => return Err(self.blame(failure, arguments, image).await),
        };
        let written = sandbox.container.written_bytes().await.unwrap_or(0);
        self.storage_left_mb = self.storage_left_mb.saturating_sub(written >> 20);
        let tag = tag.rsplit(':').next().unwrap_or(tag);
        sandbox.container.commit(REPOSITORY, tag).await
    }

    /// A command's failure is its author's fault only if the engine passes drydock's own test.
    async fn blame(&self, failure: Failure, arguments: &str, image: &Image) -> anyhow::Error {
        if failure.blame() != Blame::Agent {
            return failure.into();
        }
        let native = &self.engine.capabilities().architecture;
        let has_no_emulator =
            image.architecture != *native && failure.message.contains("Exec format error");
        let control = self.images.check_builder(self.builder, Some(&*self.engine)).await;
        let message = format!("RUN {}: {failure}", text::abridge(arguments, 100));
        match control {
            Ok(()) if !has_no_emulator => Cause::Build.because(message).into(),
            Ok(()) => Cause::Engine.because(message).into(),
            Err(error) => Cause::Engine.because(error).into(),
        }
    }
}

/// Runs a command that must succeed, within the sandbox's storage.
async fn execute(sandbox: &Sandbox, argv: Vec<String>, limit: Duration) -> Result<(), Failure> {
    let exec = Exec {
        argv,
        merge_stderr: true,
        timeout_ms: Some(limit.as_millis() as u64),
        max_output_bytes: Some(OUTPUT_BYTES),
        ..Exec::default()
    };
    let output = tokio::select! {
        output = sandbox.try_call(exec, limit) => output?,
        failure = sandbox.watch_disk() => return Err(failure),
    };
    let output = output.map_err(|refusal| Cause::ContainerBroken.because(refusal.message))?;
    let how = match output.exit_code {
        Some(0) => return sandbox.check_storage().await,
        _ if output.timed_out => "the build timed out".to_owned(),
        _ if output.out_of_memory => format!("it needs more than {} MB", LIMITS.memory_mb),
        code => format!("it exited with code {}", code.unwrap_or(-1)),
    };
    for line in output.stdout.text().lines() {
        tracing::debug!("the failed build printed: {line}");
    }
    let printed = excerpt::of_failure(&output.stdout, 15).unwrap_or_default();
    Err(Cause::ContainerBroken.because(format!("{how}\n{printed}").trim_end()))
}

fn author_s_fault(error: anyhow::Error) -> anyhow::Error {
    Cause::Build.because(error).into()
}
