//! A trial's steps, raw calls and pictures, from records that the tests write.

use serde_json::{Value, json};

use crate::reports::fixture::plain;
use crate::support::Project;
use crate::support::http::Server;

const TRIAL: &str = "/api/jobs/job/trials/t0__1";
/// A PNG's first bytes.
const PICTURE: &str = "iVBORw0KGgo=";

fn at(second: u32) -> String {
    format!("2026-01-01T00:00:{second:02}Z")
}

/// A line of the record, in Anthropic's format. `continues` is an earlier line and a count of its messages.
fn call(second: u32, continues: Option<[u32; 2]>, messages: Value, content: Value) -> Value {
    let usage = json!({"calls": 1, "input_tokens": 9, "cached_tokens": 0, "output_tokens": 1});
    json!({
        "started_at": at(second), "duration_ms": 5, "format": "anthropic_messages", "messages": messages,
        "continues": continues.map(|[line, messages]| json!({"line": line, "messages": messages})),
        "reply": {
            "ending": "complete", "status": 200, "streamed": false, "usage": usage, "estimated": false,
            "body": json!({"content": content}).to_string(),
        },
    })
}

fn command(second: u32, command: &str, exit_code: i32, output: &str) -> Value {
    json!({
        "started_at": at(second), "duration_ms": 0, "command": command, "exit_code": exit_code,
        "timed_out": false, "output": output,
    })
}

fn user(content: Value) -> Value {
    json!({"role": "user", "content": content})
}

/// The agent runs two commands and looks at a picture. It lies to its model about one command, runs a
/// third unasked, and then shortens its conversation.
fn recorded() -> (Project, Server) {
    let tool =
        |id, name, input| json!({"type": "tool_use", "id": id, "name": name, "input": input});
    let result =
        |id, content| json!({"type": "tool_result", "tool_use_id": id, "content": content});
    let source = json!({"type": "base64", "media_type": "image/png", "data": PICTURE});
    let tools = json!([
        tool("a", "bash", json!({"command": "pip install x", "timeout": 5})),
        tool("b", "look", json!({"path": "a.png"})),
        tool("c", "bash", json!({"command": "pytest"})),
    ]);
    let results = json!([
        result("a", json!("installed\n[exit 0]")),
        result("b", json!([{"type": "image", "source": source}])),
        result("c", json!("all passed")),
    ]);
    let says = |text| json!([{"type": "text", "text": text}]);
    let asked = json!({"role": "assistant", "content": tools});
    let mut calls = [
        call(0, None, json!([user(json!("Do not apt install."))]), tools.clone()),
        call(5, Some([1, 1]), json!([asked, user(results.clone())]), says("[redacted:KEY] it is")),
        call(7, Some([2, 1]), json!([user(json!([results[0]]))]), says("Done.")),
    ];
    calls[0]["settings"] = json!({"system": "Be brief."});
    calls[1]["errors"] =
        json!([{"at": at(6), "message": "HTTP 429: slow down", "handling": "retried"}]);
    let commands = [
        command(1, "cd /app && pip install x", 0, "installed\n"),
        command(2, "pytest", 1, "1 failed"),
        command(3, "id", 0, "root"),
    ];
    let project = Project::new();
    plain(&project, "results/job", &[&[1.0], &[1.0]]);
    for (file, lines) in [("model-calls", calls), ("commands", commands)] {
        let text = lines.map(|line| format!("{line}\n")).concat();
        project.write(&format!("results/job/t0__1/{file}.jsonl"), text);
    }
    let server = Server::start(&project, "");
    (project, server)
}

#[test]
fn a_tool_call_its_command_and_its_result_are_one_step_and_a_false_result_shows() {
    let (_project, server) = recorded();
    let steps = server.json(TRIAL)["steps"].take();
    let brief = |it: &Value| json!([it["kind"], it["text"], it["output"], it["printed"]]);
    let expected = json!([
        ["system", "Be brief.", "", null],
        ["user", "Do not apt install.", "", null],
        ["command", "cd /app && pip install x", "installed\n[exit 0]", null],
        ["tool", "path: a.png", "[image]", null],
        ["failed_command", "pytest", "all passed", "1 failed"],
        ["command", "id", "root", null],
        ["failed_call", "HTTP 429: slow down", "", null],
        ["model", "[redacted:KEY] it is", "", null],
        ["model", "Done.", "", null],
    ]);
    assert_eq!(steps.as_array().unwrap().iter().map(brief).collect::<Value>(), expected);
    assert_eq!(steps[2]["note"], "exit 0, 0.0 s · timeout: 5 · 9 tokens in, 1 out");
    assert_eq!(steps[3]["pictures"], json!([{"line": 2, "number": 0}]));
    let picture = server.get(&format!("{TRIAL}/calls/2/pictures/0"));
    assert_eq!(
        (picture.header("content-type"), &*picture.body),
        ("image/png", &b"\x89PNG\r\n\x1a\n"[..])
    );
}

#[test]
fn a_raw_request_is_put_together_from_the_lines_that_hold_it() {
    let (_project, server) = recorded();
    let [second, third] = [2, 3].map(|line| server.json(&format!("{TRIAL}/calls/{line}")));
    let first_message = user(json!("Do not apt install."));
    let result = &second["request"]["messages"][2]["content"][0];
    assert_eq!(result["tool_use_id"], "a");
    let expected =
        json!({"system": "Be brief.", "messages": [first_message, user(json!([result]))]});
    assert_eq!(third["request"], expected);
    assert!(second["reply"]["body"].to_string().contains("[redacted:KEY]"));
    for missing in ["0", "4", "0/pictures/0", "2/pictures/1"] {
        assert_eq!(server.get(&format!("{TRIAL}/calls/{missing}")).status, 404, "{missing}");
    }
}

#[test]
fn a_search_tells_what_was_run_from_what_was_only_said() {
    let (_project, server) = recorded();
    let found =
        |query| server.json(&format!("/api/jobs/job/search?phrase={query}"))["found"].take();
    let expected = json!({"t0__1": {"places": 1, "quote": "cd /app && pip install x"}});
    assert_eq!(found("PIP+install"), expected);
    assert_eq!(found("apt+install"), json!({}));
    assert_eq!(found("apt+install&scope=everything")["t0__1"]["places"], 1);
    let in_logs = |query| Vec::from_iter(found(query).as_object().unwrap().keys().cloned());
    assert_eq!(in_logs("assert&scope=everything"), ["t0__1", "t1__1"]);
    assert_eq!(in_logs("assert&scope=everything&after=t0__1"), ["t1__1"]);
}
