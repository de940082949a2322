//! Runs a task's tests and reads the reward.

use std::path::Path;
use std::time::Duration;

use drydock_bridge::{ErrorKind, MakeDir, Output, ReadFile, Remove, WriteFile};
use drydock_core::awake::Stopwatch;
use drydock_core::{Failure, Rewards, failing_tests, text};
use drydock_guest::{PauseProcesses, WatchTests};
use drydock_inputs::task::Step;
use drydock_sandbox::downloads::Served;
use drydock_sandbox::{ROOT, Sandbox, Script};

use super::attributes::unprivileged_verifier;
use super::context::Trial;
use super::limits::Role;
use super::recorder::Recorder;
use super::tampering::TestFiles;

pub const TESTS: &str = "/tests";
pub const LOGS: &str = "/logs/verifier";
const MAX_REWARD_BYTES: usize = 1 << 20;
/// What package managers and HTTP clients print when they have no network, and use no proxy.
const OFFLINE_SYMPTOMS: [&str; 7] = [
    "Could not resolve host",
    "Temporary failure resolving",
    "Temporary failure in name resolution",
    "Network is unreachable",
    // The bare name is also in Python's traceback for a refused connection.
    "getaddrinfo E",
    "getaddrinfo: ",
    "gaierror: [Errno",
];

/// What apt prints when it cannot install a package beside those that are there.
const APT_CONFLICTS: [&str; 2] = ["have unmet dependencies", "you have held broken packages"];

/// How one run of the tests differs from a plain one.
#[derive(Clone, Copy, Default)]
pub struct TestRun<'a> {
    /// Files that replace some of the tests' own.
    pub altered: Option<&'a TestFiles>,
    /// The guest watches which of the agent's changes they use.
    pub is_watched: bool,
}

/// What the tests said about one step.
#[derive(Clone)]
pub struct Verdict {
    /// The rewards, or why there are none.
    pub rewards: Result<Rewards, String>,
    /// The one of them that counts, if there is a single one.
    pub reward: Option<f64>,
    /// The tests that failed, or else the last line that they printed, or a likelier cause of their failure.
    pub remark: Option<String>,
    /// The image may be at fault, for example because `test.sh` could not be started.
    pub needs_control: bool,
}

impl Verdict {
    pub fn no_reward(why: String) -> Self {
        Self { rewards: Err(why), reward: None, remark: None, needs_control: false }
    }

    pub fn passed(&self) -> bool {
        self.reward >= Some(1.0)
    }
}

/// Copies a step's tests into `sandbox`, runs them, and saves their logs in `folder`.
pub async fn run_tests(
    trial: &Trial<'_>,
    step: &Step,
    sandbox: &Sandbox,
    folder: &Path,
    recorder: &mut Recorder,
    run: TestRun<'_>,
) -> Result<Verdict, Failure> {
    if run.is_watched {
        sandbox.call_guest(PauseProcesses {}).await?;
    }
    install_tests(step, sandbox).await?;
    for (path, text) in run.altered.into_iter().flatten() {
        let (path, data) = (path.clone(), text.as_str().into());
        let user = Some(ROOT.into());
        sandbox.call(WriteFile { path, data, append: false, mode: None, user }).await?;
    }
    let mut env = step.verifier.env.clone();
    env.extend(trial.job.verifier_env.expose().clone());
    let cache = match recorder.downloads.as_ref().zip(trial.verifier_access(step)) {
        Some((session, access)) => {
            session.serve(sandbox, step.separate.is_none(), access, &mut env).await?
        }
        None => Served::default(),
    };
    let user = Some(step.verifier.user.as_ref().unwrap_or(&sandbox.user).clone());
    let timeout = trial.settings.verifier_timeout(step.verifier.timeout);
    let script = Script { folder: TESTS, name: "test.sh", user, env, timeout };
    let log = folder.join("verifier/test-stdout.txt");
    let before = sandbox.latest_reading().await.unwrap_or_default();
    if run.is_watched {
        sandbox.call_guest_for_files(WatchTests {}).await?;
    }
    let stopwatch = Stopwatch::start();
    // What the agent left running, or wrote for the tests to run, can fill the disk too.
    let output = tokio::select! {
        output = script.run_into(sandbox, Some(format!("{LOGS}/test-stdout.txt")), &log) => output?,
        error = sandbox.watch_disk() => return Err(error),
    };
    cache.end(sandbox).await?;
    recorder.tests_timed_out |= output.timed_out;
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
    let remark = text::last_lines(&output.stdout, 1);
    let mut verdict = match rewards.and_then(|it| Ok((pick_reward(trial, step, &it)?, it))) {
        Ok((reward, rewards)) => Verdict { rewards: Ok(rewards), reward, remark, needs_control },
        Err(why) => Verdict { remark, needs_control, ..Verdict::no_reward(why) },
    };
    if !verdict.passed()
        && let Some(failures) = failing_tests::describe(&printed, &folder.join("verifier"))
    {
        verdict.remark = Some(failures);
    }
    recorder.tests_had_apt_conflict |= APT_CONFLICTS.iter().any(|error| printed.contains(error));
    let looks_offline = || OFFLINE_SYMPTOMS.iter().any(|symptom| printed.contains(symptom));
    if !verdict.passed() && !sandbox.is_online() && looks_offline() {
        let hint =
            "the tests tried to download something and had no network; see --verifier-network";
        verdict.remark = Some(hint.to_owned());
        recorder.tests_lacked_network |= sandbox.has_tried_the_network().await?;
    }
    Ok(verdict)
}

/// The step's one reward, if it has one. It is an error if that is outside a challenge's range.
fn pick_reward(trial: &Trial<'_>, step: &Step, rewards: &Rewards) -> Result<Option<f64>, String> {
    let index = trial.task.steps.iter().take_while(|other| other.name != step.name).count();
    match (trial.reward_rule().of_step(index, rewards), trial.settings.reward_range) {
        (Some(reward), Some([low, high])) if !(low..=high).contains(&reward) => {
            Err(format!("the reward {reward} is outside the range {low} to {high}"))
        }
        (reward, _) => Ok(reward),
    }
}

/// Removes any earlier reward, and copies the tests in, on top of those that the image holds.
pub async fn install_tests(step: &Step, sandbox: &Sandbox) -> Result<(), Failure> {
    let remove = |name| {
        sandbox.call(Remove {
            path: format!("{LOGS}/{name}"),
            recursive: true,
            user: Some(ROOT.into()),
        })
    };
    tokio::try_join!(remove("reward.json"), remove("reward.txt"), remove("test-stdout.txt"))?;
    // Tests that run as root can write there anyway, and others may expect to.
    if unprivileged_verifier(step, sandbox).is_some() && !step.tests.is_empty() {
        sandbox
            .call(MakeDir { path: TESTS.into(), mode: Some(0o777), user: Some(ROOT.into()) })
            .await?;
    }
    for tests in &step.tests {
        sandbox.upload(tests, TESTS).await?;
    }
    Ok(())
}

/// Reads the reward files. The inner error says why there is no valid reward.
async fn read_rewards(
    sandbox: &Sandbox,
    output: &Output,
) -> Result<Result<Rewards, String>, Failure> {
    let (json, text) =
        tokio::try_join!(read_file(sandbox, "reward.json"), read_file(sandbox, "reward.txt"))?;
    let (json, text) = match (json, text) {
        (Err(why), _) | (Ok(None), Err(why)) => return Ok(Err(why)),
        (Ok(json), text) => (json, text.unwrap_or_default()),
    };
    if let Some(rewards) = Rewards::from_files(json.as_deref(), text.as_deref()) {
        return Ok(rewards);
    }
    if output.out_of_memory {
        return Ok(Err("the tests ran out of memory before they wrote a reward".to_owned()));
    }
    let code = output.exit_code.unwrap_or(-1);
    Ok(Err(format!("test.sh exited with code {code} and wrote no {LOGS}/reward.txt")))
}

/// One reward file, if it exists. The inner error says why it cannot be read.
async fn read_file(
    sandbox: &Sandbox,
    name: &str,
) -> Result<Result<Option<Vec<u8>>, String>, Failure> {
    let path = format!("{LOGS}/{name}");
    let read =
        ReadFile { path, offset: 0, length: Some(MAX_REWARD_BYTES), user: Some(ROOT.into()) };
    Ok(match sandbox.try_call(read, Duration::ZERO).await? {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.message),
        Ok(content) if !content.eof => Err(format!("{name} is over 1 MiB")),
        Ok(content) => Ok(Some(content.data.0)),
    })
}
