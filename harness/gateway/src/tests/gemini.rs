//! Google's own API, and its chat completions.

use drydock_core::Cause;
use drydock_core::transcript::Prompt;
use serde_json::{Value, json};

use super::support::*;
use crate::read_exchanges;

const STREAM_PATH: &str = "/v1beta/models/dearer:streamGenerateContent?alt=sse";

async fn provider() -> Provider {
    Provider::start(|received| match received.target().ends_with("alt=sse") {
        true => stream(GEMINI_STREAM),
        false => reply(200, GEMINI_BODY),
    })
    .await
}

async fn send(agent: &Agent, path: &str, body: &Value) -> (u16, String) {
    let request = agent.client.post(format!("{}{path}", agent.url)).body(body.to_string());
    let response = request.header("x-goog-api-key", &agent.token).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn calls_go_to_the_chosen_model_and_are_metered_recorded_and_replayed() {
    let provider = provider().await;
    let agent = provider.agent("").await;
    let result = json!({"name": "get_weather", "response": {"url": "https://a.invalid"}});
    let contents = json!([{"parts": [{"text": "Weather?"}]}, {"role": "user", "parts": [{"functionResponse": result}]}]);
    let body =
        json!({"contents": contents, "system_instruction": {"parts": [{"text": "Be brief."}]}});
    let calls =
        [("/v1beta/models/dearer:generateContent", GEMINI_BODY), (STREAM_PATH, GEMINI_STREAM)];
    for (path, expected) in calls {
        assert_eq!(send(&agent, path, &body).await, (200, expected.into()));
        let received = provider.received().pop().unwrap();
        assert_eq!(received.target(), format!("POST {}", path.replace("dearer", "m")));
        assert!(received.head.contains(&format!("x-goog-api-key: {KEY}")));
        assert!(!received.head.contains("Bearer") && parse(&received.body).get("model").is_none());
    }
    let metered = agent.stop().await;
    let mut twice = USED;
    twice += USED;
    assert_eq!(metered, crate::Metered { usage: twice, ..Default::default() });

    let exchanges = read_exchanges(&agent.record_path()).unwrap();
    let result = Prompt::ToolResult("get_weather".into(), r#"{"url":"https://a.invalid"}"#.into());
    let prompts = [Prompt::System("Be brief.".into()), Prompt::User("Weather?".into()), result];
    assert!(exchanges[0].prompts == prompts && exchanges.len() == 2);
    for exchange in exchanges {
        assert_eq!((&*exchange.text, &*exchange.reasoning), ("", "The user wants the weather."));
        assert_eq!(exchange.tool_calls[0].arguments, r#"{"city":"Paris"}"#);
    }

    let again = replay_of(&provider, &agent).await;
    for (path, expected) in calls.into_iter().rev() {
        assert_eq!(send(&again, path, &body).await, (200, expected.into()));
    }
    assert_eq!(again.stop().await, metered);
}

#[tokio::test]
async fn what_reaches_outside_is_refused_in_either_spelling_and_in_googles_shape() {
    let provider = provider().await;
    let agent = provider.agent("").await;
    let search = json!([{"google_search": {}}]);
    for (path, body, why) in [
        (STREAM_PATH, json!({"tools": search}), "reaches outside"),
        (
            STREAM_PATH,
            json!({"tools": [{"functionDeclarations": [], "urlContext": {}}]}),
            "reaches outside",
        ),
        (
            STREAM_PATH,
            json!({"contents": [{"parts": [{"file_data": {"file_uri": "gs://a"}}]}]}),
            "reaches outside",
        ),
        (STREAM_PATH, json!({"cached_content": "c"}), "state at the provider"),
        (STREAM_PATH, json!({"generation_config": {"speech_config": {}}}), "changes the price"),
        (STREAM_PATH, json!({"generationConfig": {"candidate_count": "99"}}), "from 1 to 16"),
        (STREAM_PATH, json!({"toolConfig": {}, "tool_config": {}}), "appears twice"),
        ("/v1beta/models/m:streamGenerateContent", json!({}), "alt=sse"),
        (
            "/v1beta/models/m:countTokens",
            json!({"generateContentRequest": {"tools": search}}),
            "reaches outside",
        ),
        ("/v1beta/models/m:predict", json!({}), "changes the price"),
    ] {
        let (status, reply) = send(&agent, path, &body).await;
        assert!(reply.contains(why), "{body}: {reply}");
        assert_eq!(parse(&reply)["error"]["code"], status);
    }
    assert!(provider.received().is_empty());
}

#[tokio::test]
async fn chat_completions_go_to_googles_compatible_path() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    provider.hosted_agent("gemini/flash", "").await.chat("hi").await;
    let received = &provider.received()[0];
    assert_eq!(received.target(), "POST /v1beta/openai/chat/completions");
    assert!(received.head.contains(&format!("Bearer {KEY}")) && !received.head.contains("x-goog"));
}

#[tokio::test]
async fn a_bad_key_stops_the_job_after_a_control_in_googles_format() {
    let provider = Provider::start(|_| error(400, "API key not valid.")).await;
    let agent = provider.hosted_agent("gemini/flash", "").await;
    send(&agent, STREAM_PATH, &json!({})).await;
    assert_eq!(cause(&agent.stop().await), Some(Cause::ProviderRefused));
    let control = &provider.controls()[0];
    assert_eq!(control.target(), "POST /v1beta/models/flash:streamGenerateContent?alt=sse");
    assert!(parse(&control.body)["contents"][0]["parts"][0]["text"].is_string());
}

#[tokio::test]
async fn a_stream_that_is_cut_ends_in_an_error_and_is_estimated() {
    let first = GEMINI_STREAM.split_inclusive("\n\n").next().unwrap();
    let provider = Provider::start(move |_| stream(first)).await;
    let agent = provider.agent("").await;
    let (_, events) = send(&agent, STREAM_PATH, &json!({})).await;
    assert!(events[first.len()..].starts_with(r#"data: {"error":{"code":502"#), "{events}");
    assert_eq!(agent.session.close().await.usage.output_tokens, 7);
    assert_eq!(parse(&agent.record())["reply"]["estimated"], true);
}
