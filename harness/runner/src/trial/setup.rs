//! The task's own commands around an agent's turn: `setup.sh`, health checks and collect hooks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use drydock_bridge::Exec;
use drydock_core::{Blame, Cause, Failure, NetworkPolicy, OrLog, text};
use drydock_guest::EndTurn;
use drydock_inputs::task::{Healthcheck, Hook, Step};
use drydock_sandbox::{Sandbox, Script, open_proxy};
use tokio::time::{Instant, sleep};

const SETUP_TIMEOUT: Duration = Duration::from_secs(600);
const HOOK_TIMEOUT: Duration = Duration::from_secs(60);

/// Puts a step's files in place, and runs its `setup.sh` and its health check.
pub async fn prepare_step(
    sandbox: &Sandbox,
    step: &Step,
    network: &NetworkPolicy,
    folder: &Path,
) -> Result<(), Failure> {
    let user = &step.agent.user;
    if let Some(files) = &step.files {
        sandbox.upload(files, &sandbox.workdir).await?;
        if files.join("setup.sh").is_file() {
            let script = Script {
                folder: &sandbox.workdir,
                name: "setup.sh",
                user: user.clone(),
                env: open_proxy(sandbox, network).await?,
                timeout: SETUP_TIMEOUT,
            };
            let output = script.run(sandbox, &folder.join("setup.txt")).await?;
            if output.exit_code != Some(0) {
                let last_line = text::last_lines(&output.stdout, 1).unwrap_or_default();
                return Err(Cause::ContainerBroken.because(format!("setup.sh failed: {last_line}")));
            }
        }
    }
    let Some(check) = &step.healthcheck else { return Ok(()) };
    wait_until_healthy(sandbox, check, user.clone()).await
}

/// Repeats a health check until it passes. As in Docker, a failure within the start period does not
/// count towards `retries`.
pub async fn wait_until_healthy(
    sandbox: &Sandbox,
    check: &Healthcheck,
    user: Option<String>,
) -> Result<(), Failure> {
    let start_period_ends = Instant::now() + Duration::from_secs_f64(check.start_period_sec);
    let timeout = Duration::from_secs_f64(check.timeout_sec);
    let timeout_ms = Some(timeout.as_millis() as u64);
    let mut failures = 0;
    loop {
        let counts = Instant::now() >= start_period_ends;
        let exec = Exec { user: user.clone(), timeout_ms, ..Exec::new(&check.command) };
        let output = sandbox.try_call(exec, timeout).await?.or_log("starting the health check");
        if output.is_some_and(|output| output.exit_code == Some(0)) {
            return Ok(());
        }
        failures += u32::from(counts);
        if counts && failures >= check.retries {
            let times = text::count(failures as usize, "time");
            let why = format!("the health check failed {times}: {}", check.command);
            return Err(Cause::ContainerBroken.because(why));
        }
        let pause = if counts { check.interval_sec } else { check.start_interval_sec };
        sleep(Duration::from_secs_f64(pause)).await;
    }
}

/// Runs the hooks that prepare a step's artifacts in the task's container.
pub async fn run_collect_hooks(sandbox: &Sandbox, step: &Step) -> Result<(), Failure> {
    for hook in step.collect.iter().filter(|hook| other_service(&hook.service).is_none()) {
        run_hook(sandbox, hook, Exec::new(&hook.command)).await?;
    }
    Ok(())
}

/// Runs the step's hooks in the services other than `main`, and returns a way into each service that
/// has a hook or an artifact. `is_last_use` says that nothing more will run in the task's container.
pub async fn visit_services(
    sandbox: &Sandbox,
    step: &Step,
    is_last_use: bool,
) -> Result<BTreeMap<String, Sandbox>, Failure> {
    let of_hooks = step.collect.iter().map(|hook| &hook.service);
    let of_artifacts = step.artifacts.iter().map(|artifact| &artifact.service);
    let names: BTreeSet<_> = of_hooks.chain(of_artifacts).filter_map(other_service).collect();
    if is_last_use && !names.is_empty() {
        // Otherwise a process of the agent's could go on changing what the services hold.
        sandbox.call_guest(EndTurn { end_leftovers: true }).await?;
    }
    let mut services = BTreeMap::new();
    for name in names {
        services.extend(sandbox.visit(name).await?.map(|service| (name.to_owned(), service)));
    }
    for hook in &step.collect {
        let Some(service) = other_service(&hook.service).and_then(|name| services.get(name)) else {
            continue;
        };
        // A service's image often has no bash, so Harbor uses sh there.
        let argv = ["sh", "-c", &hook.command].map(String::from).into();
        match run_hook(service, hook, Exec { argv, ..Exec::default() }).await {
            Err(failure) if failure.blame() != Blame::Agent => return Err(failure),
            ran => drop(ran.or_log("running a collect hook in a service")),
        }
    }
    Ok(services)
}

/// The name in a `service` key, unless that means the task's own container.
fn other_service(service: &Option<String>) -> Option<&str> {
    service.as_deref().filter(|name| *name != "main")
}

/// If the hook's command fails, its artifact is missing, and the tests judge that.
async fn run_hook(sandbox: &Sandbox, hook: &Hook, command: Exec) -> Result<(), Failure> {
    let timeout = hook.timeout_sec.map_or(HOOK_TIMEOUT, |seconds| seconds.0);
    let exec = Exec {
        user: hook.user.as_ref().map(ToString::to_string),
        timeout_ms: Some(timeout.as_millis() as u64),
        max_output_bytes: Some(0),
        ..command
    };
    let output = sandbox.try_call(exec, timeout).await?.or_log("starting a collect hook");
    if let Some(code @ 1..) = output.and_then(|output| output.exit_code) {
        tracing::warn!("a collect hook exited with code {code}");
    }
    Ok(())
}
