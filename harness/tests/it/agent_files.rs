//! Which files an agent gets, and what becomes of a submission when drydock's own files fail it.

use std::fs;
use std::io::{Cursor, Write};

use serde_json::Value;
use zip::write::SimpleFileOptions;

use crate::support::{Project, Run, WAITS, wait_until};

const RULES: &str = "name = 'cup'\ntasks = ['tasks']\nsubmissions = 'in'\nattack = false\n";
const BATCH: &str = "batch cup.toml --json --job-name job";
const SOLVES: &str = "await environment.exec('touch done')";

/// Runs drydock with `TMPDIR` set to the project's folder `tmp`, which may not exist.
fn with_own_tmpdir(project: &Project, arguments: &str) -> Run {
    Run::of(project.command(arguments).env("TMPDIR", project.path("tmp")))
}

/// Each row of a JSON list as "participant status".
fn standings(rows: &Value) -> Vec<String> {
    let line = |row: &Value| format!("{} {}", row["participant"], row["status"]).replace('"', "");
    rows.as_array().unwrap().iter().map(line).collect()
}

fn zip_of(name: &str, content: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in [("agent.py", b"class Agent: ...".as_slice()), (name, content)] {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
#[ignore = "needs a container engine"]
fn an_agent_run_from_its_project_sees_no_task_job_or_ignored_file() {
    let project = Project::new();
    project.task("t", "").write(".gitignore", "secrets.yaml").write("secrets.yaml", "key: 1");
    fs::rename(project.path("tasks/t/tests"), project.path("shared")).unwrap();
    std::os::unix::fs::symlink("../../shared", project.path("tasks/t/tests")).unwrap();
    let solves_if_alone = format!(
        "files = [name for _, _, names in os.walk('.') for name in names if '.pyc' not in name]\n\
         if sorted(files) == ['.gitignore', 'agent.py']: {SOLVES}"
    );
    project.agent(".", &solves_if_alone);
    for _ in 0..2 {
        let run = project.drydock("run tasks -a . -o recordings --json");
        run.exits(0).ends(&["graded finished 1.0"]);
    }
}

#[test]
fn pack_says_what_it_packed_and_what_it_left_out() {
    let project = Project::new();
    project.agent("mine", SOLVES).drydock("task new mine/bench/sum").exits(0);
    project
        .write("mine/.gitignore", "*.yaml")
        .write("mine/secrets.yaml", "")
        .write("mine/.env", "");
    let run = project.drydock("agent pack mine");
    run.exits(0).says("Packed 2 files:\n  .gitignore\n  agent.py\nLeft out:\n  .env (keys");
    run.says("  bench/sum/ (belongs to a task)\n  secrets.yaml (ignored by git)\n");
    let hash = project.drydock("agent check mine --no-load --json").json()["hash"].take();
    assert_eq!(run.stdout.trim_end(), hash);
    let zip = zip::ZipArchive::new(fs::File::open(project.path("mine.zip")).unwrap()).unwrap();
    assert_eq!(zip.file_names().collect::<Vec<_>>(), [".gitignore", "agent.py"]);
}

#[test]
#[ignore = "needs a container engine"]
fn a_killed_jobs_copy_of_the_agent_is_swept_and_a_live_ones_is_not() {
    let project = Project::new();
    project.task("t", "").agent("mine", &format!("await environment.exec({WAITS:?})"));
    fs::create_dir(project.path("tmp")).unwrap();
    let copies = || {
        let files = walkdir::WalkDir::new(project.path("tmp")).into_iter().flatten();
        files.filter(|file| file.file_name() == "agent.py").count()
    };
    let mut job = project.job("-a mine").env("TMPDIR", project.path("tmp")).spawn().unwrap();
    wait_until("the agent starts", || {
        project.path("results/job/.running/t__1/agent/agent.log").exists()
    });
    with_own_tmpdir(&project, "agent check mine --no-load").exits(0);
    let while_alive = copies();
    job.kill().unwrap();
    job.wait().unwrap();
    assert_eq!((while_alive, copies()), (1, 1));
    with_own_tmpdir(&project, "agent check mine --no-load").exits(0);
    assert_eq!(copies(), 0);
    // The next job removes the killed one's containers.
    project.run("-a nop").exits(0);
}

#[test]
#[ignore = "needs a container engine"]
fn a_submission_that_cannot_be_copied_keeps_its_place_and_its_results() {
    let project = Project::new();
    project.task("t", "").write("cup.toml", RULES).agent("in/zeta", SOLVES);
    let first = with_own_tmpdir(&project, BATCH);
    assert_eq!(
        standings(&first.exits(3).says("TMPDIR").json()["leaderboard"]),
        ["zeta incomplete"]
    );
    project.drydock("resume results/job").exits(3).says("run the batch again").says("not final");
    let public = project.drydock("report results/job --public --format json");
    assert!(!public.says("incomplete").stdout.contains("my project"), "{public:?}");

    project.agent("in/acme", SOLVES);
    let scored = project.drydock(BATCH).exits(0).json();
    assert_eq!(standings(&scored["leaderboard"]), ["zeta scored", "acme duplicate"]);
    // Only a submission whose files have been touched is copied again.
    with_own_tmpdir(&project, BATCH).exits(0);
    with_own_tmpdir(project.agent("in/zeta", SOLVES), BATCH).exits(3);
    project.drydock(&format!("{BATCH} --dry-run")).exits(0).says("\"trials\": []");
    let again = project.drydock(BATCH).exits(0).json();
    assert_eq!(
        (&again["leaderboard"], &again["trials"]),
        (&scored["leaderboard"], &scored["trials"])
    );

    std::os::unix::fs::symlink("unmounted", project.path("in/away")).unwrap();
    project.agent("in/late", "pass");
    let rows = standings(&project.drydock(BATCH).exits(3).json()["leaderboard"]);
    assert_eq!(rows, ["zeta scored", "late scored", "away incomplete", "acme duplicate"]);
}

#[test]
fn a_bad_zip_is_rejected_whether_or_not_tmpdir_works() {
    let project = Project::new();
    project.task("t", "").write("cup.toml", RULES).write("in/sound.zip", zip_of("x", b""));
    project
        .write("in/bomb.zip", zip_of("zeros", &vec![0; 10 << 20]))
        .write("in/clash.zip", zip_of("agent.py/x", b""))
        .write("in/corrupt.zip", &zip_of("x", b"")[..50])
        .write("in/long.zip", zip_of(&"x".repeat(300), b""));
    let rejected = ["bomb rejected", "clash rejected", "corrupt rejected", "long rejected"];
    let dry_run = format!("{BATCH} --dry-run");
    assert_eq!(standings(&project.drydock(&dry_run).exits(0).json()["left_out"]), rejected);
    let rows = standings(&with_own_tmpdir(&project, &dry_run).exits(3).json()["left_out"]);
    assert_eq!(rows, [&["sound incomplete"][..], &rejected].concat());
}

#[test]
#[ignore = "needs a container engine"]
fn a_summary_or_a_report_that_cannot_be_written_exits_3() {
    let project = Project::new();
    project.task("t", "").run("-a oracle").exits(0);
    for file in ["trials.csv", "result.json"] {
        let path = project.path(&format!("results/job/{file}"));
        fs::remove_file(&path).unwrap();
        fs::create_dir(&path).unwrap();
        project.drydock("resume results/job").exits(3).says(file);
        fs::remove_dir(&path).unwrap();
        project.drydock("resume results/job").exits(0);
    }
}
