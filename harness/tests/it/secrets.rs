//! Secrets that arrive by every route, and that agents and tests do their best to spill.

use std::io::Write;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::model::{Model, respond, said};
use crate::support::{Project, Run, stdout_of, wait_until};

/// Every planted secret holds this, and nothing else in a project does.
const MARK: &str = "Zq7";
/// [`MARK`] in base64, which is how most of the secrets begin when they are encoded.
const ENCODED_MARK: &str = "WnE3";

/// The flags that give secrets, and the variables that give them again to `resume`.
const FLAGS: &str = r#"--ae PGPASSWORD=Zq7"p\g&é --ae DATABASE_URL=postgres://app:Zq7url@db/app
    --ae GITHUB_PAT=${MY_PAT} --ae SPARE_TOKEN=${UNSET:-Zq7default} --ae MAX_TOKENS=4096
    --ak api_key=Zq7option --ak db={"hosts":[{"password":"Zq7nested"}],"pin":31415926,"port":5432}
    --ve PGPASSWORD=Zq7tests --env-file keys.env -y"#;
const EXPORTS: [(&str, &str); 7] = [
    ("PGPASSWORD", r#"Zq7"p\g&é"#),
    ("PGPASSWORD_2", "Zq7tests"),
    ("DATABASE_URL", "postgres://app:Zq7url@db/app"),
    ("SPARE_TOKEN", "Zq7default"),
    ("AK_API_KEY", "Zq7option"),
    ("AK_DB_HOSTS_0_PASSWORD", "Zq7nested"),
    ("AK_DB_PIN", "31415926"),
];

const TASK: &str = r#"
artifacts = ["/app/out"]
[environment.env]
SERVICE_TOKEN = "Zq7literal"
FROM_FILE = "${FILE_SECRET}"
FROM_DOTENV = "${DOTENV_SECRET}"
SESSION_KEY = "${UNSET:-Zq7fallback}"
[[environment.mcp_servers]]
name = "m"
url = "http://localhost:1/sse"
headers = { Authorization = "Bearer Zq7header" }
[verifier]
environment_mode = "separate"
env = { JUDGE_KEY = "Zq7judge" }
"#;

/// Passes only if the artifact has its true bytes, and the tests have their true variables.
const TESTS: &str = r#"#!/bin/sh
env | tee /logs/verifier/env.txt
cat /app/out/answer
printf '%s\n' 'Zq7"p\g&é' 'Zq7option' '[redacted:JUDGE_KEY]' 'Zq7nested 31415926' > /tmp/expected
if cmp /tmp/expected /app/out/answer && [ "$PGPASSWORD" = Zq7tests ]; then echo 1; else echo 0; fi \
    > /logs/verifier/reward.txt
echo "the key is $JUDGE_KEY"
"#;

const AGENT: &str = r#"
import base64, json, os, shlex, sys, time, urllib.parse, urllib.request

BUILT_IN = "sk-proj-Zq7Zq7aB3dE5fG7hJ9kL1"

def ask(env, content, stream):
    body = {"model": "m", "stream": stream, "messages": [{"role": "user", "content": content}]}
    reply = urllib.request.urlopen(urllib.request.Request(
        env["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(),
        {"Authorization": "Bearer " + env["OPENAI_API_KEY"]},
    )).read().decode()
    if not stream:
        return json.loads(reply)["choices"][0]["message"]["content"]
    events = [json.loads(line[6:]) for line in reply.splitlines() if line.startswith("data: {")]
    return "".join(choice["delta"]["content"] for event in events for choice in event["choices"])

class Agent:
    def __init__(self, logs_dir, api_key, db, **rest):
        self.logs, self.key, self.db = logs_dir, api_key, db

    async def run(self, instruction, environment, context):
        env, nested = context.env, self.db["hosts"][0]["password"]
        names = ["PGPASSWORD", "DATABASE_URL", "GITHUB_PAT", "SPARE_TOKEN"]
        of_task = await environment.exec("echo $SERVICE_TOKEN $FROM_FILE $FROM_DOTENV $SESSION_KEY")
        secrets = [env[name] for name in names] + of_task.stdout.split()
        secrets += [self.key, nested, BUILT_IN, "Zq7url", "Zq7header", "Zq7provider", str(self.db["pin"])]
        forms = [str, json.dumps, urllib.parse.quote, lambda it: base64.b64encode(it.encode()).decode()]
        spill = " ".join(form(secret) for secret in secrets for form in forms)

        print(spill, "MAX_TOKENS=" + env["MAX_TOKENS"], file=sys.stderr)
        for letter in self.key:
            os.write(2, letter.encode())
            time.sleep(0.01)
        with open(os.path.join(self.logs, "own.json"), "w") as file:
            json.dump({"spill": spill, "db": self.db}, file)
        await environment.exec(f"echo {shlex.quote(spill)} | tee /logs/agent/of-task.txt >&2")
        await environment.exec("touch /logs/agent/$SERVICE_TOKEN; printf %9996s; echo $SERVICE_TOKEN")

        ask(env, spill, False)
        answer = [ask(env, env["PGPASSWORD"], False), ask(env, self.key, True)]
        answer += ["[redacted:JUDGE_KEY]", f"{nested} {self.db['pin']!r}"]
        await environment.exec(f"mkdir out; printf '%s\\n' {shlex.join(answer)} > out/answer")
        context.metadata = {"spill": spill, self.key: [self.db]}
        raise RuntimeError(spill)
"#;

/// Repeats the first message. In a stream, it sends two characters at a time.
fn parrot() -> Model {
    Model::raw(|request, _, mut stream| {
        let heard = request.body["messages"][0]["content"].as_str().unwrap();
        if request.body["stream"] != true {
            return respond(&stream, said(heard));
        }
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close";
        write!(stream, "{head}\r\n\r\n").unwrap();
        for piece in Vec::from_iter(heard.chars()).chunks(2) {
            let delta = json!({"content": String::from_iter(piece)});
            write!(stream, "data: {}\n\n", json!({"choices": [{"delta": delta}]})).unwrap();
        }
        write!(stream, "data: [DONE]\n\n").unwrap();
    })
}

fn planted() -> Project {
    let project = Project::new();
    project.task("t", TASK).write("tasks/t/tests/test.sh", TESTS).write("agent/agent.py", AGENT);
    project.write("tasks/t/tests/Dockerfile", "FROM drydock-base\nCOPY test.sh /tests/\n");
    project.write(".env", "DOTENV_SECRET=Zq7dotenv\n");
    project.write("keys.env", "FILE_SECRET=Zq7file\nMY_PAT=Zq7pat\nMODEL_KEY=Zq7provider\n");
    project
}

fn record(project: &Project, model: &Model, flags: &str) -> Run {
    let run = project.run(&format!("{flags} {FLAGS} {} --api-key-name MODEL_KEY", model.flags()));
    run.exits(0).ends(&["graded crashed 1.0"]);
    run
}

#[track_caller]
fn assert_clean(place: &str, text: &str) {
    for mark in [MARK, ENCODED_MARK, "31415926"] {
        let line = text.lines().find(|line| line.contains(mark));
        assert!(line.is_none(), "{place} has {mark}: {line:?}");
    }
}

#[track_caller]
fn assert_nothing_spilled(project: &Project, run: &Run) {
    assert_clean("standard output", &run.stdout);
    assert_clean("standard error", &run.stderr);
    assert_folder_is_clean(project);
}

/// Checks every file of every job. JSON files must still be readable.
#[track_caller]
fn assert_folder_is_clean(project: &Project) {
    for entry in walkdir::WalkDir::new(project.path("results")).into_iter().flatten() {
        let name = entry.path().strip_prefix(project.path("")).unwrap().to_str().unwrap();
        assert_clean("a name", name);
        if let Ok(target) = entry.path().read_link() {
            assert_clean(name, target.to_str().unwrap());
        }
        let text = if entry.file_type().is_file() { project.read(name) } else { continue };
        assert_clean(name, &text);
        if name.ends_with(".json") || name.ends_with(".jsonl") {
            let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
            assert!(values.all(|value| value.is_ok()), "{name}: {text}");
        }
    }
}

#[test]
#[ignore = "needs a container engine"]
fn no_secret_reaches_the_folder_a_report_or_the_terminal() {
    let (project, model) = (planted(), parrot());
    for flags in ["-a ./agent -v", "-a ./agent --agent-on-host"] {
        let run = record(&project, &model, flags);
        assert_nothing_spilled(&project, &run);
        let files = "commands.jsonl model-calls.jsonl result.json agent/agent.log agent/own.json \
                     agent/of-task.txt agent/trajectory.json verifier/test-stdout.txt \
                     verifier/env.txt artifacts/app/out/answer";
        for file in files.split(' ') {
            assert!(
                project.read(&format!("results/job/t__1/{file}")).contains("[redacted:"),
                "{file}"
            );
        }
        assert!(project.read("results/job/t__1/agent/agent.log").contains("MAX_TOKENS=4096"));
        assert_eq!(project.record("t__1")["reason"], "the key is [redacted:JUDGE_KEY]");
    }
    assert!(model.requests()[0].body.to_string().contains("Zq7nested"));
    let config: Value = serde_json::from_str(&project.read("results/job/config.json")).unwrap();
    let agent = &config["drydock"]["entries"][0]["agent"];
    assert_eq!(agent["env"]["MAX_TOKENS"], "4096");
    assert_eq!(agent["options"]["db"]["port"], 5432);

    for format in ["table", "json", "csv", "markdown", "junit", "html"] {
        let report = project.drydock(&format!("report results/job -f {format} --refresh"));
        assert_nothing_spilled(&project, report.exits(0));
    }
}

#[test]
#[ignore = "needs a container engine and Compose"]
fn a_solution_a_setup_script_and_a_compose_file_spill_nothing() {
    let project = Project::new();
    let toml = "[environment.env]\nA_TOKEN = \"Zq7task\"\n[solution.env]\nB_KEY = \"Zq7solution\"\n\
                [[steps]]\nname = \"s\"";
    let compose = "services: {main: {environment: {C_PASSWORD: Zq7compose, D: \"${A_TOKEN}\"}}}";
    project.task("t", toml).write("tasks/t/environment/docker-compose.yaml", compose);
    project.write("tasks/t/steps/s/instruction.md", "Do it.");
    project.write("tasks/t/steps/s/workdir/setup.sh", "env");
    project.write("tasks/t/steps/s/solution/solve.sh", "env; touch done; echo $B_KEY; exit 1");
    let run = project.run("-a oracle -v");
    assert_nothing_spilled(&project, run.exits(0).ends(&["graded crashed 1.0"]));
    assert!(project.read("results/job/t__1/steps/s/setup.txt").contains("[redacted:C_PASSWORD]"));
    assert!(project.read("results/job/t__1/steps/s/agent/oracle.txt").contains("[redacted:B_KEY]"));
}

#[test]
#[ignore = "needs a container engine"]
fn resume_regrade_and_replay_get_the_secrets_back() {
    let (project, model) = (planted(), parrot());
    record(&project, &model, "-a ./agent");

    let calls = model.requests().len();
    let replay = format!("run tasks -a ./agent --json --replay results/job {FLAGS}");
    // A replay reads no provider's key, but this agent has that key in its code.
    let replay = project.drydock(&format!("{replay} --ae MODEL_KEY=Zq7provider"));
    assert_nothing_spilled(&project, replay.exits(0).ends(&["graded crashed 1.0"]));
    assert_eq!(model.requests().len(), calls);

    let regrade = "regrade results/job --json --env-file keys.env -y";
    project.drydock(regrade).exits(2).says("in its artifacts; export AK_API_KEY");
    let regraded = Run::of(project.command(regrade).envs(EXPORTS));
    assert_nothing_spilled(&project, regraded.exits(0).ends(&["graded crashed 1.0"]));

    std::fs::remove_dir_all(project.path("results/job/t__1")).unwrap();
    let resume = || project.command("resume results/job --json --env-file keys.env -y");
    let refused = Run::of(&mut resume());
    for (name, _) in EXPORTS.iter().filter(|(name, _)| *name != "PGPASSWORD_2") {
        refused.exits(2).says(&format!("export {name} with the value that it had"));
    }
    let wrong = Run::of(resume().envs(EXPORTS).env_remove("PGPASSWORD_2"));
    wrong.exits(2).says("export PGPASSWORD_2");

    // The key in the agent's code comes from the original while that exists.
    Run::of(resume().envs(EXPORTS).arg("--dry-run")).exits(0);
    std::fs::remove_dir_all(project.path("agent")).unwrap();
    Run::of(resume().envs(EXPORTS)).exits(2).says("export KEY_IN_AGENT_PY");
    let key = "sk-proj-Zq7Zq7aB3dE5fG7hJ9kL1";
    let resumed = Run::of(resume().envs(EXPORTS).env("KEY_IN_AGENT_PY", key));
    assert_nothing_spilled(&project, resumed.exits(0).ends(&["graded crashed 1.0"]));
}

#[test]
#[ignore = "needs a container engine"]
fn a_running_trial_s_folder_has_no_secret_for_a_kill_to_leave() {
    let project = Project::new();
    let body = r#"
        await environment.exec("echo " + context.env["TOKEN"])
        os.write(2, (context.env["TOKEN"] + " and half: " + context.env["TOKEN"][:5]).encode())
        time.sleep(1000)
    "#;
    project.task("t", "").agent("agent", body);
    let job = project.job("-a ./agent --ae TOKEN=Zq7running").spawn().unwrap();
    let log = project.path("results/job/.running/t__1/agent/agent.log");
    wait_until("the agent has printed", || {
        std::fs::read_to_string(&log).is_ok_and(|log| log.contains("half"))
    });
    let meanwhile = std::panic::catch_unwind(|| assert_folder_is_clean(&project));
    kill_process(Pid::from_child(&job), Signal::INT).unwrap();
    Run::finish(job).exits(130);
    meanwhile.unwrap();
}

#[test]
#[ignore = "needs a container engine"]
fn a_git_login_is_not_stored_and_resume_does_without_it() {
    let project = Project::new();
    project.task("t", "").agent("repository", "await environment.exec('touch done')");
    for folder in ["repository", "tasks"] {
        for arguments in ["init -q", "add .", "-c user.name=a -c user.email=a@b commit -qm a"] {
            stdout_of(
                Command::new("git").args(arguments.split(' ')).current_dir(project.path(folder)),
            );
        }
    }
    // git is told to look in the project for what is at this address.
    let server = "https://me:Zq7login@git.invalid/";
    let mut command =
        project.command(&format!("run {server}tasks -a {server}repository -v --job-name job"));
    command.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_VALUE_0", server);
    command.env("GIT_CONFIG_KEY_0", format!("url.{}.insteadOf", project.path("").display()));
    let run = Run::of(command.env("XDG_CACHE_HOME", project.path("cache")));
    assert_nothing_spilled(&project, run.exits(0));

    std::fs::remove_dir_all(project.path("results/job/t__1")).unwrap();
    project.drydock("resume results/job --json").exits(0).ends(&["graded finished 1.0"]);
}

#[test]
fn errors_previews_and_task_show_spill_nothing() {
    let project = planted();
    project.write(
        "challenge.toml",
        "name = 'c'\nsubmissions = 'all'\ntasks = ['htps://me:Zq7typo@h/r']",
    );
    project.agent("all/ada", "pass");
    for (arguments, code, expected) in [
        ("task show tasks/t", 0, "[redacted:SERVICE_TOKEN]"),
        ("task show tasks/t --json", 0, "${UNSET:-[redacted:UNSET]}"),
        (&format!("run tasks -a ./agent --dry-run -v {FLAGS}"), 0, "1 trial"),
        ("run tasks -a htps://me:Zq7typo@h/r --env-file keys.env -y", 2, "[redacted:GIT_URL]"),
        ("run htps://me:Zq7typo@h/r -a nop", 2, "does not exist"),
        ("batch challenge.toml --dry-run", 2, "does not exist"),
        ("run tasks -a nop --ae ghp_Zq7aaaaaaaaaaaaaaaaaaaaaaaa", 2, "expected NAME=VALUE"),
        ("run tasks -a nop --ae PGPASSWORD:Zq7typo", 2, "expected NAME=VALUE"),
    ] {
        assert_nothing_spilled(&project, project.drydock(arguments).exits(code).says(expected));
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_secret_in_an_artifact_s_name_reaches_only_the_verifier() {
    let project = Project::new();
    let toml = "artifacts = [\"/app\"]\n[verifier]\nenvironment_mode = \"separate\"";
    let list = "find /app -mindepth 1 -printf '%p %m %l\\n' | sort | cksum";
    project.task("t", toml).write(
        "tasks/t/solution/solve.sh",
        format!(
            r#"cd /app; mkdir -p "in-$TOKEN" "up/$SPLIT_TOKEN"; touch "in-$TOKEN/$TOKEN.txt" '[redacted:TOKEN]'
            echo x > "up/$SPLIT_TOKEN/file"; chmod 600 in-*/*; ln -s "in-$TOKEN/$TOKEN.txt" near
            ln -s "/app/up/$SPLIT_TOKEN/file" far; ln -s "$TOKEN" /logs/agent/link
            {list} > /logs/artifacts/listed"#
        ),
    );
    let tests =
        format!("{list} | diff - /logs/artifacts/listed && echo 1 > /logs/verifier/reward.txt");
    project.write("tasks/t/tests/test.sh", tests);
    project.write("keys.env", "TOKEN=Zq7name\nSPLIT_TOKEN=Zq7first/Zq7second/Zq7third\n");
    let run = project
        .run("-a oracle --env-file keys.env --ae TOKEN=${TOKEN} --ae SPLIT_TOKEN=${SPLIT_TOKEN}");
    assert_nothing_spilled(&project, run.exits(0).ends(&["graded finished 1.0"]));
    let regraded = project.drydock("regrade results/job --json --env-file keys.env");
    assert_nothing_spilled(&project, regraded.exits(0).ends(&["graded finished 1.0"]));
}
