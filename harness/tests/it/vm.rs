//! What only a virtual machine shows: cgroup v2, engines without root, and an emulated processor.
//! `scripts/test vm` runs these on each of its engines.

use crate::support::Project;

/// One command runs out of memory, and the next solves the task.
const SURVIVES: &str = "python3 -c 'b\"x\" * (1 << 30)'; touch /app/done";

#[test]
#[ignore = "needs scripts/vm [vm]"]
fn a_task_s_limits_are_set_on_cgroup_v2() {
    let project = Project::new();
    let script = format!("cd /sys/fs/cgroup; cat cpu.max memory.max pids.max; {SURVIVES} 2>&-");
    project
        .task("t", "[environment]\ncpus = 0.5\nmemory_mb = 128\nprocesses = 100")
        .write("tasks/t/solution/solve.sh", script);
    let run = project.run("-a oracle");
    run.exits(0).ends(&["graded finished 1.0"]).retries_nothing();
    assert!(!run.stderr.contains("cannot enforce"), "{}", run.stderr);
    let printed = project.read("results/job/t__1/agent/oracle.txt");
    assert!(printed.starts_with("50000 100000\n134217728\n100\n"), "{printed}");
    let record = project.record("t__1");
    assert!(record["limits_reached"].to_string().contains("128 MB"), "{record}");
    assert!(record["cpu_seconds"].is_f64() && record["peak_memory_bytes"].is_u64(), "{record}");
}

#[test]
#[ignore = "needs scripts/vm [vm]"]
fn a_task_for_another_processor_is_built_and_scored_under_emulation() {
    let project = Project::new();
    let busybox = std::fs::read("/opt/foreign/usr/bin/busybox").unwrap();
    let archive = crate::support::archive(&[("bin/sh", &busybox), ("bin/busybox", &busybox)]);
    let parent = format!("localhost/{}:1", project.unique().to_lowercase());
    project
        .write("parent/root.tar", archive)
        .write("parent/Dockerfile", "FROM scratch\nADD root.tar /\n");
    let folder = project.path("parent");
    crate::support::engine(&[
        "build",
        "--platform=linux/arm64",
        "--tag",
        &parent,
        folder.to_str().unwrap(),
    ]);
    let dockerfile =
        format!("FROM {parent}\nRUN /bin/busybox --install -s /bin && uname -m >/built\n");
    project.task("t", "").write("tasks/t/environment/Dockerfile", dockerfile);
    project.agent(
        "a",
        "await environment.exec('grep aarch64 /built && uname -m | grep aarch64 && touch /app/done')",
    );
    project.run("-a a").exits(0).ends(&["graded finished 1.0"]).says("emulation is slow");
    assert_eq!(project.record("t__1")["architecture"], "arm64");
}

/// These run in a cluster whose kubelet has its default settings.
mod kubernetes {
    use super::*;

    #[test]
    #[ignore = "needs scripts/vm [vm]"]
    fn a_node_that_kills_whole_containers_gives_no_false_zero() {
        let project = Project::new();
        project.task("t", "environment.memory_mb = 128").agent("entries/a", "pass");
        project.drydock("doctor").exits(1).says("FAIL  memory").says("singleProcessOOMKill");
        assert_ne!(project.batch("").says("singleProcessOOMKill").code, 0);
        project.run("-a oracle").exits(0).ends(&["graded finished 1.0"]);

        project.write("tasks/t/solution/solve.sh", SURVIVES);
        project
            .run("-a oracle")
            .exits(3)
            .ends(&["infra_error null null"])
            .says("singleProcessOOMKill");
    }
}
