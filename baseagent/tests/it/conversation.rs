//! The loop: what it tells the model, when it stops, and what it leaves behind.

use std::fs;
use std::time::Duration;

use drydock_bridge::Ending;
use serde_json::json;

use crate::model_server::Answer::{self, Call, Say};
use crate::rig::{FORMATS, Rig};

#[tokio::test]
async fn works_checks_and_records_in_every_format() {
    for format in FORMATS {
        let rig = Rig { settings: String::new(), ..Rig::new(format) }
            .variable("LLM_PRICE", "1000,100,2000");
        fs::write(format!("{}/old.pbm", rig.handshake.workdir), "P1 1 1 0").unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        let view = ("view_image", json!({"file_path": "old.pbm"}));
        let write = ("write_file", json!({"file_path": "f", "content": "made"}));
        let read = ("read_file", json!({"file_path": "f"}));
        let script =
            vec![Call(vec![view.clone(), write, read]), Say("ok?"), Call(vec![view]), Say("ok")];
        let run = rig.script(script).await;

        run.assert_ended("done", 4);
        assert!(
            run.last_message(0).contains("Do the thing.")
                && run.last_message(0).contains("old.pbm")
        );
        assert!(
            run.requests[1].text.contains("1\\tmade")
                && run.requests[1].text.contains("iVBORw0KGgo")
        );
        assert!(run.last_message(2).contains("check your work"));
        let finish = &run.finish;
        assert_eq!((finish.summary.as_deref(), finish.ending), (Some("ok"), Ending::Finished));
        assert_eq!([finish.input_tokens, finish.cached_tokens], [Some(400), Some(160)]);
        assert!((finish.cost_usd.unwrap() - 4.0 * 0.084).abs() < 1e-9);

        let steps = run.trajectory["steps"].as_array().unwrap();
        let sources: Vec<_> = steps.iter().map(|step| step["source"].as_str().unwrap()).collect();
        assert_eq!(sources, ["system", "user", "agent", "agent", "user", "agent", "agent"]);
        let picture = &steps[2]["observation"]["results"][0]["content"][1]["source"]["path"];
        assert!(rig.folder.path().join("logs").join(picture.as_str().unwrap()).exists());
        let cache = &run.trajectory["final_metrics"]["extra"]["tool_cache"];
        assert_eq!((&cache["hits"], &cache["misses"]), (&json!(1), &json!(2)));
        assert_eq!(&finish.metadata.as_ref().unwrap()["tool_cache"], cache);
    }
}

#[tokio::test]
async fn two_runs_send_the_same_bytes() {
    let rig = Rig::new(FORMATS[1]);
    let wait = ("shell_command", json!({"command": "sleep 9", "timeout_ms": 1}));
    let calls = vec![wait, ("kill_shell_command", json!({"handle": 1})), ("list_dir", json!({}))];
    let script = vec![Call(calls), Answer::shell("nonsense"), Say("ok")];
    let (first, second) = (rig.script(script.clone()).await, rig.script(script).await);
    second.assert_ended("done", 3);
    assert_eq!(first.requests[2].text, second.requests[2].text);
}

#[tokio::test]
async fn the_trajectory_is_whole_after_every_step() {
    let copy = Answer::shell("cat ../logs/trajectory.json > ../seen.json");
    let rig = Rig::new(FORMATS[0]);
    rig.script(vec![Answer::shell("true"), copy, Say("ok")]).await;
    let seen = fs::read(rig.folder.path().join("seen.json")).unwrap();
    let seen: serde_json::Value = serde_json::from_slice(&seen).unwrap();
    assert_eq!(seen["steps"][2]["tool_calls"][0]["arguments"]["command"], "true");
}

#[tokio::test]
async fn skills_are_named_in_the_opening() {
    let mut rig = Rig::new(FORMATS[0]);
    let skills = rig.folder.path().join("skills");
    fs::create_dir_all(skills.join("tides")).unwrap();
    let text = "\u{FEFF}---\r\nname: \"tides\"\r\ndescription: >\r\n  Reads tide\r\n  tables.\r\n---\r\n  Body";
    fs::write(skills.join("tides/SKILL.md"), text).unwrap();
    rig.handshake.skills_dir = Some(skills.to_str().unwrap().into());
    let opening = rig.script(vec![Say("ok")]).await.last_message(0);
    assert!(opening.contains("- tides (") && opening.contains("SKILL.md): Reads tide tables.\\n"));
}

#[tokio::test]
async fn a_repeating_model_is_warned_and_then_stopped() {
    let run = Rig::new(FORMATS[0]).script(vec![Answer::shell("echo same")]).await;
    run.assert_ended("stuck", 11);
    assert!(
        !run.last_message(2).contains("repeating") && run.last_message(3).contains("repeating")
    );
}

#[tokio::test]
async fn it_wraps_up_before_a_limit_and_stops_at_it() {
    let count = Answer::shell("echo x >> f; wc -l < f");
    for (name, limit) in [("LLM_CALL_LIMIT", "10"), ("LLM_COST_LIMIT", "0.99")] {
        let rig = Rig::new(FORMATS[0]).variable("LLM_PRICE", "0,0,10000").variable(name, limit);
        let run = rig.script(vec![count.clone()]).await;
        run.assert_ended("out_of_budget", 10);
        let warned: Vec<_> =
            (0..10).filter(|&n| run.last_message(n).contains("close to the limit")).collect();
        assert!(matches!(warned[..], [7 | 8]), "{warned:?}");
    }
}

#[tokio::test]
async fn it_stops_before_its_deadline_and_leaves_services_running() {
    let rig = Rig { seconds: 3.0, ..Rig::new(FORMATS[0]) };
    let service = "for i in $(seq 600); do [ -e ask ] && break; sleep 0.05; done; touch answer";
    let hang = Answer::Raw(503, "retry-after: 100\r\n", String::new());
    let run = rig.script(vec![Answer::shell(service), hang]).await;
    run.assert_ended("out_of_time", 2);
    assert!(run.requests[1].text.contains("still running"));
    fs::write(rig.folder.path().join("work/ask"), "").unwrap();
    for _ in 0..200 {
        if rig.folder.path().join("work/answer").exists() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("the service was killed");
}

#[tokio::test]
async fn reads_overlap_and_writes_keep_their_place() {
    // Each of the two reads is held until the other has started.
    let meet = "mktemp ../met.XXXXXX >/dev/null; until [ $(ls ../met.* | wc -l) -ge 2 ]; do sleep 0.02; done";
    let hook = format!("hooks = [{{ when = 'before', tools = ['list_dir'], command = '{meet}' }}]");
    let (list, write) =
        (("list_dir", json!({})), ("write_file", json!({"file_path": "f", "content": ""})));
    let script = vec![Call(vec![list.clone(), list.clone(), write, list]), Say("ok")];
    let run = Rig::new(FORMATS[0]).setting(&hook).script(script).await;
    let results = run.trajectory["steps"][2]["observation"]["results"].as_array().unwrap();
    let results: Vec<_> =
        results.iter().map(|result| result["content"].as_str().unwrap()).collect();
    let empty = "[the folder is empty]";
    assert_eq!(results, [empty, empty, "Wrote 0 bytes to f", "f\t0\n"]);
}

#[tokio::test]
async fn bad_variables_are_named() {
    for (name, value) in [
        ("LLM_MODEL", ""),
        ("LLM_API_FORMAT", "grpc"),
        ("LLM_PRICE", "1,2"),
        ("LLM_COST_LIMIT", "NaN"),
        ("LLM_CALL_LIMIT", "-1"),
    ] {
        let run = Rig::new(FORMATS[0]).variable(name, value).script(vec![Say("ok")]).await;
        assert_eq!(run.finish.ending, Ending::LoadFailed);
        assert!(run.finish.summary.unwrap().contains(name));
    }
}
