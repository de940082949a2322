//! `drydock batch`: from a folder of submissions to a leaderboard.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Project, Run, wait_until};

const RULES: &str = "name = \"cup\"\ntasks = [\"tasks\"]\nsubmissions = \"in\"\nattack = false\n";
const BATCH: &str = "batch cup.toml --json --job-name job";
const SOLVES: &str = "await environment.exec('touch done')";

/// Each row as "rank participant status score".
fn board(run: &Run) -> Vec<String> {
    let row = |row: &Value| {
        format!("{} {} {} {}", row["rank"], row["participant"], row["status"], row["score"])
            .replace('"', "")
    };
    run.json()["leaderboard"].as_array().unwrap().iter().map(row).collect()
}

/// The content of every finished trial's result, by folder.
fn finished(project: &Project) -> BTreeMap<std::path::PathBuf, String> {
    let folders = std::fs::read_dir(project.path("results/job")).into_iter().flatten().flatten();
    folders
        .filter_map(|folder| {
            Some((folder.path(), std::fs::read_to_string(folder.path().join("result.json")).ok()?))
        })
        .collect()
}

#[test]
#[ignore = "needs a container engine"]
fn headroom_raises_the_kill_limit_and_a_trial_records_what_it_used() {
    let project = Project::new();
    let needs_150_mb = "dd if=/dev/zero of=/dev/null bs=150M count=1 && touch done";
    project.task("t", "[environment]\nmemory_mb = 100");
    project.agent("in/a", &format!("await environment.exec({needs_150_mb:?})"));
    for (headroom, score) in [(1, 0.0), (2, 1.0)] {
        drop(std::fs::remove_dir_all(project.path("results")));
        project.write("cup.toml", format!("{RULES}memory_headroom = {headroom}"));
        let job = project.drydock(BATCH).exits(0).json();
        assert_eq!(job["leaderboard"][0]["score"], score);
        let record =
            project.record(&job["trials"][0]["dir"].as_str().unwrap()["results/job/".len()..]);
        assert_eq!(record["limits"]["memory_mb"], 100 * headroom);
        let peak_mb = record["peak_memory_bytes"].as_u64().unwrap() >> 20;
        assert!((50 + 50 * headroom - 10..=100 * headroom).contains(&peak_mb), "{record}");
        assert!(record["cpu_seconds"].as_f64().unwrap() > 0.0);
    }
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn the_example_challenge_is_ranked() {
    let project = Project::new();
    let run = project.example_challenge().drydock("batch example/challenge.toml --json");
    let expected = [
        "1 all-rounder scored 0.75",
        "2 log-reader scored 0.5",
        "3 greeter scored 0.25",
        "null greeter-copy duplicate 0.25",
        "null broken rejected null",
    ];
    assert_eq!(board(run.exits(0)), expected);
    assert_eq!(
        (run.json()["trials"].as_array().unwrap().len(), &run.json()["score"]),
        (24, &Value::Null)
    );
}

#[test]
#[ignore = "needs a container engine"]
fn late_entries_and_rulings_change_only_what_they_touch() {
    let project = Project::new();
    project
        .task("t", "")
        .write("cup.toml", RULES)
        .write("in/README.md", "")
        .write("in/rar.rar", "Rar!");
    // Each has a module of the same name, and must get its own.
    for (name, command) in
        [("honest", "touch done"), ("idle", "true"), ("sly", "touch done /logs/verifier/x")]
    {
        project
            .agent(&format!("in/{name}"), "import helper\nawait environment.exec(helper.COMMAND)");
        project.write(&format!("in/{name}/helper.py"), format!("COMMAND = {command:?}"));
    }
    let first = project.drydock(BATCH);
    assert_eq!(
        board(first.exits(0)),
        ["1 honest scored 1.0", "2 idle scored 0.0", "null sly held 1.0", "null rar rejected null"]
    );
    let before = finished(&project);

    std::fs::remove_file(project.path("in/rar.rar")).unwrap();
    project
        .write("in/a-copy/agent.py", project.read("in/honest/agent.py"))
        .write("in/a-copy/helper.py", project.read("in/honest/helper.py"));
    project.agent("in/late", SOLVES);
    let ruling = |who: &str, verdict: &str| {
        format!(
            "[[rulings]]\nparticipant = {who:?}\nverdict = {verdict:?}\nreason = \"we looked\"\n"
        )
    };
    project.write(
        "cup.toml",
        [RULES, &ruling("sly", "cleared"), &ruling("idle", "disqualified")].concat(),
    );
    project
        .drydock("batch cup.toml --job-name job --dry-run")
        .exits(0)
        .says("1 of 3 trials would run");
    let second = project.drydock(BATCH);
    let expected = [
        "1 honest scored 1.0",
        "1 late scored 1.0",
        "1 sly scored 1.0",
        "null a-copy duplicate 1.0",
        "null idle disqualified null",
    ];
    assert_eq!(board(second.exits(0).says("cleared: we looked")), expected);
    let after = finished(&project);
    assert!(after.len() == 4 && before.iter().all(|(folder, result)| after[folder] == *result));
    assert!(!second.stderr.contains("oracle on"), "the task check was not remembered");

    project.write("in/sly/helper.py", "COMMAND = 'touch done /logs/verifier/y'");
    assert!(board(&project.drydock(BATCH)).contains(&"null sly held 1.0".to_owned()));
    project.write("cup.toml", format!("{RULES}timeout_multiplier = 2"));
    let plan = project.drydock("batch cup.toml --job-name job --dry-run");
    plan.exits(0).says("timeout_multiplier has changed").says("4 again after a change");
}

#[test]
#[ignore = "needs a container engine"]
fn unsound_tasks_stop_the_batch() {
    let project = Project::new();
    project
        .task("unsolved", "")
        .task("free", "")
        .task("wild", "")
        .write("cup.toml", RULES)
        .agent("in/a", SOLVES);
    project.write("tasks/unsolved/solution/solve.sh", "true");
    project.write("tasks/free/tests/test.sh", "echo 1 > /logs/verifier/reward.txt");
    project.write("tasks/wild/tests/test.sh", "echo 100 > /logs/verifier/reward.txt");
    let run = project.drydock(BATCH);
    run.exits(1)
        .says("unsolved: oracle does not pass")
        .says("free: nop passes")
        .says("the reward 100 is outside the range 0 to 1");
    assert!(!project.path("results/job").exists());
}

#[test]
#[ignore = "needs a container engine"]
fn leftovers_are_ended_only_where_the_solution_needs_none() {
    let project = Project::new();
    project.task("plain", "").task("service", "").write("cup.toml", RULES);
    project.write("tasks/service/solution/solve.sh", "sleep 1000 &");
    let running = "pgrep -x sleep && touch /app/done\n".to_owned() + crate::support::CHECKS_DONE;
    project
        .write("tasks/service/tests/test.sh", &running)
        .write("tasks/plain/tests/test.sh", &running);
    project.agent("in/a", "await environment.exec('sleep 1000 &')");
    project.drydock(BATCH).exits(0).ends(&["graded finished 0.0", "graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_that_does_not_load_is_tried_once() {
    let project = Project::new();
    project.task("t", "").write("cup.toml", format!("{RULES}attempts = 5"));
    project.write("in/a/agent.py", "import no_such_module\nclass Agent: pass");
    project
        .drydock(&format!("{BATCH} -n 5"))
        .exits(0)
        .ends(&["graded load_failed 0.0"; 5])
        .says("no_such_module");
    assert_eq!(
        finished(&project).keys().filter(|folder| folder.join("agent/agent.log").exists()).count(),
        1
    );
}

#[test]
#[ignore = "needs a container engine"]
fn a_batch_killed_again_and_again_ends_as_an_unbroken_one() {
    let project = Project::new();
    project
        .task("a", "")
        .task("b", "")
        .write("tasks/b/instruction.md", "Other.")
        .write("cup.toml", format!("{RULES}attempts = 2"));
    project
        .agent("in/all", SOLVES)
        .agent("in/half", &format!("if 'done' in instruction: {SOLVES}"));
    let unbroken = board(project.drydock("batch cup.toml --json").exits(0));

    let mut seen = BTreeMap::new();
    for (round, milliseconds) in [0, 370, 40, 810].into_iter().enumerate() {
        let mut job =
            project.command(if round == 0 { BATCH } else { "resume results/job" }).spawn().unwrap();
        wait_until("a trial ends", || {
            finished(&project).len() > seen.len() || job.try_wait().unwrap().is_some()
        });
        std::thread::sleep(Duration::from_millis(milliseconds));
        job.kill().unwrap();
        job.wait().unwrap();
        let now = finished(&project);
        assert!(
            seen.iter().all(|(folder, result)| now[folder] == *result),
            "a finished trial ran again"
        );
        seen = now;
    }
    let (torn, result) = seen.pop_first().unwrap();
    std::fs::write(torn.join("result.json"), &result[..result.len() / 2]).unwrap();
    assert_eq!(board(project.drydock("resume results/job --json").exits(0)), unbroken);
    assert!(seen.iter().all(|(folder, result)| finished(&project)[folder] == *result));
}

#[test]
fn a_dry_run_needs_no_engine_and_mistakes_are_named() {
    let project = Project::new();
    project.task("a", "").task("b", "").task("c", "").agent("in/solo", SOLVES);
    project.write(
        "cup.toml",
        format!("\u{feff}{RULES}attempts = 2\n[selection]\ncount = 2\nseed = \"winter\"")
            .replace('\n', "\r\n"),
    );
    project
        .drydock("batch cup.toml --dry-run")
        .exits(0)
        .says("solo (")
        .says("4 of 4 trials would run");
    assert!(!project.path("results").exists());
    for (rest, message) in [
        ("atempts = 2", "cup.toml:5: unknown key `atempts`; did you mean `attempts`?"),
        ("attempts = 0", "attempts must be from 1"),
        ("network = \"none\"", "unknown value `none`"),
        ("[selection]\ncount = 9", "there are only 3 tasks"),
        (
            "[[rulings]]\nparticipant = \"sollo\"\nverdict = \"cleared\"\nreason = \"r\"",
            "did you mean \"solo\"?",
        ),
    ] {
        project
            .write("cup.toml", format!("{RULES}{rest}"))
            .drydock("batch cup.toml --dry-run")
            .exits(2)
            .says(message);
    }
}
