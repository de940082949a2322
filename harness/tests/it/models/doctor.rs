//! `drydock doctor -m`, against servers that each have one thing wrong.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::model::{Model, said};
use crate::support::{Project, Run};

const KEY: &str = "sk-test-0123456789";

fn doctor(flags: &str) -> Run {
    Project::new().write(".env", format!("THE_KEY={KEY}")).drydock(&format!("doctor {flags}"))
}

fn error(status: u16, message: &str) -> (u16, Value) {
    (status, json!({"error": {"message": message}}))
}

#[test]
fn a_working_model_gets_one_call_and_its_tokens_and_cost_are_shown() {
    let calling = || Model::calling(vec![("note", json!({"text": "OK"}))]);
    let model = calling();
    let run =
        doctor(&format!("{} --api-key-name THE_KEY --effort low --price 10,0,100", model.flags()));
    run.exits(0).says("scripted answers in openai_chat_completions").says("100 in, 10 out");
    run.says("$0.002000, from the given price");
    let [request] = &model.requests()[..] else { panic!("{:?}", model.requests()) };
    assert!(request.head.contains(KEY));
    assert_eq!(request.body["reasoning_effort"], "low");
    assert_eq!(request.body["tools"][0]["function"]["name"], "note");

    doctor(&calling().flags()).exits(0).says("unknown; give --price");
}

#[test]
fn a_refusal_is_put_down_to_its_cause() {
    for (status, message, flags, expected) in [
        (401, "Unauthorized", "", "no key"),
        (401, "Incorrect API key: sk-test-0123456789", "--api-key-name THE_KEY", "bad key"),
        (400, "API key not valid.", "--api-key-name THE_KEY", "bad key"),
        (402, "Payment required", "", "no credit"),
        (429, "insufficient_quota", "", "no credit"),
        (400, "Your credit balance is too low", "", "no credit"),
        (404, "The model `openai/x` does not exist.", "", "no such model"),
        (400, "Model Not Exist", "", "try -m x"),
        (404, "Not Found", "", "wrong address"),
        (429, "Slow down", "", "rate limit"),
        (503, "Overloaded", "", "unavailable"),
        (400, "Unsupported value", "--effort max", "may lack this --effort"),
    ] {
        let model = Model::start(move |_, _| error(status, message));
        let run = doctor(&format!("-m openai/x --base-url {} {flags}", model.base_url()));
        run.exits(1).says(expected).says(&format!("HTTP {status}"));
        assert!(!run.stdout.contains(KEY), "{}", run.stdout);
    }
}

#[test]
fn a_model_that_refuses_or_ignores_tools_is_found_out() {
    for (status, message) in
        [(400, "Bad request"), (404, "No endpoints support tool use"), (500, "tools need --jinja")]
    {
        let model = Model::start(move |request, _| match request.body["tools"].is_null() {
            true => said("OK"),
            false => error(status, message),
        });
        doctor(&model.flags()).exits(1).says("no tool support").says(message);
    }
    doctor(&Model::calling(Vec::new()).flags()).exits(1).says("no tool support");
}

#[test]
fn a_server_of_another_format_is_found_out() {
    let model = Model::start(|request, _| match request.head.starts_with("POST /v1/messages") {
        true => (
            200,
            json!({"content": [{"type": "tool_use", "id": "1", "name": "note", "input": {}}]}),
        ),
        false => error(404, "Not Found"),
    });
    doctor(&model.flags()).exits(1).says("wrong format").says("--api-format anthropic_messages");
    let run = doctor(&format!("{} --api-format anthropic_messages", model.flags()));
    run.exits(0).says("the server reports no counts");
}

#[test]
fn a_missing_key_and_a_missing_server_are_named() {
    let model = Model::calling(Vec::new());
    let run = doctor(&format!("{} --api-key-name DRYDOCK_TEST_UNSET", model.flags()));
    run.exits(1).says("needs a key: export DRYDOCK_TEST_UNSET");
    assert!(model.requests().is_empty());

    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    doctor(&format!("-m x --base-url http://{closed}")).exits(1).says("unreachable");
    doctor("--effort low").exits(2).says("need -m MODEL");
}
