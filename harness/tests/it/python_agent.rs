//! The contract of docs/python-agents.md. The agents in `python_agent/` check it from the inside,
//! and return "kept" if all held.

use std::io::Write;
use std::net::Shutdown;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::model::{Model, respond, said};
use crate::support::{Project, Run, stdout_of};

const AGENT_LOG: &str = "results/job/t__1/agent/agent.log";

/// Runs `source` as the agent, and gives its trial's record.
fn run(project: &Project, source: &str, flags: &str) -> Value {
    project.task("t", "[agent]\ntimeout_sec = 120").write("a/agent.py", source);
    project.run(&format!("-a a {flags}")).exits(0);
    project.record("t__1")
}

/// Runs `source` as the agent, and checks that it reports the contract as kept.
#[track_caller]
fn assert_contract_kept(project: &Project, source: &str, flags: &str) -> Value {
    let record = run(project, source, flags);
    let summary = record["agent_message"].as_str().unwrap_or_default();
    assert!(summary.starts_with("kept"), "{summary}\n{}", project.read(AGENT_LOG));
    assert_eq!(record["agent_stop"], "finished");
    record
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn exec_behaves_as_harbors() {
    assert_contract_kept(&Project::new(), include_str!("python_agent/commands.py"), "");
}

#[test]
#[ignore = "needs a container engine"]
fn files_make_the_round_trip() {
    assert_contract_kept(&Project::new(), include_str!("python_agent/files.py"), "");
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_reaches_its_own_server_as_localhost() {
    let project = Project::new();
    project.task("t", "").agent(
        "a",
        r#"
        import socket
        server = socket.create_server(("localhost", 0))
        socket.create_connection(("localhost", server.getsockname()[1])).sendall(b"heard")
        return server.accept()[0].recv(5).decode()
        "#,
    );
    project.run("-a a").exits(0);
    assert_eq!(project.record("t__1")["agent_message"], "heard");
}

#[test]
#[ignore = "needs a container engine"]
fn a_harbor_agent_runs_without_harbor() {
    let source = include_str!("python_agent/harbor_style.py");
    let record = assert_contract_kept(&Project::new(), source, "--ak turns=3 --ae COLOUR=teal");
    assert_eq!(record["usage"]["input_tokens"], 41);
}

#[test]
#[ignore = "needs a container engine"]
fn an_unruly_agent_harms_neither_the_bridge_nor_its_report() {
    for flags in ["", "--agent-on-host"] {
        let project = Project::new();
        project.write("a/main.py", "OWN = True");
        let record = assert_contract_kept(&project, include_str!("python_agent/unruly.py"), flags);
        let usage = ["input_tokens", "cached_tokens", "output_tokens", "cost_usd"];
        assert_eq!(json!(usage.map(|name| &record["usage"][name])), json!([12, 0, 3, null]));
        assert_eq!(project.read("results/job/t__1/agent/notes.txt"), "never closed");
        let log = project.read(AGENT_LOG);
        assert!(log.contains("printed on import") && log.contains("printed by a child"), "{log}");
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_failure_is_summed_up_with_the_agents_own_line() {
    let cases = [
        ("def f(:", "load_failed", "SyntaxError: invalid syntax (agent.py:2)"),
        ("def __init__(s): {}['key']", "load_failed", "KeyError: 'key' (agent.py:2)"),
        ("pass", "load_failed", "TypeError: Agent has no method run("),
        ("run = setup = lambda *_: __import__('json').loads('')", "crashed", "(agent.py:2)"),
        ("run = lambda *_: exit('two\\nlines')", "crashed", "SystemExit: two lines (agent.py:2)"),
        ("run = lambda *_: exit(0)", "finished", ""),
    ];
    for (body, stop, cause) in cases {
        let project = Project::new();
        let record = run(&project, &format!("class Agent:\n    {body}\n"), "");
        let summary = record["agent_message"].as_str().unwrap_or_default();
        assert!(record["agent_stop"] == stop && summary.contains(cause), "{body}: {record}");
        assert!(!project.read(AGENT_LOG).contains("_drydock"), "{body}");
    }
}

#[test]
#[ignore = "needs a container engine"]
fn the_examples_solve_hello_world() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for example in ["echo-agent", "program-agent"] {
        let project = Project::new();
        let mut command = project.command("run --json");
        command.arg(root.join("tasks/hello-world"));
        command.arg("-a").arg(root.join("examples").join(example));
        Run::of(&mut command).exits(0).ends(&["graded finished 1.0"]);
    }
}

/// Runs a script of `python_agent/` on this machine, and returns what it printed. Its first
/// argument is `path`, which is relative to this crate.
fn run_script(name: &str, path: &str, more: &[String]) -> String {
    let (root, project) = (Path::new(env!("CARGO_MANIFEST_DIR")), Project::new());
    let mut python = Command::new("python3");
    python.arg("-B").arg(root.join("tests/it/python_agent").join(name));
    stdout_of(python.arg(root.join(path)).args(more).current_dir(project.path("")))
}

#[test]
fn the_context_follows_a_deadline_that_moves() {
    assert_eq!(run_script("moving_deadline.py", "driver/main.py", &[]), "kept");
}

#[test]
fn the_template_retries_passing_errors_and_raises_when_it_gives_up() {
    let cases: [(&[&str], &str); 7] = [
        (&["429", "drop", "529", "ok"], "[1, 2, 4] returned Done."),
        (&["slow"], "[] returned Done."),
        (&["503"; 5], "[1, 2, 4, 8] raised The model call failed: HTTP 503"),
        (&["503\r\nx-should-retry: false"], "[] raised The model call failed: HTTP 503"),
        (&["400"], "[] raised The model call failed: HTTP 400"),
        (&["402"], "[] raised The model call failed: HTTP 402"),
        (&["budget"], "[] returned Stopped: the budget is spent."),
    ];
    for (script, expected) in cases {
        let model = Model::raw(move |_, number, mut stream| {
            match script[number] {
                "drop" => {}
                "ok" => respond(&stream, said("Done.")),
                "slow" => {
                    // The agent's deadline has passed, as far as it knows.
                    std::thread::sleep(Duration::from_millis(1500));
                    respond(&stream, said("Done."));
                }
                "budget" => respond(&stream, (402, json!({"error": {"type": "budget_exceeded"}}))),
                head => write!(stream, "HTTP/1.1 {head}\r\ncontent-length: 0\r\n\r\n").unwrap(),
            }
            // Closing with part of the request unread would reset the connection.
            stream.shutdown(Shutdown::Write).ok();
            std::io::copy(&mut stream, &mut std::io::sink()).ok();
        });
        let ended = run_script("template.py", "templates/python-agent", &[model.base_url()]);
        assert!(ended.starts_with(expected), "{script:?}: {ended}");
        assert_eq!(model.requests().len(), script.len());
    }
}
