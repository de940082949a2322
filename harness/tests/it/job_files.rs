//! Harbor's job files, and the options that add to a task or to an agent.

use std::process::Command;

use serde_json::json;

use crate::support::{Project, Run, stdout_of};

const REPORTS_WHAT_IT_GOT: &str = r#"
import json

class Agent:
    def __init__(self, logs_dir=None, mcp_servers=None, skills_dir=None, level=None, **others):
        self.got = {"servers": [dict(vars(it)) for it in mcp_servers], "skills": skills_dir, "level": level}

    async def run(self, instruction, environment, context):
        seen = await environment.exec(f"echo $GREETING; cat {self.got['skills']}/*/SKILL.md; echo kept > /tmp/out; touch /app/done")
        context.metadata = {**self.got, "instruction": instruction, "seen": seen.stdout}
"#;

const JOB: &str = "
job_name: job
jobs_dir: results
n_attempts: 3
environment:
  env: {GREETING: hello, SERVICE_TOKEN: kept-out-of-the-results}
agents:
  - import_path: agent/agent:Agent
    kwargs: {level: 1}
    skills: [skills]
    mcp_servers: [{name: web, url: 'http://localhost:1/sse'}]
datasets:
  - path: tasks
    exclude_task_names: [b]
artifacts: [/tmp/out]
extra_instruction_paths: [hint.md]
extra_instructions: [Be brief.]
";

#[test]
#[ignore = "needs a container engine"]
fn a_job_file_and_the_flags_over_it_reach_the_agent_and_outlast_a_resume() {
    let project = Project::new();
    let server =
        json!({"command": "serve", "args": ["-q"], "env": {"API_TOKEN": "also-kept-out-of-them"}});
    project
        .task("a", "")
        .task("b", "")
        .write("agent/agent.py", REPORTS_WHAT_IT_GOT)
        .write("skills/one/SKILL.md", "one\n")
        .write("two/SKILL.md", "two\n")
        .write("hint.md", "\u{feff}A hint.")
        .write(".mcp.json", json!({"mcpServers": {"local": server}}).to_string())
        .write("job.yaml", JOB.replace('\n', "\r\n"));
    let flags = "-k 1 --ak level=2 --skill two --mcp-config .mcp.json --json";
    project.drydock(&format!("run -c job.yaml {flags}")).exits(0).ends(&["graded finished 1.0"]);
    let check = || {
        let got = project.record("a__1")["agent_metadata"].take();
        assert_eq!(got["instruction"], "Make /app/done.\n\n\nA hint.\n\nBe brief.");
        assert_eq!((&got["seen"], &got["level"]), (&json!("hello\none\ntwo\n"), &json!(2)));
        let servers = got["servers"].as_array().unwrap();
        assert_eq!((&servers[0]["command"], &servers[1]["name"]), (&json!("env"), &json!("web")));
        assert_eq!(servers[0]["args"].as_array().unwrap()[1..], ["serve", "-q"]);
        assert_eq!(project.read("results/job/a__1/artifacts/tmp/out"), "kept\n");
        assert!(!project.read("results/job/config.json").contains("kept-out-of"));
    };
    check();

    std::fs::remove_dir_all(project.path("results/job/a__1")).unwrap();
    std::fs::remove_file(project.path("hint.md")).unwrap();
    project.drydock("resume latest").exits(2).says("export SERVICE_TOKEN");
    let secrets =
        "SERVICE_TOKEN=kept-out-of-the-results\nMCP_LOCAL_ENV_API_TOKEN=also-kept-out-of-them";
    project.write("keys", secrets).write("two/SKILL.md", "changed");
    project.drydock("resume latest --env-file keys").exits(2).says("two has changed since");
    project.write("two/SKILL.md", "two\n").drydock("resume latest --env-file keys").exits(0);
    check();
}

#[test]
#[ignore = "needs a container engine"]
fn a_file_with_only_metrics_runs_oracle_and_computes_them() {
    let project = Project::new();
    let rewards =
        |speed| format!(r#"echo '{{"right": 1, "speed": {speed}}}' > /logs/verifier/reward.json"#);
    let script = "import json, sys\n\
                  rows = [json.loads(line) for line in open(sys.argv[2])]\n\
                  json.dump({'product': rows[0]['speed'] * rows[1]['speed']}, open(sys.argv[4], 'w'))\n";
    project
        .task("a", "")
        .task("b", "")
        .write("tasks/a/tests/test.sh", rewards(0.5))
        .write("tasks/b/tests/test.sh", rewards(0.25))
        .write("metric.py", "raise SystemExit('no such column')")
        .write(
            "config.yaml",
            "metrics: [{type: min}, {type: uv-script, kwargs: {script_path: metric.py}}]",
        );
    let run = project.drydock("run -p tasks -c config.yaml");
    run.exits(3).says("so oracle runs").says("metric.py failed: no such column");

    let run = project.write("metric.py", script).drydock("resume latest --json");
    let expected = json!({"oracle": {"min of right": 1.0, "min of speed": 0.25, "product": 0.125}});
    assert_eq!(run.exits(0).json()["metrics"], expected);
    project.drydock("report latest").exits(0).says("product       0.125");
}

#[test]
#[ignore = "needs a container engine"]
fn an_extra_compose_file_and_a_mount_apply_to_a_task_that_has_no_compose_file() {
    let project = Project::new();
    let solution = r#"[ "$FROM_FILE $(cat '/my$data/note')" = "yes mounted" ] && touch /app/done"#;
    project
        .task("a", "")
        .write("tasks/a/solution/solve.sh", solution)
        .write("data/note", "mounted")
        .write("extra.yaml", "services: {main: {environment: {FROM_FILE: 'yes'}}}");
    let mounts = r#"[{"type":"bind","source":"data","target":"/my$data","read_only":true}]"#;
    let flags = format!("-a oracle --extra-docker-compose extra.yaml --mounts {mounts}");
    project.run(&flags).exits(0).ends(&["graded finished 1.0"]);

    project.write("extra.yaml", "services: {main: {privileged: true}}");
    project.drydock("resume latest").exits(2).says("extra.yaml has changed");
    project.run(&flags).exits(2).says("privileged in the service main; pass -y");
}

#[test]
#[ignore = "needs a container engine"]
fn each_timeout_has_a_multiplier_of_its_own() {
    let project = Project::new();
    project
        .task("a", "[agent]\ntimeout_sec = 100\n[verifier]\ntimeout_sec = 100")
        .write("tasks/a/solution/solve.sh", "sleep 600")
        .write("tasks/a/tests/test.sh", "sleep 600")
        .write(
            "job.yaml",
            "agents: [{name: oracle, max_timeout_sec: 50}]\nverifier: {override_timeout_sec: 30}",
        );
    let flags =
        "--timeout-multiplier 9 --agent-timeout-multiplier 0.01 --verifier-timeout-multiplier 0.01";
    let run = project.run(&format!("-c job.yaml {flags}"));
    run.exits(0).says("it was stopped after 0.5 s").says("the tests were stopped after 0.3 s");
}

#[test]
#[ignore = "needs a container engine"]
fn max_retries_sets_how_often_a_fault_is_retried() {
    let project = Project::new();
    let check = "[environment.healthcheck]\ncommand = 'false'\nretries = 1";
    project.task("a", check);
    for retries in [0, 1] {
        project.run(&format!("-a nop -r {retries}")).exits(3);
        assert_eq!(project.record("a__1")["retries"], retries);
    }
}

#[test]
#[ignore = "needs Compose"]
fn a_service_that_calls_a_model_is_not_left_offline_unless_someone_says_so() {
    let project = Project::new();
    let compose = "services: {user: {image: drydock-base, environment: ['ANTHROPIC_API_KEY=${ANTHROPIC_API_KEY}']}}";
    project
        .task("t", "")
        .write("tasks/t/environment/docker-compose.yaml", compose)
        .agent("a", "pass");
    let check = |flags: &str| project.drydock(&format!("run tasks --dry-run -y {flags}"));
    check("-a a")
        .exits(2)
        .says("its service user takes ANTHROPIC_API_KEY to call a hosted service");
    for flags in ["-a a --network public", "-a a --network no-network", "-a oracle"] {
        check(flags).exits(0);
    }
    project.write("tasks/t/task.toml", "[environment]\nallow_internet = true");
    check("-a a").exits(0);
}

#[test]
fn skills_come_from_a_repository_s_folder_of_skills() {
    let project = Project::new();
    project
        .task("a", "")
        .write("repository/skills/one/SKILL.md", "")
        .write("repository/skills/not-one/x", "");
    let commit = || {
        let script =
            "git init -q && git add -A && git -c user.name=t -c user.email=t@t commit -qm skills";
        stdout_of(Command::new("sh").args(["-c", script]).current_dir(project.path("repository")));
    };
    let url = format!("file://{}", project.path("repository").display()).replace(' ', "%20");
    let run = || project.drydock(&format!("run tasks -a nop --dry-run --skill {url}"));
    commit();
    run().exits(2).says("these folders in it have no SKILL.md: not-one");
    project.write("repository/skills/not-one/SKILL.md", "");
    commit();
    run().exits(0);
}

#[test]
fn a_mistake_is_refused_before_anything_runs() {
    let project = Project::new();
    project
        .task("a", "")
        .write("empty/notes/README.md", "")
        .write("mcp.json", r#"{"servers": {}}"#)
        .write("no-agent.yaml", "agents: [{model_name: openai/x}]")
        .write("zero.yaml", "agent_timeout_multiplier: 0");
    for (flags, expected) in [
        ("-c absent.yaml", "absent.yaml"),
        ("-c zero.yaml", "must be from 0.001 to 1000"),
        ("-c no-agent.yaml", "name the agent with -a"),
        ("--min-score 0.5", "name the agent with -a"),
        ("-m openai/x", "name the agent with -a"),
        ("-a nop --skill ./empty", "./empty: neither it nor a folder in it has a SKILL.md"),
        ("-a nop --mcp-config mcp.json", "mcp.json: it has neither mcpServers nor mcp_servers"),
        ("-a nop --artifact /a/../b", "without `..`"),
        ("-a nop --extra-docker-compose absent.yaml", "absent.yaml"),
        ("-a nop --mounts [{}]", "a mount: missing field `type`"),
        ("-a nop -m openai/x --sm", "--sm needs --base-url"),
        ("-a nop --replay-match order", "--replay <JOB>"),
    ] {
        Run::of(&mut project.job(flags)).exits(2).says(expected);
        assert!(!project.path("results").exists(), "{flags}");
    }
}
