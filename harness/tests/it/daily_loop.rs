//! From one run to the next: watching it, reading why it failed, and running the failures again.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::model::Model;
use crate::support::{Project, Run, wait_until};

const UNITTEST: &str = r#"
cat > /tmp/checks.py <<'END'
import os, unittest
class Checks(unittest.TestCase):
    def test_nothing_is_broken(self): pass
    def test_done_exists(self): self.assertTrue(os.path.exists("/app/done"))
unittest.main()
END
if python3 /tmp/checks.py; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
"#;

fn tasks_of(job: &Value) -> Vec<&str> {
    job["trials"].as_array().unwrap().iter().map(|trial| trial["task"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs a container engine"]
fn a_failure_names_its_test_and_only_the_failed_tasks_run_again() {
    let project = Project::new();
    project.drydock("jobs").exits(0).says("There are no jobs in results.");
    project.drydock("report latest").exits(2).says("results has no job for `latest` to name");
    project
        .task("easy", "")
        .write("tasks/easy/tests/test.sh", "echo 1 > /logs/verifier/reward.txt");
    project.task("hard", "").write("tasks/hard/tests/test.sh", UNITTEST);
    let first = project.drydock("run tasks -a nop --job-name z-first");
    first.exits(0).says("hard__1: tests: test_done_exists failed");

    project.task("added-since", "");
    let planned = project.drydock("run tasks -a oracle --failed-in latest --dry-run --json");
    assert_eq!(tasks_of(&planned.exits(0).json()), ["hard"]);
    let second =
        project.drydock("run --failed-in latest -a oracle -k 2 --job-name a-second --json");
    assert_eq!(tasks_of(&second.exits(0).json()), ["hard", "hard"]);
    project
        .drydock("run --failed-in latest -a oracle")
        .exits(0)
        .says("Every task passed in results/a-second");

    project.write("results/damaged/config.json", "{");
    let listed = project.drydock("jobs --json");
    let jobs = listed.exits(0).says("warning: cannot read results/damaged/config.json").json();
    let brief = |job: &Value| json!([job["name"], job["agents"], job["score"], job["trials"]]);
    let jobs = Vec::from_iter(jobs["jobs"].as_array().unwrap().iter().map(brief));
    assert_eq!(
        jobs,
        [json!(["a-second", ["oracle"], 1.0, 2]), json!(["z-first", ["nop"], 0.5, 2])]
    );

    let compared = project.drydock("compare results/latest results/z-first");
    compared.exits(0).says("per trial").says("agent.name  oracle").says("attempts    2");
}

#[test]
#[ignore = "needs a container engine"]
fn a_terminal_shows_a_running_trial_s_time_step_cost_and_command() {
    let project = Project::new();
    project.task("t", "");
    let commands = ["true", "sleep 600 # long"];
    let model = Model::calling(commands.map(|it| ("shell_command", json!({"command": it}))).into());
    // This gives drydock a terminal, and stops it once the test has made the file `seen`.
    let terminal = r#"
import os, pty, select, signal, sys
pid, screen = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])
with open("screen", "wb", buffering=0) as saved:
    while True:
        if os.path.exists("seen"):
            os.remove("seen")
            os.kill(pid, signal.SIGINT)
        try:
            if select.select([screen], [], [], 0.05)[0]:
                saved.write(os.read(screen, 4096))
        except OSError:
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;
    let flags = format!("run tasks -a baseagent {} --price 10000,0,0", model.flags());
    let mut python = Command::new("python3");
    python.args(["-c", terminal, env!("CARGO_BIN_EXE_drydock")]).args(flags.split(' '));
    python
        .current_dir(project.path(""))
        .env("TERM", "xterm")
        .env("XDG_CACHE_HOME", project.path(".cache"));
    project.write("screen", "");
    let mut running = python.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let is_listed = |line: &str| {
        line.contains("agent    t__1  0:") && line.contains("  step 2  $2.00  $ sleep 600 # long")
    };
    wait_until("the trial is listed", || {
        assert!(running.try_wait().unwrap().is_none(), "{}", project.read("screen"));
        project.read("screen").lines().any(is_listed)
    });
    project.drydock("jobs").exits(0).says("0/1").says("running");
    project.write("seen", "");
    Run::finish(running).exits(130);
    project.drydock("jobs").exits(0).says("0/1").says("unfinished");
}
