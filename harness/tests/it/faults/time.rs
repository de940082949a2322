//! Time that an agent did not get: drydock was suspended, or the machine was busy.

use std::process::{Child, Command};
use std::thread::{available_parallelism, sleep};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{Job, SOLVED, waiting_project};
use crate::support::Project;

impl Job<'_> {
    fn suspend(&self, seconds: u64) {
        let pid = Pid::from_raw(self.pid as i32).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        sleep(Duration::from_secs(seconds));
        kill_process(pid, Signal::CONT).unwrap();
    }
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_is_not_charged_for_a_suspension_longer_than_its_timeout() {
    let project = waiting_project();
    project.write("tasks/t/task.toml", "[agent]\ntimeout_sec = 10");
    let mut job = Job::start(&project, &mut project.job("-a a"));
    job.wait_for_agent();
    job.suspend(11);
    job.release().exits(0).ends(&[SOLVED]).retries_nothing();
    assert!(project.record("t__1")["suspended_seconds"].as_f64() >= Some(11.0));
}

#[test]
#[ignore = "needs a container engine"]
fn a_try_that_went_wrong_during_a_suspension_runs_again() {
    let project = waiting_project();
    project.write("tasks/t/task.toml", "[agent]\ntimeout_sec = 8");
    let mut job = Job::start(&project, &mut project.job("-a oracle"));
    job.wait_for_agent();
    job.suspend(9);
    job.recovers_from("drydock was suspended for");
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_that_suspends_all_that_it_can_gains_nothing() {
    let project = Project::new();
    project.task("t", "[agent]\ntimeout_sec = 3");
    project.agent(
        "a",
        "await environment.exec('kill -STOP -1 1 &')\nos.system('kill -STOP -1 1 $PPID')",
    );
    project.run("-a a").exits(0).ends(&["graded timeout 0.0"]).retries_nothing();
}

/// A command that needs this much CPU time, and then solves the task.
fn burn(seconds: f64) -> String {
    format!(
        "python3 -c 'import time\nwhile time.process_time() < {seconds}: pass' && touch /app/done"
    )
}

#[test]
#[ignore = "needs a container engine, and the machine to itself"]
fn a_busy_machine_starves_trials_which_run_again_with_room() {
    let cores = available_parallelism().unwrap().get();
    let project = Project::new();
    project.task("t", &format!("[agent]\ntimeout_sec = 6\n[environment]\ncpus = {cores}"));
    let each = format!("for i in $(seq {cores}); do {} & done; wait", burn(2.5));
    project.write("tasks/t/solution/solve.sh", each);
    let run = project.run("-a oracle -k 4 -n 4");
    run.exits(0).ends(&[SOLVED; 4]).says("the machine was too busy");
}

/// Keeps every core busy three times over, until it is dropped.
struct Load(Vec<Child>);

impl Load {
    fn start() -> Self {
        let spin = |_| Command::new("sh").args(["-c", "while :; do :; done"]).spawn().unwrap();
        Self((0..3 * available_parallelism().unwrap().get()).map(spin).collect())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop((child.kill(), child.wait())));
    }
}

#[test]
#[ignore = "needs a container engine, and the machine to itself"]
fn a_busy_machine_is_no_excuse_for_an_agent_that_sleeps_or_holds_itself_back() {
    let project = Project::new();
    project.task("t", "[agent]\ntimeout_sec = 5\n[environment]\ncpus = 1");
    project.agent(
        "crowd",
        r#"
        for _ in range(8): subprocess.Popen("while :; do :; done", shell=True)
        await environment.exec("for i in $(seq 8); do nice -n 19 sh -c 'while :; do :; done' & done; wait")
        "#,
    );
    project.run("-a crowd").exits(0).ends(&["graded timeout 0.0"]).retries_nothing();

    project.write("tasks/t/solution/solve.sh", "sleep 100");
    let _load = Load::start();
    project.run("-a oracle").exits(0).ends(&["graded timeout 0.0"]).retries_nothing();
    project.write("tasks/t/solution/solve.sh", "taskset -c 0 sh -c 'while :; do :; done'");
    project.run("-a oracle").exits(0).ends(&["graded timeout 0.0"]).retries_nothing();
}
