//! A registry or a provider fails. Both are mocks on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::{SOLVED, assert_tidy};
use crate::support::model::{Model, respond, said};
use crate::support::{Project, Run};

/// Starts a registry that has had too many requests, and names an image in it.
fn rate_limited_image() -> String {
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
                false => respond(&stream, (429, json!({"errors": [error]}))),
            }
        }
    });
    image
}

#[test]
#[ignore = "needs a container engine"]
fn a_pull_that_answers_429_is_nobody_s_score() {
    let image = &rate_limited_image();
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
        run.exits(3).ends(&["infra_error null null"]).says("toomanyrequests");
        assert_tidy(&project, &["t__1"]);
    };
    std::thread::scope(|scope| {
        for (file, content) in cases {
            scope.spawn(move || check(file, content));
        }
    });
}

/// Runs an agent that needs one streamed answer, on a provider whose first `failures` requests,
/// drydock's own among them, go to `fail`.
fn recovers(failures: usize, mut fail: impl FnMut(TcpStream) + Send + 'static, cause: &str) {
    let model = Model::raw(move |_, number, stream| match number < failures {
        true => fail(stream),
        false => respond(&stream, said("Done.")),
    });
    let project = Project::new();
    project.task("t", "").agent(
        "a",
        r#"
        import urllib.request
        answer = urllib.request.urlopen(urllib.request.Request(
            context.env["OPENAI_BASE_URL"] + "/chat/completions",
            json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]}).encode(),
            {"Authorization": "Bearer " + context.env["OPENAI_API_KEY"]},
        ), timeout=10).read()
        if b"Done." in answer:
            await environment.exec("touch done")
        "#,
    );
    project.run(&format!("-a a {}", model.flags())).exits(0).ends(&[SOLVED]).says(cause);
    assert_eq!(project.record("t__1")["retries"], 1);
    assert_tidy(&project, &["t__1"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_provider_that_stalls_is_retried() {
    let mut held = Vec::new();
    recovers(2, move |stream| held.push(stream), "no reply in 30 s");
}

#[test]
#[ignore = "needs a container engine"]
fn a_provider_that_rate_limits_is_retried() {
    let limit = |stream| respond(&stream, (429, json!({"error": {"message": "slow down"}})));
    recovers(3, limit, "HTTP 429: slow down");
}

#[test]
#[ignore = "needs a container engine"]
fn a_provider_that_cuts_its_streams_is_retried() {
    let cut = |mut stream: TcpStream| {
        let event = json!({"choices": [{"index": 0, "delta": {"content": "Do"}}]});
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 9999";
        drop(write!(stream, "{head}\r\n\r\ndata: {event}\n\n"));
    };
    recovers(2, cut, "its reply broke off");
}
