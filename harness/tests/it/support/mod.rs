//! A scratch project of tasks and agents, and the real `drydock` run in it.

pub mod browser;
pub mod http;
mod images;
pub mod model;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use images::{Flavor, archive, with_container};
use serde_json::Value;

/// A Python that has Harbor's source and models. `scripts/setup` installs it.
pub const HARBOR_PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/harbor/bin/python");

/// A task's test script, which passes if the agent made `/app/done`.
pub const CHECKS_DONE: &str =
    "#!/bin/sh\nif [ -e /app/done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n";

/// A command for the task container. It makes `/tmp/waiting`, waits until the test makes `/tmp/go`,
/// and then solves the task.
pub const WAITS: &str =
    "touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.1; done; touch /app/done";

/// A temporary folder in which a test writes tasks and agents, and runs drydock.
pub struct Project(tempfile::TempDir);

impl Project {
    /// The folder's name has a space in it, to catch paths that are not quoted.
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("my project").tempdir().unwrap())
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
        self
    }

    /// Writes `script` as `bin/<program>`, and returns a `PATH` that finds it first.
    pub fn put_on_path(&self, program: &str, script: &str) -> String {
        let file = format!("bin/{program}");
        self.write(&file, script);
        fs::set_permissions(self.path(&file), fs::Permissions::from_mode(0o755)).unwrap();
        format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap())
    }

    pub fn read(&self, relative: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).expect(relative)).into_owned()
    }

    /// Writes the task `tasks/NAME`, which asks for the file `/app/done` on the base image. Its
    /// scripts are not executable, which drydock must cope with.
    pub fn task(&self, name: &str, toml: &str) -> &Self {
        self.write(&format!("tasks/{name}/task.toml"), toml)
            .write(&format!("tasks/{name}/instruction.md"), "Make /app/done.\n")
            .write(&format!("tasks/{name}/environment/Dockerfile"), "FROM drydock-base\n")
            .write(&format!("tasks/{name}/tests/test.sh"), CHECKS_DONE)
            .write(&format!("tasks/{name}/solution/solve.sh"), "#!/bin/sh\ntouch /app/done\n")
    }

    /// Writes a Python agent in the folder `name`, whose `run` has this body.
    pub fn agent(&self, name: &str, body: &str) -> &Self {
        let lines = || body.lines().filter(|line| !line.trim().is_empty());
        let margin = lines().map(|line| line.len() - line.trim_start().len()).min().unwrap();
        let body: String = lines().map(|line| format!("        {}\n", &line[margin..])).collect();
        let head = "import asyncio, json, os, subprocess, sys, time\n\nclass Agent:\n    \
                    async def run(self, instruction, environment, context):\n";
        self.write(&format!("{name}/agent.py"), format!("{head}{body}"))
    }

    /// Writes the entry `entries/NAME`: a program in the image of `dockerfile`. It has the task's
    /// container run what the shell command `prints` prints in the entry's own.
    pub fn entry_with_image(&self, name: &str, dockerfile: &str, prints: &str) -> &Self {
        let script = format!(
            r#"import json, subprocess
def call(method, **params):
    print(json.dumps({{"id": 1, "method": method, "params": params}}), flush=True)
    input()
call("initialize", protocol=1)
call("start")
call("exec", command=subprocess.getoutput({prints:?}))
call("finish", summary="{name}")
"#
        );
        self.write(&format!("entries/{name}/main.py"), script)
            .write(&format!("entries/{name}/agent.toml"), "command = ['python3', 'main.py']")
            .write(&format!("entries/{name}/Dockerfile"), dockerfile)
    }

    /// Scores `entries` on `tasks` as the job `results/job`, with more keys for the challenge.
    pub fn batch(&self, keys: &str) -> Run {
        let head = "name = 'c'\ntasks = ['tasks']\nsubmissions = 'entries'\nattack = false";
        self.write("challenge.toml", format!("{head}\ncopy_threshold = 1\n{keys}"));
        self.drydock("batch challenge.toml --json --job-name job")
    }

    /// Copies the example challenge to `example`, since a batch writes its ledger beside it.
    pub fn example_challenge(&self) -> &Self {
        let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
        fs::create_dir(self.path("example")).unwrap();
        let example = format!("{repository}/examples/challenge");
        stdout_of(
            Command::new("cp")
                .args(["-R", &format!("{example}/submissions")])
                .arg(self.path("example")),
        );
        let rules = fs::read_to_string(format!("{example}/challenge.toml")).unwrap();
        self.write("example/challenge.toml", rules.replace("../..", repository))
    }

    /// Text that no other test has, which keeps a build out of the builder's cache.
    pub fn unique(&self) -> String {
        self.0.path().to_string_lossy().replace(|c: char| !c.is_alphanumeric(), "")
    }

    /// A drydock command in this folder, with arguments split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_drydock"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env("XDG_CACHE_HOME", self.path(".cache"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn drydock(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    /// Runs `tasks` with `--json` as the job `results/job`, replacing any earlier job of that name.
    pub fn run(&self, flags: &str) -> Run {
        Run::of(&mut self.job(flags))
    }

    /// The command that [`Self::run`] runs, for a test that changes it or starts it itself.
    pub fn job(&self, flags: &str) -> Command {
        drop(fs::remove_dir_all(self.path("results/job")));
        self.command(&format!("run tasks --json --job-name job {flags}"))
    }

    /// The `drydock` key of a trial of `results/job`.
    pub fn record(&self, trial: &str) -> Value {
        let result = self.read(&format!("results/job/{trial}/result.json"));
        serde_json::from_str::<Value>(&result).unwrap()["drydock"].take()
    }
}

/// A drydock process that has ended.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        Self::finish(command.spawn().unwrap())
    }

    /// Waits for a run, and checks that it left no container.
    pub fn finish(child: Child) -> Self {
        let pid = child.id();
        let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        let run = Self { code: status.code().unwrap(), stdout: text(stdout), stderr: text(stderr) };
        assert_eq!(containers_of(pid, "{{.ID}}"), [""; 0], "{run:#?}");
        run
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(&self, part: &str) -> &Self {
        let said = self.stdout.contains(part) || self.stderr.contains(part);
        assert!(said, "no {part:?} in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn retries_nothing(&self) -> &Self {
        assert!(!self.stderr.contains("trying again"), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    /// Checks each participant's "name score", in the order of the names.
    #[track_caller]
    pub fn scores(&self, expected: &[&str]) -> &Self {
        let line =
            |row: &Value| format!("{} {}", row["participant"], row["score"]).replace('"', "");
        let mut rows =
            Vec::from_iter(self.json()["leaderboard"].as_array().unwrap().iter().map(line));
        rows.sort();
        assert_eq!(rows, expected, "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Checks each trial's "status agent_stop reward".
    #[track_caller]
    pub fn ends(&self, expected: &[&str]) -> &Self {
        let line = |trial: &Value| {
            format!("{} {} {}", trial["status"], trial["agent_stop"], trial["reward"])
                .replace('"', "")
        };
        let ended: Vec<_> = self.json()["trials"].as_array().unwrap().iter().map(line).collect();
        assert_eq!(ended, expected, "{}\n{}", self.stdout, self.stderr);
        self
    }
}

/// Whether this runs under `scripts/podman`.
pub fn on_podman() -> bool {
    std::env::var_os("PODMAN_NETWORK").is_some()
}

/// Whether every job of this run is given gVisor as its runtime.
pub fn on_gvisor() -> bool {
    std::env::var_os("DRYDOCK_RUNTIME").is_some_and(|name| name == "runsc")
}

/// The command of the engine that the tests run on.
pub fn engine_command() -> Command {
    let mut command = Command::new(if on_podman() { "podman" } else { "docker" });
    command.args(on_podman().then_some("--remote"));
    command
}

/// Runs `docker` or `podman`, which must succeed, and returns what it printed.
#[track_caller]
pub fn engine(arguments: &[&str]) -> String {
    stdout_of(engine_command().args(arguments))
}

/// Runs a program that must succeed, and returns what it printed, trimmed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Whether this process runs ignored tests. Only those may use an engine: the rest must pass on a
/// machine that has none. nextest passes `--ignored` to the process of each ignored test.
fn may_need_an_engine() -> bool {
    std::env::args().any(|argument| argument == "--ignored" || argument == "--include-ignored")
}

/// Lists the containers of the drydock with this process id, as one `docker ps` field of each.
/// Panics if the engine does not answer, unless the test needs no engine.
pub fn containers_of(pid: u32, field: &str) -> Vec<String> {
    let format = if on_podman() {
        // Podman's `.State` is a sentence. Its `.ListContainer.State` has the words that Docker uses.
        let field = field.replace(".State", ".ListContainer.State");
        format!("{{{{index .Labels \"drydock.owner\"}}}} {field}")
    } else {
        format!("{{{{.Label \"drydock.owner\"}}}} {field}")
    };
    let list = ["ps", "--all", "--format", &format];
    let answers = || engine_command().args(list).output().is_ok_and(|it| it.status.success());
    if !may_need_an_engine() && !answers() {
        return Vec::new();
    }
    let listed = engine(&list);
    let own = |line: &str| Some(line.split_once(&format!("/{pid} "))?.1.to_owned());
    listed.lines().filter_map(own).collect()
}

/// Polls until `holds` is true, and panics after 10 minutes.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(600), "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
