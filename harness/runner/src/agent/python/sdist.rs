//! Builds a wheel from an sdist, in a container with no network, no privilege and no variable of
//! this machine. What the build needs is fetched as wheels here, and copied in.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use drydock_bridge::{Allowance, Exec, ReadFile};
use drydock_core::{Blame, Cause, Failure, Limits, awake, excerpt, text};
use drydock_guest::{BeginTurn, EndTurn};
use drydock_inputs::submission::{
    self, BuildSettings, Scratch, Sdist, Wanted, WheelError, WheelTarget,
};
use drydock_sandbox::images::Images;
use drydock_sandbox::{Image, ROOT, Sandbox};
use serde::de::DeserializeOwned;

use super::layout::{Layout, set_plain_modes};
use crate::agent::in_container::{NOBODY, container_spec};
use crate::blocking::blocking;

const SCRIPT: &str = include_str!("build_sdist.py");
/// The script has these paths too.
const ARCHIVE: &str = "/sdist";
const WORK: &str = "/tmp/build";
/// The virtualenv with what the build needs.
const TOOLS: &str = "/opt/build-tools";
const LIMITS: Limits = Limits { cpus: 1.0, memory_mb: 2048, processes: 1024 };
const MAX_WHEEL_BYTES: u64 = 512 << 20;
const MAX_ANSWER_BYTES: usize = 1 << 20;
const OUTPUT_BYTES: usize = 64 << 10;

/// A build that failed through the package's own fault.
pub struct BuildFailure {
    pub why: String,
    /// The package has code in C, C++ or Cython.
    pub may_need_a_compiler: bool,
}

struct Build<'a> {
    sandbox: Sandbox,
    path_variable: String,
    target: &'a WheelTarget,
    time_left: &'a mut Duration,
    has_code_to_compile: bool,
}

/// Builds `sdist` on `image`, and puts its wheel in the folder `wheels`. Only the time that its own code
/// runs comes off `time_left`, since it is not to blame for a slow index.
pub async fn build(
    images: &Images,
    image: &Image,
    target: &WheelTarget,
    sdist: &Sdist,
    wheels: &Path,
    time_left: &mut Duration,
) -> Result<Result<(), BuildFailure>> {
    let sandbox = Sandbox::start(&*images.engine, container_spec(image, LIMITS)).await?;
    sandbox.upload(&sdist.archive(), ARCHIVE).await?;
    let argv = ["python3", "-m", "venv", "--without-pip", TOOLS].map(String::from).into();
    let venv = Exec { argv, user: Some(ROOT.into()), merge_stderr: true, ..Exec::default() };
    let made = sandbox.call(venv).await?;
    anyhow::ensure!(
        made.exit_code == Some(0),
        "python3 makes no virtualenv: {}",
        made.stdout.text()
    );
    sandbox
        .call_guest(BeginTurn { user: NOBODY.into(), env: Default::default(), watch: false })
        .await?;

    let path_variable =
        format!("{TOOLS}/bin:{}", image.env.get("PATH").map_or("/usr/bin:/bin", |it| it));
    let mut build = Build { sandbox, path_variable, target, time_left, has_code_to_compile: false };
    match build.run(wheels).await {
        Ok(()) => Ok(Ok(())),
        Err(failure) if failure.blame() == Blame::Agent => {
            let may_need_a_compiler = build.has_code_to_compile;
            drop(build);
            // A build can print anything, so it is at fault only if a fresh container has room to work.
            images.check_room(image).await.context("the engine fails drydock's own test too")?;
            Ok(Err(BuildFailure { why: failure.message, may_need_a_compiler }))
        }
        Err(failure) => Err(failure.into()),
    }
}

impl Build<'_> {
    async fn run(&mut self, wheels: &Path) -> Result<(), Failure> {
        let project: String;
        (project, self.has_code_to_compile) = self.step("unpack", None).await?;
        let mut settings = BuildSettings::parse(&project).map_err(package_s_fault)?;
        self.install_tools(&settings).await?;
        let more: Vec<String> = self.step("requirements", Some(&settings)).await?;
        if more.iter().any(|it| !settings.requires.contains(it)) {
            settings.requires.extend(more);
            self.sandbox.reset_folder(&self.layout().packages.to_string_lossy()).await?;
            self.install_tools(&settings).await?;
        }
        let name: String = self.step("build", Some(&settings)).await?;
        self.sandbox.call_guest(EndTurn { end_leftovers: true }).await?;
        self.save_wheel(&name, wheels).await
    }

    fn layout(&self) -> Layout {
        Layout::of_virtualenv(Path::new(TOOLS), self.target)
    }

    async fn install_tools(&self, settings: &BuildSettings) -> Result<(), Failure> {
        let Some(requirements) = settings.requirements().map_err(package_s_fault)? else {
            return Ok(());
        };
        let scratch = Scratch::new()?;
        let (unpacked, root) = (scratch.path().join("unpacked"), scratch.path().join("root"));
        let tools = root.join(&TOOLS[1..]);
        let layout = self.layout();
        let fetch = move || {
            let wanted = Wanted { requirements, ..Wanted::default() };
            let fetched = submission::fetch_wheels(&wanted, &layout.target, &unpacked);
            if fetched.is_ok() {
                layout.arrange(&unpacked, &root)?;
                set_plain_modes(&root)?;
            }
            Ok(fetched)
        };
        match blocking(fetch).await? {
            Ok(()) => self.sandbox.upload(&tools, TOOLS).await,
            Err(WheelError::Failed(error)) => Err(error.into()),
            Err(unmet) => Err(package_s_fault(format!("its build cannot start: {unmet}"))),
        }
    }

    /// Runs a step of the script, and returns its answer.
    async fn step<T: DeserializeOwned>(
        &mut self,
        name: &str,
        settings: Option<&BuildSettings>,
    ) -> Result<T, Failure> {
        let mut argv =
            Vec::from([&format!("{TOOLS}/bin/python"), "-I", "-c", SCRIPT, name].map(String::from));
        argv.extend(
            settings
                .iter()
                .flat_map(|it| [&it.backend].into_iter().chain(&it.backend_path))
                .cloned(),
        );
        let limit = Duration::from_millis(1).max(*self.time_left);
        let clock = awake::Stopwatch::start();
        let exec = Exec {
            argv,
            env: [("PATH".to_owned(), self.path_variable.clone())].into(),
            merge_stderr: true,
            timeout_ms: Some(limit.as_millis() as u64),
            max_output_bytes: Some(OUTPUT_BYTES),
            ..Exec::default()
        };
        let output = tokio::select! {
            output = self.sandbox.try_call(exec, limit) => output?.map_err(package_s_fault)?,
            failure = self.sandbox.watch_disk() => return Err(failure),
        };
        *self.time_left = limit.saturating_sub(clock.elapsed());
        if output.timed_out {
            return Err(package_s_fault("the time for building the requirements ran out"));
        } else if output.out_of_memory {
            return Err(package_s_fault(format!("it needs more than {} MB", LIMITS.memory_mb)));
        } else if output.exit_code != Some(0) {
            tracing::warn!("the failed build printed: {}", output.stdout.text());
            return Err(package_s_fault(
                excerpt::of_failure(&output.stdout, 6).unwrap_or_default(),
            ));
        }
        let path = format!("{WORK}/answer");
        let read = ReadFile { path, offset: 0, length: Some(MAX_ANSWER_BYTES), user: None };
        let answer = self.sandbox.try_call(read, Duration::ZERO).await?.map_err(package_s_fault)?;
        serde_json::from_slice(&answer.data).map_err(|_| {
            package_s_fault(format!("its backend gave no answer in the step `{name}`"))
        })
    }

    async fn save_wheel(&self, name: &str, wheels: &Path) -> Result<(), Failure> {
        let no_wheel = || {
            let most = text::megabytes(MAX_WHEEL_BYTES);
            package_s_fault(format!("`{}` is no wheel of up to {most}", text::shorten(name, 100)))
        };
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c));
        if !is_plain || !name.ends_with(".whl") || name.len() > 200 {
            return Err(no_wheel());
        }
        let scratch = Scratch::new()?;
        let (remote, local) = (format!("{WORK}/wheel/{name}"), scratch.path().join(name));
        let mut allowance = Allowance { bytes: MAX_WHEEL_BYTES, entries: 1 };
        let download =
            self.sandbox.environment.download(&remote, &local, None, &mut allowance, &|_| true);
        let skipped = self.sandbox.transfer(download).await?;
        if !skipped.is_empty() || !local.symlink_metadata().is_ok_and(|it| it.is_file()) {
            return Err(no_wheel());
        }
        Ok(fs_err::rename(local, wheels.join(name))?)
    }
}

fn package_s_fault(why: impl std::fmt::Display) -> Failure {
    Cause::ContainerBroken.because(why)
}
