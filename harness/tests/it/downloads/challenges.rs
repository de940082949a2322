//! A challenge's job while its record changes.

use super::*;

const OTHER_BYTES: &str = "download other bytes than before";

/// Hands in a right answer for `team`, and adds it to the job `job`.
fn batch_with(project: &Project, team: &str) -> Run {
    let agent = format!("await environment.exec('touch /app/done /app/{team}')");
    project.agent(&format!("entries/{team}"), &agent);
    drydock(project, "batch challenge.toml --job-name job")
}

/// Answers `/install.sh` with a redirect to `target`, where `script` is. `/extra` has `extra_status`.
fn serve(server: &Server, target: &'static str, script: &'static str, extra_status: u16) {
    server.answer_with(move |request| match &*request.path {
        "/install.sh" => Reply::redirect(target),
        "/extra" => Reply { status: extra_status, ..Reply::ok(format!("sent with {target}")) },
        _ => Reply::ok(script),
    });
}

#[test]
#[ignore = "needs a container engine"]
fn a_job_is_never_graded_with_two_sets_of_downloads() {
    let project = Project::new();
    let server = installer_server(&project);
    let script = "echo one > /tmp/tool";
    serve(&server, "/v1", script, 404);
    task(&project, "", &format!("{}\nget {}/extra || true", installs(&server), server.url));
    challenge(&project, &server);
    batch_with(&project, "first").exits(0);

    // A link's signature and an error's page may differ in every download.
    serve(&server, "/v1?signature=2", script, 404);
    drydock(&project, "cache prune --all").exits(0);
    batch_with(&project, "same-bytes").exits(0);

    let other_script = "echo one again > /tmp/tool";
    for (target, script, extra_status, change, changed) in [
        ("/v1", other_script, 404, "fetch challenge.toml --refresh", "v1"),
        ("/v2", other_script, 404, "cache prune --all", "v2"),
        ("/v1", script, 200, "cache prune --all", "extra"),
    ] {
        serve(&server, target, script, extra_status);
        drydock(&project, change).exits(0);
        let named = format!("such as {}/{changed}", server.url);
        drydock(&project, "resume results/job").exits(2).says(OTHER_BYTES).says(&named);
        batch_with(&project, "first").exits(0).says(&named).says("2 will be graded again");
    }
    drydock(&project, "resume results/job --json").exits(0).ends(&[PASSED[0]; 2]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_task_is_checked_again_with_a_new_record() {
    let project = Project::new();
    let server = installer_server(&project);
    let separate = "artifacts = ['/app/done']\n[verifier]\nenvironment_mode = 'separate'";
    task(&project, separate, &installs(&server));
    challenge(&project, &server);
    batch_with(&project, "first").exits(0).says("checking 1 task");
    assert!(!batch_with(&project, "second").exits(0).stderr.contains("checking"));

    serve(&server, "/v1", "echo two > /tmp/tool", 404);
    drydock(&project, "cache prune --all").exits(0);
    for command in ["batch challenge.toml --job-name anew", "regrade results/job"] {
        drydock(&project, command).exits(1).says("oracle does not pass").says("fetch --refresh");
    }
    serve(&server, "/v1", "echo one again > /tmp/tool", 404);
    drydock(&project, "fetch challenge.toml --refresh").exits(0);
    drydock(&project, "regrade results/job --json").exits(0).ends(&[PASSED[0]; 2]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_challenge_does_not_begin_with_an_outage_that_the_solution_gets_round() {
    let project = Project::new();
    let server = task_with_a_fallback(&project);
    challenge(&project, &server);
    batch_with(&project, "first").exits(3).says("/primary");

    server.answer_with(|request| Reply::ok(request.path.clone()));
    batch_with(&project, "first").exits(0);
    server.take_requests();
    batch_with(&project, "late").exits(0);
    assert_eq!(server.take_requests(), [""; 0]);
}
