//! An agent that does not load: `agent check` finds that out, and `run` stops.

use serde_json::json;

use crate::support::{Project, Run};

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn check_loads_the_agent_in_its_container_and_runs_no_more_of_it() {
    let project = Project::new();
    let trace = project.path("loaded-on-the-host");
    let healthy = format!(
        "import os\nos.environ['OPENAI_API_KEY'], os.environ['LLM_MODEL']\nprint('noise')\n\
         os.path.exists({:?}) and open({trace:?}, 'w')\n\
         class Agent:\n    def __init__(self, model_name, logs_dir): (logs_dir / 'a').write_text(model_name)\n    \
         setup = run = lambda *_, **__: exit(1)\n",
        project.path("")
    );
    let verdict =
        project.write("a/agent.py", healthy).drydock("agent check a --json").exits(0).json();
    assert_eq!((&verdict["accepted"], &verdict["loads"]), (&json!(true), &json!(true)));
    assert!(!trace.exists());

    project.write("a/agent.py", "import helper\nclass Agent: ...");
    for (helper, cause) in [
        ("def f(:", "SyntaxError: invalid syntax (helper.py:1)"),
        ("import absent", "ModuleNotFoundError: No module named 'absent' (helper.py:1)"),
        ("", "TypeError: Agent has no method run(instruction, environment, context)"),
        ("import os; os._exit(0)", "it exited with code 0 before the handshake"),
    ] {
        let run = project.write("a/helper.py", helper).drydock("agent check a --json");
        let verdict = run.exits(1).json();
        let found = ["accepted", "loads", "reason", "message"].map(|key| &verdict[key]);
        assert_eq!(json!(found), json!([false, false, "load_failed", cause]));
    }
}

#[test]
#[ignore = "needs a container engine"]
fn check_starts_a_program_up_to_its_handshake() {
    let project = Project::new();
    project.write("a/agent.toml", "command = ['sh', 'main.sh']");
    project.write("a/main.sh", r#"echo '{"id": 1, "method": "initialize"}'; sleep 1000"#);
    project.drydock("agent check a").exits(0).says("and it loads");
    project.write("a/main.sh", "no-such-program");
    project.drydock("agent check a").exits(1).says("no-such-program: not found").says("code 127");
}

#[test]
fn check_with_no_engine_says_what_it_could_not_check() {
    let project = Project::new();
    project.agent("a", "return (");
    let check = |flags: &str| {
        let mut command = project.command(&format!("agent check a --env docker {flags}"));
        Run::of(command.env("DOCKER_HOST", format!("unix://{}", project.path("none").display())))
    };
    check("").exits(3).says("accepted, and not loaded").says("a syntax error").says("--no-load");
    assert_eq!(check("--json").exits(3).json()["loads"], json!(null));
    check("--no-load").exits(0).says("accepted, and not loaded");
}

#[test]
#[ignore = "needs a container engine"]
fn a_run_stops_at_the_first_trial_of_an_agent_that_does_not_load() {
    let project = Project::new();
    project.task("t", "").write("a/agent.py", "import absent\nclass Agent: ...");
    let run = project.run("-a a -k 20 -n 1");
    run.exits(1).says("the job stopped: a does not load: ModuleNotFoundError");
    assert_eq!(run.stderr.matches("ModuleNotFoundError").count(), 1, "{}", run.stderr);
    let summary = project.drydock("report latest");
    assert!(!summary.says("drydock agent check").stdout.contains("resume"), "{summary:?}");
    let entries = std::fs::read_dir(project.path("results/job")).unwrap().flatten();
    assert_eq!(entries.filter(|it| it.path().join("result.json").exists()).count(), 1);
}

#[test]
#[ignore = "needs a container engine"]
fn no_trial_waits_for_another_to_load_and_a_later_failure_stops_nothing() {
    let project = Project::new();
    // The first trial loads for ever, so the others start only if they do not wait for it.
    let agent = "import time\nclass Agent:\n    def __init__(self, skills_dir=None):\n        \
                 if skills_dir: time.sleep(1000)\n    def run(self, *_): raise ValueError\n";
    project.task("a-slow", "[environment]\nskills_dir = '/app'\n[agent]\ntimeout_sec = 300");
    project.task("b", "").task("c", "").write("a/agent.py", agent);
    let job = project.job("-a a -n 2").spawn().unwrap();
    crate::support::wait_until("the other trials end", || {
        ["b", "c"].iter().all(|it| project.path(&format!("results/job/{it}__1")).exists())
    });
    crate::support::stdout_of(std::process::Command::new("kill").arg(job.id().to_string()));
    Run::finish(job).exits(130);
    assert_ne!(project.record("a-slow__1")["agent_stop"], "timeout");
    assert_eq!(project.record("c__1")["agent_stop"], "crashed");
}

#[test]
#[ignore = "needs a container engine"]
fn the_other_agents_of_a_matrix_go_on() {
    let project = Project::new();
    project.task("t", "").agent("broken", "return (").agent("sound", "pass");
    let run = project.run("-a broken -a sound -k 3 -n 1");
    run.exits(1).says("no more trials of broken will start").says("broken does not load");
    let trials = run.json()["trials"].take();
    let count =
        |stop| trials.as_array().unwrap().iter().filter(|it| it["agent_stop"] == stop).count();
    assert_eq!((count("load_failed"), count("finished")), (1, 3), "{trials}");
}
