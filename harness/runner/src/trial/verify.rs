//! Runs a task's tests and reads the reward.

use std::{path::Path, time::Duration};

use drydock_bridge::{ErrorKind, Kind, Output, ReadFile, Remove, Stat};

use super::{Script, keep_logs};
use drydock_core::{network::{self, NetworkPolicy}, score::Rewards, Variables, text};
use drydock_sandbox::sandbox::{ROOT, Sandbox, SandboxError};
use drydock_inputs::task::Step;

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

pub struct Verifier<'a> {
    pub step: &'a Step,
    pub env: Variables,
    pub timeout: Duration,
    pub network: NetworkPolicy,
}

pub struct Verdict {
    /// The rewards, or why there are none.
    pub rewards: Result<Rewards, String>,
    /// The tests' last line, or a likelier cause of failure.
    pub remark: Option<String>,
}

impl Verifier<'_> {
    pub async fn run(self, sandbox: &Sandbox, trial: &Path) -> Result<Verdict, SandboxError> {
        let logs = Stat { no_follow: true, user: Some(ROOT.into()), ..Stat::new("/logs") };
        if sandbox.call(logs).await?.is_some_and(|found| found.kind != Kind::Dir) {
            sandbox
                .call(Remove { path: "/logs".into(), recursive: false, user: Some(ROOT.into()) })
                .await?;
        }
        sandbox.reset_folder(LOGS).await?;
        if !self.step.tests.is_empty() {
            sandbox.reset_folder("/tests").await?;
        }
        for tests in &self.step.tests {
            sandbox.upload(tests, "/tests").await?;
        }
        let user = Some(self.step.verifier.user.as_ref().unwrap_or(&sandbox.user).clone());
        let env = network::open_proxy(sandbox, &self.network)
            .await?
            .into_iter()
            .chain(self.env)
            .collect();
        let script = Script { folder: "/tests", name: "test.sh", user, env, timeout: self.timeout };
        let log = trial.join("verifier/test-stdout.txt");
        // What the agent left running, or wrote for the tests to run, can fill the disk too.
        let output = tokio::select! {
            output = script.run(sandbox, &log) => output?,
            trouble = sandbox.watch_disk() => return Err(trouble),
        };
        sandbox.check_storage().await?;
        let rewards = match output.timed_out {
            true => Err(format!("the tests were stopped after {} s", self.timeout.as_secs_f64())),
            false => read_rewards(sandbox, &output).await?,
        };
        keep_logs(sandbox, LOGS, &trial.join("verifier")).await?;

        let passed = rewards.as_ref().is_ok_and(|rewards| rewards.overall() >= 1.0);
        let printed = output.stdout.text();
        let remark = if !passed
            && self.network != NetworkPolicy::Public
            && OFFLINE_SYMPTOMS.iter().any(|symptom| printed.contains(symptom))
        {
            Some(
                "the tests tried to download something and had no network; see --verifier-network"
                    .to_owned(),
            )
        } else {
            text::last_lines(&output.stdout, 1)
        };
        Ok(Verdict { rewards, remark })
    }
}

async fn read_rewards(
    sandbox: &Sandbox,
    output: &Output,
) -> Result<Result<Rewards, String>, SandboxError> {
    type Parser = fn(&[u8]) -> Result<Rewards, String>;
    for (name, parse) in
        [("reward.json", Rewards::from_json as Parser), ("reward.txt", Rewards::from_text)]
    {
        let path = format!("{LOGS}/{name}");
        let read =
            ReadFile { path, offset: 0, length: Some(MAX_REWARD_BYTES), user: Some(ROOT.into()) };
        return Ok(match sandbox.try_call(read, Duration::ZERO).await? {
            Err(refusal) if refusal.kind == ErrorKind::NotFound => continue,
            Err(refusal) => Err(refusal.message),
            Ok(content) if !content.eof => Err(format!("{name} is over 64 KiB")),
            Ok(content) => parse(&content.data).map_err(|fault| format!("{name} {fault}")),
        });
    }
    Ok(Err(match output.exit_code.unwrap_or(-1) {
        _ if output.out_of_memory => {
            "the tests ran out of memory before they wrote a reward".to_owned()
        }
        code => format!("test.sh exited with code {code} and wrote no {LOGS}/reward.txt"),
    }))
}
