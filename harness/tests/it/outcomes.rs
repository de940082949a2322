//! Each way that a trial can end, and what it does to the score.

use serde_json::json;

use crate::support::{CHECKS_DONE, Project};

#[test]
#[ignore = "needs a container engine"]
fn a_broken_dockerfile_is_no_score_and_spares_other_tasks() {
    let project = Project::new();
    project.task("broken", "").task("sound", "");
    project
        .write("tasks/broken/environment/Dockerfile", "FROM drydock-base\nRUN no-such-program\n");
    let run = project.run("-a oracle --min-score 0.1");
    run.exits(3).ends(&["infra_error null null", "graded finished 1.0"]);
    run.says("broken/environment/Dockerfile does not build").says("no-such-program");
    assert_eq!((&run.json()["complete"], &run.json()["score"]), (&json!(false), &json!(null)));
}

#[test]
#[ignore = "needs a container engine"]
fn the_dockerfile_stands_in_for_an_image_that_cannot_be_had() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let project = Project::new();
    project.task("t", &format!("[environment]\ndocker_image = \"{closed}/missing:1\""));
    crate::support::Run::of(project.job("-a oracle").env_remove("DRYDOCK_NO_PULL"))
        .exits(0)
        .ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn scripts_from_windows_run() {
    let project = Project::new();
    project
        .task("t", "")
        .write("tasks/t/tests/test.sh", "\u{feff}#!/bin/bash\r\nset -e\r\n/tests/inner.sh\r\n");
    project.write("tasks/t/tests/inner.sh", CHECKS_DONE.replace('\n', "\r\n"));
    project.write("tasks/t/solution/solve.sh", "#!/bin/sh\r\ntouch /app/done\r\n");
    project.run("-a oracle").exits(0).ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn only_a_finite_number_is_a_reward() {
    let project = Project::new();
    let cases = [
        ("echo 1abc > reward.txt", "no_reward finished null", "not a finite number"),
        ("echo nan > reward.txt", "no_reward finished null", "\\\"nan\\\""),
        (": > reward.txt", "no_reward finished null", "reward.txt is empty"),
        ("echo oops; exit 7", "no_reward finished null", "exited with code 7 and wrote no"),
        ("echo 1 > reward.txt; sleep 100", "no_reward finished null", "stopped after 5 s"),
        ("mkfifo reward.txt", "no_reward finished null", "not a regular file"),
        (
            r#"echo 1 > reward.txt; echo '{"a": 1, "b": 0}' > reward.json"#,
            "graded finished 1.0",
            "",
        ),
        (
            "echo 'curl: Could not resolve host'; echo 0 > reward.txt",
            "graded finished 0.0",
            "had no network",
        ),
    ];
    for (number, (script, ..)) in cases.iter().enumerate() {
        project.task(&format!("t{number}"), "[verifier]\ntimeout_sec = 5");
        project.write(
            &format!("tasks/t{number}/tests/test.sh"),
            format!("cd /logs/verifier; {script}"),
        );
    }
    let run = project.run("-a nop -n 4");
    run.exits(0).ends(&cases.map(|case| case.1));
    for (.., reason) in cases {
        run.says(reason);
    }
    assert_eq!(run.json()["score"], 1.0 / 8.0);
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_with_a_syntax_error_fails_to_load() {
    let project = Project::new();
    project.task("t", "").agent("a", "return (");
    project.run("-a a").exits(0).ends(&["graded load_failed 0.0"]).says("SyntaxError");
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_that_raises_is_still_graded() {
    let project = Project::new();
    project
        .task("t", "")
        .agent("a", "await environment.exec('touch done')\nraise ValueError('late \\x1b[2J')");
    project.run("-a a").exits(0).ends(&["graded crashed 1.0"]).says("ValueError: late");
    assert!(project.read("results/job/t__1/agent/agent.log").contains("Traceback"));
    let table = project.drydock("run tasks -a a");
    table.says("agent crashed: ").says("late \\u{1b}[2J").says("agent/agent.log");
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_that_hangs_is_graded_on_what_it_did() {
    let project = Project::new();
    project.task("idle", "[agent]\ntimeout_sec = 3").task("solved", "[agent]\ntimeout_sec = 3");
    project.write("tasks/idle/instruction.md", "Wait.").agent(
        "a",
        "open('/logs/agent/notes.txt', 'w').write('kept')
if 'done' in instruction: await environment.exec('touch done')
time.sleep(1000)",
    );
    project.run("-a a").exits(0).ends(&["graded timeout 0.0", "graded timeout 1.0"]);
    assert_eq!(project.read("results/job/idle__1/agent/notes.txt"), "kept");
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn killing_every_process_leaves_the_container_working() {
    let project = Project::new();
    project
        .task("t", "")
        .agent("a", "await environment.exec('kill -9 -1')\nawait environment.exec('touch done')");
    project.run("-a a").exits(0).ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_program_that_cannot_start_fails_to_load() {
    let project = Project::new();
    project.task("t", "");
    project.write("missing/agent.toml", r#"command = ["no-such-program"]"#);
    project.write("early/agent.toml", r#"command = ["sh", "-c", "echo bad flag >&2; exit 4"]"#);
    project
        .write("unbuilt/agent.toml", r#"command = ["true"]"#)
        .write("unbuilt/Dockerfile", "FROM drydock-base\nRUN false");
    for (agent, cause) in [
        ("missing", "no-such-program"),
        ("early", "its log ends with: bad flag"),
        ("unbuilt", "does not build"),
    ] {
        project.run(&format!("-a {agent}")).exits(0).ends(&["graded load_failed 0.0"]).says(cause);
    }
}
