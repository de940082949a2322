//! Budgets and `stop_early`, on real containers.

use super::*;

#[test]
#[ignore = "needs a container engine"]
fn one_team_cannot_spend_the_others_money() {
    let mut cup = Cup::new();
    cup.task("tasks/a", "apple").send("glutton", "apple", 3).send("modest", "nothing", 1);
    let top = "tasks = ['tasks']\nattempts = 2";
    let limits = |budget| format!("job_cost_limit_usd = 50\n[budget]\nparticipant_usd = {budget}");
    cup.configure(top, &limits(4));
    assert_eq!(board(&cup.batch("-n 1")), ["1 modest scored 0.00", "- glutton over_budget -"]);
    cup.paid_for(&[&["glutton apple"; 4][..], &["modest apple"; 2]].concat().join(", "));
    cup.drydock("report results/job --participant glutton").says("$4.00 of its budget of $4.00");

    // A higher budget finishes only what was cut short, and other code gets no new one.
    cup.configure(top, &limits(6));
    assert_eq!(board(&cup.batch("")), ["1 glutton scored 1.00", "2 modest scored 0.00"]);
    cup.paid_for(&["glutton apple"; 3].join(", "));
    assert_eq!(board(&cup.send("glutton", "apple", 1).batch(""))[1], "- glutton over_budget -");
    cup.paid_for("");
}

#[test]
#[ignore = "needs a container engine"]
fn without_budgets_the_job_s_limit_goes_first_to_those_who_have_spent_least() {
    let cup = Cup::new();
    cup.task("tasks/a", "apple").send("glutton", "apple", 4).send("modest", "apple", 1);
    cup.configure("tasks = ['tasks']\nattempts = 3", "job_cost_limit_usd = 8");
    cup.batch("-n 1").exits(3).scores(&["glutton null", "modest 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_hopeless_entry_stops_early_and_goes_on_once_it_could_matter() {
    let mut cup = Cup::new();
    cup.task("tasks/a", "apple").send("able", "apple", 0).send("hopeless", "nothing", 1);
    cup.configure("tasks = ['tasks']\nattempts = 9\nstop_early = true\nprize_places = 1", "");
    let run = cup.batch("");
    assert_eq!(
        board(run.says("stopped after 8 of 9 trials")),
        ["1 able scored 1.00", "- hopeless stopped_early -"]
    );
    cup.paid_for(&["hopeless apple"; 8].join(", "));

    fs::remove_dir_all(cup.path("in/able")).unwrap();
    assert_eq!(board(&cup.batch("")), ["1 hopeless scored 0.00"]);
    cup.paid_for("hopeless apple");
}

#[test]
#[ignore = "needs a container engine"]
fn work_that_was_not_saved_is_run_again_and_never_ranked_with_its_old_grade() {
    let mut cup = Cup::new();
    cup.task("tasks/a", "apple")
        .test("tasks/a", "[ -s /app/answer ]")
        .configure("tasks = ['tasks']", "");
    cup.send("lost", "nothing", 1).send("saved", "nothing", 1);
    let first = cup.batch("");
    first.scores(&["lost 1.0", "saved 1.0"]);
    let trials = first.json()["trials"].take();
    let lost = trials.as_array().unwrap().iter().find(|it| it["participant"] == "lost").unwrap();
    fs::remove_dir_all(cup.path(lost["dir"].as_str().unwrap()).join("changes")).unwrap();
    cup.paid_for("lost apple, saved apple");

    cup.test("tasks/a", "grep -qx apple /app/answer");
    cup.drydock("regrade results/job --job-name again --json")
        .exits(3)
        .scores(&["lost null", "saved 0.0"]);
    cup.send("late", "nothing", 1);
    cup.drydock("batch cup.toml --job-name again --json -y").exits(0).scores(&[
        "late 0.0",
        "lost 0.0",
        "saved 0.0",
    ]);
    cup.paid_for("late apple, lost apple");
}

#[test]
#[ignore = "needs a container engine"]
fn a_regrade_that_is_killed_loses_no_paid_work() {
    let mut cup = Cup::new();
    cup.task("tasks/a", "apple").send("ada", "apple", 1).configure("tasks = ['tasks']", "");
    cup.batch("").scores(&["ada 1.0"]);
    cup.paid_for("ada apple");

    // The new tests pass the solution, and take long enough to fail the entry that a kill can find them.
    cup.write("tasks/a/solution/solve.sh", "echo apple | tee /app/answer /app/proof");
    cup.test("tasks/a", "[ -e /app/proof ] || { [ -e /app/answer ] && sleep 3 && false; }");
    let mut batch = cup.command("batch cup.toml --job-name job").spawn().unwrap();
    let is_copied = |it: fs::DirEntry| it.path().join("commands.jsonl").exists();
    let is_regrading = || {
        fs::read_dir(cup.path("results/job/.running")).is_ok_and(|it| it.flatten().any(is_copied))
    };
    wait_until("the regrade begins", || is_regrading() || batch.try_wait().unwrap().is_some());
    batch.kill().unwrap();
    batch.wait().unwrap();
    cup.batch("").exits(0).scores(&["ada 0.0"]);
    cup.paid_for("");
}
