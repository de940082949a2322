//! A task's limits: what they are where it states none, how they are named once reached, and how
//! they are raised.

use crate::support::Project;

const SOLVED: &str = "graded finished 1.0";
const FAILED: &str = "graded finished 0.0";

/// Tests that pass if `command` succeeds.
fn tests_that_run(command: &str) -> String {
    format!("#!/bin/sh\nif {command}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n")
}

const THREADS: &str = "python3 -c 'import threading as t; t.stack_size(1 << 16); e = t.Event()\n\
                       for _ in range(2500): t.Thread(target=e.wait, daemon=True).start()'";
const SHARED_MEMORY: &str = "head -c 100M /dev/zero > /dev/shm/big";

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn a_limit_that_the_tests_reach_is_named_and_can_be_raised() {
    let memory = "python3 -c 'b = b\"x\" * (300 << 20)'";
    let separate = "[verifier]\nenvironment_mode = \"separate\"\n";
    for (toml, command, named, flag) in [
        (
            "[environment]\nmemory_mb = 128",
            memory,
            "task's container reached its memory limit of 128 MB",
            "--override-memory-mb 512",
        ),
        (
            &format!("{separate}[environment]\nmemory_mb = 128"),
            memory,
            "verifier's container reached its memory limit",
            "--override-memory-mb 512",
        ),
        (
            "[environment]\nprocesses = 100",
            THREADS,
            "limit of 100 processes",
            "--override-processes 3000",
        ),
        (
            "[environment]\nshm_mb = 64",
            SHARED_MEMORY,
            "limit of 64 MB in /dev/shm",
            "--override-shm-mb 200",
        ),
    ] {
        let project = Project::new();
        project.task("t", toml).write("tasks/t/tests/test.sh", tests_that_run(command));
        let run = project.run("-a nop");
        let advice = flag.split(' ').next().unwrap();
        run.exits(0).ends(&[FAILED]).says(named).says(advice).retries_nothing();
        let record = project.record("t__1");
        assert!(record["reason"].as_str().unwrap().contains(named), "{record}");
        if command == memory {
            assert!(record["peak_memory_bytes"].as_u64() > Some(100 << 20), "{record}");
            assert!(record["cpu_seconds"].as_f64() > Some(0.02), "{record}");
        }
        project.run(&format!("-a nop {flag}")).exits(0).ends(&[SOLVED]);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn where_a_task_states_no_limit_run_spares_what_it_can_and_a_challenge_does_not() {
    let project = Project::new();
    let greedy = format!("{THREADS} && {SHARED_MEMORY} && touch /app/done");
    project.task("t", "").write("tasks/t/solution/solve.sh", &greedy);
    project.run("-a oracle").exits(0).ends(&[SOLVED]);
    let limits = &project.record("t__1")["limits"];
    assert!(
        limits["memory_mb"].as_u64() > Some(2048) && limits["cpus"].as_f64() > Some(1.0),
        "{limits}"
    );

    let challenge =
        "name = \"c\"\ntasks = [\"tasks\"]\nsubmissions = \"entries\"\nattack = false\n";
    project.write("challenge.toml", challenge).agent("entries/a", "pass");
    project
        .drydock("batch challenge.toml")
        .exits(1)
        .says("limit of 2048 processes")
        .says("[overrides]");
    project.write(
        "challenge.toml",
        format!("{challenge}[overrides]\nprocesses = 4000\nshm_mb = 200\n"),
    );
    project.drydock("batch challenge.toml").exits(0);
}

#[test]
#[ignore = "needs a container engine"]
fn a_task_that_asks_for_more_than_the_machine_has_is_warned_of_and_recorded_truly() {
    let project = Project::new();
    project.task("t", "[environment]\ncpus = 999");
    project
        .run("-a oracle")
        .exits(0)
        .ends(&[SOLVED])
        .says("t asks for 999 CPUs and this machine has");
    let cpus = crate::support::engine(&["info", "--format", "{{.NCPU}}"]);
    assert_eq!(project.record("t__1")["limits"]["cpus"].as_f64(), cpus.parse().ok());
}

#[test]
#[ignore = "needs a container engine"]
fn the_limits_on_storage_time_and_the_agent_s_own_container_are_named() {
    let project = Project::new();
    project.task("t", "");
    project.write("tasks/t/solution/solve.sh", "head -c 50M /dev/zero > big; sleep 300");
    let run = project.run("-a oracle --override-storage-mb 10");
    run.ends(&["sandbox_lost crashed null"])
        .says("storage limit of 10 MB")
        .says("--override-storage-mb");

    project.task("t", "[agent]\ntimeout_sec = 20");
    project.agent("hungry", "b = b'x' * (300 << 20)");
    let run = project.run("-a hungry --agent-memory-mb 64");
    run.ends(&["graded out_of_memory 0.0"]).says("limit of 64 MB; raise it with --agent-memory-mb");

    project.write("tasks/t/solution/solve.sh", "sleep 100");
    project
        .run("-a oracle --timeout-multiplier 0.05")
        .says("--timeout-multiplier")
        .retries_nothing();
}

#[test]
fn a_limit_that_no_container_could_run_under_is_refused() {
    let project = Project::new();
    project.task("t", "");
    for (flag, cause) in [
        ("cpus 0", "cpus"),
        ("cpus nan", "cpus"),
        ("memory-mb 1", "16 MB"),
        ("processes 1", "processes"),
        ("shm-mb 0", "/dev/shm"),
    ] {
        project.run(&format!("-a nop --dry-run --override-{flag}")).exits(2).says(cause);
    }
}
