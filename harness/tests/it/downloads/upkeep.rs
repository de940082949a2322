//! The cache's folder survives damage, kills and other jobs, and stays within its limit.

use std::fs;
use std::time::Duration;

use drydock_core::digest;

use super::*;
use crate::support::wait_until;

#[test]
#[ignore = "needs a container engine"]
fn a_damaged_file_is_never_served_and_is_replaced_only_by_the_same_bytes() {
    let project = Project::new();
    let server = installer_server(&project);
    task(&project, "", &installs(&server));
    let flags = held_to(&server);
    project.drydock("cache verify").says("holds no record");
    fetch(&project, &flags).exits(0);
    let file =
        format!(".cache/drydock/downloads/files/{}", digest::of_bytes("echo one > /tmp/tool"));
    project.write(&file, "echo bad > /tmp/tool");
    project.drydock("cache verify").exits(1).says("/v1/install.sh is missing or damaged");
    run(&project, &format!("-a oracle --offline {flags}")).exits(3).says("damaged");
    run(&project, &format!("-a oracle {flags}")).exits(0).ends(PASSED);
    project.drydock("cache verify").exits(0);

    server.answer_with(|_| Reply::status(404));
    fetch(&project, &format!("--refresh {flags}")).exits(3);
    run(&project, "-a oracle --offline").exits(0).ends(PASSED);

    fs::remove_file(project.path(&file)).unwrap();
    server.answer_with(|_| Reply::ok("echo one again > /tmp/tool"));
    run(&project, &format!("-a oracle {flags}")).exits(3).says("fetch --refresh");
    fetch(&project, &format!("--refresh {flags}")).exits(0);
    run(&project, "-a oracle --offline").exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn a_full_cache_is_no_score_until_it_is_pruned() {
    let project = Project::new();
    let server = Server::https(&project, |request| Reply::ok(request.path.repeat(350_000)));
    let limited = || {
        let mut job = project.job(&format!("-a oracle {}", held_to(&server)));
        job.env("DRYDOCK_CACHE_LIMIT_MB", "1");
        trusting(&project, job)
    };
    task(&project, "", &format!("get {}/a >/dev/null", server.url));
    limited().exits(0).ends(PASSED);
    task(&project, "", &format!("get {}/b >/dev/null", server.url));
    limited().exits(3).says("drydock cache prune");
    project.drydock("cache prune").exits(0);
    project.drydock("cache list").exits(0).says("holds 0.7 MB");
    project.drydock("cache prune --all").exits(0).says("freed 0.7 MB");
    limited().exits(0).ends(PASSED);
}

#[test]
#[ignore = "needs a container engine"]
fn a_kill_leaves_no_half_file_and_two_jobs_then_agree_on_one_record() {
    let project = Project::new();
    let stalled = Reply { missing: (100, Duration::from_secs(600)), ..Reply::ok("half") };
    let server = Server::http(move |_| stalled.clone());
    task(&project, "", &format!("get {}/file", server.url));
    solver(&project);
    let mut killed = project.job(&format!("-a oracle {}", held_to(&server))).spawn().unwrap();
    let partial = project.path(".cache/drydock/downloads/partial");
    wait_until("the download has begun", || fs::read_dir(&partial).is_ok_and(|it| it.count() > 0));
    project.drydock("cache prune").exits(2).says("a job is using");
    killed.kill().unwrap();
    killed.wait().unwrap();

    // Each request gets other bytes, so the two jobs cannot both record theirs.
    server.answer_with(|_| Reply::ok(format!("{:?}", std::time::SystemTime::now())));
    let start = |name| {
        let arguments = format!("run tasks -a solver -k 2 --job-name {name} {}", held_to(&server));
        project.command(&arguments).spawn().unwrap()
    };
    [start("a"), start("b")].into_iter().for_each(|job| _ = Run::finish(job).exits(0));
    let printed = ["a/t__1", "a/t__2", "b/t__1", "b/t__2"]
        .map(|trial| project.read(&format!("results/{trial}/verifier/test-stdout.txt")));
    assert!(printed.iter().all(|it| *it == printed[0] && it.contains("SystemTime")), "{printed:?}");
    project.drydock("cache verify").exits(0);
    project.drydock("cache prune").exits(0);
    assert_eq!(fs::read_dir(partial).unwrap().count(), 0);
}

#[test]
#[ignore = "needs a container engine"]
fn a_fetched_challenge_runs_offline() {
    let project = Project::new();
    let server = installer_server(&project);
    task(&project, "[environment]\nallow_internet = true", &installs(&server));
    challenge(&project, &server);
    drydock(&project, "fetch challenge.toml").exits(0);
    server.take_requests();
    project.agent("entries/team", "await environment.exec('touch /app/done')");
    project.drydock("batch challenge.toml --offline --json").exits(0).ends(PASSED);
    assert_eq!(server.take_requests(), [""; 0]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_refresh_keeps_the_old_record_if_the_solution_fails_with_the_new_one() {
    let project = Project::new();
    let server = installer_server(&project);
    task(&project, "", &installs(&server));
    solver(&project);
    let flags = held_to(&server);
    fetch(&project, &flags).exits(0);

    server.answer_with(|_| Reply::ok("echo two > /tmp/tool"));
    fetch(&project, &format!("--refresh {flags}")).exits(3).says("the old one stays");
    run(&project, "-a solver --offline").exits(0).ends(PASSED);
}
