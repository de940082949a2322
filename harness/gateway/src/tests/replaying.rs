use serde_json::json;

use super::support::*;
use crate::read_exchanges;
use drydock_core::Cause;
use drydock_core::transcript::{Handling, Prompt};

#[tokio::test]
async fn interleaved_conversations_are_recorded_once_and_replay_in_any_order() {
    let script = |received: &Received| match received.body.contains("stream_options") {
        true => stream(CHAT_STREAM),
        false => reply(200, CHAT_BODY),
    };
    let provider = Provider::start(script).await;
    let request = |turn: usize| {
        let messages: Vec<_> =
            (turn % 2..=turn).step_by(2).map(|it| user(&format!("<{it}>"))).collect();
        format!("{:#}", json!({"messages": messages, "stream": turn > 4}))
    };
    let (agent, mut replies) = (provider.agent("").await, Vec::new());
    for turn in 0..10 {
        replies.push(agent.call(CHAT, request(turn)).await);
    }
    let metered = agent.session.close().await;
    assert_eq!(agent.record().lines().count(), 10);
    assert!((0..10).all(|turn| agent.record().matches(&format!("<{turn}>")).count() == 1));

    let again = replay_of(&provider, &agent).await;
    for turn in (0..10).rev() {
        assert_eq!(again.call(CHAT, parse(&request(turn))).await, replies[turn]);
    }
    assert_eq!((again.session.close().await, provider.received().len()), (metered, 10));
}

#[tokio::test]
async fn a_mismatch_with_the_record_says_where() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let agent = provider.agent("").await;
    agent.chat("one").await;
    agent.chat("two").await;
    agent.session.close().await;
    let changed = concat!(
        r#"2 departs from the record: at messages[0].content the agent sent "too", recorded "two"; "#,
        "if only what commands print has changed, such as a date, pass --replay-match order"
    );
    for (texts, expected) in [
        (&["one", "too"][..], changed),
        (&["one", "two", "two"], "3 departs from the record: it holds only 2 calls"),
    ] {
        let (again, mut last) = (replay_of(&provider, &agent).await, Default::default());
        for text in texts {
            last = again.chat(text).await;
        }
        assert_eq!((last.0, &parse(&last.1)["error"]["type"]), (409, &json!("replay_mismatch")));
        again.session.halted().await;
        let failure = Cause::ReplayMismatch.because(format!("model call {expected}"));
        assert_eq!(again.session.close().await.failure, Some(failure));
    }
}

#[tokio::test]
async fn a_replay_in_order_answers_what_has_drifted_and_says_where() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let agent = provider.agent("").await;
    for text in ["one", "two", "three"] {
        agent.chat(text).await;
    }
    agent.session.close().await;
    let drifted = |call, sent, recorded| {
        format!(
            "model call {call} drifted: at messages[0].content the agent sent {sent:?}, recorded {recorded:?}"
        )
    };
    for (texts, answered, drift) in [
        (&["three", "one", "two"][..], 3, vec![]),
        (&["one", "2", "3"], 3, vec![drifted(2, "2", "two"), drifted(3, "3", "three")]),
        // A call that came early keeps its own reply, and is not served a second time.
        (&["two", "1", "three", "four"], 3, vec![drifted(2, "1", "one")]),
        (&["one"], 1, vec!["the agent made only 1 of 3 recorded calls".to_owned()]),
    ] {
        let record = (agent.record_path(), drydock_core::ReplayMatch::Order);
        let again = Agent::replaying(&provider.gateway(""), Some(record)).await;
        for (index, text) in texts.iter().enumerate() {
            assert_eq!(again.chat(text).await.0, if index < answered { 200 } else { 409 });
        }
        let metered = again.session.close().await;
        assert_eq!((metered.drift, metered.failure.is_some()), (drift, texts.len() > answered));
    }
}

#[tokio::test]
async fn a_damaged_record_is_refused_with_its_line() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let agent = provider.agent("").await;
    agent.chat("one").await;
    agent.session.close().await;
    let line = agent.record();
    let dangling = line.replacen('{', r#"{"continues":{"line":1,"messages":7},"#, 1);
    for damage in [&line[..40], &dangling] {
        fs_err::write(agent.record_path(), [&line, damage].concat()).unwrap();
        let error = provider
            .gateway("")
            .open("".into(), Some((agent.record_path(), Default::default())), RETRY_TIMEOUT)
            .err()
            .unwrap();
        assert!(error.to_string().ends_with(":2 is damaged"), "{error}");
    }
}

#[tokio::test]
async fn a_record_in_any_format_gives_the_same_exchanges() {
    for (format, whole, _) in SAMPLES {
        let agent = Provider::start(move |_| reply(200, whole)).await.agent("").await;
        let id = |pointer| parse(whole).pointer(pointer).cloned();
        let result = match format.name {
            "openai_chat_completions" => json!({
                "role": "tool", "content": "Sunny",
                "tool_call_id": id("/choices/0/message/tool_calls/0/id"),
            }),
            "openai_responses" => json!({"call_id": id("/output/0/call_id"), "output": "Sunny"}),
            "anthropic_messages" => json!({"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": id("/content/0/id"), "content": "Sunny"},
            ]}),
            other => panic!("no tool result for {other}"),
        };
        // The first message changes, as it does when a cache marker moves on.
        let marked = json!({"role": "user", "content": [{"type": "text", "text": "Weather?"}]});
        for messages in [json!([marked]), json!([user("Weather?"), {"role": "assistant"}, result])]
        {
            agent.call(format, json!({format.conversation_field: messages})).await;
        }
        agent.session.close().await;

        let exchanges = read_exchanges(&agent.record_path()).unwrap();
        let [first, second] = &exchanges[..] else { panic!("{} exchanges", exchanges.len()) };
        let call = &first.tool_calls[0];
        assert!(first.prompts == [Prompt::User("Weather?".into())], "{}", format.name);
        assert_eq!(parse(&call.arguments), json!({"city": "Paris"}));
        let result = Prompt::ToolResult(call.id.clone(), "Sunny".into());
        assert!(second.prompts == [result], "{}", format.name);
        assert_eq!([first.usage, second.usage], [USED; 2]);
    }
}

#[tokio::test]
async fn a_refusal_by_the_gateway_is_recorded_and_does_not_disturb_a_replay() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let calls = async |agent: &Agent| {
        assert_eq!(agent.call(CHAT, json!({"web_search_options": {}})).await.0, 400);
        assert_eq!(agent.chat("one").await.0, 200);
        assert_eq!(agent.post("/v1/embeddings", "{}").send().await.unwrap().status(), 404);
        agent.stop().await
    };
    let agent = provider.agent("").await;
    let metered = calls(&agent).await;
    assert_eq!((metered.call_failures.refused, cause(&metered)), (2, None));
    assert!(
        metered.call_failures.last_error.as_ref().unwrap().starts_with("HTTP 404 from drydock")
    );

    let exchanges = read_exchanges(&agent.record_path()).unwrap();
    let [refused] = &exchanges[0].errors[..] else { panic!("{:?}", exchanges[0].errors) };
    assert!(
        refused.handling == Handling::Refused && refused.message.contains("web_search_options")
    );
    assert_eq!(calls(&replay_of(&provider, &agent).await).await, metered);
}

#[tokio::test]
async fn a_full_record_is_flagged_and_its_end_is_not_the_agent_s_fault() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let agent = provider.agent("").await;
    let prompt = |turn: usize| turn.to_string().repeat(crate::record::MAX_RECORD_BYTES / 2);
    for turn in 0..3 {
        agent.chat(&prompt(turn)).await;
    }
    assert!(agent.stop().await.record_is_full);

    let again = replay_of(&provider, &agent).await;
    for turn in 0..3 {
        again.chat(&prompt(turn)).await;
    }
    assert_eq!(cause(&again.stop().await), Some(Cause::Unclassified));
}

#[tokio::test]
async fn labels_that_differ_between_runs_do_not_spoil_a_replay() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let request = |run: &str, temperature: f64| {
        let times = json!({"turn_id": run});
        let message = json!({"role": "user", "content": "hi", "id": run, "internal_chat_message_metadata_passthrough": times});
        json!({
            "input": [message], "temperature": temperature, "prompt_cache_key": run, "user": run,
            "session_id": run, "safety_identifier": run, "metadata": {"run": run}, "client_metadata": times,
        })
    };
    let agent = provider.agent("").await;
    assert_eq!(agent.forwarded(&provider, RESPONSES, request("a", 0.5)).await["user"], "a");
    agent.session.close().await;
    assert_eq!(replay_of(&provider, &agent).await.call(RESPONSES, request("b", 0.7)).await.0, 409);

    // A record may lack a field that was turned off, as the gateway once dropped those.
    let mut later = request("b", 0.5);
    later["skip_special_tokens"] = false.into();
    assert_eq!(replay_of(&provider, &agent).await.call(RESPONSES, later).await.0, 200);
}
