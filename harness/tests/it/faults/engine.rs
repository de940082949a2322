//! The engine fails, or another program pauses, kills or removes a container.

use std::thread::sleep;
use std::time::Duration;

use super::proxy::{Mode, Proxy};
use super::{Job, SOLVED, WAITS, assert_tidy, waiting_project};
use crate::support::{CHECKS_DONE, Project, Run, wait_until};

const TIMEOUT: &str = "DRYDOCK_ENGINE_TIMEOUT";

#[test]
#[ignore = "needs a container engine"]
fn a_dropped_stream_is_retried() {
    let (project, proxy) = (waiting_project(), Proxy::start());
    let mut job = Job::start(&project, &mut proxy.job(&project, "-a a"));
    job.wait_for_agent();
    proxy.cut();
    job.recovers_from("the engine dropped the container's stream");
}

#[test]
#[ignore = "needs a container engine"]
fn a_stream_dropped_within_a_message_is_retried() {
    let (project, proxy) = (Project::new(), Proxy::start());
    project.task("t", "").write("tasks/t/solution/solve.sh", "seq 1000000; touch done");
    proxy.set(Mode::CutAfter(1 << 20));
    Job::start(&project, &mut proxy.job(&project, "-a oracle"))
        .recovers_from("the engine dropped the container's stream");
}

#[test]
#[ignore = "needs a container engine"]
fn an_engine_that_is_away_for_longer_than_the_retries_is_waited_for() {
    let (project, proxy) = (waiting_project(), Proxy::start());
    let mut job = Job::start(&project, &mut proxy.job(&project, "-a oracle"));
    job.wait_for_agent();
    proxy.set(Mode::Down);
    proxy.cut();
    sleep(Duration::from_secs(6));
    proxy.set(Mode::Open);
    job.recovers_from("the engine failed while");
}

#[test]
#[ignore = "needs a container engine"]
fn an_engine_that_hangs_is_not_the_agent_s_timeout() {
    let (project, proxy) = (waiting_project(), Proxy::start());
    let mut job = Job::start(&project, proxy.job(&project, "-a oracle").env(TIMEOUT, "10"));
    job.wait_for_agent();
    proxy.set(Mode::Hung);
    job.wait_for_retry();
    proxy.set(Mode::Open);
    job.recovers_from("no answer within 10 s");
}

#[test]
#[ignore = "needs a container engine"]
fn the_next_trial_s_container_waits_idle_and_its_loss_costs_nothing() {
    for interference in [&["top"][..], &["pause"], &["kill"], &["rm", "--force"]] {
        let project = waiting_project();
        let dockerfile = "FROM drydock-base\nENTRYPOINT [\"sh\", \"-c\", \"touch /tmp/entered\"]\n";
        project.write("tasks/t/environment/Dockerfile", dockerfile);
        let mut job = Job::start(&project, &mut project.job("-a oracle -k 3 -n 1"));
        let first = job.wait_for_agent();
        assert_eq!(job.container_with("/tmp/entered"), first);
        wait_until("the next has started", || job.running().len() == 2);
        let next = job.running().into_iter().find(|id| *id != first).unwrap();
        assert_eq!(job.docker(&["exec", &next, "ls", "/tmp"]).unwrap(), "");

        job.docker(&[interference, &[&next]].concat()).unwrap();
        job.docker(&["exec", &first, "touch", "/tmp/go"]);
        wait_until("the first is gone", || !job.running().contains(&first));
        assert_eq!(job.wait_for_agent() == next, interference == ["top"]);
        job.release().exits(0).ends(&[SOLVED; 3]);
        let trials = ["t__1", "t__2", "t__3"];
        assert_eq!(trials.map(|trial| project.record(trial)["retries"].take()), [0; 3]);
        assert_tidy(&project, &trials);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn an_engine_that_stays_away_stops_the_job_and_resume_finishes_it() {
    let (project, proxy) = (waiting_project(), Proxy::start());
    let mut first = proxy.job(&project, "-a oracle -k 2 -n 1");
    let mut first = Job::start(&project, first.env(TIMEOUT, "10"));
    first.wait_for_agent();
    proxy.set(Mode::Down);
    proxy.cut();
    let ended = first.child.take().unwrap().wait_with_output().unwrap();
    let said = project.read("stderr");
    assert_eq!(ended.status.code(), Some(3), "{said}");
    assert!(said.contains("the job stopped: the engine has not answered for 10 s"), "{said}");
    // The queued trial was never started, since the engine was known to be down.
    let tried = ["t__1", "t__2"].map(|it| project.path("results/job").join(it).exists());
    assert!(tried[0] != tried[1], "{said}");

    let resumed = Job::start(&project, &mut project.command("resume results/job --json"));
    resumed.release().exits(0).ends(&[SOLVED; 2]);
    assert_tidy(&project, &["t__1", "t__2"]);
    first.assert_swept();
}

#[test]
#[ignore = "needs a container engine"]
fn an_engine_s_full_disk_is_not_the_fault_of_a_submission_s_image() {
    let (project, proxy) = (Project::new(), Proxy::start());
    project.task("t", "").write("a/agent.toml", "command = [\"true\"]");
    project.write("a/Dockerfile", "FROM drydock-base\n");
    proxy.set(Mode::FullFor("no-new-privileges"));
    let run = Run::of(&mut proxy.job(&project, "-a a"));
    run.exits(3).ends(&["infra_error null null"]).says("no space left on device");
    assert_tidy(&project, &["t__1"]);
}

#[test]
fn a_timeout_that_is_no_number_of_seconds_is_refused() {
    let project = Project::new();
    Run::of(project.task("t", "").job("-a nop").env(TIMEOUT, "1m")).exits(2).says(TIMEOUT);
}

/// Runs a `docker` command on the container that has the file `mark`, while the agent works.
fn interfere(command: &[&str], mark: &str, cause: &str) {
    let project = waiting_project();
    let mut job = Job::start(&project, &mut project.job("-a a"));
    job.wait_for_agent();
    let container = job.container_with(mark);
    job.docker(&[command, &[&container]].concat()).unwrap();
    job.recovers_from(cause);
}

/// Runs the `docker` command on a task's container and, in a second job, on an agent's container.
fn interfere_with_both(command: &[&str], cause: &str) {
    std::thread::scope(|scope| {
        for mark in ["/tmp/waiting", "/workspace/agent"] {
            scope.spawn(move || interfere(command, mark, cause));
        }
    });
}

#[test]
#[ignore = "needs a container engine"]
fn a_container_paused_from_outside_is_retried() {
    interfere_with_both(&["pause"], "the container was paused from outside");
}

#[test]
#[ignore = "needs a container engine"]
fn a_container_removed_from_outside_is_retried() {
    interfere_with_both(&["rm", "--force"], "the container was removed from outside");
}

#[test]
#[ignore = "needs a container engine"]
fn a_container_killed_from_outside_while_the_tests_run_is_retried() {
    let project = Project::new();
    project.task("t", "").write("tasks/t/tests/test.sh", format!("{WAITS}\n{CHECKS_DONE}"));
    let mut job = Job::start(&project, &mut project.job("-a oracle"));
    let container = job.wait_for_agent();
    job.docker(&["kill", &container]).unwrap();
    job.recovers_from("the container was killed from outside");
}

#[test]
#[ignore = "needs a container engine"]
fn a_container_paused_between_the_agent_and_the_tests_is_retried() {
    let project = Project::new();
    project.task("t", &format!("[[verifier.collect]]\ncommand = {WAITS:?}\ntimeout_sec = 3000"));
    let mut job = Job::start(&project, &mut project.job("-a oracle"));
    let container = job.wait_for_agent();
    job.docker(&["pause", &container]).unwrap();
    job.recovers_from("the container was paused from outside");
}
