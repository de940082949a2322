//! Agents that are Python projects: `pyproject.toml`, `uv.lock`, a `src` layout, and sdists.

pub mod index;
mod loading;

use std::process::Command;

use serde_json::{Value, json};

use self::index::{Index, Release};
use crate::downloads::server::{Reply, Server};
use crate::support::model::{Model, said};
use crate::support::{Project, stdout_of};

const SOLVED: &str = "graded finished 1.0";
/// `scripts/setup` installs it.
const UV: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/bin/uv");

/// A package's name that no earlier run has put in an image.
fn fresh_name(project: &Project) -> String {
    project.unique().to_lowercase()
}

fn write_project(project: &Project, folder: &str, dependency: &str, more: &str) {
    let text = format!(
        "[project]\nname = 'my-agent'\nversion = '1.2'\ndependencies = ['{dependency}']\n{more}"
    );
    project.write(&format!("{folder}/pyproject.toml"), text);
}

/// Writes a lock with one package. It was made against `index`.
fn write_lock(project: &Project, folder: &str, index: &str, release: &Release, hash: &str) {
    let Release { name, version, .. } = release;
    let text = format!(
        "version = 1\nrequires-python = '>=3.11, <3.12'\n\
         [[package]]\nname = 'my-agent'\nsource = {{ editable = '.' }}\n\
         dependencies = [{{ name = '{name}' }}]\nmetadata.requires-dist = [{{ name = '{name}' }}]\n\
         [[package]]\nname = '{name}'\nversion = '{version}'\nsource = {{ registry = '{index}' }}\n\
         wheels = [{{ url = '{index}/file', hash = 'sha256:{hash}' }}]\n"
    );
    project.write(&format!("{folder}/uv.lock"), text);
}

fn message(project: &Project) -> Value {
    serde_json::from_str(project.record("t__1")["agent_message"].as_str().unwrap()).unwrap()
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn a_project_made_by_uv_with_openai_runs_packs_and_is_accepted_by_a_batch() {
    let project = Project::new();
    let uv = |arguments: &str, folder: &str| {
        let mut uv = Command::new(UV);
        stdout_of(
            uv.args(arguments.split(' '))
                .env("UV_NATIVE_TLS", "1")
                .current_dir(project.path(folder)),
        )
    };
    uv("init --package my-agent", "");
    uv("add openai", "my-agent");
    uv("add --dev --no-sync six", "my-agent");
    project.task("t", "").write(
        "my-agent/src/my_agent/agent.py",
        r#"
import importlib.util, os
from openai import OpenAI

client = OpenAI()
assert importlib.util.find_spec("six") is None

class Agent:
    async def run(self, instruction, environment, context):
        messages = [{"role": "user", "content": instruction}]
        reply = client.chat.completions.create(model=os.environ["LLM_MODEL"], messages=messages)
        await environment.exec(reply.choices[0].message.content)
"#,
    );
    let model = Model::start(|_, _| said("touch /app/done"));
    project.run(&format!("-a ./my-agent {}", model.flags())).exits(0).ends(&[SOLVED]);

    std::fs::create_dir(project.path("entries")).unwrap();
    project.drydock("agent pack my-agent -o entries/ada.zip").exits(0).says(".venv/ (keys");
    project
        .drydock("agent check entries/ada.zip")
        .exits(0)
        .says("locked packages")
        .says("it loads");
    let keys = format!("[model]\nname = 'own'\nbase_url = '{}'", model.base_url());
    std::fs::remove_dir_all(project.path("results")).unwrap();
    project.batch(&keys).exits(0).scores(&["ada 1.0"]);
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn a_project_looks_installed_and_gets_its_locked_files_from_this_machines_index() {
    let project = Project::new();
    let name = fresh_name(&project);
    // The lock is complete, so what a wheel asks for is not looked for.
    let old = Release::wheel(&name, "1", "VERSION = 1", "Requires-Dist: overridden");
    let index = Index::of(&[old.clone(), Release::wheel(&name, "2", "VERSION = 2", "")]);
    let authors_index = Server::http(|_| Reply::status(404));
    let more = format!(
        "scripts.greet = 'my_agent:main'\n[[tool.uv.index]]\nurl = '{}'",
        authors_index.url
    );
    write_project(project.task("t", ""), "a", &name, &more);
    write_lock(&project, "a", &authors_index.url, &old, &old.hash());
    project.write("a/src/my_agent/__init__.py", "def main(): print('hello')");
    project.write("a/src/my_agent/prompt.txt", "data").write("a/src/json.py", "exit('shadowed')");
    let agent = format!(
        r#"
import importlib.metadata, importlib.resources, json, subprocess, {name} as package

class Mine:
    def run(self, *_):
        data = importlib.resources.files("my_agent").joinpath("prompt.txt").read_text()
        script = subprocess.check_output("greet", cwd="/", text=True)
        return json.dumps([package.VERSION, importlib.metadata.version("my-agent"), data, script])
"#
    );
    project.write("a/src/my_agent/core.py", agent);
    let from_inside = || {
        let mut command =
            project.command("run ../tasks -a my_agent.core:Mine -o ../results --job-name job");
        drop(std::fs::remove_dir_all(project.path("results")));
        command.current_dir(project.path("a"));
        index.run(command)
    };
    from_inside().exits(0).says("uv.lock names another index");
    assert_eq!(message(&project), json!([1, "1.2", "data", "hello\n"]));

    write_lock(&project, "a", &authors_index.url, &old, &"0".repeat(64));
    from_inside().exits(0).says(&format!("the index's file for {name}==1 has none of the hashes"));
    assert_eq!(authors_index.take_requests(), [""; 0]);
}

/// An sdist whose build tries to reach `listener`, and to leave a trace in the project's folder.
fn prying_sdist(project: &Project, name: &str, needs: &str, listener: &Server) -> Release {
    let (trace, url) = (project.path("built-on-the-host"), &listener.url);
    let head = format!("NAME, NEEDS, LISTENER, TRACE = {name:?}, {needs:?}, {url:?}, {trace:?}\n");
    Release::sdist(name, &(head + include_str!("python_projects/backend.py")), "'tool'")
}

fn build_tools() -> [Release; 2] {
    ["tool", "latetool"].map(|name| Release::wheel(name, "1", "", ""))
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn an_sdist_is_built_with_no_network_and_no_secret_and_never_on_the_host() {
    let project = Project::new();
    let name = fresh_name(&project);
    let listener = Server::http(|_| Reply::ok(""));
    // Only its build reveals that it depends on a wheel.
    let sdist = prying_sdist(&project, &name, "Requires-Dist: leaf", &listener);
    let index =
        Index::of(&[&[sdist, Release::wheel("leaf", "1", "", "")][..], &build_tools()].concat());
    write_project(project.task("t", ""), "a", &name, "requires-python = '==3.11.*'");
    project.agent("a", &format!("import leaf, {name}\nreturn json.dumps({name}.SEEN)"));

    let mut job = project.job("-a a --ae MY_SECRET=for-the-agent");
    job.envs([("OPENAI_API_KEY", "of-the-host"), ("PIP_PASSWORD", "of-the-host")]);
    index.run(job).exits(0).says(&format!("building {name} 1 from source"));
    let seen = message(&project);
    assert_eq!((&seen["uid"], &seen["interfaces"]), (&json!(65534), &json!([])));
    let variables = seen["variables"].as_str().unwrap();
    assert!(variables.contains("PATH="), "{variables}");
    for secret in ["MY_SECRET", "OPENAI_API_KEY", "of-the-host", "PIP_"] {
        assert!(!variables.contains(secret), "{variables}");
    }
    assert_eq!(listener.take_requests(), [""; 0]);
    assert!(!project.path("built-on-the-host").exists());
}

#[test]
#[ignore = "needs a container engine"]
fn a_failed_build_is_the_entrants_fault_and_an_index_that_is_down_is_not() {
    let project = Project::new();
    let listener = Server::http(|_| Reply::ok(""));
    let [good, loud, sly] = ["good", "loud", "sly"].map(|it| fresh_name(&project) + it);
    let locked = prying_sdist(&project, &good, "", &listener);
    let by_url = format!("'tool @ {}/tool.zip'", listener.url);
    let releases = [
        locked.clone(),
        Release::sdist(&loud, "exit('pip got HTTP 503; no space left on device')", ""),
        Release::sdist(&sly, "", &by_url),
    ];
    let index = Index::of(&[&releases[..], &build_tools()].concat());
    for (entrant, package) in [("good", &good), ("loud", &loud), ("sly", &sly)] {
        let folder = format!("entries/{entrant}");
        write_project(&project, &folder, package, "requires-python = '==3.11.*'");
        project.agent(&folder, &format!("import {package}\nawait environment.exec('touch done')"));
    }
    write_lock(
        project.task("t", ""),
        "entries/good",
        "https://pypi.org/simple",
        &locked,
        &locked.hash(),
    );

    // This index lists the sdist, and fails when it is asked for what the build needs.
    let failing = Index::of(&[]);
    let working = index.0.url.clone();
    failing.0.answer_with(move |request| match request.path.contains("tool") {
        true => Reply::status(503),
        false => Reply::redirect(&format!("{working}{}", request.path)),
    });
    let run = failing.run(project.job("-a entries/good"));
    run.exits(3).ends(&["infra_error null null"]).says("cannot fetch");

    let keys = "name = 'c'\ntasks = ['tasks']\nsubmissions = 'entries'\nattack = false\ncopy_threshold = 1";
    let run =
        index.run(project.write("challenge.toml", keys).command("batch challenge.toml --json"));
    run.exits(0).retries_nothing().scores(&["good 1.0", "loud 0.0", "sly 0.0"]);
    run.says("does not build without a network").says("is a URL or a path");
    assert_eq!(listener.take_requests(), [""; 0]);
}
