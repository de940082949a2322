//! Agents that use up the disk or their own container. Floods and garbage are in `misbehaving`.

use serde_json::json;

use super::assert_tidy;
use crate::support::{CHECKS_DONE, Project};

/// Writes 1 GB over 25 s. That outlasts two slow measurements of a container's size and the pause
/// between them, and ends before drydock's periodic one.
const FILLS_DISK: &str = "for i in $(seq 100); do fallocate -l 10M /big$i; sleep 0.25; done";

#[test]
#[ignore = "needs a container engine"]
fn filling_the_disk_is_stopped_within_seconds_even_while_the_tests_run() {
    let project = Project::new();
    let limited = "[environment]\nstorage_mb = 10";
    project.task("early", limited).task("late", limited);
    project
        .write("tasks/early/solution/solve.sh", format!("{FILLS_DISK}; touch done"))
        .write(
            "tasks/late/solution/solve.sh",
            format!("(until [ -e /tests ]; do sleep 0.1; done; {FILLS_DISK}; touch done) &"),
        )
        .write(
            "tasks/late/tests/test.sh",
            format!("until [ -e /app/done ]; do sleep 0.1; done\n{CHECKS_DONE}"),
        );
    project
        .run("-a oracle")
        .exits(0)
        .ends(&["sandbox_lost crashed null", "sandbox_lost finished null"]);
    for record in ["early__1", "late__1"].map(|trial| project.record(trial)) {
        let reason = record["reason"].as_str().unwrap();
        assert!(reason.starts_with("the container outgrew its storage of 10 MB"), "{reason}");
        assert_eq!(record["retries"], 0);
    }
    assert_tidy(&project, &["early__1", "late__1"]);
}

/// The script writes 2 GB, so that space which another test frees meanwhile cannot hide it.
#[test]
#[ignore = "needs a container engine"]
fn filling_the_disk_as_the_last_act_is_not_missed() {
    for script in ["solution/solve.sh", "tests/test.sh"] {
        let (project, script) = (Project::new(), format!("tasks/t/{script}"));
        project.task("t", "[environment]\nstorage_mb = 10");
        project.write(&script, project.read(&script) + "fallocate -l 2G /big");
        project.run("-a oracle").exits(0).says("the container outgrew its storage of 10 MB");
        let record = project.record("t__1");
        assert_eq!((&record["status"], &record["retries"]), (&json!("sandbox_lost"), &json!(0)));
    }
}

/// The agent takes more than the test above can free at the same moment.
#[test]
#[ignore = "needs a container engine"]
fn filling_its_own_container_is_a_crash_and_the_work_is_graded() {
    let project = Project::new();
    project.task("t", "").agent(
        "a",
        r#"
        await environment.exec("touch done")
        os.posix_fallocate(os.open("/tmp/big", os.O_CREAT | os.O_WRONLY), 0, 3000 << 20)
        time.sleep(300)
        "#,
    );
    project.run("-a a").exits(0).ends(&["graded crashed 1.0"]);
    let record = project.record("t__1");
    assert_eq!(record["agent_message"], "the container outgrew its storage of 2048 MB");
    assert_eq!(record["retries"], 0);
    assert_tidy(&project, &["t__1"]);
}

#[test]
#[ignore = "needs a container engine"]
fn forking_without_end_in_its_own_container_is_a_crash_and_the_work_is_graded() {
    let project = Project::new();
    project.task("t", "").agent(
        "a",
        r#"
        await environment.exec("touch done")
        while True:
            os.posix_spawn("/bin/sleep", ["sleep", "1000"], {})
        "#,
    );
    project.run("-a a").exits(0).ends(&["graded crashed 1.0"]);
    let record = project.record("t__1");
    assert!(record["agent_message"].to_string().contains("temporarily unavailable"), "{record}");
    assert_eq!(record["retries"], 0);
    assert_tidy(&project, &["t__1"]);
}

/// The container then has the same exit code as after a restart of the engine, which is retried.
#[test]
#[ignore = "needs a container engine"]
fn getting_the_guest_killed_for_memory_earns_no_retry() {
    let project = Project::new();
    // With equal scores, the kernel could choose the script instead.
    let solution = "echo 1000 > /proc/1/oom_score_adj; echo 0 > /proc/self/oom_score_adj
        cat /dev/zero > /dev/shm/x";
    project.task("t", "[environment]\nmemory_mb = 32").write("tasks/t/solution/solve.sh", solution);
    project.run("-a oracle").exits(0).ends(&["sandbox_lost out_of_memory null"]);
    let record = project.record("t__1");
    assert_eq!(record["retries"], 0);
    assert!(record["peak_memory_bytes"].is_u64() && record["cpu_seconds"].is_f64(), "{record}");
}
