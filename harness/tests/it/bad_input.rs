//! Mistakes that are refused before anything runs, with a message that names the cause.

use crate::support::{Project, Run, stdout_of};

#[test]
fn no_engine_says_where_it_looked_and_how_to_mend_it() {
    let project = Project::new();
    project.task("t", "");
    let host = format!("unix://{}", project.path("no.sock").display());
    for (arguments, code) in [("run tasks -a nop", 3), ("doctor", 1), ("clean", 3)] {
        let run = Run::of(project.command(arguments).env("DOCKER_HOST", &host));
        run.exits(code)
            .says("no container engine answers")
            .says("no.sock")
            .says("DOCKER_HOST")
            .says("To mend it");
    }
    assert!(!project.path("results").exists());
}

#[test]
fn a_docker_context_is_followed() {
    let project = Project::new();
    // The folder's name is the SHA-256 of "test".
    let meta = "docker/contexts/meta/9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08/meta.json";
    let host = format!("unix://{}", project.path("context.sock").display());
    project.write("docker/config.json", r#"{"currentContext": "test"}"#);
    project.write(meta, serde_json::json!({"Endpoints": {"docker": {"Host": host}}}).to_string());
    let mut doctor = project.command("doctor");
    doctor
        .env("DOCKER_CONFIG", project.path("docker"))
        .env_remove("DOCKER_HOST")
        .env_remove("DOCKER_CONTEXT");
    Run::of(&mut doctor).exits(1).says("context.sock (the Docker context \"test\")");
}

#[test]
fn every_task_that_cannot_run_is_named_at_once_with_the_flags_that_leave_it_out() {
    let project = Project::new();
    project
        .task("good", "")
        .task("g*", "[environment]\nworkdir = 'here'")
        .task("-tpu", "[environment.tpu]\ntype = 'v6e'\ntopology = '2x4'")
        .task("it's $HOME", "[environment]\nos = 'Windows'")
        .task(
            "{a,b}",
            "[verifier.env]\nA = '${NO_A}'\nB = '${NO_B}'\n[environment.env]\nA = '${NO_A}'",
        );
    for (task, file) in [("c", "tests/test.sh"), ("d", "task.toml"), ("e", "solution/solve.sh")] {
        std::fs::remove_file(project.task(task, "").path(&format!("tasks/{task}/{file}"))).unwrap();
    }
    let run = project.run("-a oracle");
    run.exits(2).says("7 of 8 tasks cannot run here:");
    for reason in [
        "workdir",
        "TPUs",
        "Windows",
        "NO_A",
        "NO_B",
        "c/tests/test.sh",
        "d/task.toml",
        "e/solution",
    ] {
        assert_eq!(run.stderr.matches(reason).count(), 1, "{reason}: {}", run.stderr);
    }
    assert_eq!((run.stderr.matches("error:").count(), &*run.stdout), (1, ""));

    let (_, flags) = run.stderr.split_once("To run the 1 other task, add: ").unwrap();
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!("\"$0\" run tasks -a oracle --dry-run {flags}")]);
    let planned = stdout_of(shell.arg(env!("CARGO_BIN_EXE_drydock")).current_dir(project.path("")));
    assert!(planned.contains(": 1 trial on good\n"), "{planned}");
}

#[test]
fn unknown_keys_are_one_warning_for_a_job_and_an_error_for_their_author() {
    let project = Project::new();
    let unknown = "[environment]\nbase_image = 'x'\n";
    project.task("a", &format!("{unknown}[verifier]\ntimout_sec = 5")).task("b", unknown);
    project.task("c", unknown).agent("entries/one", "pass");
    project.write("c.toml", "name = 'c'\ntasks = ['tasks']\nsubmissions = 'entries'");
    let typo = "task.toml:4: unknown key `verifier.timout_sec`; did you mean `timeout_sec`?";
    for command in ["run tasks -a nop --dry-run", "batch c.toml --dry-run"] {
        let run = project.drydock(command);
        run.exits(0).says(typo).says(":2 and 2 more tasks: unknown key `environment.base_image`\n");
        assert_eq!(run.stderr.matches("warning:").count(), 1);
    }
    project.drydock("task show tasks/a").exits(0).says(typo);
    project.drydock("task check tasks/a --dry-run").exits(1).says(&format!("error: {typo}"));
}

#[test]
fn a_task_need_not_have_what_the_job_does_not_use() {
    let project = Project::new();
    let server = "[[environment.mcp_servers]]\nname = 's'\nurl = 'http://s'\n\
                  headers.Authorization = 'Bearer ${FOR_AGENT}'";
    project.task(
        "t",
        &format!("solution.env.A = '${{FOR_ORACLE}}'\nverifier.env.B = '${{FOR_TESTS}}'\n{server}"),
    );
    project.agent("mine", "pass").task("prior", "").write("tasks/prior/trajectory.json", "{}");
    let plan = |flags: &str| project.drydock(&format!("run --dry-run {flags}"));
    plan("tasks -a nop").exits(2).says("FOR_TESTS is not set");
    plan("tasks -a nop --ve B=1").exits(0);
    plan("tasks -a oracle --ve B=1").exits(2).says("FOR_ORACLE is not set").says("add: -x t\n");
    plan("tasks -a mine --ve B=1")
        .exits(2)
        .says("FOR_AGENT is not set")
        .says("prior/trajectory.json");
    let mut with_token = project.command("run --dry-run tasks/t -a mine --ve B=1");
    Run::of(with_token.env("FOR_AGENT", "x")).exits(2).says("of this machine: FOR_AGENT; pass -y");
}

#[test]
fn bad_arguments_exit_with_2() {
    let project = Project::new();
    project.task("t", "").task("more/t", "").write("empty/file", "");
    project.task("asks", "[verifier.env]\nWHERE = \"${PATH}\"");
    for (arguments, message) in [
        ("run nowhere -a nop", "nowhere does not exist"),
        ("run empty -a nop", "there is no task in empty"),
        ("run tasks -a nop", "two tasks are named \"t\""),
        ("run tasks/t -a nop -i typo", "no task's name matches \"typo\""),
        ("run tasks/t -a oracel", "did you mean `oracle`?"),
        ("run tasks/t -a empty", "agent.py"),
        ("run tasks/t -a baseagent", "baseagent needs a model"),
        (
            "run tasks/t -a nop -m m --base-url http://127.0.0.1:1 --api-key-name NO_SUCH_KEY",
            "NO_SUCH_KEY",
        ),
        ("run tasks/t -a nop --cost-limit 1", "need -m"),
        ("run tasks/t -a nop -m gpt", "no known provider"),
        ("run tasks/t -a nop -m openai/gpt --cost-limit 1", "needs a price"),
        ("run tasks/t -a nop -m openai/gpt --api-format soap", "openai_responses"),
        ("run tasks/t -a nop -k 0", "--n-attempts"),
        ("run tasks/t -a nop --min-score nan", "expected a number"),
        ("run tasks/t -a nop --job-name ../up", "a folder's name"),
        ("run tasks/asks -a nop", "read these variables of this machine: PATH; pass -y"),
        ("resume empty", "empty is not a job's folder"),
    ] {
        project.drydock(arguments).exits(2).says(message);
    }
}

#[test]
fn a_bad_env_file_is_named_without_showing_its_secret() {
    let project = Project::new();
    project.task("t", "").write("keys", "\u{feff}A=1\r\nKEY is hunter2\r\n");
    let run = project.run("-a nop --env-file keys");
    run.exits(2).says("keys:2: expected NAME=value");
    assert!(!run.stderr.contains("hunter2"));
}

#[test]
fn what_kubernetes_lacks_or_needs_is_named_before_it_is_asked() {
    let project = Project::new();
    let refused = |flags: &str, why| {
        let mut job = project.job(&format!("-a nop {flags}"));
        job.env("KUBECONFIG", project.path("none")).env_remove("DRYDOCK_ENV");
        Run::of(job.env_remove("DRYDOCK_REGISTRY")).exits(2).says(why);
    };
    project.task("t", "");
    refused("--runtime-class gvisor", "need --env kubernetes");
    refused("--env kubernetes", "needs --registry");
    refused("--env kubernetes --registry team", "is not a host and a path");
    refused("--env kubernetes --registry localhost/team --keep", "--keep is not supported");
}

#[test]
#[ignore = "needs Docker Compose"]
fn tasks_that_the_engine_cannot_run_are_in_the_same_message() {
    let project = Project::new();
    project.task("good", "").task("os", "environment.os = 'Windows'").task("services", "");
    project.write("tasks/services/environment/docker-compose.yaml", "services: {db: {image: db}}");
    for (flags, expected) in [("", "add: -x os -x services\n"), ("-x os", "add: -x services\n")] {
        let mut job =
            project.job(&format!("-a nop --env kubernetes --registry localhost/t {flags}"));
        let run = Run::of(job.env("KUBECONFIG", project.path("none")));
        run.exits(2).says("services: Docker Compose is not supported on Kubernetes").says(expected);
    }
}

#[test]
fn a_job_of_too_many_trials_is_refused() {
    let project = Project::new();
    for number in 0..32 {
        project.task(&format!("t{number}"), "");
        project.agent(&format!("all/{number}"), &format!("print({number})"));
    }
    let challenge = "name = 'c'\ntasks = ['tasks']\nsubmissions = 'all'\nattempts = 1000";
    project.write("challenge.toml", challenge);
    for flags in ["", "--dry-run"] {
        let run = project.drydock(&format!("run tasks -a nop -k 100000 {flags}"));
        run.exits(2).says("would have 3200000 trials").says("the limit is 1000000");
        project.drydock(&format!("batch challenge.toml {flags}")).exits(2).says("1024000 trials");
    }
    assert!(!project.path("results").exists());
}
