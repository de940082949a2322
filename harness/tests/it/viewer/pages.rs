//! The viewer in headless Chromium.

use std::process::Child;

use serde_json::json;

use crate::reports::fixture::{batch, plain};
use crate::support::browser::Browser;
use crate::support::http::Server;
use crate::support::model::Model;
use crate::support::{Project, Run, WAITS, containers_of, engine_command};

const PASSWORD: &str = "correct-horse-battery-9";
/// Makes a picture of one pixel, a page, and a file with a secret, and removes a file of the image.
const MAKES_FILES: &str = "\
echo iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg== | base64 -d > dot.png
echo '<script>document.title = \"ran\"</script>' > /logs/artifacts/page.html
echo \"key $DB_PASSWORD\" | tee notes.txt /logs/artifacts/notes.txt; rm old.txt";

/// Lets the job's waiting command end. The agent's own container may refuse, which does no harm.
fn release(job: &Child) {
    for container in containers_of(job.id(), "{{.ID}}") {
        drop(engine_command().args(["exec", &container, "touch", "/tmp/go"]).output());
    }
}

/// Kills a job whose test has failed, since its command would wait for a long time.
struct Running(Option<Child>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|job| drop(job.kill()));
    }
}

#[test]
#[ignore = "needs a container engine and Chromium"]
fn a_job_is_followed_from_its_start_to_its_files() {
    let project = Project::new();
    let toml = "artifacts = ['/app/done']\n[verifier]\nenvironment_mode = 'separate'\n\
                [environment.env]\nDB_PASSWORD = '${DB_PASSWORD}'";
    project.task("t", toml);
    project.write(
        "tasks/t/environment/Dockerfile",
        "FROM drydock-base\nWORKDIR /app\nRUN touch old.txt\n",
    );
    project.write("tasks/t/tests/Dockerfile", "FROM drydock-base\nCOPY . /tests\n");
    let model = Model::calling(vec![
        ("shell_command", json!({"command": MAKES_FILES})),
        ("view_image", json!({"file_path": "dot.png"})),
        ("shell_command", json!({"command": "echo 'no pip'; exit 3"})),
        ("shell_command", json!({"command": WAITS, "timeout_ms": 600_000})),
    ]);
    let server = Server::start(&project, "");
    let mut browser = Browser::start(&project);
    browser.open(&server.url("/")).finds("#jobs", "There is no job here yet");

    let mut command = project.job(&format!("-a baseagent -y {}", model.flags()));
    let mut job = Running(Some(command.env("DB_PASSWORD", PASSWORD).spawn().unwrap()));
    browser.reads("#jobs .badge", &["running"]).click("#jobs a", "job");
    // The command cannot end before `release`, so all of this shows while it runs.
    browser.reads(".working code", &[WAITS]).reads("#trials .badge", &["running"]);
    browser.click(".working", "agent at work").reads(".running_command .said", &[WAITS]);
    browser.sees(
        "all('.timeline img').map((it) => (it.scrollIntoView(), it.naturalWidth))",
        json!([1]),
    );
    browser.reads(".timeline li[aria-current] .said", &[]).press(&["f"]);
    browser.reads(
        ".timeline li[aria-current] pre",
        &["echo 'no pip'; exit 3", "no pip\n[exit code 3]"],
    );
    browser.press(&["r"]).finds(".raw pre", "\"tool_call_id\": \"call1\"");
    browser.press(&["j"]).reads(".timeline li[aria-current] .said", &[WAITS]);

    release(job.0.as_ref().unwrap());
    Run::finish(job.0.take().unwrap()).exits(0).ends(&["graded finished 1.0"]);
    browser.reads("dialog h2 .badge", &["passed"]).reads(".running_command", &[]);
    browser.reads(".timeline .command[aria-current] .said", &[WAITS]).finds(".raw", "Request to");
    browser.sees(
        "all('.timeline .said').filter((it) => it.innerText.includes('/tmp/go')).length",
        json!(1),
    );
    assert!(!project.path("results/job/t__1/progress.jsonl").exists());

    browser.click(".tabs button", "Changed files").finds(".file pre", "key [redacted:DB_PASSWORD]");
    let in_app = "all('.file summary').map((it) => it.children[1].innerText + ' ' + it.children[2].innerText).slice(0, 4)";
    let expected =
        ["added /app/done", "added /app/dot.png", "added /app/notes.txt", "removed /app/old.txt"];
    browser.sees(in_app, json!(expected));
    browser.click(".tabs button", "Artifacts").finds(".file pre", "<script>document.title");
    browser.finds(".file pre", "key [redacted:DB_PASSWORD]");
    browser.press(&["Escape"]).reads("#scores td.score", &["1.000"]).reads("#running", &[]);
    browser.value("document.querySelector('#inside').focus()");
    browser.write("NO PIP").reads("#trials mark", &["no pip"]).click("#trials tbody tr", "");
    browser.reads("li[aria-current] mark[aria-current]", &["no pip"]);

    let page = server.url("/api/jobs/job/trials/t__1/files/artifacts/logs/artifacts/page.html");
    browser.open(&page).finds("body > pre", "<script>").sees("document.title", json!(""));
}

#[test]
#[ignore = "needs a container engine"]
fn a_shared_verifier_s_trial_lists_the_agent_s_changes_and_not_the_tests_() {
    let project = Project::new();
    project
        .task("t", "")
        .write("tasks/t/tests/test.sh", "touch /app/tested; echo 0 > /logs/verifier/reward.txt");
    let command =
        "echo hello > a.txt; head -c 70000 /dev/zero | tr '\\0' x > big; ln -s /etc/passwd link";
    project.agent("a", &format!("await environment.exec({command:?}, cwd='/app')"));
    project.run("-a a").exits(0);
    let listing = Server::start(&project, "").json("/api/jobs/job/trials/t__1/files");
    let expected = json!([
        {"path": "/app/a.txt", "change": "added", "size": 6, "text": "hello\n"},
        {"path": "/app/big", "change": "added", "size": 70000},
        {"path": "/app/link", "change": "added", "target": "/etc/passwd"},
    ]);
    assert_eq!(listing["changed"]["files"], expected);
}

#[test]
#[ignore = "needs Chromium"]
fn jobs_and_trials_go_side_by_side_and_hostile_text_stays_text() {
    let project = batch();
    plain(&project, "new #1?", &[&[1.0, 1.0], &[1.0, 1.0], &[0.0, 0.0]]);
    plain(&project, "old", &[&[1.0, 1.0], &[1.0, 0.0], &[1.0, 1.0]]);
    let server = Server::start(&project, ".");
    let mut browser = Browser::start(&project);
    browser.open(&server.url("/")).click("[aria-label='Compare new #1?']", "");
    browser.click("[aria-label='Compare old']", "").click("#jobs .plain", "Compare");
    browser.reads(".side .figure", &["0.667", "0.833"]).reads("#pairs .name", &["t2", "t1", "t0"]);
    browser.click("#pairs tr", "t1").reads(".pane h2", &["t1passed", "t1tests failed"]);
    browser.reads(".pane .said:is(.failed_command *)", &["cat s3cret"; 2]).press(&["j", "j"]);
    browser.reads("li[aria-current] .said", &["I will look. s3cret"; 2]);
    browser.press(&["ArrowLeft"]).reads(".pane h2", &["t2tests failed", "t2passed"]);

    browser.open(&server.url("/jobs/job")).finds("h1", "</script><script>");
    browser.choose("[aria-label=outcome]", "agent crashed").click("#trials tbody tr", "");
    browser
        .choose(".controls", "t0 #1 · ada")
        .reads(".pane h2 .badge", &["agent crashed", "passed"]);
    browser.reads(".pane .said:is(.failed_command *)", &["cat s3cret"; 2]);
    browser.press(&["/"]).write("<IMG src=x>").reads(".finder [role=status]", &["1 of 2", ""]);
    browser.press(&["Escape", "n"]).reads(".finder [role=status]", &["2 of 2", ""]);
    browser.sees("[document.images.length, document.title == 'run']", json!([0, false]));

    // The filter outlasts an update.
    browser.press(&["Escape"]).finds("#trials .hint", "3 trials");
    std::fs::remove_dir_all(project.path("job/t0__b__1")).unwrap();
    browser.finds("#trials .hint", "2 trials").click("header a", "Compare two agents");
    browser.choose("[aria-label='Agent B']", "held").reads(".side .figure", &["0.750", "1.000"]);
    drop(server);
    browser.reads("[role=alert]", &["The viewer is not answering."]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_matrix_has_a_row_for_each_entry_from_disk_as_from_the_viewer() {
    let project = Project::new();
    plain(&project, "job", &[&[1.0, 1.0], &[0.0, 1.0]]);
    let mut config: serde_json::Value =
        serde_json::from_str(&project.read("job/config.json")).unwrap();
    let entry = config["drydock"]["entries"][0].take();
    let named =
        ["a+x", "b+y"].map(|name| json!({"name": name, "hash": name, "agent": entry["agent"]}));
    (config["drydock"]["entries"], config["drydock"]["attempts"]) = (json!(named), json!(1));
    project.write("job/config.json", config.to_string());
    for (old, new) in [("1", "a+x__1"), ("2", "b+y__1")] {
        for task in ["job/t0__", "job/t1__"] {
            let [old, new] = [old, new].map(|name| project.path(&format!("{task}{name}")));
            std::fs::rename(old, new).unwrap();
        }
    }
    project.drydock("report job --refresh").exits(0);
    let server = Server::start(&project, "job");
    let mut browser = Browser::start(&project);
    for url in [format!("file://{}", project.path("job/report.html").display()), server.url("/")] {
        browser.open(&url).reads("#scores .name", &["b+y", "a+x"]);
        browser
            .reads("#scores td.score", &["1.000", "0.500"])
            .reads(".heatmap tbody th", &["b+y", "a+x"]);
        browser.click(".heatmap .heat", "0").reads(".pane h2", &["t1tests failed"]);
        browser.finds(".timeline", "cat s3cret").press(&["k"]);
        browser.reads("li[aria-current] .said", &["cat s3cret"]);
        browser.value("location.hash = 'trial=t1__b+y__1'");
        browser.reads(".pane h2", &["t1passed"]);
    }
}
