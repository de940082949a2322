use serde_json::{Value, json};

use super::rig::*;
use crate::{Fault, Gateway, format::Format};
use drydock_core::trajectory::{self, About};

async fn replay_of(provider: &Provider, recorded: &Agent) -> Agent {
    Agent::start(&Gateway::replaying(provider.config("")), Some(recorded.record_path())).await
}

#[tokio::test]
async fn interleaved_conversations_are_recorded_once_and_replay_in_any_order() {
    let script = |seen: &Seen| match seen.body.contains("stream_options") {
        true => stream(CHAT_STREAM),
        false => reply(200, CHAT),
    };
    let provider = Provider::start(script).await;
    let request = |turn: usize| {
        let messages: Vec<_> =
            (turn % 2..=turn).step_by(2).map(|it| user(&format!("<{it}>"))).collect();
        format!("{:#}", json!({"messages": messages, "stream": turn > 4}))
    };
    let (agent, mut replies) = (provider.agent("").await, Vec::new());
    for turn in 0..10 {
        replies.push(agent.call(Format::Chat, request(turn)).await);
    }
    let metered = agent.tap.close().await;
    assert_eq!(agent.record().lines().count(), 10);
    assert!((0..10).all(|turn| agent.record().matches(&format!("<{turn}>")).count() == 1));

    let again = replay_of(&provider, &agent).await;
    for turn in (0..10).rev() {
        assert_eq!(again.call(Format::Chat, parse(&request(turn))).await, replies[turn]);
    }
    assert_eq!((again.tap.close().await, provider.seen().len()), (metered, 10));
}

#[tokio::test]
async fn a_departure_from_the_record_says_where() {
    let provider = Provider::start(|_| reply(200, CHAT)).await;
    let agent = provider.agent("").await;
    agent.chat("one").await;
    agent.chat("two").await;
    agent.tap.close().await;
    let changed =
        r#"2 departs from the record: at messages[0].content the agent sent "too", recorded "two""#;
    for (texts, expected) in [
        (&["one", "too"][..], changed),
        (&["one", "two", "two"], "3 departs from the record: it holds only 2 calls"),
    ] {
        let (again, mut last) = (replay_of(&provider, &agent).await, Default::default());
        for text in texts {
            last = again.chat(text).await;
        }
        assert_eq!((last.0, &parse(&last.1)["error"]["type"]), (409, &json!("replay_mismatch")));
        again.tap.halted().await;
        let fault = Fault::ReplayMismatch(format!("model call {expected}"));
        assert_eq!(again.tap.close().await.fault, Some(fault));
    }
}

#[tokio::test]
async fn a_damaged_record_is_refused_with_its_line() {
    let provider = Provider::start(|_| reply(200, CHAT)).await;
    let agent = provider.agent("").await;
    agent.chat("one").await;
    agent.tap.close().await;
    let line = agent.record();
    let dangling = line.replacen('{', r#"{"continues":{"line":1,"messages":7},"#, 1);
    for damage in [&line[..40], &dangling] {
        fs_err::write(agent.record_path(), [&line, damage].concat()).unwrap();
        let error = provider.gateway("").open("".into(), Some(agent.record_path())).err().unwrap();
        assert!(error.to_string().ends_with(":2 is damaged"), "{error}");
    }
}

#[tokio::test]
async fn a_record_in_any_format_gives_the_same_trajectory() {
    for (format, whole, _) in SAMPLES {
        let agent = Provider::start(move |_| reply(200, whole)).await.agent("").await;
        let id = |pointer| parse(whole).pointer(pointer).cloned();
        let result = match format {
            Format::Chat => json!({
                "role": "tool", "content": "Sunny",
                "tool_call_id": id("/choices/0/message/tool_calls/0/id"),
            }),
            Format::Responses => json!({"call_id": id("/output/0/call_id"), "output": "Sunny"}),
            Format::Messages => json!({"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": id("/content/0/id"), "content": "Sunny"},
            ]}),
        };
        // The first message changes, as it does when a cache marker moves on.
        let marked = json!({"role": "user", "content": [{"type": "text", "text": "Weather?"}]});
        for messages in [json!([marked]), json!([user("Weather?"), {"role": "assistant"}, result])]
        {
            agent.call(format, json!({format.conversation_field(): messages})).await;
        }
        agent.tap.close().await;
        let about = About {
            session_id: "s",
            agent: "a",
            version: "1",
            model: None,
            instruction: "Weather?",
        };
        trajectory::write_if_missing(agent.dir.path(), about).unwrap();

        let written = fs_err::read_to_string(agent.dir.path().join("agent/trajectory.json"));
        let written = parse(&written.unwrap());
        let steps = written["steps"].as_array().unwrap();
        let sources: Value = steps.iter().map(|step| step["source"].clone()).collect();
        assert_eq!(sources, json!(["user", "agent", "agent"]));
        assert_eq!(steps[1]["tool_calls"][0]["arguments"], json!({"city": "Paris"}));
        assert_eq!(steps[1]["observation"]["results"][0]["content"], "Sunny");
        assert_eq!(written["final_metrics"]["total_prompt_tokens"], 2 * USED.input_tokens);
    }
}
