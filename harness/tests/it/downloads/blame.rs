//! A download that goes wrong is a 0 only if the agent is its cause.

use std::time::Duration;

use super::*;

#[test]
#[ignore = "needs a container engine"]
fn a_download_that_fails_upstream_is_no_score_and_is_not_pinned() {
    let project = Project::new();
    let server = Server::https(&project, |_| Reply::status(500));
    task(&project, "", &installs(&server));
    solver(&project);
    let cut = Reply { missing: (100, Duration::ZERO), ..Reply::ok("echo") };
    for (agent, reply) in
        [("oracle", Reply::status(503)), ("solver", cut), ("nop", Reply::status(404))]
    {
        server.answer_with(move |_| reply.clone());
        run(&project, &format!("-a {agent} {}", held_to(&server))).exits(3);
        assert_eq!(project.record("t__1")["status"], "infra_error");
        assert!(
            reason(&project).contains(&format!("{}/install.sh", server.url)),
            "{}",
            reason(&project)
        );
    }
    server.answer_with(|_| Reply::ok("echo one > /tmp/tool"));
    drydock(&project, "resume results/job --json").exits(0).ends(FAILED);
    run(&project, &format!("-a solver {}", held_to(&server))).exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn an_error_that_the_solution_survives_is_part_of_the_record() {
    let project = Project::new();
    let server = Server::https(&project, |_| Reply::status(404));
    task(&project, "", &format!("get {}/optional || true", server.url));
    project.agent("idler", "pass");
    run(&project, &format!("-a idler {}", held_to(&server))).exits(0).ends(FAILED);
    assert_eq!(logged(&project)[0]["outcome"], "cached");
}

#[test]
#[ignore = "needs a container engine"]
fn an_outage_that_the_solution_gets_round_leaves_the_record_to_be_completed() {
    let project = Project::new();
    let server = task_with_a_fallback(&project);
    solver(&project);
    let flags = held_to(&server);
    fetch(&project, &flags).exits(0).says("/primary").says("the record lacks that");
    run(&project, &format!("-a solver {flags}")).exits(0).ends(PASSED);

    server.answer_with(|_| Reply::ok("primary"));
    run(&project, &format!("-a solver {flags}")).exits(0).ends(PASSED);
    assert_eq!(logged(&project)[0]["outcome"], "cached");
}

#[test]
#[ignore = "needs a container engine"]
fn a_refusal_that_the_agent_caused_is_named_though_the_script_is_silent() {
    let project = Project::new();
    let server = installer_server(&project);
    task(&project, "", &format!("get {}/$(cat /app/done 2>/dev/null) >/dev/null", server.url));
    project.agent("other", "await environment.exec('echo other > /app/done')");
    run(&project, &format!("-a other {}", held_to(&server)))
        .exits(0)
        .ends(FAILED)
        .retries_nothing();
    let expected = format!("could not get {}/other: it is not in the task's record", server.url);
    assert_eq!(reason(&project), expected);
}

#[test]
#[ignore = "needs a container engine"]
fn a_task_with_a_model_judge_is_scored_only_with_the_flag_that_its_message_names() {
    let project = Project::new();
    let judge = Server::https(&project, |_| Reply::ok("good"));
    task(&project, "", &format!("test -e /app/done\nget {}/judge question | grep good", judge.url));
    solver(&project);
    let flag = format!("--allow-verifier-host {}", judge.host);
    // Only the first trial finds that out. The second does not start its agent.
    run(&project, "-a solver -k 2 -n 1")
        .exits(3)
        .says(&flag)
        .ends(&["infra_error finished null", "infra_error null null"]);
    assert_eq!(project.record("t__1")["blame"], "task");
    fetch(&project, "").exits(3).says(&flag);
    assert_eq!(judge.take_requests(), [""; 0]);
    run(&project, &format!("-a solver {flag}")).exits(0).ends(PASSED);
    assert_eq!(judge.take_requests(), ["POST /judge"]);

    judge.answer_with(|_| Reply::status(503));
    run(&project, &format!("-a solver {flag}")).exits(3).says("the server answered 503");
}

#[test]
#[ignore = "needs a container engine"]
fn tests_that_ask_for_something_new_each_time_are_not_scored_from_a_record() {
    let project = Project::new();
    let server = installer_server(&project);
    task(&project, "", &format!("get {}/file?$(date +%s%N)", server.url));
    solver(&project);
    run(&project, &format!("-a solver {}", held_to(&server)))
        .exits(3)
        .says("--verifier-network public");
}

#[test]
#[ignore = "needs a container engine"]
fn offline_a_miss_is_no_score_and_names_its_url() {
    let project = Project::new();
    let upstream = Server::http(|_| Reply::ok("one"));
    solver(&project);
    for toml in ["", "[environment]\nallow_internet = true"] {
        task(&project, toml, "test \"$(ls /sys/class/net)\" = lo\nget http://deb.debian.org/tool");
        for agent in ["oracle", "nop", "solver"] {
            through(&upstream, project.job(&format!("-a {agent} --offline"))).exits(3);
            assert_eq!(project.record("t__1")["status"], "infra_error");
            assert!(
                reason(&project).contains("http://deb.debian.org/tool"),
                "{}",
                reason(&project)
            );
        }
    }
    assert_eq!(upstream.take_requests(), [""; 0]);
}

#[test]
#[ignore = "needs a container engine"]
fn tests_that_cannot_wait_for_the_record_run_again() {
    let project = Project::new();
    let upstream = Server::http(|_| Reply::ok("one"));
    let impatient = "python3 -c 'import urllib.request as u; u.urlopen(\"http://deb.debian.org/a\", timeout=3)'";
    task(&project, "", &format!("test -e /app/done\n{impatient}"));
    project.write("tasks/t/solution/solve.sh", "sleep 4; touch /app/done");
    solver(&project);
    through(&upstream, project.job("-a solver")).exits(0).ends(PASSED).says("could not wait");
}

#[test]
#[ignore = "needs a container engine"]
fn a_program_that_ignores_the_proxy_is_no_score_unless_only_the_agent_s_work_runs_it() {
    let project = Project::new();
    // The container has only its loopback, so this fails without a packet being sent.
    let connects = "python3 -c 'import socket; socket.getaddrinfo(\"mirror.invalid\", 80)'";
    solver(&project);
    task(&project, "", connects).run("-a solver").exits(3).says("--verifier-network public");

    project.agent("imitator", "await environment.exec('echo Network is unreachable > /app/said')");
    task(&project, "", "cat /app/said || true")
        .run("-a imitator")
        .exits(0)
        .ends(FAILED)
        .retries_nothing();
}

#[test]
#[ignore = "needs a container engine"]
fn a_download_that_only_the_solution_does_without_is_still_needed() {
    let project = Project::new();
    let server = Server::https(&project, |_| Reply::status(403));
    task(&project, "", &format!("test -e /tmp/tool || get {}/tool", server.url));
    project.write("tasks/t/solution/solve.sh", "touch /tmp/tool /app/done");
    solver(&project);
    run(&project, &format!("-a solver {}", held_to(&server))).exits(3).says("answered 403");
    fetch(&project, &held_to(&server)).exits(0).says("answered 403; the record lacks that");
    server.answer_with(|_| Reply::ok(""));
    run(&project, &format!("-a solver {}", held_to(&server))).exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn with_no_solution_a_download_that_no_record_can_have_is_no_score() {
    let project = Project::new();
    let upstream = Server::http(|_| Reply::ok(""));
    task(&project, "", "test -e /app/done\nget http://deb.debian.org/tool");
    std::fs::remove_dir_all(project.path("tasks/t/solution")).unwrap();
    solver(&project);
    through(&upstream, project.job("-a solver"))
        .exits(3)
        .says("a solution that passes could record it");
    project.agent("idler", "pass");
    through(&upstream, project.job("-a idler")).exits(0).ends(FAILED);
}

#[test]
#[ignore = "needs a container engine"]
fn a_web_page_in_place_of_a_file_is_no_score_and_is_not_pinned() {
    let project = Project::new();
    let server = Server::https(&project, |request| match &*request.path {
        "/login" => Reply::ok("\n<!DOCTYPE html><p>Log in to use this network"),
        _ => Reply::redirect("/login"),
    });
    task(&project, "", &installs(&server));
    solver(&project);
    let flags = format!("-a solver {}", held_to(&server));
    run(&project, &flags).exits(3).says("/login: a web page came in place of a file");
    server.answer_with(|_| Reply::ok("<html>Back soon"));
    run(&project, &flags).exits(3).says("/install.sh: a web page came in place of a file");
    server.answer_with(|_| Reply::ok("echo one > /tmp/tool"));
    run(&project, &flags).exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn a_web_page_that_the_solution_passes_with_is_part_of_the_record() {
    let project = Project::new();
    let server = Server::https(&project, |_| Reply::ok("<html>"));
    task(&project, "", &format!("get {}/sample.txt | grep html", server.url));
    project.agent("idler", "pass");
    run(&project, &format!("-a idler {}", held_to(&server))).exits(0).ends(FAILED);
    assert_eq!(logged(&project)[0]["outcome"], "cached");
}

#[test]
#[ignore = "needs a container engine"]
fn a_solution_that_never_passed_with_the_record_points_to_it() {
    let project = Project::new();
    let server = Server::https(&project, |_| Reply::ok("echo two > /tmp/tool"));
    task(&project, "", &installs(&server));
    let flags = held_to(&server);
    fetch(&project, &flags).exits(0).says("--refresh");
    server.answer_with(|_| Reply::ok("echo one > /tmp/tool"));
    run(&project, &format!("-a oracle {flags}")).ends(FAILED).says("fetch --refresh");
    fetch(&project, &format!("--refresh {flags}")).exits(0);
    run(&project, &format!("-a oracle {flags}")).exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn a_key_that_is_chosen_afterwards_does_not_turn_an_outage_into_a_score() {
    let project = Project::new();
    let server = Server::https(&project, |_| Reply::status(503));
    let script = format!(
        "{GET}\nget {}/file\necho \"{{\\\"tests\\\": $(($? == 0)), \\\"style\\\": 1, \\\"errors\\\": 0}}\" \
         > /logs/verifier/reward.json",
        server.url
    );
    project.task("t", "").write("tasks/t/tests/test.sh", script);
    let flags = held_to(&server);
    run(&project, &format!("-a oracle --reward-key style {flags}")).exits(0).ends(PASSED);
    let report = project.drydock("report results/job -f json --reward-key tests");
    assert_eq!(report.says("a download that failed").json()["score"], Value::Null);
    let table = project.drydock("report results/job --reward-key tests");
    assert!(!table.stdout.contains("report.html"), "{table:?}");

    server.answer_with(|_| Reply::ok("file"));
    let fetched = fetch(&project, &format!("--reward-key tests {flags}"));
    assert!(!fetched.exits(0).stderr.contains("warning"), "{fetched:?}");
}

#[test]
#[ignore = "needs a container engine"]
fn task_check_takes_the_flag_that_its_message_names() {
    let project = Project::new();
    let server = installer_server(&project);
    task(&project, "", &installs(&server));
    let flag = format!("--allow-verifier-host {}", server.host);
    drydock(&project, "task check tasks").exits(1).says(&flag);
    drydock(&project, &format!("task check tasks {flag}")).exits(0);
}
