//! Whole jobs: the bundled tasks and examples, gates, interruption and resuming.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Project, Run, containers_of, wait_until};

fn in_repository(project: &Project, arguments: &str) -> Run {
    let mut command = project.command(arguments);
    Run::of(
        command
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
            .arg("-o")
            .arg(project.path("results")),
    )
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn oracle_solves_every_bundled_task_and_nop_none() {
    let project = Project::new();
    for (agent, reward) in [("oracle", "1.0"), ("nop", "0.0")] {
        let run = in_repository(&project, &format!("run tasks -a {agent} --json"));
        let trials = run.json()["trials"].as_array().unwrap().len();
        assert!(trials >= 12);
        run.exits(0).ends(&vec![format!("graded finished {reward}").as_str(); trials]);
    }
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn the_example_agents_solve_the_simplest_task() {
    let project = Project::new();
    for agent in ["echo-agent", "program-agent", "echo-agent --agent-on-host"] {
        in_repository(
            &project,
            &format!("run tasks/hello-world --min-score 1 -a examples/{agent}"),
        )
        .exits(0)
        .says("Score 1.000");
    }
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn a_trial_needs_at_most_half_of_a_thread_s_stack() {
    let project = Project::new();
    project.task("t", "").agent("a", "await environment.exec('touch done')");
    for agent in ["oracle", "a"] {
        let mut job = project.job(&format!("-a {agent} -k 2 -n 1"));
        let run = Run::of(job.env("RUST_MIN_STACK", (1 << 20).to_string()));
        run.exits(0).ends(&["graded finished 1.0"; 2]);
    }
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn the_json_and_the_gate() {
    let project = Project::new();
    project
        .task("easy", "")
        .task("hard", "")
        .task("left-out", "")
        .write("tasks/hard/solution/solve.sh", "true");
    let run = project.run("-a oracle -k 2 -x left* --min-score 0.6");
    run.exits(1).says("the score 0.500 is below --min-score 0.6");
    let mut job = run.json();
    let mut trials = job["trials"].take();
    assert_eq!(job.as_object_mut().unwrap().remove("summary").unwrap()["pass_at_k"]["2"], 0.5);
    assert_eq!(
        job,
        json!({"format": 1, "job": "results/job", "complete": true, "score": 0.5, "rewards": {"reward": 0.5}, "spent_usd": null, "estimated_usd": null, "trials": null})
    );
    assert_eq!(trials.as_array().unwrap().len(), 4);
    assert!(trials[1]["seconds"].take().is_f64());
    let expected = json!({
        "task": "easy", "attempt": 2, "status": "graded", "agent_stop": "finished", "reward": 1.0, "flags": [],
        "input_tokens": 0, "cached_tokens": 0, "output_tokens": 0, "cost_usd": null, "seconds": null,
        "rewards": {"reward": 1.0}, "reason": null, "dir": "results/job/easy__2",
    });
    assert_eq!(trials[1], expected);
    project.drydock("run tasks -a nop --job-name job").exits(2).says("exists already");
}

/// A job of two trials, running, with the first finished and the second waiting in its container.
fn half_done(project: &Project) -> std::process::Child {
    project.task("a", "").task("b", "[solution.env]\nWAIT = \"${WAIT:-0}\"");
    project.write("tasks/b/solution/solve.sh", "sleep $WAIT; touch done");
    let job = project.job("-a oracle -n 2 -y").env("WAIT", "1000").spawn().unwrap();
    wait_until("one trial is left", || {
        project.path("results/job/a__1").exists()
            && containers_of(job.id(), "{{.State}}") == ["running"]
    });
    job
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn ctrl_c_keeps_finished_trials_and_resume_runs_the_rest() {
    let project = Project::new();
    let job = half_done(&project);
    project.drydock("resume results/job").exits(2).says("another drydock is writing");
    kill_process(Pid::from_child(&job), Signal::INT).unwrap();
    Run::finish(job).exits(130).ends(&["graded finished 1.0", "cancelled null null"]);

    let finished = project.read("results/job/a__1/result.json");
    project.write("tasks/a/tests/.DS_Store", "").write("tasks/a/notes.txt", "");
    project.drydock("resume results/job --json").exits(0).ends(&["graded finished 1.0"; 2]);
    assert_eq!(project.read("results/job/a__1/result.json"), finished);
    project.write("tasks/a/instruction.md", "Changed.");
    project.drydock("resume results/job").exits(2).says("has changed since this job began");
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn a_killed_drydock_s_containers_stop_and_clean_removes_them_alone() {
    let (dead, live) = (Project::new(), Project::new());
    let (mut killed, running) = (half_done(&dead), half_done(&live));
    killed.kill().unwrap();
    killed.wait().unwrap();
    wait_until("it has stopped", || {
        !containers_of(killed.id(), "{{.State}}").contains(&"running".into())
    });
    dead.drydock("clean").exits(0);
    wait_until("it is removed", || containers_of(killed.id(), "{{.State}}").is_empty());
    assert_eq!(containers_of(running.id(), "{{.State}}"), ["running"]);
    kill_process(Pid::from_child(&running), Signal::TERM).unwrap();
    Run::finish(running).exits(130);
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn a_closed_standard_output_loses_nothing() {
    let project = Project::new();
    let mut job = project.task("t", "").job("-a oracle").spawn().unwrap();
    drop((job.stdout.take(), job.stderr.take()));
    Run::finish(job).exits(0);
    assert_eq!(project.record("t__1")["reward"], 1.0);
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn each_phase_has_the_network_that_it_is_given() {
    let project = Project::new();
    project.task("t", "[environment]\nallow_internet = true");
    project
        .write("tasks/t/solution/solve.sh", "ls /sys/class/net")
        .write("tasks/t/tests/test.sh", "ls /sys/class/net");
    for (flags, agent, verifier) in [
        ("", true, true),
        ("--network no-network", false, true),
        ("--verifier-network no-network", true, false),
    ] {
        project.run(&format!("-a oracle {flags}")).exits(0);
        let online = |log| project.read(&format!("results/job/t__1/{log}")) != "lo\n";
        assert_eq!(
            (online("agent/oracle.txt"), online("verifier/test-stdout.txt")),
            (agent, verifier),
            "{flags}"
        );
    }
}

#[test]
#[ignore = "needs a container engine [docker, podman, gvisor, vm]"]
fn doctor_passes_on_a_working_engine() {
    Project::new().drydock("doctor").exits(0).says("ok    engine").says("an image was built");
}
