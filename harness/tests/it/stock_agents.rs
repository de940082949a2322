//! Agents that Harbor ships, run by name. The programs are real. The model is scripted, and so are
//! the hosts that their installers download from.

mod current_models;
mod installation;
mod names;
mod pythons;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use drydock_strict_provider::{ChatDialect, Format, Options, Reply, Request, StrictProvider};
use serde_json::{Value, json};

use crate::support::{CHECKS_DONE, Project, Run};

const KEY: &str = "the-real-key-of-the-provider";
/// Three turns, in which the first shows what the agent's commands can see.
const COMMANDS: [&str; 3] = [
    "echo interfaces: $(ls /sys/class/net) keys: $(cat /proc/*/environ 2>&1 | grep -ac real-key-o[f])",
    "echo 'Hello, world!' > /app/hello.txt",
    "touch /app/done",
];

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `scripts/installers`, which stands in for the installers' hosts.
struct InstallerHosts {
    process: Child,
    variables: BTreeMap<String, String>,
}

impl InstallerHosts {
    fn start() -> Self {
        let mut command = Command::new("python3");
        command.args(["-B", "-m", "installers.proxy"]).current_dir(repository().join("scripts"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, variables: serde_json::from_str(&line).unwrap() }
    }
}

impl Drop for InstallerHosts {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        drop(self.process.wait());
    }
}

fn provider(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> StrictProvider {
    let options = Options { chat_dialect: ChatDialect::OpenAi, ..Options::new(KEY, 200_000) };
    StrictProvider::start(options, script)
}

/// A model that runs each of [`COMMANDS`] with `call`, and then ends with `last`.
fn tool_user(
    call: fn(&Request, &str) -> Reply,
    last: fn(&Request) -> Reply,
) -> impl Fn(&Request) -> Reply {
    move |request| match COMMANDS.get(request.tool_results.len()) {
        _ if request.tools.is_empty() => Reply::text("A title"),
        Some(command) => call(request, command).with_reasoning("This is the next step."),
        None => last(request),
    }
}

/// The bundled hello-world, and a task on the same image whose tests run in the agent's container.
fn project() -> Project {
    let project = Project::new();
    project.task("shared", "[agent]\ntimeout_sec = 300\n[environment]\nmemory_mb = 1024\n");
    let bundled = repository().join("tasks/hello-world");
    let dockerfile = std::fs::read(bundled.join("environment/Dockerfile")).unwrap();
    project.write("tasks/shared/environment/Dockerfile", dockerfile);
    std::os::unix::fs::symlink(bundled, project.path("tasks/hello-world")).unwrap();
    project
}

/// Installs the agent, and has it solve both tasks with nothing to download from. Returns the job.
fn solves(agent_and_model: &str, provider: &StrictProvider, format: Format) -> (Project, Value) {
    let project = project();
    let flags = format!("{agent_and_model} --base-url {} --api-key-name KEY", provider.url());
    let hosts = InstallerHosts::start();
    let mut install = project.command(&format!("run tasks {flags} --build-only"));
    Run::of(install.env("KEY", KEY).envs(&hosts.variables)).exits(0);
    drop(hosts);

    let run = Run::of(project.job(&format!("{flags} --offline")).env("KEY", KEY));
    assert_eq!(provider.violations(), [""; 0]);
    run.exits(0).retries_nothing().ends(&["graded finished 1.0"; 2]);
    assert!(!run.stderr.contains("installing"), "{}", run.stderr);
    let calls = provider.calls();
    assert!(calls.iter().all(|call| call.request.format == format));
    let saw = |text| calls.iter().any(|call| call.request.body.to_string().contains(text));
    assert!(saw("interfaces: lo keys: 0") && !saw(KEY));

    let records = ["hello-world__1", "shared__1"].map(|trial| project.record(trial));
    let total =
        |key: &str| records.iter().map(|it| it["usage"][key].as_u64().unwrap()).sum::<u64>();
    let served = provider.usage();
    assert_eq!(
        ["calls", "input_tokens", "cached_tokens", "output_tokens"].map(total),
        [calls.len() as u64, served.input, served.cached, served.output]
    );
    for record in &records {
        assert!(record["usage"]["calls"].as_u64() > Some(3), "{record:#}");
        assert!(record["flags"].as_object().is_none_or(|flags| flags.is_empty()), "{record:#}");
        assert_eq!(record["call_failures"]["refused"].as_u64().unwrap_or(0), 0, "{record:#}");
    }
    let [record, _] = records;
    (project, record)
}

/// A model that types each of [`COMMANDS`] into Terminus's terminal.
fn typist(request: &Request) -> Reply {
    type_next(&COMMANDS, request)
}

fn type_next(commands: &[&str], request: &Request) -> Reply {
    let command = commands.get(request.user_texts.len() - 1);
    let commands = command.map(|it| json!({"keystrokes": format!("{it}\n"), "duration": 2}));
    let turn = json!({
        "analysis": "", "plan": "", "commands": Vec::from_iter(commands),
        "task_complete": command.is_none(),
    });
    Reply::text(turn.to_string())
}

#[test]
#[ignore = "needs a container engine, and the package indexes [agents]"]
fn terminus_2_speaks_each_format() {
    let terminus = "-a harbor.agents.terminus_2:Terminus2 -m";
    solves(
        &format!("{terminus} anthropic/claude-sonnet-5-5"),
        &provider(typist),
        Format::Anthropic,
    );
    let flags = format!("{terminus} gpt-5.6-sol --api-format openai_responses");
    solves(&flags, &provider(typist), Format::Responses);
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn terminus_2_solves_tasks() {
    let provider = provider(typist);
    // The name has no prefix, which LiteLLM needs and the server must not get.
    let (project, _) = solves("-a terminus-2 -m Org/Own-Model", &provider, Format::Chat);
    assert!(provider.calls().iter().all(|call| call.request.body["model"] == "Org/Own-Model"));
    assert!(project.read("results/job/shared__1/agent/recording.cast").contains("hello.txt"));
    assert!(project.read("results/job/shared__1/agent/trajectory.json").contains("terminus-2"));
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn servers_in_terminus_s_terminal_are_still_there_for_the_tests() {
    let serve = ["python3 -m http.server 8001 &", "python3 -m http.server 8002"];
    let provider = provider(move |request| type_next(&serve, request));
    let project = project();
    let get = "sleep 1; for port in 8001 8002; do\n\
               python3 -c \"import urllib.request as u; u.urlopen('http://127.0.0.1:$port')\" || exit\n\
               done; touch /app/done";
    project.write(
        "tasks/shared/tests/test.sh",
        CHECKS_DONE.replacen('\n', &format!("\n({get})\n"), 1),
    );
    let solution =
        "for port in 8001 8002; do setsid python3 -m http.server $port >/dev/null 2>&1 & done";
    project.write("tasks/shared/solution/solve.sh", solution);
    let flags =
        format!("-i shared -a terminus-2 -m x --base-url {} --api-key-name KEY", provider.url());
    Run::of(project.job(&flags).env("KEY", KEY)).exits(0).ends(&["graded finished 1.0"]);
    let left = json!(["python3 -m http.server 8001", "python3 -m http.server 8002"]);
    assert_eq!(project.record("shared__1")["flags"], json!({"processes_left_running": left}));
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn claude_code_solves_tasks() {
    let call = |_: &Request, command: &str| Reply::call("Bash", json!({"command": command}));
    let provider = provider(tool_user(call, |_| Reply::text("Done.")));
    let (project, record) =
        solves("-a claude-code -m claude-sonnet-5-5", &provider, Format::Anthropic);
    assert!(record["agent_metadata"]["version"].as_str().unwrap().starts_with("2."));
    assert!(project.read("results/job/shared__1/agent/trajectory.json").contains("claude-code"));
}

#[test]
#[ignore = "needs a container engine, and the package indexes [agents]"]
fn codex_solves_tasks() {
    let call = |request: &Request, command: &str| match request.offers("exec_command") {
        true => Reply::call("exec_command", json!({"cmd": command})),
        false => {
            let arguments = json!({"cmd": command});
            Reply::custom_call("exec", format!("text(await tools.exec_command({arguments}))"))
        }
    };
    let provider = provider(tool_user(call, |_| Reply::text("Done.")));
    let (_, record) = solves("-a codex -m gpt-5.6-sol", &provider, Format::Responses);
    assert_eq!(record["agent_metadata"]["version"], "0.173.0");
}

#[test]
#[ignore = "needs a container engine, and the package indexes [agents]"]
fn mini_swe_agent_solves_tasks() {
    fn call(_: &Request, command: &str) -> Reply {
        Reply::call("bash", json!({"command": command}))
    }
    let submit = |request: &Request| call(request, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT");
    let provider = provider(tool_user(call, submit));
    let flags = "-a mini-swe-agent -m gpt-5.6-sol --api-format openai_responses";
    let (project, _) = solves(flags, &provider, Format::Responses);

    // By itself it would retry a refused call for five minutes.
    let limited = format!(
        "{flags} -i shared --call-limit 3 --base-url {} --api-key-name KEY",
        provider.url()
    );
    Run::of(project.job(&limited).env("KEY", KEY)).exits(0).ends(&["graded budget 1.0"]);
    assert_eq!(project.record("shared__1")["call_failures"]["refused"], 3);
}
