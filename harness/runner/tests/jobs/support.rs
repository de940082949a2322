//! Writes tasks, runs them on a fake engine and records the events.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drydock_core::{Status, TrialRecord};
use drydock_runner::{Event, Events, Harness, JobOutcome, Request, Resume, Run, RunOptions};
use drydock_sandbox::Machine;
use drydock_sandbox::fake::FakeEngine;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

pub const PASS: &str = "echo 1 > /logs/verifier/reward.txt";

/// A task. Its scripts are in the language of [`drydock_sandbox::fake`].
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub name: &'a str,
    pub cpus: f64,
    pub memory_mb: u64,
    pub separate_verifier: bool,
    pub solution: &'a str,
    pub tests: &'a str,
}

/// The solution takes 10 s of the agent's 100 s. The tests pass at once, and may take 50 s.
pub const TASK: Task = Task {
    name: "task",
    cpus: 1.0,
    memory_mb: 1024,
    separate_verifier: false,
    solution: "sleep 10",
    tests: PASS,
};

pub struct Fixture {
    pub engine: FakeEngine,
    pub options: RunOptions,
    harness: Harness,
    folder: TempDir,
    events: Arc<Mutex<Vec<(Duration, Event)>>>,
}

impl Fixture {
    /// A harness that runs `trials` at once.
    pub fn with_concurrency(trials: u32) -> Self {
        Self::new(Some(Machine { cpus: 1, memory_mb: 1024 }), NonZeroU32::new(trials))
    }

    pub fn new(machine: Option<Machine>, concurrency: Option<NonZeroU32>) -> Self {
        let engine = FakeEngine::new(machine);
        let harness = Harness::with_engine(Arc::new(engine.clone()), concurrency);
        let events = Arc::new(Mutex::new(Vec::new()));
        let began = Instant::now();
        let record = {
            let events = events.clone();
            move |event| events.lock().unwrap().push((began.elapsed(), event))
        };
        let options = RunOptions { events: Events::to(record), ..RunOptions::default() };
        Self { engine, options, harness, folder: tempfile::tempdir().unwrap(), events }
    }

    /// Writes `task`, and returns a request for `oracle` to attempt it.
    pub fn request(&self, task: Task, attempts: u32) -> Run {
        let Task { name, cpus, memory_mb, .. } = task;
        let mode = if task.separate_verifier { "separate" } else { "shared" };
        let config = format!(
            "[agent]\ntimeout_sec = 100\n\
             [verifier]\ntimeout_sec = 50\nenvironment_mode = \"{mode}\"\n\
             [environment]\ndocker_image = \"any\"\ncpus = {cpus}\nmemory_mb = {memory_mb}\n"
        );
        let folder = self.folder.path().join(name);
        write(&folder.join("task.toml"), &config);
        write(&folder.join("instruction.md"), "Do it.");
        write(&folder.join("solution/solve.sh"), task.solution);
        write(&folder.join("tests/test.sh"), task.tests);
        let mut run = Run { attempts, ..Run::new(folder, "oracle") };
        run.destination.jobs_dir = self.folder.path().join("jobs");
        run
    }

    /// Writes an agent that runs `script` in its own container, and returns its folder.
    pub fn program_agent(&self, script: &str) -> String {
        let folder = self.folder.path().join("agent");
        write(&folder.join("agent.toml"), r#"command = ["sh", "agent.sh"]"#);
        write(&folder.join("agent.sh"), script);
        folder.to_str().unwrap().to_owned()
    }

    pub async fn run(&self, run: Run) -> JobOutcome {
        self.run_with(Request::Run(run), self.options.clone()).await
    }

    pub async fn resume(&self, job: &JobOutcome) -> JobOutcome {
        let resume = Resume { job: job.results.path.clone(), job_cost_limit_usd: None };
        self.run_with(Request::Resume(resume), RunOptions::default()).await
    }

    pub async fn run_with(&self, request: Request, options: RunOptions) -> JobOutcome {
        let job = timeout(Duration::from_secs(10_000), self.harness.run(request, options));
        job.await.expect("the job never ended").unwrap()
    }

    /// Runs a job, and calls `action` when it has run for `seconds`.
    pub async fn run_and(&self, run: Run, seconds: u64, action: impl FnOnce()) -> JobOutcome {
        let act = async {
            sleep(Duration::from_secs(seconds)).await;
            action();
        };
        tokio::join!(self.run(run), act).0
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().iter().map(|(_, event)| event.clone()).collect()
    }

    /// When each `wanted` event was sent, in whole seconds since the fixture was made.
    pub fn times_of(&self, wanted: impl Fn(&Event) -> bool) -> Vec<u64> {
        let events = self.events.lock().unwrap();
        events.iter().filter(|(_, event)| wanted(event)).map(|(at, _)| at.as_secs()).collect()
    }

    pub fn finish_times(&self) -> Vec<u64> {
        self.times_of(|event| matches!(event, Event::Finished { .. }))
    }
}

/// The record of a job's only trial.
pub fn only_record(job: &JobOutcome) -> &TrialRecord {
    let [trial] = job.results.trials.as_slice() else { panic!("the job has several trials") };
    trial.record.as_ref().expect("the trial has no result")
}

/// How many of a job's trials have a result with this status.
pub fn count(job: &JobOutcome, status: Status) -> usize {
    job.results.records().filter(|record| record.status == status).count()
}

fn write(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}
