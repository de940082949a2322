//! Runs the small tasks in `harness/tests/harbor`, whose rewards are known from Harbor.
//!
//! `scripts/harbor-cases` checks the same rewards against Harbor itself. To run only some of the
//! tasks here, set `DRYDOCK_CASES` to a glob, such as `compose-*`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::support::{Project, Run};

/// How many trials run at once. Most of a case's time is spent waiting for the engine.
const CONCURRENCY: &str = "4";

#[derive(Deserialize)]
struct TaskFile {
    metadata: Expectations,
}

#[derive(Deserialize)]
struct Expectations {
    harbor_reward: Reward,
    /// Set only if drydock differs on purpose, or picks one of several rewards.
    drydock_reward: Option<Reward>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a reward is a number, a table of numbers or a status")]
enum Reward {
    Single(f64),
    /// The verifier's rewards by name.
    Named(BTreeMap<String, f64>),
    /// The status of a trial that has no reward.
    Status(String),
}

impl Reward {
    fn is_earned_by(&self, record: &Value) -> bool {
        match self {
            Self::Single(reward) => record["reward"].as_f64() == Some(*reward),
            Self::Named(rewards) => record["rewards"] == serde_json::json!(rewards),
            Self::Status(status) => record["reward"].is_null() && record["status"] == *status,
        }
    }
}

struct Case {
    name: String,
    folder: PathBuf,
    expected: Reward,
}

impl Case {
    fn load(folder: PathBuf) -> Self {
        let file: TaskFile = drydock_core::text::read_toml(&folder.join("task.toml")).unwrap();
        let Expectations { harbor_reward, drydock_reward } = file.metadata;
        let name = folder.file_name().unwrap().to_str().unwrap().to_owned();
        Self { name, folder, expected: drydock_reward.unwrap_or(harbor_reward) }
    }

    /// The value of `-a` for this case.
    fn agent(&self) -> PathBuf {
        let own = self.folder.join("agent");
        if own.is_dir() { own } else { "oracle".into() }
    }
}

fn cases_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/harbor")
}

/// The cases that `DRYDOCK_CASES` selects, by their agent.
fn cases_by_agent() -> BTreeMap<PathBuf, Vec<Case>> {
    let pattern = std::env::var("DRYDOCK_CASES").unwrap_or("*".to_owned());
    let glob = globset::Glob::new(&pattern).unwrap().compile_matcher();
    let mut by_agent = BTreeMap::<_, Vec<_>>::new();
    for entry in std::fs::read_dir(cases_folder()).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() && glob.is_match(entry.file_name()) {
            let case = Case::load(entry.path());
            by_agent.entry(case.agent()).or_default().push(case);
        }
    }
    assert!(!by_agent.is_empty(), "no case matches {pattern}");
    by_agent
}

/// Runs `cases` as one job, and describes each that did not earn its reward.
fn wrong_results(agent: &Path, cases: &[Case]) -> Vec<String> {
    let project = Project::new();
    let mut job = project.command(&format!("run -y --job-name job -n {CONCURRENCY}"));
    job.args(cases.iter().map(|case| &case.folder)).arg("-a").arg(agent);
    let run = Run::of(&mut job);
    let mut wrong = Vec::new();
    for Case { name, expected, .. } in cases {
        let trial = format!("results/job/{name}__1");
        assert!(project.path(&trial).is_dir(), "{name} did not run:\n{}", run.stderr);
        let record = project.record(&format!("{name}__1"));
        if !expected.is_earned_by(&record) {
            let [status, reward, rewards, reason] =
                ["status", "reward", "rewards", "reason"].map(|key| &record[key]);
            let log = project.path(&format!("{trial}/verifier/test-stdout.txt"));
            let printed = std::fs::read_to_string(log).unwrap_or_default();
            wrong.push(format!(
                "{name}: expected {expected:?}, got {status} {reward} {rewards}: {reason}\n{printed}"
            ));
        }
    }
    wrong
}

#[test]
#[ignore = "needs a container engine and Compose"]
fn every_case_earns_its_reward() {
    let jobs = cases_by_agent();
    let wrong = Vec::from_iter(jobs.iter().flat_map(|(agent, cases)| wrong_results(agent, cases)));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
