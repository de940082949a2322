//! `report` and `compare`, on job folders that the tests write themselves.

pub mod browser;
pub mod fixture;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use fixture::{HOSTILE, SECRET, batch, plain};
use serde_json::{Value, json};

use crate::support::{Project, Run, stdout_of};

const FORMATS: [&str; 6] = ["table", "json", "csv", "markdown", "junit", "html"];

fn report(project: &Project, arguments: &str) -> String {
    project.drydock(&format!("report {arguments}")).exits(0).stdout.clone()
}

fn csv_rows(text: &str) -> Vec<std::collections::HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_batch_has_a_leaderboard_with_its_figures() {
    let project = batch();
    let job = project.drydock("report job --format json --refresh").exits(0).json();
    assert_eq!((&job["score"], &job["complete"]), (&Value::Null, &json!(true)));
    assert_eq!(job["trials"][0]["participant"], "ada");
    assert_eq!(job["trials"][0]["submission"], "ada/1.zip");
    let rows = job["leaderboard"].as_array().unwrap();
    let statuses: Vec<_> = rows.iter().map(|row| row["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["scored", "scored", "held", "disqualified", "rejected"]);

    let mut best = rows[0].clone();
    assert_eq!(best["interval"].take()["kind"], "wilson");
    let expected = json!({
        "rank": 1, "participant": "ada", "submission": "ada/1.zip", "status": "scored", "reason": null,
        "flags": {}, "held_trials": [], "entries": 1, "too_close_to_next": true, "arrived_at": null,
        "score": 0.75, "interval": null, "pass_at_k": {"1": 0.75, "2": 1.0}, "pass_hat_k": {"1": 0.75, "2": 0.5},
        "categories": {"kind 0": 1.0, "kind 1": 0.5}, "input_tokens": 400, "cached_tokens": 0,
        "output_tokens": 40, "cost_usd": 1.0, "usage_is_self_reported": false, "seconds": 8.0,
    });
    assert_eq!(best, expected);
    assert_eq!((&rows[3]["interval"], &rows[3]["pass_at_k"]), (&Value::Null, &json!({})));

    let saved: Value = serde_json::from_str(&project.read("job/leaderboard.json")).unwrap();
    assert_eq!(saved, job["leaderboard"]);
    let sheet = csv_rows(&project.read("job/leaderboard.csv"));
    assert_eq!((&*sheet[0]["pass^2"], &*sheet[0]["category:kind 1"]), ("0.5", "0.5"));
    assert_eq!(project.read("job/trials.csv"), report(&project, "job --format csv"));
    project
        .drydock("report job")
        .says("agent crashed")
        .says("1 held submission")
        .says("job/report.html");
}

#[test]
fn hostile_text_stays_text_in_every_format() {
    let project = batch();
    for format in FORMATS {
        let text = report(&project, &format!("job --format {format}"));
        assert!(text.contains("名前"), "{format}");
        assert!(!text.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']), "{format}");
        if ["markdown", "junit", "html"].contains(&format) {
            assert!(!text.contains("<img") && !text.contains("<script>"), "{format}");
        }
    }
    let job = project.drydock("report job --format json --refresh").json();
    assert_eq!(job["leaderboard"][1]["participant"], HOSTILE);
    for file in ["job/trials.csv", "job/leaderboard.csv"] {
        let cells: Vec<_> =
            csv_rows(&project.read(file)).into_iter().flat_map(|row| row.into_values()).collect();
        assert!(cells.iter().any(|cell| cell.starts_with("'=SUM(A1)")));
        assert!(!cells.iter().any(|cell| cell.starts_with('=')));
    }
    let markdown = report(&project, "job --format markdown");
    let board = markdown.split("\n\n").nth(2).unwrap().replace("\\\\", "").replace("\\|", "");
    let widths: Vec<_> = board.lines().map(|line| line.matches('|').count()).collect();
    assert_eq!(widths, [widths[0]; 7]);
    assert!(!markdown.contains("[a](b)"));
}

#[test]
fn junit_is_well_formed_and_counts_its_cases() {
    let project = batch();
    project.write("junit.xml", report(&project, "job --format junit"));
    let count = "import xml.etree.ElementTree as x; r = x.parse('junit.xml').getroot(); \
                 print(r.get('tests'), len(r.findall('*/*')), r.get('failures'), len(r.findall('*/*/failure')))";
    let parsed = Command::new("python3").args(["-c", count]).current_dir(project.path("")).output();
    assert_eq!(String::from_utf8_lossy(&parsed.unwrap().stdout), "16 16 4 4\n");
}

#[test]
fn the_public_form_reveals_no_test_code_or_path() {
    let project = batch();
    assert!(report(&project, "job --format html").contains(SECRET));
    for format in FORMATS {
        let mut command = project.command(&format!("report --public --format {format}"));
        let run = Run::of(command.arg(project.path("job")));
        run.exits(0).says("ada");
        assert!(!run.stdout.contains(SECRET) && !run.stdout.contains("my project"), "{format}");
    }
}

#[test]
fn a_challenge_s_public_form_does_not_change_with_any_figure_that_an_agent_chose() {
    let project = batch();
    let reports =
        || FORMATS.map(|format| report(&project, &format!("job --public --format {format}")));
    let before = reports();
    let file = "job/t0__a__1/result.json";
    let mut result: Value = serde_json::from_str(&project.read(file)).unwrap();
    let record = &mut result["drydock"];
    record["usage"] = json!({"calls": 7, "input_tokens": 7104, "cached_tokens": 99, "output_tokens": 1116, "cost_usd": 0.42});
    record["time"]["finished_at"] = json!("2026-01-01T00:01:57Z");
    record["call_failures"] =
        json!({"retried": 0, "failed": 3, "refused": 101, "waited_seconds": 0});
    project.write(file, result.to_string()).write("job/spending.txt", "1.17\n");
    assert!(report(&project, "job --format json").contains("7104"));
    assert_eq!(reports(), before);
}

#[test]
fn trials_that_have_not_ended_are_not_failures() {
    let project = Project::new();
    plain(&project, "job", &[&[1.0], &[1.0], &[1.0]]);
    fs::remove_dir_all(project.path("job/t1__1")).unwrap();
    project.write("job/t2__1/result.json", "{\"drydock\": {\"form");
    let job = project.drydock("report job --format json").exits(0).json();
    assert_eq!((&job["score"], &job["summary"]["interval"]), (&Value::Null, &Value::Null));
    assert_eq!(
        (&job["trials"][1]["status"], &job["trials"][1]["dir"]),
        (&json!("cancelled"), &Value::Null)
    );
    assert!(
        report(&project, "job --format junit").contains(r#"failures="0" errors="0" skipped="2""#)
    );
    assert_eq!(csv_rows(&report(&project, "job --format csv"))[1]["status"], "pending");
    let table = report(&project, "job");
    assert!(table.contains("2 of 3 trials unfinished") && !table.contains("fail"), "{table}");
}

#[test]
fn a_long_job_has_a_short_table_and_odd_rewards_break_no_format() {
    let project = Project::new();
    plain(&project, "long", &[&[0.0; 100], &[1.0; 100]]);
    let table = report(&project, "long");
    assert!(table.lines().count() < 35 && table.contains("100 tests failed"), "{table}");
    plain(&project, "odd", &[&[f64::MAX], &[f64::MIN], &[-3.0]]);
    for format in FORMATS {
        let text = report(&project, &format!("odd --format {format}"));
        assert!(!text.contains("NaN"), "{format}");
    }
}

#[test]
fn logs_are_bounded_and_no_link_or_pipe_is_read() {
    let project = Project::new();
    plain(&project, "job", &[&[0.0], &[0.0], &[0.0]]);
    project.write("outside/agent.log", "private").write("outside/test-stdout.txt", "private");
    fs::remove_dir_all(project.path("job/t0__1/verifier")).unwrap();
    symlink(project.path("outside"), project.path("job/t0__1/verifier")).unwrap();
    fs::create_dir(project.path("job/t0__1/agent")).unwrap();
    symlink(project.path("outside/agent.log"), project.path("job/t0__1/agent/agent.log")).unwrap();
    stdout_of(Command::new("mkfifo").arg(project.path("job/t0__1/agent/oracle.txt")));
    project.write("job/t1__1/agent/agent.log", format!("first{}last", "é".repeat(5_000_000)));
    project
        .write("job/t1__1/commands.jsonl", project.read("job/t1__1/commands.jsonl").repeat(3000));
    project.write("job/t2__1/commands.jsonl", "{torn").write("job/t1__1/report.js", "stale");
    project.write("job/t2__1/steps/build/verifier/test-stdout.txt", "built");

    let page = report(&project, "job --format html --refresh");
    assert!(page.len() < 1 << 20 && !page.contains("\"private\""));
    for part in
        ["firsté", "élast", "bytes left out", "steps left out", "commands.jsonl:1 is damaged"]
    {
        assert!(page.contains(part), "{part}");
    }
    assert!(page.contains(r#"["Verifier's log: build","built"]"#));
    assert!(project.read("job/t1__1/report.js").contains("élast"));
    assert!(!project.read("job/report.html").contains("élast"));
}

#[test]
fn compare_pairs_by_task_and_warns_of_what_does_not_pair() {
    let project = Project::new();
    plain(&project, "new", &[&[1.0], &[1.0], &[0.0], &[1.0], &[1.0]]);
    plain(&project, "old:1", &[&[0.0, 0.0], &[1.0, 0.0], &[0.5, 0.0], &[1.0, 1.0]]);
    project
        .write("new/config.json", project.read("new/config.json").replace("hash of t3", "other"));
    let run = project.drydock("compare new old:1 --json");
    run.exits(0).says("1 task changed between the jobs").says("1 task left out");
    let found = run.json();
    assert_eq!((&found["difference"], &found["a"]["score"]), (&json!(0.3125), &json!(0.75)));
    assert_eq!(found["lost"], json!([{"task": "t2", "a": 0.0, "b": 0.25}]));
    assert_eq!((&found["changed"], &found["left_out"]), (&json!(["t3"]), &json!(["t4"])));
    project.drydock("compare new old:1").says("A won 2, lost 1 and tied 1").says("do not show");

    plain(&project, "all", &[&[1.0][..]; 8]);
    plain(&project, "none", &[&[0.0][..]; 8]);
    project.drydock("compare none all").says("-1.000").says("B is better.");
}

#[test]
fn compare_names_submissions_and_explains_a_wrong_name() {
    let project = batch();
    project.drydock("compare job:ada job:held").exits(0).says("job:ada/1.zip").says("-0.250");
    for (arguments, message) in [
        ("compare job job:ada", "write job:NAME"),
        ("compare job:adda job:ada", "did you mean `ada`?"),
        ("compare job:broken job:ada", "was rejected"),
        ("report nowhere --refresh", "not a job's folder"),
    ] {
        project.drydock(arguments).exits(2).says(message);
    }
}
