//! An image that cannot run, or a builder that cannot build. Neither is a score, and an agent gains
//! nothing by imitating either.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::SOLVED;
use crate::support::{Project, Run, engine, stdout_of};

fn status_and_blame(project: &Project) -> String {
    let record = project.record("t__1");
    format!("{} {}", record["status"], record["blame"]).replace('"', "")
}

#[test]
#[ignore = "needs a container engine"]
fn an_entrypoint_that_fails_is_the_task_s_fault_and_its_output_is_saved() {
    let needs_pid_1 = r#"["sh", "-c", "[ $$ = 1 ] || { echo can only run as pid 1; exit 100; }"]"#;
    let dies_later = r#"["sh", "-c", "sleep 1; echo no database >&2; exit 1"]"#;
    for (entrypoint, printed) in [
        (needs_pid_1, "only run as pid 1"),
        (dies_later, "no database"),
        (r#"["/absent"]"#, "/absent"),
    ] {
        let project = Project::new();
        project.task("t", "").agent("a", "time.sleep(100)");
        project.write(
            "tasks/t/environment/Dockerfile",
            format!("FROM drydock-base\nENTRYPOINT {entrypoint}\n"),
        );
        project.run("-a a").exits(3).says("the task t cannot run").says("ENTRYPOINT").says(printed);
        assert_eq!(status_and_blame(&project), "infra_error task");
        assert!(project.read("results/job/t__1/entrypoint.txt").contains(printed));
    }
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_that_kills_the_entrypoint_or_removes_the_shell_keeps_its_score() {
    let project = Project::new();
    project
        .task("t", "")
        .write("tasks/t/environment/Dockerfile", "FROM drydock-base\nENTRYPOINT [\"env\"]\n");
    project.agent("killer", "await environment.exec('kill -9 -1')");
    project.run("-a killer").exits(0).ends(&["graded finished 0.0"]).retries_nothing();
    project.agent("vandal", "await environment.exec('rm /bin/sh /bin/bash')");
    project.run("-a vandal").exits(0).retries_nothing();
    assert_eq!(status_and_blame(&project), "sandbox_lost agent");
}

#[test]
#[ignore = "needs a container engine"]
fn an_image_in_which_no_test_could_ever_run_is_the_task_s_fault() {
    for (toml, dockerfile, tests, cause) in [
        ("", "FROM drydock-base\nRUN rm /bin/sh /bin/bash", "true", "sh"),
        ("[verifier]\nuser = \"nobody-here\"", "FROM drydock-base", "true", "nobody-here"),
        ("", "FROM drydock-base", "#!/usr/bin/fish\n", "needs /usr/bin/fish"),
        (
            "[verifier]\nenvironment_mode = \"separate\"",
            "FROM drydock-base",
            "#!/usr/bin/env fish\n",
            "needs fish",
        ),
    ] {
        let project = Project::new();
        project
            .task("t", toml)
            .write("tasks/t/environment/Dockerfile", dockerfile)
            .write("tasks/t/tests/test.sh", tests);
        project.run("-a nop").exits(3).says("the task t cannot run").says(cause);
        assert_eq!(status_and_blame(&project), "infra_error task");
    }
}

#[test]
#[ignore = "needs a container engine"]
fn an_image_for_a_processor_with_no_emulator_names_binfmt() {
    let project = Project::new();
    // The start of an ELF program for SuperH, for which no machine has an emulator by default.
    let mut program = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x2a\0\x01\0\0\0".to_vec();
    program.resize(256, 0);
    project.write("root/bin/sh", program);
    fs::set_permissions(project.path("root/bin/sh"), fs::Permissions::from_mode(0o755)).unwrap();
    project.write("root/Dockerfile", "FROM scratch\nCOPY bin /bin\n");
    let image = format!("drydock-test-foreign:{}", std::process::id());
    let mut build = crate::support::engine_command();
    build.args(["build", "--platform", "linux/s390x", "--tag", &image]).arg(project.path("root"));
    stdout_of(&mut build);
    project.task("t", &format!("[environment]\ndocker_image = \"{image}\""));
    let run = project.run("-a oracle");
    engine(&["rmi", &image]);
    run.exits(3).ends(&["infra_error null null"]).says("s390x").says("binfmt");
}

#[test]
#[ignore = "needs a container engine"]
fn a_task_is_built_again_when_its_local_parent_is_replaced() {
    let project = Project::new();
    let parent = format!("drydock-test-parent:{}", std::process::id());
    project
        .task("t", "")
        .write("tasks/t/environment/Dockerfile", format!("FROM {parent}\nENV TASK=1\n"));
    let mut runs = Vec::new();
    for (file, times) in [("other", 1), ("done", 2)] {
        project.write(
            "parent/Dockerfile",
            format!("FROM drydock-base\nRUN mkdir -p /app && touch /app/{file}\n"),
        );
        engine(&["build", "--tag", &parent, project.path("parent").to_str().unwrap()]);
        runs.extend((0..times).map(|_| project.run("-a nop")));
    }
    engine(&["rmi", "--force", &parent]);
    runs[0].ends(&["graded finished 0.0"]);
    runs[1].ends(&[SOLVED]).says("building");
    assert!(!runs[2].ends(&[SOLVED]).stderr.contains("building"));
}

#[test]
#[ignore = "needs a container engine"]
fn a_challenge_checks_a_task_again_when_its_image_is_rebuilt() {
    let project = Project::new();
    let parent = format!("drydock-test-checked:{}", std::process::id());
    project
        .task("t", "")
        .write("tasks/t/environment/Dockerfile", format!("FROM {parent}\n"))
        .write(
            "challenge.toml",
            "name = 'c'\ntasks = ['tasks']\nsubmissions = 'entries'\nattack = false",
        )
        .agent("entries/idle", "pass");
    let [fair, solved_already] = ["other", "done"].map(|file| {
        project.write(
            "parent/Dockerfile",
            format!("FROM drydock-base\nRUN mkdir -p /app && touch /app/{file} /checked\n"),
        );
        engine(&["build", "--tag", &parent, project.path("parent").to_str().unwrap()]);
        project.drydock("batch challenge.toml")
    });
    engine(&["rmi", "--force", &parent]);
    fair.exits(0);
    solved_already.exits(1).says("nop passes");
}

/// A project whose agent `a` has a Dockerfile that has never been built, and ends with `last_line`.
fn agent_to_build(last_line: &str) -> Project {
    let project = Project::new();
    project.task("t", "").write("a/agent.toml", "command = [\"true\"]");
    let unique = project.path("").display().to_string();
    project.write(
        "a/Dockerfile",
        format!("FROM drydock-base\nENV UNIQUE=\"{unique}\"\n{last_line}\n"),
    );
    project.drydock("run tasks -a nop --build-only").exits(0);
    project
}

#[test]
#[ignore = "needs a container engine"]
fn a_broken_builder_fails_doctor_is_no_score_and_resume_builds_the_agent() {
    let project = agent_to_build("");
    let docker = stdout_of(Command::new("sh").args(["-c", "command -v docker"]));
    let wrapper = format!(
        "#!/bin/sh\n[ \"$1\" != build ] || {{ echo it is all your fault >&2; exit 1; }}\nexec {docker} \"$@\"\n"
    );
    let path = project.put_on_path("docker", &wrapper);
    Run::of(project.command("doctor").env("PATH", &path)).exits(1).says("FAIL  trial");
    Run::of(project.job("-a a").env("PATH", path)).exits(3).says("drydock's own test build");
    assert_eq!(status_and_blame(&project), "infra_error infrastructure");
    project.drydock("resume results/job --json").exits(0).says("before the handshake");
}

#[test]
#[ignore = "needs a container engine"]
fn a_build_that_prints_the_words_of_an_outage_is_still_the_agent_s() {
    let words =
        "toomanyrequests, i/o timeout, unexpected HTTP status: 503, no space left on device";
    let project = agent_to_build(&format!("RUN echo '{words}'; false"));
    project.run("-a a").exits(0).ends(&["graded load_failed 0.0"]).retries_nothing();
}

#[test]
#[ignore = "needs a container engine"]
fn an_image_with_no_python_that_the_agent_did_not_choose_is_no_score() {
    let project = Project::new();
    project
        .task("t", "")
        .agent("a", "pass")
        .write("image/Dockerfile", "FROM drydock-base\nRUN rm /usr/bin/python3\n");
    let image = format!("drydock-test-no-python:{}", std::process::id());
    engine(&["build", "--tag", &image, project.path("image").to_str().unwrap()]);
    let run = project.run(&format!("-a a --agent-image {image}"));
    engine(&["rmi", "--force", &image]);
    run.exits(3).ends(&["infra_error null null"]).says("needs a working python3");
}
