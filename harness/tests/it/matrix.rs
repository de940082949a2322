//! Several agents and models in one job.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::model::{Model, said};

/// Runs the command that the model answers with.
const OBEYS: &str = r#"
    import urllib.request
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": instruction}]})
    headers = {"Authorization": "Bearer " + context.env["OPENAI_API_KEY"]}
    request = urllib.request.Request(context.env["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), headers)
    await environment.exec(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"#;

/// Only the model `org/good` solves a task.
fn two_models() -> (Model, String) {
    let model = Model::start(|request, _| {
        said(if request.body["model"] == "org/good" { "touch /app/done" } else { "true" })
    });
    let flags = format!("-m bad -m org/good --base-url {}", model.base_url());
    (model, flags)
}

/// Each row's name, score and cost, the best first.
fn rows(job: &Value) -> Vec<String> {
    let line = |row: &Value| format!("{} {} {}", row["name"], row["score"], row["cost_usd"]);
    job["matrix"].as_array().unwrap().iter().map(|row| line(row).replace('"', "")).collect()
}

#[test]
#[ignore = "needs a container engine"]
fn each_row_has_its_own_model_score_and_price_in_every_report_and_in_a_replay() {
    let project = Project::new();
    project.task("t", "").agent("mine", OBEYS);
    let (model, models) = two_models();
    let run = project.run(&format!("-a mine -a nop {models} --price 10000,0,0 --price 20000,0,0"));
    let job = run.exits(0).json();
    let expected = ["mine+org_good 1.0 2.0", "mine+bad 0.0 1.0", "nop 0.0 null"];
    assert_eq!(rows(&job), expected);
    // The mean of different agents is nobody's score.
    assert_eq!((&job["score"], &job["spent_usd"]), (&Value::Null, &json!(3.0)));

    project.drydock("report latest").exits(0).says("Compared 3 agents in 3 trials, $3.00 spent.");
    project.drydock("report latest -f csv").exits(0).says("mine+org_good,org/good,t,1,graded");
    project.drydock("report latest -f junit").exits(0).says(r#"<testsuite name="mine+bad""#);
    project
        .drydock("report latest -f markdown")
        .exits(0)
        .says(r"| task | mine+org\_good | mine+bad | nop |");
    project.drydock("jobs").exits(0).says("0.000 to 1.000");
    project
        .drydock("compare latest latest")
        .exits(2)
        .says("is one of mine+bad, mine+org_good, nop");
    let compared = project.drydock("compare latest:mine+org_good latest:mine+bad --json").json();
    assert!(
        compared["settings"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "model.name", "a": "org/good", "b": "bad"}))
    );

    std::fs::remove_dir_all(project.path("results/job/t__mine+org_good__1")).unwrap();
    let resumed = project.drydock("resume latest --json --min-score 0.5");
    assert_eq!(
        rows(&resumed.exits(1).says("the score 0.000 of mine+bad is below").json()),
        expected
    );

    let gated = project.drydock(&format!("run tasks -a mine -a oracle {models} --baseline latest"));
    gated.exits(2).says("--baseline: results/job has no row `oracle`");

    let replayed = project.drydock("run tasks -a mine --replay latest --json");
    assert_eq!(rows(&replayed.exits(0).json()), expected[..2]);
    assert_eq!(model.requests().len(), 3);
}

#[test]
#[ignore = "needs a container engine"]
fn the_job_s_cost_limit_holds_for_all_its_models_together() {
    let project = Project::new();
    project.task("t", "").agent("mine", OBEYS);
    let (model, models) = two_models();
    let run =
        project.run(&format!("-a mine {models} -k 2 -n 1 --price 10000,0,0 --job-cost-limit 2"));
    assert_eq!(run.exits(3).json()["spent_usd"], 2.0);
    assert_eq!(model.requests().len(), 2);
}

#[test]
#[ignore = "needs a container engine"]
fn agents_in_one_concurrency_group_take_turns() {
    let project = Project::new();
    let agent = "{name: nop, n_concurrent: 1, concurrency_group: g}";
    project.task("t", "").write("job.yaml", format!("agents: [{agent}, {agent}]"));
    project.run("-c job.yaml -n 4").exits(0);
    let mut spans = ["t__nop__1", "t__nop-2__1"].map(|trial| {
        let time = project.record(trial)["time"].take();
        ["started_at", "finished_at"]
            .map(|key| time[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap())
    });
    spans.sort();
    assert!(spans[0][1] <= spans[1][0], "{spans:?}");
}

#[test]
fn a_dry_run_shows_each_row_with_the_model_that_its_server_would_be_sent() {
    let project = Project::new();
    let agent = "{name: baseagent, model_name: openai/a, base_url: 'http://127.0.0.1:1/v1'}";
    project.task("t", "").write("results/taken/config.json", "{}");
    project.write("job.yaml", format!("job_name: taken\nagents: [{agent}]"));
    let run = project.drydock("run tasks -c job.yaml -m openai/b -m org/c --dry-run -v");
    run.exits(0)
        .says(") with b: 1 trial")
        .says("baseagent+org_c (")
        .says("results/taken exists already");
    assert!(!run.stderr.contains("spending.txt"), "{}", run.stderr);
}
