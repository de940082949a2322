//! A registry fails. It is a mock on loopback.

use std::io::Read;
use std::net::TcpListener;

use serde_json::json;

use super::assert_tidy;
use crate::support::model::respond;
use crate::support::{Project, Run};

/// Starts a registry that answers with `status`, and names an image in it.
fn failing_image(status: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/limited:1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // The engine tries TLS first, and falls back when it is answered in plain HTTP.
            let mut request = [0; 8 << 10];
            let length = stream.read(&mut request).unwrap_or(0);
            let error = json!({"code": "TOOMANYREQUESTS", "message": "pull rate limit reached"});
            match request[..length].starts_with(b"GET /v2/ ") {
                true => respond(&stream, (200, json!({}))),
                false => respond(&stream, (status, json!({"errors": [error]}))),
            }
        }
    });
    image
}

#[test]
#[ignore = "needs a container engine"]
fn a_pull_that_answers_429_is_nobody_s_score() {
    no_score_from(&failing_image(429), "could not be pulled");
}

#[test]
#[ignore = "needs a container engine"]
fn a_pull_that_answers_502_is_nobody_s_score() {
    no_score_from(&failing_image(502), "could not be pulled");
}

fn no_score_from(image: &str, cause: &str) {
    let named = format!("command = [\"true\"]\nimage = \"{image}\"");
    let cases = [
        ("tasks/t/task.toml", format!("[environment]\ndocker_image = \"{image}\"")),
        ("tasks/t/environment/Dockerfile", format!("FROM {image}")),
        ("a/agent.toml", named),
        ("a/Dockerfile", format!("FROM {image}")),
    ];
    let check = |file, content| {
        let project = Project::new();
        project.task("t", "").write("a/agent.toml", "command = [\"true\"]");
        // With the base image here, the mock's is the only one that can be asked for.
        project.run("-a nop").exits(0);
        if file == "tasks/t/task.toml" {
            std::fs::remove_file(project.path("tasks/t/environment/Dockerfile")).unwrap();
        }
        let run = Run::of(project.write(file, content).job("-a a").env_remove("DRYDOCK_NO_PULL"));
        run.exits(3).ends(&["infra_error null null"]).says(cause);
        assert_tidy(&project, &["t__1"]);
    };
    std::thread::scope(|scope| {
        for (file, content) in cases {
            scope.spawn(move || check(file, content));
        }
    });
}
