//! The contract of docs/python-agents.md. The agents in `python_agent/` check it from the inside,
//! and return "kept" if all held.

use serde_json::{Value, json};

use crate::support::{Project, Run};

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
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for example in ["echo-agent", "program-agent"] {
        let project = Project::new();
        let mut command = project.command("run --json");
        command.arg(root.join("tasks/hello-world"));
        command.arg("-a").arg(root.join("examples").join(example));
        Run::of(&mut command).exits(0).ends(&["graded finished 1.0"]);
    }
}
