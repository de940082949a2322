//! Runs under a deadline that moves.

use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use baseagent::Config;
use drydock_bridge::{Defaults, Local, Session, rpc};
use serde_json::{Value, json};

use crate::harness::Harness;
use crate::model_server::Answer::{self, Late, Say};
use crate::model_server::ModelServer;

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// Runs the agent, and returns its `stop` and its requests. `deadline` gets the seconds since the
/// first call of `start`, and gives the deadline in seconds from that same moment.
async fn run(
    settings: &str,
    script: Vec<Answer>,
    deadline: fn(f64) -> f64,
) -> (Value, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let settings = format!("agent.verify = false\n{settings}");
    std::fs::write(folder.path().join("baseagent.toml"), settings).unwrap();
    let server = ModelServer::scripted(script).await;
    let env = json!({"LLM_MODEL": "x", "OPENAI_BASE_URL": server.root});
    let workdir = folder.path().to_str().unwrap().to_owned();
    let began = OnceLock::new();
    let harness = Arc::new(Harness {
        handshake: json!({"workdir": workdir, "env": env}),
        local: Local::new(Defaults { workdir, ..Defaults::default() }).unwrap(),
        deadline: Box::new(move || {
            let began = *began.get_or_init(now);
            began + deadline(now() - began)
        }),
        finish: OnceLock::new(),
    });
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (reader, writer) = tokio::io::split(ours);
    tokio::spawn(async move { rpc::serve(reader, writer, 8, &*harness).await });
    let (reader, writer) = tokio::io::split(theirs);
    let session = Session::over(rpc::Client::new(reader, writer)).await.unwrap();
    let finish = baseagent::run(&session, Config::discover(folder.path()).unwrap()).await;
    let requests = server.requests.lock().unwrap();
    let texts = requests.iter().map(|request| request.text.clone()).collect();
    (finish.metadata.unwrap()["stop"].clone(), texts)
}

#[tokio::test]
async fn time_that_is_given_back_counts_toward_no_limit() {
    let script = vec![Late(4.0, Answer::shell("sleep 0.2; expr 400 + 56").into()), Say("ok")];
    let (stop, requests) = run("model.timeout_sec = 1", script, |elapsed| elapsed + 3.0).await;
    assert_eq!((stop, requests.len()), (json!("done"), 2));
    assert!(requests[1].contains("456") && !requests[1].contains("still running"));
    assert!(!requests[1].contains("close to the limit"));
}

#[tokio::test]
async fn a_script_is_not_killed_for_time_that_is_given_back() {
    let code = json!({"code": "import time; time.sleep(1.5); 400 + 56", "timeout_ms": 500});
    let script = vec![Answer::Call(vec![("run_script", code)]), Say("ok")];
    let (_, requests) = run("tools.enable = ['all']", script, |elapsed| elapsed + 60.0).await;
    assert!(requests[1].contains("Value: 456"), "{}", requests[1]);
}

#[tokio::test]
async fn a_deadline_that_moves_back_stops_a_model_call() {
    let script = vec![Late(60.0, Say("ok").into())];
    let (stop, _) = run("", script, |elapsed| if elapsed < 0.5 { 600.0 } else { 3.0 }).await;
    assert_eq!(stop, "out_of_time");
}

#[tokio::test]
async fn a_request_times_out_while_the_deadline_stands_still() {
    let script = vec![Late(60.0, Say("ok").into())];
    let (stop, _) = run("model = { timeout_sec = 1, retries = 0 }", script, |_| 600.0).await;
    assert_eq!(stop, "model_failed");
}
