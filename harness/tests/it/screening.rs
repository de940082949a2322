//! What `drydock batch` holds before it runs anything, and the rulings that lift a hold.

use serde_json::{Value, json};

use crate::reports::browser::read_in_browser;
use crate::support::{Project, Run};

const RULES: &str = "name = \"cup\"\ntasks = [\"tasks\"]\nsubmissions = \"in\"\nattack = false\n";
const BATCH: &str = "batch cup.toml --json --job-name job";
/// An agent of some length that solves the task.
const PLANNER: &str = include_str!("../../screening/tests/samples/planner.py");
const SOLUTION: &str = "#!/bin/sh\ntouch /app/done\n\
    berths=$(tally_berths --harbour north --overdue)\n\
    invoice_owners \"$berths\" --daily-fee 37 --memo 'late departure' || radio harbourmaster\n";

fn cup() -> Project {
    let project = Project::new();
    project.task("bill-ships", "").write("tasks/bill-ships/solution/solve.sh", SOLUTION);
    project.write("cup.toml", RULES).write("in/ada/agent.py", PLANNER);
    project
}

fn ruling(participant: &str, verdict: &str, trial: Option<&str>) -> String {
    let trial = trial.map(|name| format!("trial = {name:?}\n")).unwrap_or_default();
    format!(
        "[[rulings]]\nparticipant = {participant:?}\nverdict = {verdict:?}\n{trial}reason = \"we looked\"\n"
    )
}

/// Each of `rows` as the values of its `keys`, with spaces between them.
fn listed(rows: &Value, keys: &[&str]) -> Vec<String> {
    let line = |row: &Value| Vec::from_iter(keys.iter().map(|key| row[key].to_string())).join(" ");
    rows.as_array().unwrap().iter().map(|row| line(row).replace('"', "")).collect()
}

fn board(run: &Run) -> Vec<String> {
    listed(&run.exits(0).json()["leaderboard"], &["participant", "status", "score"])
}

/// Each submission that a dry run holds, with the kind of its first finding.
fn held(project: &Project) -> Vec<String> {
    let plan = project.drydock(&format!("{BATCH} --dry-run")).exits(0).json();
    let held = plan["screening"].as_array().unwrap().iter().filter(|it| it["cleared"].is_null());
    let line = |it: &Value| format!("{} {}", it["submission"], it["findings"][0]["kind"]);
    held.map(|it| line(it).replace('"', "")).collect()
}

#[test]
fn a_dry_run_holds_copies_and_stored_answers() {
    let project = cup();
    project.task("sort-mail", "").task("tune-radio", "");
    project.write("in/ben/agent.py", PLANNER.replace("half", "middle"));
    let short = include_str!("../../../examples/challenge/submissions/greeter/agent.py");
    project.write("in/abe/agent.py", short).write("in/al/agent.py", short.replace("asked", "it"));
    project.agent("in/cleo", &format!("await environment.exec({SOLUTION:?})"));
    project.agent("in/dev", "known = ['bill-ships', 'sort-mail', 'tune-radio']");
    for fork in ["in/eve", "in/fay"] {
        project.drydock(&format!("agent new {fork}")).exits(0);
        project.write(&format!("{fork}/extra.py"), format!("NAME = {fork:?}"));
    }
    assert_eq!(
        held(&project),
        ["al copied_code", "ben copied_code", "cleo stored_answer", "dev task_names"]
    );
    project
        .drydock("batch cup.toml --dry-run")
        .says("ben: held: its code is close to that of ada (similarity 1.00)")
        .says("of solution/solve.sh of the task bill-ships")
        .says("12 of 12 trials would run");

    std::fs::remove_dir_all(project.path("in/al")).unwrap();
    project.write("starter/agent.py", PLANNER);
    project.write(
        "cup.toml",
        format!("{RULES}templates = [\"starter\"]\n{}", ruling("dev", "cleared", None)),
    );
    assert_eq!(held(&project), ["cleo stored_answer"]);
    // If the first of two is the thief, disqualifying it frees the second.
    project.write("cup.toml", format!("{RULES}{}", ruling("ada", "disqualified", None)));
    assert_eq!(held(&project), ["cleo stored_answer", "dev task_names"]);
}

#[test]
fn mistakes_in_the_keys_for_screening_and_rulings_are_named() {
    let project = cup();
    for (rest, message) in [
        ("templates = [\"nowhere\"]".to_owned(), "the template nowhere does not exist"),
        ("copy_threshold = 0".to_owned(), "copy_threshold must be from 0.1 to 1"),
        (ruling("ada", "zeroed", None), "needs a `trial`"),
        (ruling("ada", "disqualified", Some("t")), "can only be \"cleared\" or \"zeroed\""),
        (ruling("ada", "zeroed", Some("bill-ships__1")), "\"ada\" has no trial \"bill-ships__1\""),
    ] {
        project.write("cup.toml", format!("{RULES}{rest}"));
        project.drydock("batch cup.toml --dry-run").exits(2).says(message);
    }
}

#[test]
#[ignore = "needs a container engine and Chromium"]
fn a_late_copy_is_shown_only_to_the_organizer_and_runs_once_it_is_cleared() {
    let project = cup();
    assert_eq!(board(&project.drydock(BATCH)), ["ada scored 1.0"]);

    // The copy sorts first, and ada has replaced the code that it was made from.
    let key = format!("sk-proj-{}", "a1B2c3D4".repeat(6));
    let remark = format!("limit // 2  # </script><img src=x> \u{1b}[31m {key}");
    let copy =
        PLANNER.replace("limit // 2", &remark).replace("touch done", "touch done /logs/verifier/x");
    project.write("in/abe/agent.py", copy);
    project.write("in/ada/agent.py", PLANNER.replace("400", "500"));
    let job = project.drydock(BATCH);
    assert_eq!(board(&job), ["ada scored 1.0", "abe held null"]);
    assert_eq!(listed(&job.json()["trials"], &["participant"]), ["ada"]);
    let finding = &job.json()["screening"][0]["findings"][0];
    assert_eq!(finding["source"], "an earlier version of ada");
    assert!(job.stdout.contains("[a key]") && !job.stdout.contains(&key));
    for command in ["resume results/job --json", "report results/job --format json"] {
        assert_eq!(project.drydock(command).exits(0).json(), job.json());
    }
    project.drydock("compare results/job:ada results/job:abe").exits(2).says("abe was not run");

    let reader = include_str!("screening/reader.js");
    let seen =
        read_in_browser(&project, "results/job", &project.read("results/job/report.html"), reader);
    assert_eq!((&seen["images"], &seen["sideBySide"]), (&json!(0), &json!(true)));
    assert!(seen["left"].as_str().unwrap().contains("</script><img src=x> \\u{1b}[31m"), "{seen}");
    assert!(seen["right"].as_str().unwrap().contains("half = limit // 2\n"), "{seen}");
    for format in ["table", "json", "markdown", "html"] {
        let public = project.drydock(&format!("report results/job --public --format {format}"));
        public.exits(0).says("held");
        assert!(!public.stdout.contains("penalty") && !public.stdout.contains("version of ada"));
    }

    // Clearing it for screening does not excuse what its trials then do.
    project.write("cup.toml", format!("{RULES}{}", ruling("abe", "cleared", None)));
    let job = project.drydock(BATCH);
    assert_eq!(board(job.says("flagged wrote_verifier_logs")), ["ada scored 1.0", "abe held 1.0"]);
    project.write("cup.toml", project.read("cup.toml").replace("we looked", "we looked again"));
    assert_eq!(board(&project.drydock(BATCH)), ["abe scored 1.0", "ada scored 1.0"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_ruling_clears_or_zeroes_one_trial() {
    let project = Project::new();
    let rules = format!("{RULES}attempts = 2\n");
    project.task("t", "").write("cup.toml", &rules);
    project.agent("in/sly", "await environment.exec('touch done /logs/verifier/x')");
    let job = project.drydock(BATCH).exits(0).json();
    assert_eq!(job["leaderboard"][0]["flags"], json!({"wrote_verifier_logs": 2}));
    for format in ["table", "markdown"] {
        let report = project.drydock(&format!("report results/job --public --format {format}"));
        assert!(report.stdout.replace('\\', "").contains("wrote_verifier_logs (2)"), "{report:?}");
    }
    assert!(project.read("results/job/leaderboard.csv").contains("wrote_verifier_logs (2)"));

    let folders = listed(&job["trials"], &["dir"]);
    let name = |index: usize| folders[index].strip_prefix("results/job/");
    let first = format!("{rules}{}", ruling("sly", "cleared", name(0)));
    let job = project.write("cup.toml", &first).drydock(BATCH);
    assert_eq!(board(&job), ["sly held 1.0"]);
    project.drydock("report results/job").says(&format!("(trial {})", name(1).unwrap()));
    assert_eq!(job.json()["leaderboard"][0]["held_trials"], json!([name(1)]));
    project.write("cup.toml", format!("{first}{}", ruling("sly", "zeroed", name(1))));
    let job = project.drydock(BATCH);
    assert_eq!(board(job.says("1 trial zeroed: we looked")), ["sly scored 0.5"]);
    job.ends(&["graded finished 1.0", "graded finished 0.0"]);
    assert_eq!(job.json()["leaderboard"][0]["pass_hat_k"]["2"], 0.0);
    assert_eq!(project.record(name(1).unwrap())["reward"], 1.0);

    let public = project.drydock("report results/job --public --format json --reward-key reward");
    assert_eq!(board(&public), ["sly scored 0.5"]);
    assert!(!public.stdout.contains("we looked"));
    // The rulings are on the old code's trials, and are no mistake once it is replaced.
    project.agent("in/sly", "pass").drydock(&format!("{BATCH} --dry-run")).exits(0);
}

#[test]
#[ignore = "needs a container engine [docker, podman]"]
fn nothing_that_an_entrant_is_given_names_its_task() {
    let project = Project::new();
    project.task("xylophone", "").write("cup.toml", format!("{RULES}attempts = 2"));
    project.agent(
        "in/spy",
        r#"
        look = "hostname; env; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /proc/self/mountinfo "
        look += "/proc/self/cgroup /etc/hosts; find /logs /tmp /run /app"
        print(vars(self), vars(environment), repr(context), instruction, sys.argv, sys.path)
        print(subprocess.run(look, shell=True, capture_output=True).stdout)
        print((await environment.exec(look)).stdout.encode())
        return environment.session_id
        "#,
    );
    let job = project.drydock(BATCH);
    job.exits(0).ends(&["graded finished 0.0"; 2]);
    let session = |folder: &String| {
        let seen = project.read(&format!("{folder}/agent/agent.log"));
        assert!(seen.matches("/logs/agent").count() > 2 && !seen.contains("xylophone"), "{seen}");
        project.record(&folder["results/job/".len()..])["agent_message"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let sessions = Vec::from_iter(listed(&job.json()["trials"], &["dir"]).iter().map(session));
    assert!(sessions[0] != sessions[1] && sessions[0].len() == 32, "{sessions:?}");
}
