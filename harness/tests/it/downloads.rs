//! The download cache, with real clients in offline containers.

mod apt;
mod blame;
mod challenges;
mod clients;
mod isolation;
pub mod server;
mod upkeep;

use std::process::Command;

use serde_json::Value;

use self::server::{Reply, Server};
use crate::support::{Project, Run};

/// A shell function that prints what a URL holds, and fails quietly.
const GET: &str = r#"get() {
  python3 -c 'import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(*map(str, sys.argv[1:2]), *map(str.encode, sys.argv[2:])).read())' "$@" 2>/dev/null
}"#;

/// Writes the task `t`. Its tests pass if `commands` succeed and the agent has made `/app/done`.
fn task<'a>(project: &'a Project, toml: &str, commands: &str) -> &'a Project {
    let script = format!(
        "#!/bin/bash\n{GET}\n(set -eo pipefail\n{commands}\ntest -e /app/done)\n\
         echo $(($? == 0)) > /logs/verifier/reward.txt\n"
    );
    project.task("t", toml).write("tasks/t/tests/test.sh", script)
}

/// A server whose `/install.sh` redirects to a script that makes `/tmp/tool`.
fn installer_server(project: &Project) -> Server {
    Server::https(project, |request| match &*request.path {
        "/install.sh" => Reply::redirect("/v1/install.sh"),
        "/v1/install.sh" => Reply::ok("echo one > /tmp/tool"),
        _ => Reply::ok("something else"),
    })
}

/// The commands that need [`installer_server`].
fn installs(server: &Server) -> String {
    format!("get {}/install.sh | sh\ngrep one /tmp/tool", server.url)
}

/// Writes a task whose tests, for a right answer, get `/primary` or else `/fallback`. The first is down.
fn task_with_a_fallback(project: &Project) -> Server {
    let server = Server::https(project, |request| match &*request.path {
        "/primary" => Reply::status(503),
        _ => Reply::ok("fallback"),
    });
    let url = &server.url;
    task(project, "", &format!("test -e /app/done\nget {url}/primary || get {url}/fallback"));
    server
}

/// The flags that hold the tests to the record, and let it have `server`'s files.
fn held_to(server: &Server) -> String {
    format!("--verifier-network recorded --allow-verifier-host {}", server.host)
}

/// Writes `challenge.toml`, whose tests are held to a record that may have `server`'s files.
fn challenge(project: &Project, server: &Server) {
    project.write(
        "challenge.toml",
        format!(
            "name = 'c'\ntasks = ['tasks']\nsubmissions = 'entries'\nverifier_network = 'recorded'\n\
             attack = false\nallow_verifier_hosts = ['{}']",
            server.host
        ),
    );
}

/// Runs a drydock command that trusts the test's servers.
fn trusting(project: &Project, mut command: Command) -> Run {
    Run::of(command.env("CURL_CA_BUNDLE", project.path("server.pem")))
}

fn drydock(project: &Project, arguments: &str) -> Run {
    trusting(project, project.command(arguments))
}

fn run(project: &Project, flags: &str) -> Run {
    trusting(project, project.job(flags))
}

fn fetch(project: &Project, flags: &str) -> Run {
    drydock(project, &format!("fetch tasks {flags}"))
}

/// Sends all that a drydock command downloads over HTTP or HTTPS to `proxy`.
fn through(proxy: &Server, mut command: Command) -> Run {
    for name in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
        command.env(name, &proxy.url);
    }
    Run::of(command.env("no_proxy", "localhost,127.0.0.1").env_remove("NO_PROXY"))
}

fn solver(project: &Project) {
    project.agent("solver", "await environment.exec('touch /app/done')");
}

fn reason(project: &Project) -> String {
    project.record("t__1")["reason"].as_str().unwrap_or_default().to_owned()
}

/// The lines of the first trial's `downloads.jsonl`.
fn logged(project: &Project) -> Vec<Value> {
    let log = project.read("results/job/t__1/downloads.jsonl");
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

const PASSED: &[&str] = &["graded finished 1.0"];
const FAILED: &[&str] = &["graded finished 0.0"];
