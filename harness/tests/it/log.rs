//! `drydock.log`, `-v`, and the tries that a trial keeps when it runs again.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::model::{Model, said};
use crate::support::{Project, Run, wait_until};

#[test]
#[ignore = "needs a container engine"]
fn the_log_follows_each_trial_through_its_phases_and_verbose_prints_it() {
    let project = Project::new();
    project.task("t", "");
    let run = project.run("-a oracle -k 2 -v");
    run.exits(0).ends(&["graded finished 1.0"; 2]);

    let log = project.read("results/job/drydock.log");
    for trial in ["t__1", "t__2"] {
        let at = |part: &str| log.find(&format!("job=job trial={trial} {part}")).expect(&log);
        let order = ["phase=starting", "phase=agent", "phase=grading", "ended with the reward 1"];
        assert!(order.map(at).is_sorted(), "{log}");
    }
    assert!(log.contains("container=task started the container"), "{log}");
    for line in log.lines() {
        assert!(run.stderr.contains(line), "{line} is not in:\n{}", run.stderr);
    }

    let quiet = project.drydock("resume results/job");
    assert!(!quiet.exits(0).stderr.contains("job=job"), "{}", quiet.stderr);
    let longer = project.read("results/job/drydock.log");
    assert!(longer.strip_prefix(&log).unwrap().contains("0 trials to run, of oracle"), "{longer}");
}

#[test]
#[ignore = "needs a container engine"]
fn retries_and_resume_keep_each_failed_try_and_log_no_key_or_prompt() {
    let project = Project::new();
    let body = r#"
        import urllib.request
        await environment.exec("touch /app/done /logs/artifacts/big")
        message = {"role": "user", "content": "a private prompt"}
        headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        body = json.dumps({"model": "scripted", "messages": [message]}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        print("about to ask", file=sys.stderr, flush=True)
        urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
    "#;
    project.task("t", "").agent("a", body);
    let is_down = Arc::new(AtomicBool::new(true));
    let down = is_down.clone();
    let model = Model::start(move |_, _| match down.load(Ordering::SeqCst) {
        true => (503, json!({"error": {"message": "down for now"}})),
        false => said("Done."),
    });
    let key = ("THE_KEY", "sk-made-up-for-this-test");
    let flags = format!("-a a {} --api-key-name THE_KEY", model.flags());
    Run::of(project.job(&flags).envs([key, ("DRYDOCK_PROVIDER_TIMEOUT", "1")])).exits(3);
    is_down.store(false, Ordering::SeqCst);
    let resumed = Run::of(project.command("resume results/job --json").env(key.0, key.1));
    resumed.exits(0).ends(&["graded finished 1.0"]);

    for number in 1..=3 {
        let folder = format!("results/job/t__1/failed-tries/{number}");
        let failure: Value = project.read(&format!("{folder}/failure.json")).parse().unwrap();
        assert_eq!(failure["drydock"]["status"], "infra_error");
        assert_eq!(failure["drydock"]["retries"], number - 1);
        assert!(project.read(&format!("{folder}/agent/agent.log")).contains("about to ask"));
        assert!(project.read(&format!("{folder}/commands.jsonl")).contains("touch /app/done"));
        for gone in ["artifacts", "result.json", "failed-tries"] {
            assert!(!project.path(&format!("{folder}/{gone}")).exists(), "{folder}/{gone}");
        }
    }
    assert!(!project.path("results/job/t__1/failed-tries/4").exists());
    let log = project.read("results/job/drydock.log");
    assert_eq!(log.matches("trial=t__1 trying again after: ").count(), 2, "{log}");
    assert!(!log.contains(key.1) && !log.contains("a private prompt"), "{log}");
}

#[test]
#[ignore = "needs a container engine"]
fn a_blocked_standard_error_holds_up_no_trial_even_with_verbose() {
    let project = Project::new();
    project.task("t", "");
    let (mut reader, writer) = io::pipe().unwrap();
    let mut filler = writer.try_clone().unwrap();
    let filling = std::thread::spawn(move || filler.write_all(&vec![b'.'; 1 << 20]).unwrap());
    let job = project.job("-a oracle -v -q").stderr(writer).spawn().unwrap();

    wait_until("the trial has a result", || project.path("results/job/t__1/result.json").exists());
    assert!(!filling.is_finished());
    let printed = io::read_to_string(&mut reader).unwrap();
    Run::finish(job).exits(0).ends(&["graded finished 1.0"]);
    assert!(printed.contains("the job ended with 0 trials left to run"));
}
