//! Mistakes that are refused before anything runs, with a message that names the cause.

use crate::support::{Project, Run};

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
fn every_faulty_task_is_named_at_once() {
    let project = Project::new();
    project
        .task("a", "[verifier]\ntimout_sec = 5")
        .task("b", "[environment]\ngpus = 1")
        .task("c", "")
        .task("d", "");
    std::fs::remove_file(project.path("tasks/c/tests/test.sh")).unwrap();
    std::fs::remove_file(project.path("tasks/d/task.toml")).unwrap();
    let run = project.run("-a nop");
    run.exits(2).says("tasks/a/task.toml:2: unknown key `timout_sec`; did you mean `timeout_sec`?");
    run.says("tasks/b/task.toml: drydock does not support GPUs")
        .says("c/tests/test.sh is missing")
        .says("d/task.toml");
    assert_eq!(run.stdout, "");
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
