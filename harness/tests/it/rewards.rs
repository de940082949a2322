//! Which of the numbers that a task's tests write is the reward, in jobs, reports and challenges.

mod files;

use serde_json::{Value, json};

use crate::support::{Project, Run};

const RULES: &str = "name = \"cup\"\ntasks = [\"tasks\"]\nsubmissions = \"in\"\nattack = false\n";
const SEPARATE: &str = "artifacts = [\"/app\"]\n[verifier]\nenvironment_mode = \"separate\"";
/// Tests that write whatever is in `/app/json` and `/app/txt`, or else a reward of 0.
const ECHOES: &str = "cd /logs/verifier; cp /app/json reward.json; cp /app/txt reward.txt; \
                      ls reward.* || echo 0 > reward.txt";

/// Writes a task whose solution makes the tests write `json`.
fn task(project: &Project, name: &str, toml: &str, json: &str) {
    project.task(name, toml).write(&format!("tasks/{name}/tests/test.sh"), ECHOES);
    project.write(&format!("tasks/{name}/solution/solve.sh"), format!("echo '{json}' > /app/json"));
}

/// Writes a submission that makes the tests write `json`.
fn entrant(project: &Project, name: &str, json: &str) {
    let command = format!("echo '{json}' > /app/json");
    project.agent(&format!("in/{name}"), &format!("await environment.exec({command:?})"));
}

/// Each row of a leaderboard as "rank participant score".
fn board(run: &Run) -> Vec<String> {
    let row = |row: &Value| {
        format!("{} {} {}", row["rank"], row["participant"], row["score"]).replace('"', "")
    };
    run.json()["leaderboard"].as_array().unwrap().iter().map(row).collect()
}

#[test]
#[ignore = "needs a container engine"]
fn unrelated_keys_give_no_score_until_one_is_chosen() {
    let project = Project::new();
    task(&project, "flags", SEPARATE, r#"{"solved": 0, "<b>ran|": 1}"#);
    task(&project, "plain", "", r#"{"reward": 1}"#);
    let run = project.run("-a oracle --min-score 0");
    run.exits(1).ends(&["graded finished null", "graded finished 1.0"]);
    run.says("rewards <b>ran| 1, solved 0").says("no score to hold against --min-score");
    let job = run.json();
    assert_eq!((&job["complete"], &job["score"]), (&json!(true), &Value::Null));
    assert_eq!(job["rewards"], json!({"<b>ran|": 1.0, "reward": 1.0, "solved": 0.0}));
    assert_eq!(job["trials"][0]["rewards"], json!({"<b>ran|": 1.0, "solved": 0.0}));

    let read = |file| serde_json::from_str::<Value>(&project.read(file)).unwrap();
    let stored = read("results/job/flags__1/result.json");
    assert_eq!(stored["verifier_result"]["rewards"], job["trials"][0]["rewards"]);
    let eval = &read("results/job/result.json")["stats"]["evals"]["oracle__adhoc"];
    assert_eq!((&eval["metrics"], &eval["n_trials"]), (&json!([job["rewards"]]), &json!(2)));

    let report = |flags: &str| project.drydock(&format!("report results/job {flags}"));
    for (format, part) in [
        ("table", "solved      0.000"),
        ("markdown", r"| &lt;b&gt;ran\| | 1.000 |"),
        ("csv", "reward:<b>ran|,reward:solved"),
        ("junit", r#"<error message="no single reward">"#),
        ("html", r#"["solved",0.0]"#),
        ("json", r#""score": null"#),
    ] {
        report(&format!("-f {format}")).exits(0).says(part).says("--reward-key KEY");
        let public = report(&format!("-f {format} --public"));
        assert!(!public.exits(0).stdout.contains("ran|"), "{public:?}");
    }
    for (key, score) in [("solved", json!(0.5)), ("mean", json!(0.75)), ("solvd", Value::Null)] {
        assert_eq!(report(&format!("-f json --public --reward-key {key}")).json()["score"], score);
    }
    report("--reward-key solvd").says(r#"No trial has the reward key "solvd""#);
    let compare = "compare results/job results/job";
    project.drydock(compare).exits(2).says("--reward-key");
    project.drydock(&format!("{compare} --reward-key solved")).exits(0).says("A  0.500");

    assert_eq!(
        project.drydock("resume results/job --json").exits(0).json()["trials"],
        job["trials"]
    );
    assert_eq!(read("results/job/flags__1/result.json"), stored);
    let regraded = project.drydock("regrade results/job --json");
    regraded.exits(0).ends(&["graded finished null", "graded finished 1.0"]);

    let chosen = project.run("-a oracle --reward-key solved --min-score 0.5");
    chosen.exits(0).ends(&["graded finished 0.0", "graded finished 1.0"]);
    let regraded = project.drydock("regrade results/job --json");
    regraded.exits(0).ends(&["graded finished 0.0", "graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_stored_mean_stays_as_it_was_given() {
    let project = Project::new();
    task(&project, "t", "", r#"{"a": 1, "b": 0}"#);
    project.run("-a oracle").exits(0);
    let file = "results/job/t__1/result.json";
    project.write(file, project.read(file).replace(r#""reward": null"#, r#""reward": 0.5"#));
    let score = |flags| {
        project.drydock(&format!("report results/job -f json {flags}")).json()["score"].take()
    };
    assert_eq!([score(""), score("--reward-key a"), score("--reward-key c")], [0.5, 1.0, 0.5]);
}

#[test]
#[ignore = "needs a container engine"]
fn each_step_has_a_reward_of_its_own_which_min_reward_reads() {
    let project = Project::new();
    let steps = "[[steps]]\nname = \"one\"\nmin_reward = 1\n[[steps]]\nname = \"two\"";
    for (name, first) in [
        ("a-goes-on", r#"echo 1 > txt; echo '{"x": 1, "y": 0}' > json"#),
        ("b-stops", r#"echo 0.25 > txt; echo '{"x": 1, "y": 1}' > json"#),
        ("c-unclear", r#"echo '{"x": 1, "y": 0}' > json"#),
    ] {
        task(&project, name, steps, "");
        for (step, solution) in [("one", first), ("two", r#"echo '{"z": 0.5}' > json"#)] {
            project.write(&format!("tasks/{name}/steps/{step}/instruction.md"), "Do it.");
            project.write(&format!("tasks/{name}/steps/{step}/solution/solve.sh"), solution);
        }
    }
    let ends = ["graded finished 0.75", "graded finished 0.25", "graded finished null"];
    project.run("-a oracle").exits(0).ends(&ends);
    assert_eq!(project.record("a-goes-on__1")["rewards"], json!({"x": 0.5, "y": 0.0, "z": 0.25}));
}

#[test]
#[ignore = "needs a container engine"]
fn a_challenge_does_not_start_without_a_single_reward() {
    let project = Project::new();
    task(&project, "equal", "", r#"{"solved": 1, "tidy": 1}"#);
    task(&project, "unequal", "", r#"{"solved": 1, "skipped": 0}"#);
    entrant(&project, "a", r#"{"solved": 0.5, "tidy": 1}"#);
    let checked = project.drydock("task check tasks --json");
    let findings = checked.exits(1).says("--reward-key").stdout.clone();
    assert!(
        findings.find("\"warning\"").unwrap() < findings.find("\"error\"").unwrap(),
        "{findings}"
    );

    let batch = || project.drydock("batch cup.toml --json --job-name job");
    project.write("cup.toml", RULES);
    batch()
        .exits(1)
        .says("\nequal: no single reward")
        .says("unequal: no single")
        .says("reward_key");
    assert!(!project.path("results/job").exists());
    project.write("cup.toml", format!("{RULES}reward_key = \"solved\""));
    assert_eq!(board(batch().exits(0)), ["1 a 0.5"]);
}

#[test]
#[ignore = "needs a container engine"]
fn an_entrant_gains_nothing_by_making_the_tests_write_other_keys() {
    let project = Project::new();
    task(&project, "t", SEPARATE, r#"{"solved": 1, "tidy": 1}"#);
    entrant(&project, "equal", r#"{"x": 1, "y": 1}"#);
    entrant(&project, "honest", r#"{"solved": 0.5, "tidy": 0}"#);
    entrant(&project, "only", r#"{"tidy": 1}"#);
    entrant(&project, "unequal", r#"{"x": 1, "y": 0}"#);
    project.write("cup.toml", format!("{RULES}reward_key = \"solved\""));
    let ranked = ["1 honest 0.5", "2 equal 0.0", "2 only 0.0", "2 unequal 0.0"];
    let run = project.drydock("batch cup.toml --json --job-name job");
    assert_eq!(board(run.exits(0).retries_nothing().says("not the solution's reward key")), ranked);
    assert_eq!(board(project.drydock("regrade results/job --json").exits(0)), ranked);

    let by_mean = project.drydock("report results/job -f json --reward-key mean");
    assert_eq!(board(&by_mean)[..2], ["1 honest 0.25", "2 equal 0.0"]);

    // Changed tests write another key, which a regrade has to learn before it holds entrants to it.
    let renames =
        "sed s/solved/fixed/ /app/json | sed 's/, .tidy.: .//' > /logs/verifier/reward.json";
    project.write("tasks/t/tests/test.sh", renames);
    assert_eq!(board(project.drydock("regrade results/job --json").exits(0)), ranked);
}

#[test]
#[ignore = "needs a container engine"]
fn a_gate_fails_on_a_reward_key_that_no_trial_has() {
    let project = Project::new();
    let run = project.task("t", "").run("-a oracle --reward-key typo --min-score 0.5");
    run.exits(1).says("no trial has the reward key \"typo\"");
}

#[test]
#[ignore = "needs a container engine"]
fn a_trial_that_is_scored_by_another_key_than_the_user_s_is_named() {
    let project = Project::new();
    task(&project, "odd", "", r#"{"errors": 1}"#);
    task(&project, "plain", "", r#"{"reward": 1}"#);
    task(&project, "usual", "", r#"{"tests": 1, "errors": 0}"#);
    let run = project.run("-a oracle --reward-key tests");
    run.says("no \"tests\" in 1 trial of odd, so errors was scored instead");
}
