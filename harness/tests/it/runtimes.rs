//! `--runtime`, and a challenge's `runtime`.

use crate::support::{Project, Run};

/// Succeeds only in gVisor, whose kernel log is a list of jokes that starts with its name.
const IN_GVISOR: &str = "dmesg | grep -q gVisor";

#[test]
#[ignore = "needs scripts/modern [modern]"]
fn a_challenge_s_runtime_holds_the_task_the_agent_its_build_and_the_tests() {
    let project = Project::new();
    let test =
        format!("{IN_GVISOR} && test -e /app/done; echo $(($? == 0)) >/logs/verifier/reward.txt");
    let separate = "artifacts = ['/app/done']\n[verifier]\nenvironment_mode = 'separate'";
    for (name, toml) in [("separate", separate), ("shared", "")] {
        project.task(name, toml).write(&format!("tasks/{name}/tests/test.sh"), &test);
    }
    let dockerfile = format!("FROM drydock-base\nRUN {IN_GVISOR} && touch /tmp/built\n");
    let prints = format!("{IN_GVISOR} && test -e /tmp/built && echo '{IN_GVISOR} && touch done'");
    project.entry_with_image("honest", &dockerfile, &prints).agent("entries/idle", "pass");
    let run = project.batch("runtime = 'runsc'");
    run.exits(0).scores(&["honest 1.0", "idle 0.0"]).retries_nothing();
    let alone = "run tasks/shared -a entries/honest --runtime runsc --force-build --min-score 1";
    project.drydock(alone).exits(0);
}

#[test]
#[ignore = "needs scripts/modern [modern]"]
fn a_job_is_resumed_in_its_runtime_and_keeps_its_containers() {
    let project = Project::new();
    project.task("t", "").write("tasks/t/solution/solve.sh", format!("{IN_GVISOR} && touch done"));
    project.run("-a oracle --runtime runsc").exits(0).ends(&["graded finished 1.0"]);
    std::fs::remove_dir_all(project.path("results/job/t__1")).unwrap();
    project.drydock("resume results/job --json").exits(0).ends(&["graded finished 1.0"]);

    project.write("tasks/t/solution/solve.sh", "ls -A /tmp >/seen; echo kept >/tmp/file");
    project.run("-a oracle --runtime runsc --keep").exits(0);
    let kept = project.record("t__1")["kept_image"].take();
    let kept = kept.as_str().unwrap();
    let files =
        crate::support::engine(&["run", "--rm", "--entrypoint=cat", kept, "/seen", "/tmp/file"]);
    crate::support::engine(&["rmi", kept]);
    assert_eq!(files, "kept");
}

#[test]
#[ignore = "needs scripts/modern [modern]"]
fn in_gvisor_a_limit_ends_one_command_and_a_signal_to_the_guest_earns_nothing() {
    let project = Project::new();
    for (name, command) in [
        ("forks", "sh -c 'for i in $(seq 60); do sleep 100 & done' || echo -n >done"),
        ("memory", "python3 -c '[b\"x\" * 10**6 for _ in range(10**4)]' || touch done"),
        ("mount", "umount /proc || unshare --pid true || touch done"),
        ("stop", "touch done; kill -STOP 1; sleep 20; kill -CONT 1"),
    ] {
        project.task(name, "[environment]\nmemory_mb = 128\nprocesses = 40");
        project.write(&format!("tasks/{name}/solution/solve.sh"), command);
    }
    let solved = "graded finished 1.0";
    let run = project.run("-a oracle --runtime runsc --end-leftovers");
    run.exits(0).ends(&[solved, solved, solved, "sandbox_lost crashed null"]).retries_nothing();
    assert!(project.record("memory__1")["limits_reached"].to_string().contains("128 MB"));
}

#[test]
#[ignore = "needs scripts/modern [modern]"]
fn services_that_could_not_find_each_other_in_gvisor_are_refused() {
    let project = Project::new();
    let compose = "services:\n  main: {}\n  web: { image: drydock-base }\n";
    project.task("t", "").write("tasks/t/environment/docker-compose.yaml", compose);
    project
        .run("-a oracle --runtime runsc")
        .exits(2)
        .says("t: Docker Compose is not supported on gVisor");
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn a_runtime_that_the_engine_would_not_use_runs_nothing() {
    let project = Project::new();
    project.task("t", "").agent("entries/a", "pass");
    project.run("-a oracle --runtime absent").exits(3).says("\"absent\"");
    project.batch("runtime = 'absent'").exits(3).says("\"absent\"");
    Run::of(&mut project.command("doctor --runtime absent")).exits(1).says("\"absent\"");
    assert!(!project.path("results/job").exists());
}
