//! Runs a task's tests and reads the reward.

use std::path::Path;
use std::time::Duration;

use drydock_bridge::{ErrorKind, Kind, Output, ReadFile, Remove, Stat};
use drydock_core::awake::Stopwatch;
use drydock_core::{Failure, NetworkPolicy, Rewards, text};
use drydock_inputs::task::Step;
use drydock_sandbox::{ROOT, Sandbox, Script, open_proxy};

use super::context::Trial;
use super::limits::Role;
use super::recorder::Recorder;

const LOGS: &str = "/logs/verifier";
const MAX_REWARD_BYTES: usize = 64 << 10;
/// What package managers and HTTP clients print when they have no network.
const OFFLINE_SYMPTOMS: [&str; 7] = [
    "Could not resolve host",
    "Temporary failure resolving",
    "Temporary failure in name resolution",
    "Network is unreachable",
    "getaddrinfo",
    "is not on the allowlist",
    "403 from proxy",
];

/// What the tests said about one step.
pub struct Verdict {
    /// The rewards, or why there are none.
    pub rewards: Result<Rewards, String>,
    /// The last line that the tests printed, or a likelier cause of their failure.
    pub remark: Option<String>,
    /// The image may be at fault, for example because `test.sh` could not be started.
    pub needs_control: bool,
}

impl Verdict {
    pub fn no_reward(why: String) -> Self {
        Self { rewards: Err(why), remark: None, needs_control: false }
    }

    pub fn passed(&self) -> bool {
        self.rewards.as_ref().is_ok_and(|rewards| rewards.overall() >= 1.0)
    }
}

/// Copies a step's tests into `sandbox`, runs them, and saves their logs in `folder`.
pub async fn run_tests(
    trial: &Trial<'_>,
    step: &Step,
    sandbox: &Sandbox,
    folder: &Path,
    recorder: &mut Recorder,
) -> Result<Verdict, Failure> {
    install_tests(step, sandbox).await?;
    let network = trial.settings.verifier_network.apply(&step.verifier.network);
    let mut env = open_proxy(sandbox, &network).await?;
    env.extend(step.verifier.env.clone());
    env.extend(trial.job.verifier_env.expose().clone());
    let user = Some(step.verifier.user.as_ref().unwrap_or(&sandbox.user).clone());
    let timeout = trial.scaled(step.verifier.timeout);
    let script = Script { folder: "/tests", name: "test.sh", user, env, timeout };
    let log = folder.join("verifier/test-stdout.txt");
    let before = sandbox.latest_reading().await.unwrap_or_default();
    let stopwatch = Stopwatch::start();
    // What the agent left running, or wrote for the tests to run, can fill the disk too.
    let output = tokio::select! {
        output = script.run(sandbox, &log) => output?,
        error = sandbox.watch_disk() => return Err(error),
    };
    sandbox.check_storage().await?;
    let printed = output.stdout.text();
    let mut reading = sandbox.latest_reading().await.unwrap_or_default();
    // A test that fills /dev/shm may empty it again before the guest has looked.
    reading.shm_was_full |= printed.contains("No space left") && printed.contains("/dev/shm");
    let role = if step.separate.is_some() { Role::Verifier } else { Role::Task };
    let environment = step.separate.as_ref().unwrap_or(&trial.task.environment);
    recorder.resources_used(trial, role, environment, &reading);
    if output.timed_out {
        let share = reading.cpu_share - before.cpu_share;
        recorder.ran_out_of_time(trial, role, environment, share, stopwatch.elapsed());
        recorder.limit_reached(trial.advice(role).on_time("verifier"));
    }
    let rewards = match output.timed_out {
        true => Err(format!("the tests were stopped after {} s", timeout.as_secs_f64())),
        false => read_rewards(sandbox, &output).await?,
    };
    sandbox.download_logs(LOGS, &folder.join("verifier")).await?;

    let needs_control = rewards.is_err() && matches!(output.exit_code, Some(126 | 127));
    let mut verdict =
        Verdict { rewards, remark: text::last_lines(&output.stdout, 1), needs_control };
    let looks_offline = || OFFLINE_SYMPTOMS.iter().any(|symptom| printed.contains(symptom));
    if !verdict.passed() && network != NetworkPolicy::Public && looks_offline() {
        let hint =
            "the tests tried to download something and had no network; see --verifier-network";
        verdict.remark = Some(hint.to_owned());
    }
    if let Some([low, high]) = trial.settings.reward_range
        && let Ok(reward) = verdict.rewards.as_ref().map(Rewards::overall)
        && !(low..=high).contains(&reward)
    {
        verdict.rewards = Err(format!("the reward {reward} is outside the range {low} to {high}"));
    }
    Ok(verdict)
}

/// Removes whatever the agent put where the tests and the reward go, and copies the tests in.
pub async fn install_tests(step: &Step, sandbox: &Sandbox) -> Result<(), Failure> {
    let root = || Some(ROOT.into());
    let logs = sandbox.call(Stat { no_follow: true, user: root(), ..Stat::new("/logs") }).await?;
    if logs.is_some_and(|found| found.kind != Kind::Dir) {
        sandbox.call(Remove { path: "/logs".into(), recursive: false, user: root() }).await?;
    }
    sandbox.reset_folder(LOGS).await?;
    // A separate verifier's image may have its tests built in.
    if !step.tests.is_empty() {
        sandbox.reset_folder("/tests").await?;
    }
    for tests in &step.tests {
        sandbox.upload(tests, "/tests").await?;
    }
    Ok(())
}

/// Reads the reward file. The inner error says why there is no valid reward.
async fn read_rewards(
    sandbox: &Sandbox,
    output: &Output,
) -> Result<Result<Rewards, String>, Failure> {
    type Parser = fn(&[u8]) -> Result<Rewards, String>;
    for (name, parse) in
        [("reward.json", Rewards::from_json as Parser), ("reward.txt", Rewards::from_text)]
    {
        let path = format!("{LOGS}/{name}");
        let read =
            ReadFile { path, offset: 0, length: Some(MAX_REWARD_BYTES), user: Some(ROOT.into()) };
        return Ok(match sandbox.try_call(read, Duration::ZERO).await? {
            Err(error) if error.kind == ErrorKind::NotFound => continue,
            Err(error) => Err(error.message),
            Ok(content) if !content.eof => Err(format!("{name} is over 64 KiB")),
            Ok(content) => parse(&content.data).map_err(|fault| format!("{name} {fault}")),
        });
    }
    if output.out_of_memory {
        return Ok(Err("the tests ran out of memory before they wrote a reward".to_owned()));
    }
    let code = output.exit_code.unwrap_or(-1);
    Ok(Err(format!("test.sh exited with code {code} and wrote no {LOGS}/reward.txt")))
}
