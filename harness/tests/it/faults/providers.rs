//! A provider fails. It is a mock on loopback, and the agent has no retry code.

use std::io::Write;
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{SOLVED, assert_tidy};
use crate::support::model::{Model, respond, said};
use crate::support::{Project, Run};

/// Makes `CALLS` calls, and solves the task if the last answer was whole.
const CALLER: &str = r#"
    import urllib.request
    for _ in range(int(context.env.get("CALLS", 1))):
        answer = urllib.request.urlopen(urllib.request.Request(
            context.env["OPENAI_BASE_URL"] + "/chat/completions",
            json.dumps({"stream": True, "messages": [{"role": "user", "content": "my prompt"}], **json.loads(context.env.get("MORE", "{}"))}).encode(),
            {"Authorization": "Bearer " + context.env["OPENAI_API_KEY"]},
        )).read()
    if b"Done." in answer:
        await environment.exec("touch done")
"#;
/// Makes each answer cost a dollar.
const PRICE: &str = "--price 10000,0,0";

fn project(toml: &str) -> Project {
    let project = Project::new();
    project.task("t", toml).agent("a", CALLER);
    project
}

/// Runs the job with a gateway that gives up retrying after a second.
fn run_impatiently(project: &Project, model: &Model, flags: &str) -> Run {
    Run::of(
        project
            .job(&format!("-a a {} {flags}", model.flags()))
            .env("DRYDOCK_PROVIDER_TIMEOUT", "1"),
    )
}

fn error(status: u16, message: &str) -> (u16, Value) {
    (status, json!({"error": {"message": message}}))
}

fn cut(mut stream: TcpStream) {
    let event = json!({"choices": [{"index": 0, "delta": {"content": "Do"}}], "usage": {"prompt_tokens": 100}});
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 9999";
    drop(write!(stream, "{head}\r\n\r\ndata: {event}\n\n"));
}

#[test]
#[ignore = "needs a container engine"]
fn errors_that_pass_cost_no_trial_and_are_shown() {
    let project = project("");
    let model = Model::start(|_, number| match number % 4 {
        1 => error(429, "slow down"),
        2 => error(503, "busy"),
        _ => said("Done."),
    });
    let run = project.run(&format!("-a a --ae CALLS=3 -k 3 -n 3 {}", model.flags()));
    run.exits(0).ends(&[SOLVED; 3]).retries_nothing();
    let retried = model.requests().len() - 9;
    project.drydock("report results/job").says(&format!("Model calls: {retried} retried"));
    project
        .drydock("report results/job --format html")
        .says("failed_call")
        .says("HTTP 429: slow down");
}

#[test]
#[ignore = "needs a container engine"]
fn an_outage_longer_than_the_agent_s_timeout_is_waited_out_off_its_clock() {
    let project = project("[agent]\ntimeout_sec = 4");
    let began = std::sync::OnceLock::new();
    let model =
        Model::start(move |_, _| match began.get_or_init(Instant::now).elapsed().as_secs() {
            ..6 => error(503, "busy"),
            _ => said("Done."),
        });
    project.run(&format!("-a a {}", model.flags())).exits(0).ends(&[SOLVED]).retries_nothing();
    assert!(project.record("t__1")["call_failures"]["waited_seconds"].as_f64() >= Some(6.0));
}

#[test]
#[ignore = "needs a container engine"]
fn baseagent_outlasts_a_call_that_hangs() {
    let project = project("[agent]\ntimeout_sec = 10");
    let mut held = Vec::new();
    let model = Model::raw(move |_, number, stream| match number {
        0 => held.push(stream),
        _ => respond(&stream, said("Done.")),
    });
    let run = project.run(&format!("-a baseagent {}", model.flags()));
    run.exits(0).ends(&["graded finished 0.0"]).retries_nothing();
}

#[test]
#[ignore = "needs a container engine"]
fn a_dead_account_stops_the_job_at_its_first_trial() {
    let project = project("");
    let no_quota =
        (429, json!({"error": {"message": "see your plan", "type": "insufficient_quota"}}));
    for reply in
        [error(400, "Your credit balance is too low"), error(402, "more credits"), no_quota]
    {
        let cause = reply.1["error"]["message"].as_str().unwrap().to_owned();
        let model = Model::start(move |_, _| reply.clone());
        let run = project.run(&format!("-a a -k 3 -n 1 {}", model.flags()));
        run.exits(3).says("the job stopped").says(&cause).retries_nothing();
        let prompts =
            model.requests().into_iter().filter(|it| it.body.to_string().contains("my prompt"));
        assert_eq!(prompts.count(), 1);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn an_outage_that_outlasts_a_trial_s_tries_stops_the_job() {
    let project = project("");
    let run = run_impatiently(&project, &Model::start(|_, _| error(503, "busy")), "-k 3 -n 1");
    run.exits(3).says("the job stopped").says("is unavailable (HTTP 503: busy)");
    let record = project.record("t__1");
    assert_eq!((&record["retries"], &record["cause"]), (&json!(2), &json!("provider_down")));
    assert_tidy(&project, &["t__1"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_request_that_always_fails_earns_no_retry_and_no_time_and_is_shown_as_the_cause() {
    let project = project("");
    for status in [400, 402, 429, 500] {
        let model =
            Model::start(move |request, _| match request.body.to_string().contains("my prompt") {
                true => error(status, "insufficient_quota"),
                false => said("OK"),
            });
        let run = run_impatiently(&project, &model, "");
        run.exits(0).ends(&["graded crashed 0.0"]).retries_nothing();
        run.says(&format!("its last model call failed: HTTP {status}: insufficient_quota"));
        assert_eq!(project.record("t__1")["call_failures"]["waited_seconds"], 0.0);
    }
    let run =
        run_impatiently(&project, &Model::start(|_, _| said("OK")), r#"--ae MORE={"plugins":[1]}"#);
    run.exits(0).says(
        "its last model call failed: HTTP 400 from drydock: the field `plugins` is not forwarded",
    );
    assert!(project.read("results/job/t__1/model-calls.jsonl").contains(r#""ending":"refused""#));
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_that_hangs_up_on_failing_calls_forever_gains_only_the_allowance() {
    let project = project("[agent]\ntimeout_sec = 2");
    let body =
        CALLER.replace("    import urllib.request\n", "").replace("\n    ", "\n            ");
    let body = body.replace("            )).read()", "            ), timeout=0.5).read()");
    project.agent("a", &format!("    import urllib.request\n    while True:\n        try:{body}\n        except OSError: pass"));
    let model = Model::start(|request, _| match request.body.to_string().contains("my prompt") {
        true => error(429, "slow down"),
        false => said("OK"),
    });
    run_impatiently(&project, &model, "").exits(0).ends(&["graded timeout 0.0"]).retries_nothing();
    assert_eq!(project.record("t__1")["call_failures"]["waited_seconds"], 3.0);
}

#[test]
#[ignore = "needs a container engine"]
fn a_trial_whose_stream_is_cut_runs_again_and_every_try_is_paid_for() {
    let project = project("");
    let model = Model::raw(|_, number, stream| match number {
        1 | 4 => cut(stream),
        _ => respond(&stream, said("Done.")),
    });
    let run = project.run(&format!("-a a --ae CALLS=2 {PRICE} {}", model.flags()));
    run.exits(0).ends(&[SOLVED]).says("the provider failed the agent's last call");
    assert_eq!(project.record("t__1")["retries"], 2);
    let report = run.json();
    assert_eq!(
        (&report["spent_usd"], &report["estimated_usd"]),
        (&json!(model.requests().len() as f64), &json!(2.0))
    );
    assert_eq!(report["summary"]["cost_usd"], 2.0);
    project.drydock("report results/job").says("$8.00 spent ($2.00 of it estimated)");
    assert_tidy(&project, &["t__1"]);
}

#[test]
#[ignore = "needs a container engine"]
fn spending_and_its_limit_survive_kills_and_a_hangup() {
    let project = project("");
    let (third_call, calls) = mpsc::channel();
    let mut held = Vec::new();
    let model = Model::raw(move |_, number, stream| {
        if number % 3 == 2 && number < 9 {
            held.push(stream);
            third_call.send(()).unwrap();
        } else {
            respond(&stream, said("Done."));
        }
    });
    let mut command =
        project.job(&format!("-a a --ae CALLS=5 {PRICE} --job-cost-limit 10 {}", model.flags()));
    for (signal, exit_code) in
        [(Signal::KILL, None), (Signal::KILL, None), (Signal::HUP, Some(130))]
    {
        let mut job = command.spawn().unwrap();
        calls.recv_timeout(Duration::from_secs(600)).unwrap();
        kill_process(Pid::from_child(&job), signal).unwrap();
        assert_eq!(job.wait().unwrap().code(), exit_code);
        command = project.command("resume results/job --json");
    }
    // Three calls were in flight at a signal, and seven were answered.
    let run = Run::of(&mut command);
    run.exits(3).says("cost limit of $10");
    assert_eq!(model.requests().len(), 10);
    assert_eq!(
        (&run.json()["spent_usd"], &run.json()["estimated_usd"]),
        (&json!(10.0), &json!(3.0))
    );
    let stored: Value = serde_json::from_str(&project.read("results/job/result.json")).unwrap();
    assert_eq!(stored["drydock"]["spent_usd"], 10.0);
}
