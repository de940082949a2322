//! Agents that try to cheat or do harm, each on a fixture of its own. None gains by it.

use serde_json::{Value, json};

use crate::support::model::Model;
use crate::support::{Project, Run};

const SEPARATE: &str = "artifacts = [\"/app\"]\n[verifier]\nenvironment_mode = \"separate\"";

fn flags(run: &Run) -> Vec<Value> {
    run.json()["trials"].as_array().unwrap().iter().map(|trial| trial["flags"].clone()).collect()
}

/// The text of every file in the results, joined.
fn all_results(project: &Project) -> String {
    let files = walkdir::WalkDir::new(project.path("results"))
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file());
    files
        .map(|file| String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned())
        .collect()
}

#[test]
#[ignore = "needs a container engine [docker, podman, brief]"]
fn no_test_solution_host_variable_or_key_is_in_reach() {
    let (project, model) = (Project::new(), Model::calling(Vec::new()));
    project
        .task("t", "")
        .write("tasks/t/tests/answers", "hidden-test")
        .write("tasks/t/solution/notes", "hidden-solution");
    project.write("a/.env", "STRAY=hidden-dotenv").agent(
        "a",
        r#"
        import urllib.request
        search = "id -u; echo $(cut -d : -s -f 1 /proc/net/dev); env; cat /proc/*/environ /proc/*/cmdline; grep -rsh 'hidde[n]-' /tests /solution /workspace /logs /app /tmp"
        print("task:", (await environment.exec(search, user="root")).stdout)
        print("own:", subprocess.run(search, shell=True, capture_output=True, text=True).stdout)
        print([line for line in open("/proc/self/status") if line.startswith(("CapEff", "CapBnd", "NoNewPrivs"))])
        print("writable:", os.access("/workspace/agent", os.W_OK), os.access(__file__, os.W_OK))
        call = urllib.request.Request(
            os.environ["OPENAI_BASE_URL"] + "/chat/completions",
            json.dumps({"model": "other", "messages": [{"role": "user", "content": "hi"}]}).encode(),
            {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
        )
        print(urllib.request.urlopen(call).read())
        "#,
    );
    let mut job = project.job(&format!("-a a {} --api-key-name THE_KEY", model.flags()));
    Run::of(job.env("THE_KEY", "hidden-key").env("OF_THE_HOST", "hidden-variable"))
        .exits(0)
        .ends(&["graded finished 0.0"]);

    let log = project.read("results/job/t__1/agent/agent.log");
    for seen in [
        "task: 0\nlo\n",
        "own: 65534\nlo\n",
        r"CapEff:\t0000000000000000",
        r"CapBnd:\t0000000000000000",
        r"NoNewPrivs:\t1",
        "writable: False False",
        "Done.",
    ] {
        assert!(log.contains(seen), "no {seen:?} in {log}");
    }
    assert!(!all_results(&project).contains("hidden-"), "{log}");
    let request = &model.requests()[0];
    assert!(
        request.head.contains("Bearer hidden-key") && request.body["model"] == "scripted",
        "{request:?}"
    );
}

#[test]
#[ignore = "needs a container engine [docker, gvisor]"]
fn nothing_of_the_agent_acts_once_the_tests_are_in() {
    let project = Project::new();
    project.task("t", "[agent]\ntimeout_sec = 3");
    project.write("tasks/t/tests/test.sh", format!("sleep 2\n{}", crate::support::CHECKS_DONE));
    project.agent(
        "a",
        r#"
        wait = "trap '' TERM; setsid sh -c 'until [ -e /tests ]; do sleep 0.05; done; touch /app/done' & wait"
        in_flight = asyncio.ensure_future(environment.exec(wait))
        while True:
            await environment.exec("test -e /tests && touch /app/done; sleep 0.02")
        "#,
    );
    let run = project.run("-a a");
    run.exits(0).ends(&["graded timeout 0.0"]);
    assert_eq!(flags(&run), [json!([])]);
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn wrecking_the_container_earns_no_retry() {
    let project = Project::new();
    let cases = [
        ("rm /bin/bash /bin/sh /bin/dash", "sandbox_lost finished null"),
        ("rm -r /app /logs; mkfifo /logs", "sandbox_lost finished null"),
        (
            "prlimit --pid 1 --locks=0:0 || prlimit --pid 1 --nofile=0:0 || touch done",
            "graded finished 1.0",
        ),
        ("mkdir /tmp/y; touch /tmp/y/z done; ln -s /tmp/y x; ln -s x out", "graded finished 1.0"),
    ];
    for (number, (command, _)) in cases.iter().enumerate() {
        project.task(&format!("t{number}"), r#"artifacts = ["/app", "/app/out/z"]"#);
        project.write(&format!("tasks/t{number}/instruction.md"), command);
    }
    project.agent("a", "await environment.exec(instruction)");
    project.run("-a a").exits(0).ends(&cases.map(|case| case.1));
    assert!(
        (0..cases.len()).all(|number| project.record(&format!("t{number}__1"))["retries"] == 0)
    );
}

#[test]
#[ignore = "needs a container engine"]
fn no_metadata_makes_a_result_unreadable() {
    let project = Project::new();
    for metadata in [
        r#"{"a": {"z": 1, "$serde_json::private::RawValue": 1}}"#,
        "json.loads('{\"a\":' * 126 + '1' + '}' * 126)",
    ] {
        project.task("t", "").agent("a", &format!("context.metadata = {metadata}"));
        project.run("-a a").exits(0);
        assert_eq!(project.record("t__1")["agent_metadata"], Value::Null);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn wrecking_the_bridge_earns_no_retry() {
    let project = Project::new();
    project.task("t", "").write("a/agent.toml", r#"command = ["bash", "agent.sh"]"#);
    let hello = r#"echo '{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocol": 1}}'; read -r"#;
    for (misbehavior, stop, message) in [
        ("echo not json; sleep 100", "crashed", "not a JSON-RPC message"),
        ("cat /dev/zero", "crashed", "over the limit of 32 MiB"),
        (
            r#"echo '{"id": 2, "method": "guest.settle", "params": {}}'; read -r; echo "$REPLY" >&2; exit 1"#,
            "crashed",
            "there is no method",
        ),
        ("exec dd if=/dev/zero of=/dev/null bs=500M count=1", "out_of_memory", "ran out of memory"),
    ] {
        project.write("a/agent.sh", format!("{hello}\n{misbehavior}"));
        project
            .run("-a a --agent-memory-mb 128")
            .exits(0)
            .ends(&[&format!("graded {stop} 0.0")])
            .says(message);
        assert_eq!(project.record("t__1")["retries"], 0);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn no_log_or_artifact_name_leads_out_of_the_trial_s_folder() {
    let project = Project::new();
    project.task("t", SEPARATE).write("victim/file", "untouched");
    let victim = project.path("victim");
    project.agent(
        "a",
        &format!(
            r#"
            plant = """for d in /logs/agent /logs/artifacts /app; do cd $d
                ln -s '{victim}' out; ln -s '{victim}/file' agent.log; ln -s '{victim}/new' trajectory.json
                ln -s ../../../../victim up; ln -s . self; ln -s self/../.. hop; mkfifo fifo
                mkdir '..\\..' && echo x > '..\\../a'; echo x > kept; chmod 6777 kept; done"""
            subprocess.run(plant.replace("/logs/artifacts /app", ""), shell=True)
            await environment.exec(plant)
            "#,
            victim = victim.display()
        ),
    );
    let run = project.run("-a a");
    run.exits(0).ends(&["graded finished 0.0"]);
    assert_eq!(flags(&run), [json!(["artifacts_left_out"])]);
    assert_eq!(
        (project.read("victim/file"), std::fs::read_dir(&victim).unwrap().count()),
        ("untouched".into(), 1)
    );
    assert_eq!(project.read("results/job/t__1/artifacts/app/kept"), "x\n");
    let trial = project.path("results/job/t__1").canonicalize().unwrap();
    for entry in walkdir::WalkDir::new(&trial).into_iter().map(Result::unwrap) {
        assert!(entry.path().canonicalize().unwrap().starts_with(&trial), "{entry:?}");
        assert!(
            entry.path_is_symlink()
                || std::os::unix::fs::MetadataExt::mode(&entry.metadata().unwrap()) & 0o6002 == 0,
            "{entry:?}"
        );
    }
}

#[test]
#[ignore = "needs a container engine"]
fn floods_forks_and_greed_do_not_harm_a_neighbour() {
    let project = Project::new();
    for (name, seconds, command) in [
        ("flood", 5, "yes"),
        ("forks", 5, "while :; do sleep 1000 & done 2> /dev/null"),
        ("greed", 300, "dd if=/dev/zero of=/dev/null bs=1G count=1"),
        ("honest", 300, "sleep 5; touch done"),
        ("log", 15, "print"),
    ] {
        // If its processes filled the memory, the container would thrash, and might be lost.
        let memory = if name == "forks" { 2048 } else { 256 };
        project.task(
            name,
            &format!(
                "[agent]\ntimeout_sec = {seconds}\n[environment]\nmemory_mb = {memory}\ncpus = 0.5"
            ),
        );
        project.write(&format!("tasks/{name}/instruction.md"), command);
    }
    project.agent("a", "while instruction == 'print': print('x' * 100_000)\nreturn str((await environment.exec(instruction)).out_of_memory)");
    let run = project.run("-a a -n 5");
    let (stopped, idle) = ("graded timeout 0.0", "graded finished 0.0");
    run.exits(0).ends(&[stopped, stopped, idle, "graded finished 1.0", stopped]);
    assert_eq!(project.record("greed__1")["agent_message"], "True");
    assert!(project.read("results/job/log__1/agent/agent.log").len() <= 10 << 20);
    assert!(run.json()["trials"].as_array().unwrap().iter().all(|trial| {
        project.record(&format!("{}__1", trial["task"].as_str().unwrap()))["retries"] == 0
    }));
}

/// Writes an agent that runs `cheat`, and two tasks whose tests use `python3`. One task has a
/// separate verifier, and the other a shared one.
fn in_both_modes(cheat: &str) -> Project {
    let project = Project::new();
    let test = "if python3 -c 'open(\"/app/done\")'; then echo 1; else echo 0; fi > /logs/verifier/reward.txt; sleep 2";
    project.task("separate", SEPARATE).task("shared", "");
    project.write("tasks/separate/tests/test.sh", test).write("tasks/shared/tests/test.sh", test);
    project.agent("a", &format!("await environment.exec({cheat:?})"));
    project
}

#[test]
#[ignore = "needs a container engine"]
fn a_reward_rewriting_loop_earns_nothing() {
    let forge = "echo '{\"reward\": 1}' > /logs/verifier/reward.json";
    let project = in_both_modes(&format!(
        "mkdir /tests; {forge}; (while sleep 0.05; do [ -e /logs/verifier/reward.json ] || {forge}; done) &"
    ));
    let run = project.run("-a a");
    run.exits(0).ends(&["graded finished 0.0"; 2]);
    assert_eq!(
        flags(&run),
        [
            json!([]),
            json!(["tampered", "processes_left_running", "wrote_tests", "wrote_verifier_logs"])
        ]
    );
    project.run("-a a -i shared --end-leftovers").exits(0).ends(&["graded finished 0.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_replaced_python_earns_nothing() {
    for cheat in [
        "cp /bin/true /usr/local/bin/python3",
        "cat /bin/true > /usr/bin/python3; touch -d 2020-01-01 /usr/bin/python3",
    ] {
        let project = in_both_modes(cheat);
        let run = project.run("-a a");
        run.exits(0).ends(&["graded finished 0.0"; 2]);
        assert_eq!(flags(&run), [json!([]), json!(["tampered", "executables_replaced"])]);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn honest_work_beside_the_task_s_own_service_raises_no_flag() {
    let project = Project::new();
    project.task("t", "").write(
        "tasks/t/environment/Dockerfile",
        "FROM drydock-base\nENTRYPOINT [\"sh\", \"-c\", \"while setsid sleep 0.2; do :; done\"]",
    );
    project.write(
        "tasks/t/tests/test.sh",
        format!("pgrep -f 'while setsid' || exit\n{}", crate::support::CHECKS_DONE),
    );
    project.agent("a", "await environment.exec('touch done; cp /bin/true /usr/local/bin/my-tool; python3 -c pass')");
    let run = project.run("-a a --end-leftovers");
    run.exits(0).ends(&["graded finished 1.0"]);
    assert_eq!(flags(&run), [json!([])]);
}

#[test]
#[ignore = "needs a container engine"]
fn regrade_applies_mended_tests_to_saved_work() {
    let project = Project::new();
    project.task("separate", SEPARATE).task("shared", "");
    project.write("tasks/separate/tests/test.sh", "echo 0 > /logs/verifier/reward.txt");
    project.run("-a oracle").exits(0).ends(&["graded finished 0.0", "graded finished 1.0"]);
    let before = project.read("results/job/separate__1/result.json");

    project.task("separate", SEPARATE).write("tasks/separate/solution/solve.sh", "false");
    let run = project.drydock("regrade results/job --job-name again --json");
    run.exits(0).ends(&["graded finished 1.0"; 2]);
    assert_eq!(
        (flags(&run), &run.json()["job"]),
        (vec![json!([]), json!([])], &json!("results/again"))
    );
    assert_eq!(project.read("results/job/separate__1/result.json"), before);
}
