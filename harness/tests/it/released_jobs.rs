//! Today's drydock must report, replay and resume the jobs that released versions wrote.
//! `harness/tests/fixtures/README.md` describes those jobs.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::model::{INPUT_TOKENS, Model, OUTPUT_TOKENS, respond, said};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const RELEASES: [&str; 1] = ["67fdd6c"];
/// What the fixtures have in place of the folder in which they were recorded.
const PLACEHOLDER_ROOT: &str = "/fixture-root";

/// A scratch copy of each release's folder, whose stored paths point into the copy.
pub fn releases() -> [Project; RELEASES.len()] {
    RELEASES.map(|release| {
        let project = Project::new();
        let root = project.path("").canonicalize().unwrap();
        for (name, text) in files(&Path::new(FIXTURES).join(release)) {
            project.write(&name, text.replace(PLACEHOLDER_ROOT, root.to_str().unwrap()));
        }
        project
    })
}

/// The text of every file below `folder`, by its relative path.
fn files(folder: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(folder).unwrap().to_str().unwrap();
            files.insert(name.to_owned(), fs::read_to_string(entry.path()).unwrap());
        }
    }
    files
}

fn read_json(project: &Project, file: &str) -> Value {
    serde_json::from_str(&project.read(file)).unwrap()
}

/// The JSON report that the release printed for this job.
fn old_report(project: &Project, job: &str) -> Value {
    read_json(project, &format!("reports/{job}.json"))
}

/// Each row of a CSV file, as an object.
fn csv_rows(text: &str) -> Value {
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize();
    json!(rows.map(Result::unwrap).collect::<Vec<BTreeMap<String, String>>>())
}

/// Checks that `new` holds all of `old`. A later release may add keys, but must change none.
#[track_caller]
fn assert_holds(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, old) in old {
                let path = format!("{path}.{key}");
                assert_holds(new.get(key).unwrap_or_else(|| panic!("no {path}")), old, &path);
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_holds(new, old, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

/// Removes the durations from a JSON report, since they differ from run to run.
fn remove_seconds(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.remove("seconds");
            object.values_mut().for_each(remove_seconds);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_seconds),
        _ => {}
    }
}

/// The parts of a trial's result that must be the same whenever the trial runs.
fn outcome(project: &Project, trial: &str) -> Value {
    let record = &read_json(project, &format!("{trial}/result.json"))["drydock"];
    let keys = ["hashes", "status", "rewards", "agent_stop", "agent_message", "flags", "usage"];
    keys.into_iter().map(|key| (key, record.get(key).expect(key).clone())).collect()
}

/// The folders of a job's trials, each once.
fn trials(project: &Project, job: &str) -> Vec<String> {
    let report = old_report(project, job);
    let rows = report["trials"].as_array().unwrap();
    let mut trials: Vec<_> = rows.iter().map(|row| row["dir"].as_str().unwrap().into()).collect();
    trials.sort();
    trials.dedup();
    trials
}

/// Removes one trial and resumes the job. Checks that the job ends as it did when it was recorded,
/// and that the other trials are untouched.
fn resume_without(project: &Project, job: &str, removed: &str) {
    let stored_files = || {
        let others = trials(project, job).into_iter().filter(|trial| trial != removed);
        let mut others: Vec<_> = others.map(|trial| files(&project.path(&trial))).collect();
        // This file is a report, which drydock may write anew.
        others.iter_mut().for_each(|files| drop(files.remove("report.js")));
        others
    };
    let before = stored_files();
    fs::remove_dir_all(project.path(removed)).unwrap();
    let unfinished = project.drydock(&format!("report results/{job} --format json"));
    assert_eq!(unfinished.exits(0).json()["complete"], false);

    let resumed = project.drydock(&format!("resume results/{job} --json"));
    let mut expected = old_report(project, job);
    remove_seconds(&mut expected);
    assert_holds(&resumed.exits(0).retries_nothing().json(), &expected, job);
    assert_eq!(stored_files(), before);
}

/// Answers as the model in `record.py` does.
fn scripted_model() -> Model {
    Model::raw(|request, _, mut stream| {
        if request.body["stream"] == false {
            return respond(&stream, said("echo hello | tee /app/answer"));
        }
        let usage = json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS});
        let chunk = json!({"choices": [{"delta": {"content": "Done."}}], "usage": usage});
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close";
        write!(stream, "{head}\r\n\r\ndata: {chunk}\n\ndata: [DONE]\n\n").unwrap();
    })
}

#[test]
fn json_and_csv_reports_keep_every_value() {
    for project in releases() {
        for job in ["run", "batch"] {
            let report = |format| project.drydock(&format!("report results/{job} -f {format}"));
            assert_holds(&report("json").exits(0).json(), &old_report(&project, job), job);
            let old_rows = csv_rows(&project.read(&format!("results/{job}/trials.csv")));
            assert_holds(&csv_rows(&report("csv").exits(0).stdout), &old_rows, job);
        }
    }
}

#[test]
fn reports_for_people_show_the_trials() {
    for project in releases() {
        for (arguments, expected) in [
            ("run -f table", &["greet", "add", "0.5", "the answer is not 5"][..]),
            ("run -f markdown", &["greet", "add", "0.5"]),
            ("run -f junit", &[r#"tests="2""#, r#"failures="1""#, r#"errors="0""#]),
            ("run -f html", &["the answer is not 5", "tee /app/answer", "It printed: hello"]),
            ("batch -f table", &["ada", "0.5", "held", "duplicate", "rejected"]),
            ("batch -f markdown", &["ada", "0.5", "held", "duplicate", "rejected"]),
            ("batch -f junit", &[r#"tests="6""#, r#"failures="2""#, r#"errors="0""#]),
            ("batch -f html", &["fixture-cup", "Nothing was amiss.", "touch /logs/verifier/note"]),
        ] {
            let report = project.drydock(&format!("report results/{arguments}"));
            for part in expected {
                report.exits(0).says(part);
            }
        }
    }
}

#[test]
fn refreshed_report_files_keep_every_value() {
    for project in releases() {
        let board = |project| csv_rows(&Project::read(project, "results/batch/leaderboard.csv"));
        let old_board = board(&project);
        fs::remove_file(project.path("results/batch/leaderboard.csv")).unwrap();
        project.drydock("report results/batch --refresh").exits(0);
        assert_holds(&board(&project), &old_board, "leaderboard.csv");
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_run_replays() {
    for project in releases() {
        let replay = project.run("-a ./agent --replay results/run");
        replay.exits(0).ends(&["graded finished 0.0", "graded finished 1.0"]);
        for trial in ["add__1", "greet__1"] {
            let old = outcome(&project, &format!("results/run/{trial}"));
            assert_holds(&outcome(&project, &format!("results/job/{trial}")), &old, trial);
        }
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_run_resumes() {
    for project in releases() {
        // The job names the model server that recorded it, whose port is no longer ours.
        let model = scripted_model();
        let mut config = read_json(&project, "results/run/config.json");
        let base_url = config.pointer_mut("/drydock/settings/model/base_url").unwrap();
        *base_url = model.base_url().into();
        project.write("results/run/config.json", config.to_string());

        resume_without(&project, "run", "results/run/greet__1");
        assert_eq!(model.requests().len(), 2);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_batch_resumes() {
    for project in releases() {
        let trial = &trials(&project, "batch")[0];
        let old = outcome(&project, trial);
        resume_without(&project, "batch", trial);
        assert_holds(&outcome(&project, trial), &old, trial);
    }
}

#[test]
#[ignore = "needs a container engine"]
fn a_batch_takes_a_late_entry() {
    for project in releases() {
        project.agent("submissions/late", "await environment.exec('true')");
        let rules = project.read("challenge.toml");
        project.write("challenge.toml", format!("attack = false\n{rules}"));
        let batch = project.drydock("batch challenge.toml --job-name batch --json");
        let report = batch.exits(0).json();
        let mut rows = report["leaderboard"].as_array().unwrap().clone();
        let late = rows.iter().position(|row| row["participant"] == "late").unwrap();
        assert_eq!(rows.remove(late)["score"], 0.0);
        // The durations are the old ones too, so no old trial ran again.
        assert_holds(&json!(rows), &old_report(&project, "batch")["leaderboard"], "leaderboard");
    }
}
