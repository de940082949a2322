//! What works with no checkout: `drydock init`, a wheel, and the GitHub Action's script.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::model::Model;
use crate::support::{Project, Run, stdout_of};

fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name))
}

#[test]
fn init_replaces_no_file() {
    let project = Project::new();
    project.write("here/challenge.toml", "mine");
    project.drydock("init here").exits(2).says("challenge.toml already exists");
    assert_eq!(fs::read_dir(project.path("here")).unwrap().count(), 1);
    assert_eq!(project.read("here/challenge.toml"), "mine");
}

#[test]
#[ignore = "needs a container engine"]
fn what_init_writes_runs_at_once() {
    let project = Project::new();
    project.drydock("init").exits(0).says("drydock run tasks -a agent");
    assert_eq!(project.drydock("run tasks -a agent --json").exits(0).json()["score"], 0.25);
    let ranked = project.drydock("batch challenge.toml --json");
    assert_eq!(ranked.exits(0).json()["leaderboard"][0]["participant"], "all-rounder");
}

#[test]
#[ignore = "needs a container engine"]
fn a_wheel_in_a_new_virtualenv_scores_a_python_agent_and_baseagent() {
    let project = Project::new();
    // This names a wheel of a release. Without it, this build is packed.
    let wheel = std::env::var("DRYDOCK_TEST_WHEEL").unwrap_or_else(|_| {
        // Its symbols would take long to compress.
        let binary = project.path("drydock");
        stdout_of(Command::new("strip").args([env!("CARGO_BIN_EXE_drydock"), "-o"]).arg(&binary));
        let mut release = script("release");
        release.arg("--binary").arg(binary).arg("--output").arg(project.path("dist"));
        stdout_of(&mut release).lines().find(|line| line.ends_with(".whl")).unwrap().to_owned()
    });
    stdout_of(Command::new("python3").args(["-m", "venv"]).arg(project.path("venv")));
    stdout_of(Command::new(project.path("venv/bin/pip")).args(["install", "--no-index", &wheel]));

    let model = Model::calling(vec![(
        "shell_command",
        json!({"command": "echo 'Hello, world!' >hello.txt"}),
    )]);
    let baseagent = format!("run tasks/hello-world -a baseagent --min-score 1 {}", model.flags());
    for arguments in ["init", "run tasks/hello-world -a agent --min-score 1", &baseagent] {
        let plain = project.command(arguments);
        let mut installed = Command::new(project.path("venv/bin/drydock"));
        installed.args(plain.get_args()).current_dir(project.path(""));
        installed.env("XDG_CACHE_HOME", project.path(".cache"));
        Run::of(installed.stdout(Stdio::piped()).stderr(Stdio::piped())).exits(0);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn the_action_gates_on_the_score_and_writes_a_summary_either_way() {
    let project = Project::new();
    project.task("my task", "").task("other", "").task("left-out", "");
    for (agent, code, score) in [("oracle", 0, "1.0"), ("nop", 1, "0.0")] {
        let mut action = script("action");
        action.current_dir(project.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
        action
            .env("DRYDOCK", env!("CARGO_BIN_EXE_drydock"))
            .env("XDG_CACHE_HOME", project.path(".cache"));
        action.envs([("GITHUB_STEP_SUMMARY", "summary.md"), ("GITHUB_OUTPUT", "outputs")]);
        action.envs([
            ("INPUT_TASKS", "tasks/my task\ntasks/other\ntasks/left-out\n"),
            ("INPUT_AGENT", agent),
        ]);
        action.envs([("INPUT_MIN_SCORE", "0.5"), ("INPUT_ARGS", "-x 'left-*'")]);
        project.write("summary.md", "").write("outputs", "");
        Run::of(&mut action).exits(code);
        let summary = project.read("summary.md");
        assert!(summary.contains("my task") && !summary.contains("left"), "{summary}");
        assert!(project.read("outputs").contains(&format!("score={score}\n")));
    }
}
