//! Controls for a task's containers. Before a broken container counts against the agent, a fresh
//! one, which no agent has touched, must do what that one could not.

use std::path::Path;
use std::time::Duration;

use drydock_bridge::{Exec, ReadFile, Stat, rpc};
use drydock_core::{Cause, Failure, secret, text};
use drydock_guest::{AwaitEntrypoint, EntrypointExit, GuestMethod};
use drydock_inputs::task::Step;
use drydock_sandbox::{ROOT, Sandbox};

use super::containers::start_control;
use super::context::Trial;
use super::images::EnvironmentImages;
use super::verifier::install_tests;

/// The longest that a fresh container's entrypoint is watched.
const MAX_ENTRYPOINT_WAIT: Duration = Duration::from_secs(60);

/// Whether a lost container needs [`check_image`] before `failure` counts against the agent. What a
/// container has written was measured, and needs no more evidence.
pub fn is_needed_after(failure: &Failure) -> bool {
    failure.cause != Cause::OutOfStorage
}

/// Fails unless a fresh container of `images` can do its part of `step`.
pub async fn check_image(
    trial: &Trial<'_>,
    images: &EnvironmentImages<'_>,
    step: &Step,
) -> Result<(), Failure> {
    let sandbox = start_control(trial, images).await?;
    let is_task = trial.images.is_task(images);
    let check = async {
        sandbox.wait_until_ready().await?;
        if is_task {
            run_a_command(&sandbox, step.agent.user.clone()).await?;
        }
        if !is_task || step.separate.is_none() {
            run_a_command(&sandbox, step.verifier.user.clone()).await?;
            install_tests(step, &sandbox).await?;
            find_interpreter(&sandbox, "/tests/test.sh").await?;
        }
        Ok(())
    };
    check.await.map_err(|failure: Failure| {
        failure.blame_task_instead(Cause::ImageCannotRun, "a fresh container of its image fails: ")
    })
}

/// Runs a command that does nothing.
pub async fn run_a_command(sandbox: &Sandbox, user: Option<String>) -> Result<(), Failure> {
    let exec = Exec { user, merge_stderr: true, ..Exec::new("exit 0") };
    let output = sandbox.call(exec).await.map_err(|mut failure| {
        if failure.message.contains("Exec format error") {
            failure.message += "; a program for another processor needs an emulator in binfmt_misc: \
                                sudo apt-get install qemu-user-static";
        }
        failure
    })?;
    if output.exit_code == Some(0) {
        return Ok(());
    }
    let printed = text::last_lines(&output.stdout, 1).unwrap_or_default();
    Err(Cause::ContainerBroken.because(format!("its shell does not work: {printed}")))
}

/// Checks that the program which the script's `#!` line names exists.
async fn find_interpreter(sandbox: &Sandbox, script: &str) -> Result<(), Failure> {
    let user = Some(ROOT.to_owned());
    let read = ReadFile { path: script.into(), offset: 0, length: Some(256), user: user.clone() };
    let start = sandbox.call(read).await?.data;
    let start = start.text();
    let line = start.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
    let mut words = line.strip_prefix("#!").unwrap_or_default().split_whitespace();
    let Some(program) = words.next() else { return Ok(()) };
    let missing =
        |name| Cause::ContainerBroken.because(format!("{script} needs {name}, which it lacks"));
    if sandbox.call(Stat { user, ..Stat::new(program) }).await?.is_none() {
        return Err(missing(program));
    }
    if let Some(name) =
        words.next().filter(|name| program.ends_with("/env") && !name.starts_with('-'))
    {
        let find = Exec {
            env: [("NAME".into(), name.into())].into(),
            ..Exec::new("command -v \"$NAME\"")
        };
        if sandbox.call(find).await?.exit_code != Some(0) {
            return Err(missing(name));
        }
    }
    Ok(())
}

/// Fails if the entrypoint of the container behind `client` fails within `limit`, and that of a
/// fresh container does too. The agent may have killed the first. The output is saved in `folder`.
pub async fn check_entrypoint(
    trial: &Trial<'_>,
    images: &EnvironmentImages<'_>,
    client: &rpc::Client,
    limit: Option<Duration>,
    folder: &Path,
) -> Result<(), Failure> {
    if images.main.entrypoint.is_empty() && images.environment.compose.is_none() {
        return Ok(());
    }
    let Some(first) = entrypoint_failure(client, limit).await else { return Ok(()) };
    let second = if first.at_start_up {
        Some(first.clone())
    } else {
        let fresh = start_control(trial, images).await?;
        let wait = (first.lifetime * 2 + Duration::from_secs(2)).min(MAX_ENTRYPOINT_WAIT);
        entrypoint_failure(&fresh.client, Some(wait)).await
    };
    fs_err::write(
        folder.join("entrypoint.txt"),
        secret::redact_output(second.as_ref().unwrap_or(&first).output.as_bytes()),
    )?;
    let Some(EntrypointExit { code, output, .. }) = second else { return Ok(()) };
    let last_line = text::last_lines(output.as_bytes(), 1).map(|line| format!(": {line}"));
    let program = match images.environment.compose {
        Some(_) => "the entrypoint or command of its service main",
        None => "its image's ENTRYPOINT",
    };
    Err(Cause::Entrypoint.because(format!(
        "{program}, which does not run as PID 1, exits with code {code}{}; see entrypoint.txt",
        last_line.unwrap_or_default()
    )))
}

/// A container that is lost or silent is reported by the work in it, so it gives `None` here.
async fn entrypoint_failure(
    client: &rpc::Client,
    limit: Option<Duration>,
) -> Option<EntrypointExit> {
    let call =
        client.call::<Option<EntrypointExit>>(AwaitEntrypoint::METHOD, AwaitEntrypoint { limit });
    let deadline = limit.map_or(Duration::MAX, |limit| limit + Duration::from_secs(5));
    tokio::time::timeout(deadline, call).await.ok()?.ok()?.filter(|exit| exit.code != 0)
}
