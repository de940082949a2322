//! What an agent is told of the model's limits.

use serde_json::{Value, json};

use super::support::*;

fn limits(entry: &Value) -> [Option<u64>; 2] {
    ["context_window", "max_output_tokens"].map(|key| entry[key].as_u64())
}

#[tokio::test]
async fn the_limits_come_from_the_table_or_from_the_providers_own_listing() {
    let own = "m http://127.0.0.1:1";
    let routed = json!({"id": "a/new", "context_length": 9000, "top_provider": {"max_completion_tokens": 900}});
    let llama = json!({"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131072}});
    #[rustfmt::skip]
    let cases = [
        (own, "/v1/models", json!({"data": [{"id": "m", "max_model_len": 8192}]}), [Some(8192), None]),
        (own, "/v1/models", json!({"data": [llama]}), [Some(4096), None]),
        (own, "/v1/models", json!({"data": [{"id": "x", "max_model_len": 1}, {"id": "y"}]}), [None, None]),
        (own, "/v1/models", json!("nonsense"), [None, None]),
        ("openrouter/a/new", "/v1/models", json!({"data": [{"id": "x"}, routed]}), [Some(9000), Some(900)]),
        ("anthropic/new", "/v1/models/new", json!({"max_input_tokens": 7000, "max_tokens": 700}), [Some(7000), Some(700)]),
        ("anthropic/claude-haiku-4-5", "/v1/models/claude-haiku-4-5", json!({"max_tokens": 700}), [Some(200_000), Some(700)]),
        ("gemini/new", "/v1beta/models/new", json!({"inputTokenLimit": 6000, "outputTokenLimit": 600}), [Some(6000), Some(600)]),
        ("openai/gpt-5.4", "/elsewhere", json!({}), [Some(1_050_000), None]),
    ];
    for (model, path, listing, expected) in cases {
        let provider = Provider::start(move |received| match &received.target()["GET ".len()..] {
            "/props" => reply(200, r#"{"default_generation_settings": {"n_ctx": 4096}}"#),
            asked if asked == path => reply(200, &listing.to_string()),
            _ => error(404, "no"),
        })
        .await;
        let agent = provider.hosted_agent(model, "").await;
        assert!(provider.received().is_empty());
        assert_eq!(limits(&agent.get("/v1/models").await["data"][0]), expected, "{model}");
        let asked = provider.received().len();
        assert_eq!(limits(&agent.get("/v1/models/any/name").await), expected, "{model}");
        assert_eq!((provider.received().len(), agent.stop().await.failure), (asked, None));
    }
}

#[tokio::test]
async fn a_replay_gives_the_limits_that_the_recorded_agent_got() {
    let provider = Provider::start(|received| match received.target() {
        "GET /v1/models" => reply(200, r#"{"data": [{"max_model_len": 8192}]}"#),
        _ => reply(200, CHAT_BODY),
    })
    .await;
    let agent = provider.agent("").await;
    let list = agent.get("/v1/models").await;
    agent.chat("hi").await;
    agent.session.close().await;
    assert_eq!(list["data"][0]["context_window"], 8192);
    assert_eq!(replay_of(&provider, &agent).await.get("/v1/models").await, list);
}
