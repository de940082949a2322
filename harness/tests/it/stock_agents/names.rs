//! What `-a` finds by name, and what happens when that does not work.

use std::process::Command;

use drydock_strict_provider::Reply;
use serde_json::json;

use super::{KEY, provider};
use crate::support::{Project, Run, stdout_of};

#[test]
fn a_wrong_name_or_a_missing_model_is_refused_before_anything_starts() {
    let project = Project::new();
    project.task("one", "");
    project.run("-a claude_code").exits(2).says("did you mean `claude-code`?");
    project.run("-a codex").exits(2).says("codex needs a model");
    project.run("-a codex -m anthropic/x").exits(2).says("speaks only openai_responses");
    project.run("-a cursor-cli -m x --base-url http://127.0.0.1:9").exits(2).says("takes no -m");
    project.run("-a no_such.module:Agent").exits(2).says("has no package no_such");
    project
        .drydock("agent list")
        .exits(0)
        .says("terminus-2        tested")
        .says("aider             not tested");
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn the_list_has_each_of_harbor_s_names_and_an_import_of_harbor_brings_it() {
    let project = Project::new();
    project.task("one", "").write(
        "lister/agent.py",
        "from harbor.agents.factory import AgentFactory\n\
         class Agent:\n  def run(self, instruction, environment, context):\n    \
         return ' '.join(AgentFactory.registered_names())\n",
    );
    project.run("-a lister").ends(&["graded finished 0.0"]);
    let list = project.drydock("agent list --json").json();
    let stock = list["stock"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    let mut names = Vec::from_iter(stock.chain(["nop", "oracle"]));
    names.sort_unstable();
    assert_eq!(project.record("one__1")["agent_message"], names.join(" "));
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn a_stock_agent_that_cannot_start_gets_no_score() {
    let project = Project::new();
    project.task("one", "");
    let provider = provider(|_| Reply::text("Hello."));
    let model = format!("-m x --base-url {} --api-key-name KEY", provider.url());
    let run = |agent: &str| Run::of(project.job(&format!("{agent} {model}")).env("KEY", KEY));
    let wrong_option = run("-a claude-code --ak max_turn=3");
    wrong_option.exits(3).ends(&["infra_error null null"]).says("Unknown option 'max_turn'");
    run("-a harbor.agents.no_such:Agent").exits(3).says("No module named");

    // This program is taken to be installed, gets the file of the option, and makes no call.
    let program = r#"'#!/bin/sh\n[ "$1" = --version ] && echo 2.0.0 && exit\ncat $4; exit 1'"#;
    let dockerfile =
        format!("FROM drydock-base\nRUN printf {program} >/bin/claude && chmod +x /bin/claude\n");
    project.write("tasks/one/environment/Dockerfile", dockerfile);
    project.write("settings.json", json!({"model": "from-the-file"}).to_string());
    let silent = run("-a claude-code --ak config=settings.json");
    silent.exits(3).ends(&["infra_error crashed null"]).says("before a model had answered it");
    assert!(project.read("results/job/one__1/agent/claude-code.txt").contains("from-the-file"));
    project
        .run("-a claude-code --ak model_name=anthropic/x")
        .exits(3)
        .ends(&["infra_error crashed null"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_class_is_found_in_the_active_python_and_the_job_keeps_it() {
    let project = Project::new();
    project.task("one", "");
    stdout_of(
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(project.path("env")),
    );
    let python = project.path("env/bin/python");
    let ask = "import sysconfig; print(sysconfig.get_path('purelib'))";
    let packages = stdout_of(Command::new(python).args(["-c", ask]));
    let class = "import importlib.metadata\nclass Solver:\n  \
                 async def run(self, instruction, environment, context):\n    \
                 await environment.exec('touch done')\n    return importlib.metadata.version('my-kit')\n";
    let files = [
        ("kit/__init__.py", "import os\nassert os.getuid() == 65534, 'imported on the host'\n"),
        ("kit/agents.py", class),
        ("my_kit-1.5.dist-info/METADATA", "Metadata-Version: 2.1\nName: my-kit\nVersion: 1.5\n"),
        ("my_kit-1.5.dist-info/RECORD", "kit/__init__.py,,\nmy_kit-1.5.dist-info/METADATA,,\n"),
    ];
    for (name, content) in files {
        project.write(&format!("{packages}/{name}"), content);
    }
    let path = format!("{}:{}", project.path("env/bin").display(), std::env::var("PATH").unwrap());
    let run =
        |class: &str| Run::of(project.job(&format!("-a kit.agents:{class}")).env("PATH", &path));
    run("Missing").exits(3).says("cannot import name 'Missing'");
    run("Solver").exits(0).ends(&["graded finished 1.0"]);
    assert_eq!(project.record("one__1")["agent_message"], "1.5");

    std::fs::remove_dir_all(project.path("env")).unwrap();
    std::fs::remove_dir_all(project.path("results/job/one__1")).unwrap();
    project.drydock("resume results/job --json").exits(0).ends(&["graded finished 1.0"]);
}
