//! The parts of Harbor's task format beyond one container and one instruction.

use serde_json::json;

use crate::support::model::Model;
use crate::support::{CHECKS_DONE, Project, Run, engine, engine_command, wait_until};

/// Prints the status that a URL in `$URL` answers with, or "unreachable".
const FETCH: &str = r#"#!/usr/bin/env python3
import os, urllib.error, urllib.request
try: print(urllib.request.urlopen(os.environ["URL"], timeout=20).status, end=" ")
except urllib.error.HTTPError as error: print(error.code, end=" ")
except OSError: print("unreachable", end=" ")
open("/logs/verifier/reward.txt", "w").write("1")
"#;

fn three_steps(project: &Project, head: &str, second_step: &str) {
    let steps = format!(
        "[[steps]]\nname = \"one\"\n[[steps]]\nname = \"two\"\n{second_step}\n[[steps]]\nname = \"three\""
    );
    project.task("t", &format!("{head}\n{steps}"));
    project.write("tasks/t/tests/test.sh", "cat /tests/worth > /logs/verifier/reward.txt");
    for (step, worth) in [("one", "1"), ("two", "0.5"), ("three", "0")] {
        project.write(&format!("tasks/t/steps/{step}/instruction.md"), step);
        project.write(&format!("tasks/t/steps/{step}/tests/worth"), worth);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn steps_share_a_container_and_never_show_their_tests() {
    let project = Project::new();
    three_steps(
        &project,
        "artifacts = [\"/app/said\"]",
        "[steps.healthcheck]\ncommand = \"grep ready said\"",
    );
    project
        .write("tasks/t/steps/two/workdir/word", "ready\n")
        .write("tasks/t/steps/two/workdir/setup.sh", "cat word >> said\r\n");
    project.agent(
        "a",
        "await environment.exec(f'echo {instruction} $(ls /tests 2> /dev/null) >> said')",
    );
    project.run("-a a").exits(0).ends(&["graded finished 0.5"]);
    assert_eq!(
        project.read("results/job/t__1/steps/three/artifacts/app/said"),
        "one\nready\ntwo\nthree\n"
    );
    assert_eq!(
        project.record("t__1")["steps"][1],
        json!({"name": "two", "rewards": {"reward": 0.5}})
    );
}

#[test]
#[ignore = "needs a container engine"]
fn strategy_and_thresholds_decide_a_multi_step_reward() {
    let project = Project::new();
    for (head, second_step, end) in [
        ("multi_step_reward_strategy = \"final\"", "", "graded finished 0.0"),
        ("", "min_reward = 0.6", "graded finished 0.75"),
        ("", "min_reward = { reward = 0.5 }", "graded finished 0.5"),
        ("", "[steps.healthcheck]\ncommand = \"false\"\nretries = 1", "sandbox_lost finished null"),
    ] {
        three_steps(&project, head, second_step);
        project.run("-a nop").exits(0).ends(&[end]);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_container_lost_in_a_later_step_s_turn_is_no_normal_finish() {
    let project = Project::new();
    three_steps(&project, "[environment]\nstorage_mb = 5", "");
    let fills_disk = "await environment.exec('fallocate -l 50M big; sleep 300')";
    project.agent("a", &format!("if instruction == 'two': {fills_disk}"));
    project.run("-a a").exits(0).ends(&["sandbox_lost crashed null"]);
}

#[test]
#[ignore = "needs a container engine"]
fn health_checks_users_variables_and_hooks() {
    let project = Project::new();
    let toml = r#"
        artifacts = [{ source = "/tmp/out", destination = "saved", exclude = ["*.tmp"] }]
        agent = { user = "nobody" }
        solution = { env = { SOLUTION = "${NOT_SET_ANYWHERE:-default}" } }
        [environment]
        env = { ALL = "${FROM_FILE}" }
        healthcheck = { command = "test -e /tmp/up", interval_sec = 0.2, retries = 500 }
        [verifier]
        user = 7
        env = { VERIFIER = "task" }
        collect = [{ command = "mkdir /tmp/out; touch /tmp/out/kept /tmp/out/left.tmp" }]
    "#;
    let report = "echo $(ls /tmp/up) $(id -u) $ALL $SOLUTION $VERIFIER $FLAG";
    project.task("t", toml).write("keys", "FROM_FILE=file");
    project.write(
        "tasks/t/environment/Dockerfile",
        "FROM drydock-base\nENTRYPOINT [\"sh\", \"-c\", \"sleep 1; touch /tmp/up\"]",
    );
    project.write("tasks/t/solution/solve.sh", report).write("tasks/t/tests/test.sh", report);
    project.run("-a oracle --env-file keys --ve FLAG=flag").exits(0);
    assert_eq!(project.read("results/job/t__1/agent/oracle.txt"), "/tmp/up 65534 file default\n");
    assert_eq!(
        project.read("results/job/t__1/verifier/test-stdout.txt"),
        "/tmp/up 7 file task flag\n"
    );
    let saved = |name| project.path(&format!("results/job/t__1/artifacts/saved/{name}")).exists();
    assert!(saved("kept") && !saved("left.tmp"));
}

/// A web server in a container of the test's own, on the engine's default network.
struct Listener(String);

impl Listener {
    fn start() -> Self {
        let serve = "run --detach --rm drydock-base timeout 1800 python3 -m http.server";
        let listener = Self(docker(serve));
        wait_until("it listens", || {
            // 1F40 is port 8000. A kernel without IPv6 has no `tcp6`, hence the pattern.
            engine(&["exec", &listener.0, "sh", "-c", "cat /proc/net/tcp*"]).contains(":1F40 ")
        });
        listener
    }

    fn address(&self) -> String {
        docker(&format!(
            "inspect --format {{{{range.NetworkSettings.Networks}}}}{{{{.IPAddress}}}}{{{{end}}}} {}",
            self.0
        ))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        drop(engine_command().args(["rm", "--force", &self.0]).output());
    }
}

fn docker(arguments: &str) -> String {
    engine(&arguments.split(' ').collect::<Vec<_>>())
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn each_network_mode_in_each_phase() {
    let project = Project::new();
    // The first job makes the base image, if nothing has yet.
    project.task("t", "").run("-a nop").exits(0);
    let listener = Listener::start();
    let address = listener.address();
    let allow = |host: &str| format!("network_mode = \"allowlist\"\nallowed_hosts = [\"{host}\"]");
    let (listed, unlisted, public) =
        (allow(&address), allow("other.invalid"), "network_mode = \"public\"");
    let by_flag = format!("--network no-network --allow-verifier-host {address}");
    for (toml, flags, agent, verifier) in [
        (String::new(), "", "unreachable", "403"),
        (String::new(), "--verifier-network no-network", "unreachable", "unreachable"),
        (format!("[agent]\n{public}"), "", "200", "403"),
        (format!("[agent]\n{unlisted}\n[verifier]\n{public}"), "", "403", "200"),
        (format!("[agent]\n{listed}\n[verifier]\n{unlisted}"), "", "200", "403"),
        (
            format!("[verifier]\nenvironment_mode = \"separate\"\n{listed}"),
            "",
            "unreachable",
            "200",
        ),
        (format!("[agent]\n{public}"), &by_flag, "unreachable", "200"),
    ] {
        project.task("t", &format!("[environment.env]\nURL = \"http://{address}:8000\"\n{toml}"));
        project.write("tasks/t/solution/solve.sh", FETCH).write("tasks/t/tests/test.sh", FETCH);
        project.run(&format!("-a oracle {flags}")).exits(0);
        let log = |name| project.read(&format!("results/job/t__1/{name}")).trim().to_owned();
        assert_eq!(
            [log("agent/oracle.txt"), log("verifier/test-stdout.txt")],
            [agent, verifier],
            "{toml} {flags}"
        );
    }
}

fn with_a_service(project: &Project, toml: &str, more: &str) {
    let compose = format!(
        r#"
services:
  main:
    environment: {{ URL: "http://web:8000", PRICE: "$$5" }}
    depends_on: {{ web: {{ condition: service_healthy }} }}
  web:
    build: ./web
    ports: ["8000"]
    healthcheck:
      test: [CMD, bash, -c, "echo > /dev/tcp/localhost/8000"]
      interval: 1s
      retries: 200
    {more}
"#
    );
    project.task("t", toml).write("tasks/t/environment/docker-compose.yaml", compose);
    project.write(
        "tasks/t/environment/web/Dockerfile",
        "FROM drydock-base\nCMD [\"python3\", \"-m\", \"http.server\"]",
    );
}

#[test]
#[ignore = "needs Compose"]
fn services_are_refused_by_name_on_kubernetes() {
    let project = Project::new();
    with_a_service(&project, "", "");
    let run = project.run("-a nop --env kubernetes --registry localhost/team");
    run.exits(2).says("t: Docker Compose is not supported on Kubernetes");
}

#[test]
#[ignore = "needs a container engine and Compose"]
fn services_run_on_an_internal_network_and_are_removed() {
    let project = Project::new();
    let probe = format!(
        "{FETCH}print(os.environ['PRICE'], 'online' if len(os.listdir('/sys/class/net')) > 2 else 'offline', end='')"
    );
    with_a_service(&project, "", "");
    project.write("tasks/t/solution/solve.sh", &probe).write("tasks/t/tests/test.sh", &probe);
    for (flags, agent, verifier) in [
        ("--verifier-network public", "offline", "online"),
        ("--network public", "online", "offline"),
    ] {
        let job = project.job(&format!("-a oracle {flags}")).spawn().unwrap();
        let owner = format!("/{} ", job.id());
        Run::finish(job).exits(0);
        let networks =
            engine(&["network", "ls", "--format", "{{.Label \"drydock.owner\"}} {{.ID}}"]);
        assert!(!networks.contains(&owner), "{networks}");
        let log = |name| project.read(&format!("results/job/t__1/{name}"));
        assert_eq!(
            [log("agent/oracle.txt"), log("verifier/test-stdout.txt")],
            [agent, verifier].map(|it| format!("200 $5 {it}"))
        );
    }
}

#[test]
#[ignore = "needs Compose"]
fn privileges_and_mounts_need_consent() {
    let project = Project::new();
    with_a_service(&project, "", "privileged: true\n    volumes: [\"./web:/shared\"]");
    let refused = project.drydock("run tasks -a nop --dry-run");
    refused
        .exits(2)
        .says("t asks for privileged in the service web")
        .says("t asks for a mount of")
        .says("pass -y");
    project.drydock("run tasks -a nop --dry-run -y").exits(0);
}

#[test]
#[ignore = "needs a container engine"]
fn mcp_servers_and_skills_reach_the_agent() {
    let project = Project::new();
    let toml = "[environment]\nskills_dir = \"/skills\"\nmcp_servers = [{ name = \"m\", transport = \"http\", url = \"http://localhost:1/mcp\" }]";
    project.task("t", toml).write(
        "a/agent.py",
        "class Agent:\n    def __init__(self, mcp_servers, skills_dir): self.seen = f'{mcp_servers[0].transport} {skills_dir}'\n    async def run(self, *_): return self.seen",
    );
    project.run("-a a").exits(0);
    assert_eq!(project.record("t__1")["agent_message"], "streamable-http /skills");
}

#[test]
#[ignore = "needs a container engine"]
fn the_gateway_is_in_the_task_container_only_if_asked_and_until_the_agent_stops() {
    let (project, model) = (Project::new(), Model::calling(Vec::new()));
    let call = "python3 -c \"import urllib.request as u; u.urlopen(u.Request('$URL/chat/completions', b'{\\\"messages\\\": []}', {'Authorization': 'Bearer $KEY'}))\"";
    project.task("t", "").write(
        "tasks/t/instruction.md",
        format!("echo \"URL=$URL KEY=$KEY\" > saved; {call} && touch done"),
    );
    project.write("tasks/t/tests/test.sh", format!(". ./saved; {call} && rm done\n{CHECKS_DONE}"));
    project.agent("a", "await environment.exec(instruction, env={'URL': os.environ['OPENAI_BASE_URL'], 'KEY': os.environ['OPENAI_API_KEY']})");
    project.run(&format!("-a a {}", model.flags())).ends(&["graded finished 0.0"]);
    project
        .run(&format!("-a a --gateway-in-task {}", model.flags()))
        .ends(&["graded finished 1.0"]);
    assert_eq!(model.requests().len(), 1);
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn a_container_that_outgrows_its_storage_is_lost() {
    let project = Project::new();
    project
        .task("t", "[environment]\nstorage_mb = 5")
        .write("tasks/t/solution/solve.sh", "head -c 20000000 /dev/urandom > big; sleep 300");
    project
        .run("-a oracle")
        .exits(0)
        .ends(&["sandbox_lost crashed null"])
        .says("outgrew its storage of 5 MB");
}

#[test]
#[ignore = "needs a container engine [docker, podman, kubernetes]"]
fn the_agent_waits_for_a_slow_entrypoint_and_for_the_image_s_health_check() {
    let project = Project::new();
    // Each pause is longer than the time that any running process gets to start.
    for (name, script, more) in [
        ("entrypoint", "sleep 5\ntouch /tmp/up\nexec \"$@\"", ""),
        ("health", "(sleep 6; touch /tmp/up) &\nexec \"$@\"", "HEALTHCHECK CMD test -e /tmp/up"),
        ("own-keep-alive", "sleep 5\ntouch /tmp/up\ntail -f /dev/null", ""),
    ] {
        let dockerfile = format!(
            "FROM drydock-base\nCOPY begin /\nENTRYPOINT [\"env\", \"sh\", \"begin\"]\n{more}"
        );
        project
            .task(name, "[environment]\ncpus = 0.2\nmemory_mb = 64")
            .write(&format!("tasks/{name}/environment/Dockerfile"), dockerfile)
            .write(&format!("tasks/{name}/environment/begin"), script)
            .write(&format!("tasks/{name}/solution/solve.sh"), "cp /tmp/up /app/done");
    }
    project.run("-a oracle -n 3").exits(0).ends(&["graded finished 1.0"; 3]);
}

#[test]
#[ignore = "needs a container engine [docker, podman, kubernetes, brief]"]
fn a_container_reaches_itself_by_name_whatever_its_network() {
    let project = Project::new();
    let connects = "import socket; address = (socket.gethostname(), 8000); \
                    server = socket.create_server(address); socket.create_connection(address)";
    project.task("t", "").write(
        "tasks/t/tests/test.sh",
        format!("python3 -c '{connects}' || rm /app/done\n{CHECKS_DONE}"),
    );
    project.agent(
        "a",
        &format!(
            "{connects}\nawait environment.exec(\"python3 -c '{connects}' && touch /app/done\")"
        ),
    );
    for flags in ["", "--network public", "--verifier-network public"] {
        project.run(&format!("-a a {flags}")).exits(0).ends(&["graded finished 1.0"]);
    }
}

#[test]
#[ignore = "needs a container engine and Compose"]
fn projects_take_small_subnets_and_leave_docker_its_address_pools() {
    let project = Project::new();
    project.task("t", "").write("tasks/t/environment/docker-compose.yaml", "services: {main: {}}");
    // The columns of a route are its interface, destination, gateway, four others and its mask.
    let routes = "awk '$3 == \"00000000\" { print $2, $8 }' /proc/net/route; touch /app/done";
    project.write("tasks/t/solution/solve.sh", routes);
    project.run("-a oracle -k 2 -n 2 --network public").exits(0).ends(&["graded finished 1.0"; 2]);
    for trial in ["t__1", "t__2"] {
        let routes = project.read(&format!("results/job/{trial}/agent/oracle.txt"));
        let masks: Vec<_> = routes.lines().filter_map(|route| route.split(' ').nth(1)).collect();
        assert_eq!(masks, ["C0FFFFFF"; 2], "{routes}");
    }
}

#[test]
#[ignore = "needs a container engine and Compose"]
fn a_service_or_a_command_that_fails_at_the_start_is_the_task_s_fault() {
    let project = Project::new();
    for (name, services) in [
        ("command", "main: {command: [sh, -c, 'echo no database; exit 4']}"),
        ("service", "db: {build: {dockerfile_inline: \"FROM drydock-base\\nCMD exit 5\"}}"),
        (
            "awaited",
            "main: {depends_on: {web: {condition: service_healthy}}}, web: {image: drydock-base, \
             command: [sh, -c, 'echo cannot download; exit 6'], healthcheck: {test: [CMD, 'false']}}",
        ),
    ] {
        let compose = format!("services: {{{services}}}");
        project
            .task(name, "")
            .write(&format!("tasks/{name}/environment/docker-compose.yaml"), compose);
    }
    project
        .run("-a oracle -n 3")
        .exits(3)
        .says("exits with code 4: no database")
        .says(
            "the service web exited with code 6: cannot download; if it needs the network to start",
        )
        .says("the service db exited with code 5");
    assert_eq!(
        ["command__1", "service__1", "awaited__1"].map(|it| project.record(it)["blame"].take()),
        ["task"; 3]
    );
}

#[test]
#[ignore = "needs a container engine and Compose"]
fn a_compose_file_gets_this_machine_s_variables_only_with_consent() {
    let project = Project::new();
    let compose = "services:\n  main:\n    group_add: [audio]\n    \
                   environment: [BARE, 'ASKED=${ASKED}', 'USUAL=${USUAL:-usual}', 'BLANK=${BLANK}']";
    project.task("t", "").write("tasks/t/environment/docker-compose.yaml", compose);
    project.write("tasks/t/solution/solve.sh", "echo \"$BARE,$ASKED,$USUAL,$BLANK\"");
    let machine = ["BARE", "ASKED", "USUAL"].map(|name| (name, "here"));
    let run = |flags| Run::of(project.job(flags).envs(machine));
    run("-a oracle").exits(2).says("variables of this machine: ASKED").says("pass -y");
    run("-a oracle -y")
        .exits(0)
        .says("BARE has no value in the service main")
        .says("${BLANK} is not set")
        .says("`group_add` of the service main is not supported");
    assert_eq!(project.read("results/job/t__1/agent/oracle.txt"), ",here,usual,\n");
}
