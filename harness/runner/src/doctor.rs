//! `drydock doctor`: examines the engine and this machine, and then runs a real trial.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use drydock_core::host::{self, Command};
use drydock_core::{Events, OrLog, Placement};
use drydock_inputs::submission::Scratch;
use drydock_sandbox::images::BASE;
use drydock_sandbox::{Diagnosis, Engine, Health, doctor, engine_kind};

use crate::{Harness, Request, Run, RunOptions};

/// The agent copies a file that the build has made, so the trial passes only if both have worked.
const DOCKERFILE: &str = "FROM drydock-base\nRUN echo built > /built\n";
const AGENT: &str = "class Agent:\n    async def run(self, instruction, environment, context):\n        \
    await environment.exec(instruction)\n";
const TEST: &str =
    "#!/bin/sh\nif [ -s /app/done ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n";

pub async fn examine(
    harness: &Harness,
    placement: &Placement,
    events: Events,
) -> Result<Vec<Diagnosis>> {
    let kind = engine_kind(placement)?;
    let examine = async {
        let engine = kind.connect(placement).await?;
        let findings = doctor::examine(&*engine).await;
        engine.wait_for_background().await;
        let mut findings = findings?;
        if findings.iter().all(|(health, ..)| *health != Health::Broken) {
            findings.push(match run_trial(harness, &*engine, events).await {
                Ok(what) => (Health::Good, "trial", what.to_owned()),
                Err(error) => (Health::Broken, "trial", format!("{error:#}")),
            });
        }
        anyhow::Ok(findings)
    };
    let broken = |error| vec![(Health::Broken, "engine", format!("{error:#}"))];
    let mut findings = examine.await.unwrap_or_else(broken);

    let mut pip = Command::new("python3");
    let pip = host::run(pip.args(["-m", "pip", "--version"]), Duration::from_secs(30)).await;
    findings.push(match pip {
        Ok(()) => (Health::Good, "pip", "found, for agents' requirements.txt".into()),
        Err(_) => missing("pip", "an agent's requirements.txt", "python3-pip"),
    });
    findings.push(match host::has("git") {
        true => (Health::Good, "git", "found, for agents at a git URL".into()),
        false => missing("git", "an agent at a git URL", "git"),
    });
    Ok(findings)
}

fn missing(program: &'static str, needed_by: &str, package: &str) -> Diagnosis {
    let advice = format!("missing, and {needed_by} needs it: sudo apt-get install {package}");
    (Health::Limited, program, advice)
}

/// Has a Python agent solve a tiny task, and says what that has shown.
async fn run_trial(harness: &Harness, engine: &dyn Engine, events: Events) -> Result<&'static str> {
    // A drydock inside a cluster has no builder, and runs only images that were built elsewhere.
    let builder = engine.builder().await.or_log("reaching a builder");
    let scratch = Scratch::new()?;
    let folder = scratch.path();
    write_task_and_agent(folder, builder.is_some())?;
    let mut run = Run::new(folder.join("doctor"), &folder.join("agent").to_string_lossy());
    run.destination.jobs_dir = folder.join("results");
    let options = RunOptions { events, force_build: builder.is_some(), ..RunOptions::default() };
    let results = Box::pin(harness.run(Request::Run(run), options)).await?.results;
    let trial = results.records().next().context("the trial did not run")?;

    if let Some((builder, image)) = builder.zip(trial.image.as_ref())
        && engine.registry().is_none()
    {
        builder.remove(image).await.or_log("removing the trial's image");
    }
    match (trial.reward, builder) {
        (Some(1.0), Some(_)) => Ok("an image was built, and a Python agent scored 1 in it"),
        (Some(1.0), None) => Ok("a Python agent scored 1"),
        _ => bail!(
            "{}",
            trial
                .reason
                .as_deref()
                .or(trial.agent_message.as_deref())
                .unwrap_or("a correct agent did not score 1")
        ),
    }
}

fn write_task_and_agent(folder: &Path, builds: bool) -> Result<()> {
    let prebuilt = format!("[environment]\ndocker_image = \"{BASE}\"\n");
    let mut files = vec![
        ("doctor/task.toml", if builds { "" } else { &prebuilt }),
        ("doctor/instruction.md", if builds { "cp /built /app/done" } else { "id >/app/done" }),
        ("doctor/tests/test.sh", TEST),
        ("agent/agent.py", AGENT),
    ];
    files.extend(builds.then_some(("doctor/environment/Dockerfile", DOCKERFILE)));
    for (name, content) in files {
        let path = folder.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        fs_err::write(path, content)?;
    }
    Ok(())
}
