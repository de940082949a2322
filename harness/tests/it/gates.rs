//! The gates for CI that need an earlier job: `--baseline`, and a replay in order.

use serde_json::json;

use crate::support::model::Model;
use crate::support::{Project, Run};

#[test]
#[ignore = "needs a container engine"]
fn a_baseline_fails_the_job_only_if_the_paired_test_shows_it_to_be_worse() {
    let project = Project::new();
    for name in ["a", "b", "c", "d", "e", "f"] {
        project.task(name, "");
    }
    project.drydock("run tasks -a oracle --job-name good").exits(0);

    let worse = project.drydock("run tasks -a nop --baseline latest --job-name bad");
    worse
        .exits(1)
        .says("f             1.000  0.000")
        .says("It is worse than the baseline (sign test, p = 0.031)");
    let few = project.drydock("run tasks -l 1 -a nop --baseline results/good --json");
    few.exits(0).says("too few tasks to tell").says("5 tasks left out");
    let comparison = &few.json()["baseline"][0];
    assert_eq!(comparison["verdict"], "too_few_tasks");
    assert_eq!(comparison["lost"], json!([{"task": "a", "a": 0.0, "b": 1.0}]));
    project.drydock("resume results/good --baseline results/bad").exits(0).says("It is better");
    project
        .drydock("resume results/good --baseline results/good")
        .exits(0)
        .says("No task was lost.");

    project.agent("broken", "return (");
    let unloadable = project.drydock("run tasks -l 1 -a broken --baseline results/good");
    unloadable.exits(1).says("error: the agent does not load");

    // A gate that could compare nothing is refused before it costs anything.
    project.task("new", "");
    for (baseline, why) in
        [("results/good", "has a score for none of these tasks"), ("absent", "not a job's folder")]
    {
        project.run(&format!("-i new -a nop --baseline {baseline}")).exits(2).says(why);
        assert!(!project.path("results/job").exists());
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_job_whose_commands_print_the_date_replays_in_order_the_next_day() {
    let project = Project::new();
    project.task("t", "[environment.env]\nTZ = '${TZ}'");
    // A zone that is 24 hours ahead moves every clock to the next day, with no privileges.
    let run = |zone: &str, flags: &str| {
        Run::of(
            project.command(&format!("run tasks -a baseagent -y --json {flags}")).env("TZ", zone),
        )
    };
    let commands = ["date", "echo steady", "touch /app/done && ls -la /app"];
    let model = Model::calling_in_each_trial(
        commands.map(|it| ("shell_command", json!({"command": it}))).into(),
    );
    run("TODAY+12", &format!("{} --job-name recorded", model.flags())).exits(0);
    let calls = model.requests().len();

    let exact = run("TOMORROW-12", "--replay results/recorded");
    exact.exits(1).says("departs from the record").says("pass --replay-match order");

    let in_order = run(
        "TOMORROW-12",
        "--replay results/recorded --replay-match order --min-score 1 --job-name job",
    );
    in_order.exits(0).ends(&["graded finished 1.0"]);
    let drift = in_order.json()["trials"][0]["replay_drift"].take();
    let drift = Vec::from_iter(drift.as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
    let of_call =
        |number| drift.iter().find(|it| it.starts_with(&format!("model call {number} drifted")));
    assert!(of_call(2).is_some_and(|it| it.contains("at messages[3].content")), "{drift:#?}");
    // The date is in every later request too, and is not reported again.
    assert!(of_call(3).is_none() && of_call(4).is_some(), "{drift:#?}");
    assert_eq!(model.requests().len(), calls);
}
