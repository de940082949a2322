//! `drydock view`, over real HTTP. `pages` has the tests in Chromium.

mod guards;
mod pages;
mod timelines;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::released_jobs::releases;
use crate::reports::fixture::{batch, plain};
use crate::support::http::Server;
use crate::support::{Project, wait_until};

/// Waits until the served index is the one that `drydock report` gives, reading the whole folder afresh.
#[track_caller]
fn agrees_with_the_report(project: &Project, server: &Server, folder: &str) {
    let page = project.drydock(&format!("report {folder} --format html")).exits(0).stdout.clone();
    let index = page.split_once(r#"id="index">"#).unwrap().1.split_once("</script>").unwrap().0;
    let mut expected: Value = serde_json::from_str(index).unwrap();
    expected["details"] = json!("served");
    let path = format!("/api/jobs/{}", folder.rsplit('/').next().unwrap());
    wait_until(&format!("{path} is {expected}"), || server.json(&path) == expected);
}

/// When each file and folder below `folder` last changed.
fn times(folder: &Path) -> BTreeMap<std::path::PathBuf, SystemTime> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.map(|it| (it.path().to_owned(), it.metadata().unwrap().modified().unwrap())).collect()
}

#[test]
fn released_jobs_show_as_their_reports_do_and_nothing_is_written() {
    for project in releases() {
        let before = times(&project.path("results"));
        let server = Server::start(&project, "");
        assert_eq!(server.json("/api/jobs")["jobs"].as_array().unwrap().len(), 2);
        for job in ["run", "batch"] {
            agrees_with_the_report(&project, &server, &format!("results/{job}"));
            let found = server.json(&format!("/api/jobs/{job}/search?phrase=TEE"));
            assert_eq!(found["left"], 0);
        }
        let trial = "/api/jobs/run/trials/add__1";
        let steps = server.json(trial)["steps"].take();
        let kinds: Value = steps.as_array().unwrap().iter().map(|it| it["kind"].clone()).collect();
        assert_eq!(kinds, json!(["user", "model", "command", "user", "model"]));
        assert_eq!(steps[3]["is_repeat"], true);
        assert_eq!(server.get(&format!("{trial}/files/artifacts/app/answer")).text(), "hello\n");
        assert_eq!(server.json(&format!("{trial}/files"))["changed"], Value::Null);
        let compared = server.json("/api/comparison?a=run&b=batch&b_entry=ada");
        assert_eq!(compared["comparison"]["a"]["score"], 0.5, "{compared}");
        assert_eq!(times(&project.path("results")), before);
    }
}

#[test]
fn a_challenge_and_a_plain_job_follow_trials_that_end_run_again_and_are_removed() {
    let project = batch();
    plain(&project, "plain", &[&[1.0; 2], &[0.0; 2]]);
    // More than are read at a time.
    plain(&project, "long", &[&[1.0; 260], &[0.0; 260]]);
    let server = Server::start(&project, ".");
    agrees_with_the_report(&project, &server, "long");
    for (job, passed, failed) in [("job", "t0__a__1", "t1__a__2"), ("plain", "t0__1", "t1__2")] {
        let [passed, failed] = [passed, failed].map(|it| project.path(job).join(it));
        let aside = [project.path(&format!("{job} 1")), project.path(&format!("{job} 2"))];
        fs::rename(&passed, &aside[0]).unwrap();
        agrees_with_the_report(&project, &server, job);
        fs::rename(&aside[0], &passed).unwrap();
        agrees_with_the_report(&project, &server, job);

        // The folder's name stays, and its result is another.
        fs::create_dir(&aside[0]).unwrap();
        fs::copy(passed.join("result.json"), aside[0].join("result.json")).unwrap();
        fs::rename(&failed, &aside[1]).unwrap();
        fs::rename(&aside[0], &failed).unwrap();
        agrees_with_the_report(&project, &server, job);
        fs::remove_dir_all(&passed).unwrap();
        agrees_with_the_report(&project, &server, job);
    }
    let plan = project.read("job/config.json").replace(r#""wrote_verifier_logs""#, "");
    project.write("job/config.json", plan);
    agrees_with_the_report(&project, &server, "job");
}

#[test]
fn a_folder_may_be_missing_at_first_or_be_one_job_and_a_damaged_job_hides_no_other() {
    let project = Project::new();
    let server = Server::start(&project, "");
    assert_eq!(server.json("/api/jobs")["jobs"], json!([]));
    assert!(!project.path("results").exists());
    plain(&project, "results/good", &[&[1.0]]);
    project.write("results/torn/config.json", "{").write("results/notes/a.txt", "");
    let mut jobs = server.json("/api/jobs")["jobs"].as_array().unwrap().clone();
    jobs.sort_by_key(|job| job["name"].to_string());
    assert_eq!((jobs.len(), &jobs[0]["trials_ended"]), (2, &json!(1)));
    assert!(jobs[1]["error"].to_string().contains("cannot read"));
    assert!(server.get("/api/jobs/torn").text().contains("cannot read"));

    let alone = Server::start(&project, "results/good");
    assert_eq!(alone.json("/api/jobs")["only"], "good");
    agrees_with_the_report(&project, &alone, "results/good");
    assert_eq!(alone.get("/api/jobs/torn").status, 404);
    project.drydock("view results/notes/a.txt").exits(2).says("is not a folder");
}

#[test]
fn a_job_runs_while_its_lock_is_held_and_the_viewer_never_takes_that_lock() {
    let project = Project::new();
    plain(&project, "results/job", &[&[1.0]]);
    let lines = [
        json!({"at": "2026-01-01T00:00:00Z", "phase": "starting"}),
        json!({"at": "2026-01-01T00:00:09Z", "phase": "agent", "command": "make"}),
    ];
    let working = "results/job/.running/t0__2";
    project
        .write(&format!("{working}/progress.jsonl"), format!("{}\n{}\n{{\"at", lines[0], lines[1]));
    project.write("results/job/.running/t0__3.old/commands.jsonl", "");
    let lock = File::create(project.path("results/job/.lock")).unwrap();
    let server = Server::start(&project, "");
    let state = || {
        let listed = server.json("/api/jobs")["jobs"][0].take();
        let step = server.json("/api/jobs/job/trials/t0__2")["steps"][0].take();
        json!([listed["is_running"], listed["was_killed"], step["text"], step["note"]])
    };
    assert_eq!(state(), json!([false, true, "make", "cut off"]));
    let expected = json!([{"name": "t0__2", "phase": "agent", "seconds": 9.0, "command": "make"}]);
    assert_eq!(server.json("/api/jobs/job/status")["working"], expected);
    lock.lock().unwrap();
    wait_until("it is running", || state() == json!([true, false, "make", "running"]));

    // Each time, a drydock that is starting must find the lock free.
    std::thread::scope(|scope| {
        let asking =
            scope.spawn(|| (0..100).for_each(|_| drop(server.json("/api/jobs/job/status"))));
        while !asking.is_finished() {
            lock.unlock().unwrap();
            std::thread::sleep(std::time::Duration::from_micros(1));
            lock.try_lock().unwrap();
        }
    });
}
