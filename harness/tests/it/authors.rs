//! `drydock task`, completions, and tasks from a git URL.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Project, Run, stdout_of};

#[test]
#[ignore = "needs a container engine"]
fn a_new_task_passes_its_check_and_leaves_no_results() {
    let project = Project::new();
    project.drydock("task new sum").exits(0).says("drydock task check ./sum");
    project.drydock("task new sum").exits(2).says("already exists");
    assert_eq!(project.drydock("task check sum").exits(0).stdout, "sum: passed\n");
    assert!(!project.path("results").exists());
}

#[test]
#[ignore = "needs a container engine"]
fn check_finds_tests_that_do_not_tell_work_from_none() {
    let project = Project::new();
    let reward = |value| format!("#!/bin/sh\necho {value} > /logs/verifier/reward.txt\n");
    project.task("easy", "").write("tasks/easy/tests/test.sh", reward("1"));
    project.task("hard", "").write("tasks/hard/tests/test.sh", reward("0"));
    let dice = "0.$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')";
    project.task("flaky", "").write(
        "tasks/flaky/tests/test.sh",
        reward(&format!("$([ -e done ] && echo 1 || echo {dice})")),
    );
    project
        .drydock("task check tasks -k 2")
        .exits(1)
        .says("easy: FAILED\n  error: nop passes")
        .says("hard: FAILED\n  error: oracle does not pass")
        .says("flaky: FAILED\n  error: flaky")
        .says("0 of 3 tasks passed");
}

#[test]
fn lints_name_the_file_and_the_mistake() {
    let project = Project::new();
    let solution = "#!/bin/sh\r\ntouch /app/done\r\n";
    project
        .task("sloppy", "[verifier]\nnetwork_mode = \"no-network\"")
        .write("tasks/sloppy/solution/solve.sh", solution)
        .write("tasks/sloppy/environment/answer.sh", solution)
        .write("tasks/sloppy/environment/docker-compose.yml", "")
        .write("tasks/sloppy/environment/Dockerfile", "FROM drydock-base\nCOPY t /tests/\n")
        .write(
            "tasks/sloppy/tests/test.sh",
            "# uvx\ncurl http://localhost/\napt-get -y install x\n",
        );
    project.task("typo", "[agent]\ntimeout_secs = 1\n").task("unsolved", "").task("fine", "");
    fs::rename(project.path("tasks/unsolved/solution"), project.path("tasks/unsolved/solutions"))
        .unwrap();
    project
        .drydock("task check tasks --dry-run")
        .exits(1)
        .says("fine: passed the lints\nsloppy")
        .says("error: environment/answer.sh is a copy of solution/solve.sh")
        .says("solution/solve.sh has CRLF")
        .says("environment/docker-compose.yml is ignored; did you mean docker-compose.yaml?")
        .says("environment/Dockerfile:2 bakes /tests/")
        .says("tests/test.sh:3 runs `apt-get install`")
        .says("task.toml:2: unknown key `agent.timeout_secs`; did you mean `timeout_sec`?")
        .says("error: solution/solve.sh is missing")
        .says("solutions is ignored; did you mean solution?");
}

#[test]
fn show_fills_in_defaults_and_no_secrets() {
    let project = Project::new();
    project.task("a", "[environment]\nmemory = '1G'\nenv = { KEY = '${HOME}' }\n").task("b", "");
    let shown = project.drydock("task show tasks/a --json").exits(0).json();
    assert_eq!(shown["environment"]["memory_mb"], 1024);
    assert_eq!(shown["environment"]["env"], json!({"KEY": "${HOME}"}));
    assert_eq!(shown["steps"][0]["agent"]["timeout_sec"], 3600.0);
    project.drydock("task show tasks").exits(2).says("there are 2 tasks");
    project.drydock("task show tasks -i b").exits(0).says("no-network");
}

fn shell(project: &Project, path: &str, script: &str) -> Run {
    let input = fs::File::open(project.write("input", script).path("input")).unwrap();
    Run::of(project.command(&format!("task shell {path}")).stdin(input))
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn a_shell_is_where_the_agent_would_be_or_was() {
    let project = Project::new();
    project
        .task("t", "[environment]\nworkdir = '/work'\nenv = { A = 'x \"y', B = \"1\\n2\" }\n")
        .write("tasks/t/environment/Dockerfile", "FROM drydock-base\nUSER nobody\n")
        .write("tasks/t/solution/solve.sh", "#!/bin/sh\ntouch /work/left\n");
    let script = "echo $(whoami) $PWD $A \"$B\" $(ls /sys/class/net | grep -c eth) $(ls); exit 7";
    assert_eq!(shell(&project, "tasks/t", script).exits(7).stdout, "nobody /work x \"y 1\n2 0\n");

    project.run("-a oracle --keep").exits(0);
    let kept = shell(&project, "results/job/t__1", script);
    let image = project.record("t__1")["kept_image"].take();
    crate::support::engine_command().args(["rmi", image.as_str().unwrap()]).output().unwrap();
    assert_eq!(kept.exits(7).stdout, "nobody /work x \"y 1\n2 0 left\n");
    shell(&project, "results/job/t__1", "").exits(2).says("is gone");
    shell(&project, "results/job", "").exits(2).says("no trial's");
}

#[test]
fn a_git_url_gives_the_tasks_at_its_ref() {
    let project = Project::new();
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.args([
            "-c",
            "user.name=a",
            "-c",
            "user.email=a@example.org",
            "-c",
            "commit.gpgsign=false",
        ]);
        stdout_of(git.args(arguments.split(' ')).current_dir(project.path("tasks")))
    };
    let commit = || ["init", "add .", "commit -m change", "rev-parse HEAD"].map(git)[3].clone();
    let url = format!("file://{}", project.path("tasks").display());
    let plan = |arguments: &str, last: &str| {
        let mut command = project.command(&format!("{arguments} --dry-run --json"));
        Run::of(command.arg(last).env("XDG_CACHE_HOME", project.path("cache")))
    };
    let run = |reference: &str| plan("run -a nop", &format!("{url}{reference}"));
    let planned = |run: Run| -> Value { run.exits(0).json()["planned"].take() };

    project.task("first", "");
    let first = commit();
    git("tag v1");
    assert_eq!(planned(run("")), 1);
    project.task("second", "");
    commit();
    for (reference, tasks) in [("", 2), ("@v1", 1), (&format!("@{first}"), 1)] {
        assert_eq!(planned(run(reference)), tasks, "{reference}");
    }
    run("@v2").exits(2).says("cannot fetch");

    let challenge = format!("name = 'c'\ntasks = ['{url}@v1']\nsubmissions = 'entries'\n");
    project.write("c/challenge.toml", challenge).agent("c/entries/one", "pass");
    assert_eq!(planned(plan("batch", "c/challenge.toml")), 1);

    std::os::unix::fs::symlink(project.path("c"), project.path("tasks/first/tests/out")).unwrap();
    commit();
    run("").exits(2).says("leads out of the repository");
    fs::remove_dir_all(project.path("tasks")).unwrap();
    assert_eq!(planned(run(&format!("@{first}"))), 1);
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_gets_the_mcp_headers_with_their_variables_filled_in() {
    let project = Project::new();
    let server = "[[environment.mcp_servers]]\nname = 's'\nurl = 'http://s'\n\
                  headers.Authorization = 'Bearer ${MCP_TOKEN}'";
    project.task("t", server).write("keys", "MCP_TOKEN=hunter2hunter2");
    let agent = "class Agent:
    def __init__(self, mcp_servers): self.sent = mcp_servers[0].headers['Authorization']
    async def run(self, instruction, environment, context):
        print(self.sent)
        if self.sent == 'Bearer ' + 'hunter2' * 2: await environment.exec('touch /app/done')
";
    project.write("mine/agent.py", agent);
    project.run("-a mine --env-file keys").exits(0).ends(&["graded finished 1.0"]);
    assert!(!project.read("results/job/t__1/agent/agent.log").contains("hunter2"));
}

#[test]
fn completions_know_every_command() {
    for shell in ["bash", "zsh", "fish"] {
        Project::new().drydock(&format!("completions {shell}")).exits(0).says("verifier-network");
    }
}

#[test]
#[ignore = "needs a container engine"]
fn an_env_file_keeps_its_dollars_whatever_its_line_ends() {
    let project = Project::new();
    project
        .task("t", "[environment.env]\nA = '${A}'\nB = '${B}'\n")
        .write("keys", "# keys\rA=pa$word\rB=\"${A} \\$5\"\r");
    let run = shell(&project, "tasks/t --env-file keys", "echo $A, $B");
    assert_eq!(run.exits(0).stdout, "pa$word, pa$word $5\n");
}
