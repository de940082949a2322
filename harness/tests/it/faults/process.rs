//! drydock's own process: killed, beside another, or without root.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::proxy::Proxy;
use super::{Job, SOLVED, WAITS, assert_tidy, waiting_project};
use crate::support::{Project, Run, wait_until};

/// Kills the job once its agent is at work, and checks that its containers stop in time.
fn kill(job: &mut Job, containers: usize) {
    job.wait_for_agent();
    wait_until("as many run as should", || job.running().len() == containers);
    let mut child = job.child.take().unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    let killed = Instant::now();
    wait_until("none is running", || {
        assert!(killed.elapsed() < Duration::from_secs(10), "{:?} still run", job.running());
        job.running().is_empty()
    });
}

#[test]
#[ignore = "needs a container engine"]
fn after_kill_9_nothing_runs_on_and_resume_sweeps_and_finishes() {
    let project = Project::new();
    project.task("a", "").write("tasks/a/instruction.md", "touch done");
    project.task("b", "").write("tasks/b/instruction.md", WAITS);
    project.agent("agent", "await environment.exec(instruction)");
    let mut job = Job::start(&project, &mut project.job("-a agent -n 2"));
    wait_until("one has finished", || project.path("results/job/a__1").exists());
    kill(&mut job, 2);

    let finished = project.read("results/job/a__1/result.json");
    let resumed = Job::start(&project, &mut project.command("resume results/job --json"));
    resumed.release().exits(0).ends(&[SOLVED; 2]);
    assert_eq!(project.read("results/job/a__1/result.json"), finished);
    assert!(project.path("results/job/b__1/failed-tries/1/agent/agent.log").exists());
    assert_tidy(&project, &["a__1", "b__1"]);
    job.assert_swept();
}

#[test]
#[ignore = "needs a container engine"]
fn after_kill_9_the_next_trial_s_container_stops_too_and_clean_sweeps() {
    let project = waiting_project();
    let mut job = Job::start(&project, &mut project.job("-a oracle -k 2 -n 1"));
    kill(&mut job, 2);
    project.drydock("clean").exits(0);
    job.assert_swept();
}

#[test]
#[ignore = "needs a container engine and Compose"]
fn after_kill_9_a_task_s_services_are_taken_down() {
    let project = waiting_project();
    project.write(
        "tasks/t/environment/docker-compose.yaml",
        "services: {side: {image: drydock-base, command: [sleep, '1000']}}",
    );
    let mut job = Job::start(&project, &mut project.job("-a oracle"));
    job.wait_for_agent();
    assert_eq!(job.listed(&["network", "ls"]).len(), 1);
    kill(&mut job, 2);
    wait_until("nothing is left", || {
        job.listed(&["ps", "--all"]).is_empty() && job.listed(&["network", "ls"]).is_empty()
    });
}

#[test]
#[ignore = "needs a container engine"]
fn two_jobs_side_by_side_keep_to_themselves() {
    let project = waiting_project();
    let mut slow = Job::start(&project, &mut project.job("-a oracle"));
    let container = slow.wait_for_agent();
    // These start in the same second, so both want the same folder, and both sweep.
    let quick = [(); 2].map(|()| project.command("run tasks -a nop --json").spawn().unwrap());
    let folders = quick
        .map(|job| Run::finish(job).exits(0).ends(&["graded finished 0.0"]).json()["job"].take());
    assert_ne!(folders[0], folders[1]);
    assert_eq!(slow.running(), [container]);
    slow.release().exits(0).ends(&[SOLVED]);
    assert_eq!(project.record("t__1")["retries"], 0);
    assert_tidy(&project, &["t__1"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_user_who_is_not_root_owns_all_that_a_job_wrote() {
    let (project, proxy) = (Project::new(), Proxy::start());
    project.task("t", "artifacts = [\"/app\"]\n[verifier]\nenvironment_mode = \"separate\"").agent(
        "a",
        r#"await environment.exec("mkdir d; touch done d/f /logs/agent/f; chown -R 7:7 . /logs/agent; chmod 0 d/f d")"#,
    );
    // Built by the user who runs the tests, so that the other needs no more than the socket.
    project.drydock("run tasks -a nop -o warm").exits(0);
    // `cp`, since a file that this process had open for writing may be busy in a forked child.
    let binary = project.path("drydock");
    let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_drydock")).arg(&binary).status();
    assert!(copied.unwrap().success());
    let mut command = Command::new(binary);
    command.args("run tasks -a a --json --job-name job".split(' ')).current_dir(project.path(""));
    command.env("DOCKER_HOST", proxy.host()).env("HOME", project.path(""));

    let mut user = rustix::process::geteuid().as_raw();
    if user == 0 {
        user = 54_321;
        command.uid(user).gid(user);
        for path in [&project.path(""), &proxy.socket(), proxy.socket().parent().unwrap()] {
            chown(path, Some(user), Some(user)).unwrap();
        }
    }
    Run::of(command.stdout(Stdio::piped()).stderr(Stdio::piped())).exits(0).ends(&[SOLVED]);
    assert!(fs::exists(project.path("results/job/t__1/artifacts/app/d/f")).unwrap());
    for entry in walkdir::WalkDir::new(project.path("results")) {
        let entry = entry.unwrap();
        let (found, needs) = (entry.metadata().unwrap(), [0o600, 0o700]);
        let needs = needs[usize::from(found.is_dir())];
        assert_eq!((found.uid(), found.mode() & needs), (user, needs), "{entry:?}");
    }
}
