//! The paths that count tokens or compact a conversation.

use drydock_core::transcript::Prompt;
use serde_json::json;

use super::support::*;
use crate::read_exchanges;

#[tokio::test]
async fn counting_tokens_is_free_replays_and_stays_out_of_the_transcript() {
    let provider = Provider::start(|received| match received.target().ends_with("okens") {
        true => reply(200, r#"{"input_tokens": 12}"#),
        false => reply(200, SAMPLES[2].1),
    })
    .await;
    let agent = provider.agent("call_limit = 1\neffort = 'low'").await;
    let body = json!({"system": "Be brief.", "messages": [user("hi")]});
    let count = async |agent: &Agent, path| {
        agent.post(path, &body).send().await.unwrap().text().await.unwrap()
    };
    let paths =
        ["/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1beta/models/m:countTokens"];
    for path in paths {
        assert_eq!(count(&agent, path).await, r#"{"input_tokens": 12}"#);
        let received = provider.received().pop().unwrap();
        assert!(received.target() == format!("POST {path}") && !received.body.contains("low"));
    }
    assert_eq!(agent.call(MESSAGES, &body).await.0, 200);
    assert_eq!(count(&agent, paths[0]).await, r#"{"input_tokens": 12}"#);
    assert_eq!(agent.stop().await, crate::Metered { usage: USED, ..Default::default() });

    let exchanges = read_exchanges(&agent.record_path()).unwrap();
    let prompts = [Prompt::System("Be brief.".into()), Prompt::User("hi".into())];
    assert!(exchanges.len() == 1 && exchanges[0].prompts == prompts);
    let again = replay_of(&provider, &agent).await;
    assert_eq!(count(&again, paths[1]).await, r#"{"input_tokens": 12}"#);
    assert!(count(&again, "/v1/responses").await.contains("replay_mismatch"));
}

#[tokio::test]
async fn a_server_that_cannot_count_tokens_does_not_stop_the_job() {
    let provider = Provider::start(|received| match received.target().ends_with("count_tokens") {
        true => error(404, "Not Found"),
        false => reply(200, CHAT_BODY),
    })
    .await;
    let agent = provider.agent("").await;
    assert_eq!(agent.post("/v1/messages/count_tokens", "{}").send().await.unwrap().status(), 404);
    assert_eq!(agent.stop().await.failure, None);
}

#[tokio::test]
async fn compacting_is_metered_and_limited_as_a_call() {
    let kept = json!({"type": "message", "role": "user", "content": [{"text": "hi"}]});
    let compacted = json!({
        "output": [kept, {"type": "compaction", "encrypted_content": "AAAA"}],
        "usage": {"input_tokens": 900, "output_tokens": 40, "total_tokens": 940},
    });
    let provider = Provider::start(move |_| reply(200, &compacted.to_string())).await;
    let agent = provider.agent("call_limit = 1").await;
    for status in [200, 402] {
        let request = agent.post("/v1/responses/compact", json!({"input": [user("hi")]}));
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert_eq!(provider.received()[0].target(), "POST /v1/responses/compact");
    let usage = agent.stop().await.usage;
    assert_eq!((usage.calls, usage.input_tokens, usage.output_tokens), (1, 900, 40));
    let exchange = read_exchanges(&agent.record_path()).unwrap().remove(0);
    assert_eq!((&*exchange.text, exchange.tool_calls.len()), ("[compaction]", 0));
}
