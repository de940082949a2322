//! Job folders, written without running anything.

use serde_json::{Value, json};

use crate::support::Project;

pub const HOSTILE: &str = "=SUM(A1) </script><script>document.title='run'</script>名前<img src=x> \
                           \"'|[a](b) %%index%% \x1b[31m\x07\u{9b}\u{202e}\u{ffff}\r\nend";
/// A marker in every field that could reveal tests, code or the host. No public report may have it.
pub const SECRET: &str = "s3cret";
const START: &str = "2026-01-01T00:00:00Z";

/// A project whose `job` is a challenge of two tasks and two attempts.
pub fn batch() -> Project {
    let project = Project::new();
    let listing = |participant, submission, hash| json!({"participant": participant, "submission": submission, "hash": hash});
    let ruling = json!({"verdict": "disqualified", "reason": format!("copied {SECRET}")});
    let submissions = json!([
        listing("ada", "ada/1.zip", "a"),
        listing(HOSTILE, HOSTILE, "b"),
        listing("held", "held", "c"),
        {"participant": "cheat", "submission": "cheat", "hash": "d", "ruling": ruling},
        {"participant": "broken", "submission": "broken", "rejected": format!("unreadable: /{SECRET}")},
    ]);
    let mut plan = plan(2, 2, &["a", "b", "c", "d"]);
    plan["challenge"] = json!({
        "name": HOSTILE, "file": format!("/{SECRET}/challenge.toml"), "rules": {},
        "hold_on": ["wrote_verifier_logs"], "submissions": submissions,
    });
    project.write("job/config.json", json!({"drydock": plan}).to_string());

    for (hash, rewards) in [("a", [1, 1, 1, 0]), ("b", [0, 0, 1, 0]), ("c", [1; 4]), ("d", [1; 4])]
    {
        for (place, reward) in rewards.into_iter().enumerate() {
            let mut record = record(reward.into());
            match hash {
                "b" => record["agent_stop"] = json!("crashed"),
                "c" => record["flags"] = json!({"wrote_verifier_logs": [SECRET]}),
                _ => {}
            }
            write_trial(
                &project,
                &format!("job/t{}__{hash}__{}", place / 2, place % 2 + 1),
                record,
            );
        }
    }
    project
}

/// Writes one agent's job, with these rewards by task and attempt.
pub fn plain(project: &Project, job: &str, rewards: &[&[f64]]) {
    let plan = plan(rewards.len(), rewards[0].len(), &["agent"]);
    project.write(&format!("{job}/config.json"), json!({"drydock": plan}).to_string());
    for (task, attempts) in rewards.iter().enumerate() {
        for (attempt, reward) in (1..).zip(*attempts) {
            write_trial(project, &format!("{job}/t{task}__{attempt}"), record(*reward));
        }
    }
}

fn limits() -> Value {
    json!({"cpus": 1, "memory_mb": 512, "processes": 512})
}

fn plan(tasks: usize, attempts: usize, hashes: &[&str]) -> Value {
    let task = |place| {
        json!({
            "name": format!("t{place}"), "path": format!("/{SECRET}"), "hash": format!("hash of t{place}"),
            "category": format!("kind {place}"), "end_leftovers": false, "idle_reward": 0,
        })
    };
    let network = json!({"mode": "task", "hosts": []});
    let agent = json!({"source": format!("/{SECRET}"), "on_host": false, "env": {}, "options": {}});
    json!({
        "format": 1, "id": "00000000-0000-4000-8000-000000000000", "started_at": START, "attempts": attempts,
        "settings": {
            "timeout_multiplier": 1, "memory_headroom": 1, "network": network, "verifier_network": network,
            "gateway_in_task": false, "end_leftovers": false, "verifier_env": {}, "agent_limits": limits(),
        },
        "tasks": (0..tasks).map(task).collect::<Value>(),
        "entries": hashes.iter().map(|hash| json!({"name": hash, "hash": hash, "agent": agent})).collect::<Value>(),
    })
}

fn record(reward: f64) -> Value {
    json!({
        "format": 1, "version": "0.1.0", "name": "", "task": "", "attempt": 1, "agent": "",
        "status": "graded", "reason": format!("{SECRET} {HOSTILE}"), "reward": reward,
        "rewards": {"reward": reward, SECRET: 0}, "agent_stop": "finished",
        "agent_message": format!("{HOSTILE} {SECRET}"), "flags": {},
        "usage": {"calls": 1, "input_tokens": 100, "cached_tokens": 0, "output_tokens": 10, "cost_usd": 0.25},
        "usage_is_self_reported": false, "hashes": {"agent": "", "task": "", "settings": ""},
        "limits": limits(), "agent_network": "no-network", "verifier_network": "no-network",
        "verifier_mode": "separate", "steps": [], "agent_on_host": false, "retries": 0, "phases": {},
        "time": {"started_at": START, "finished_at": "2026-01-01T00:00:02Z"},
    })
}

fn write_trial(project: &Project, folder: &str, record: Value) {
    let answer = json!({"choices": [{"index": 0, "message": {"content": format!("I will look. {SECRET}")}}]});
    let call = json!({
        "started_at": START, "duration_ms": 5, "format": "openai_chat_completions", "settings": {},
        "messages": [{"role": "user", "content": HOSTILE}],
        "reply": {
            "ending": "complete", "status": 200, "streamed": false, "usage": record["usage"],
            "estimated": false, "body": answer.to_string(),
        },
    });
    let command = json!({
        "started_at": "2026-01-01T00:00:01Z", "duration_ms": 5, "command": format!("cat {SECRET}"),
        "exit_code": 1, "timed_out": false, "output": HOSTILE,
    });
    project
        .write(&format!("{folder}/model-calls.jsonl"), format!("{call}\n"))
        .write(&format!("{folder}/commands.jsonl"), format!("{command}\n"))
        .write(&format!("{folder}/verifier/test-stdout.txt"), format!("assert {SECRET}"))
        .write(&format!("{folder}/result.json"), json!({"drydock": record}).to_string());
}
