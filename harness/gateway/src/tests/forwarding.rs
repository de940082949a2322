use serde_json::json;

use super::support::*;
use crate::Metered;

#[tokio::test]
async fn every_format_passes_unchanged_and_is_metered() {
    for (format, whole, events) in SAMPLES {
        for streamed in [false, true] {
            let script =
                move |_: &Received| if streamed { stream(events) } else { reply(200, whole) };
            let provider = Provider::start(script).await;
            let agent = provider.agent("").await;
            let body = json!({"stream": streamed, "stream_options": {"include_usage": true}});
            let expected = if streamed { events } else { whole };
            assert_eq!(agent.call(format, body).await, (200, expected.into()));
            assert_eq!(agent.session.close().await, Metered { usage: USED, ..Metered::default() });
            let received = provider.received();
            assert_eq!(received.len(), 1);
            assert!(received[0].head.starts_with(&format!("POST /v1{} ", format.path)));
        }
    }
}

#[tokio::test]
async fn a_chat_stream_is_metered_without_the_agent_asking_or_seeing() {
    let provider = Provider::start(|_| stream(CHAT_STREAM)).await;
    let agent = provider.agent("").await;
    let body = json!({"stream": true, "stream_options": {"include_usage": false}});
    let (_, events) = agent.call(CHAT, body).await;
    assert!(!events.contains("usage") && events.ends_with("data: [DONE]\n\n"));
    assert_eq!(parse(&provider.received()[0].body)["stream_options"]["include_usage"], true);
    assert_eq!(agent.session.close().await.usage, USED);
}

#[tokio::test]
async fn events_pass_as_they_come_and_a_call_is_metered_after_the_agent_disconnects() {
    let provider = Provider::start(|_| paused_stream(2)).await;
    let agent = provider.agent("").await;
    let mut response = agent.open_stream().await;
    assert_eq!(response.chunk().await.unwrap().unwrap(), split_stream(2).0);
    drop(response);
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    provider.proceed();
    assert_eq!(agent.session.close().await.usage, USED);
}

#[tokio::test]
async fn only_listed_headers_are_passed_in_either_direction() {
    let headers = "set-cookie: a=b\r\nretry-after: 7\r\n";
    let provider = Provider::start(move |received| match received.is_control() {
        true => reply(200, CHAT_BODY),
        false => reply_with(400, headers, "{}"),
    })
    .await;
    let agent = provider.agent("").await;
    let request = agent.client.post(format!("{}/messages?beta=true", agent.url)).body("{}");
    let request = request.header("x-api-key", &agent.token).header("openai-project", "other");
    let betas = "mcp-client-2025-04-04, interleaved-thinking-2025-05-14";
    let response = request.header("anthropic-beta", betas).send().await.unwrap();
    assert_eq!(response.headers()["retry-after"], "7");
    assert!(!response.headers().contains_key("set-cookie"));
    let head = &provider.received()[0].head;
    assert!(head.contains(&format!("x-api-key: {KEY}\r\n")));
    assert!(head.contains("anthropic-beta: interleaved-thinking-2025-05-14\r\n"));
    assert!(["?", "other", &agent.token].iter().all(|text| !head.contains(text)), "{head}");
}

#[tokio::test]
async fn a_token_works_for_its_own_trial_while_that_lasts() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let gateway = provider.gateway("");
    let (mut agent, other) =
        (Agent::start(&gateway, None).await, Agent::start(&gateway, None).await);
    for token in [other.token.clone(), agent.token[..9].into(), KEY.into()] {
        agent.token = token;
        assert_eq!(agent.chat("hi").await.0, 401);
    }
    other.session.close().await;
    assert!(other.post("/v1/chat/completions", "{}").send().await.is_err());
    assert!(provider.received().is_empty() && !other.record_path().exists());
}

#[tokio::test]
async fn the_gateways_own_replies_are_in_the_format_of_the_request() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let agent = provider.agent("").await;
    for path in ["/v1/embeddings", "/v1/responses/resp_1/cancel", "/v1/messages/batches", "/"] {
        assert_eq!(agent.post(path, "{}").send().await.unwrap().status(), 404, "{path}");
    }
    let models = agent.client.get(format!("{}/v1/models", agent.url)).bearer_auth(&agent.token);
    let models = models.send().await.unwrap().text().await.unwrap();
    assert_eq!(parse(&models)["data"][0]["id"], "m");
    let (status, body) = agent.call(MESSAGES, "nonsense").await;
    assert_eq!((status, &parse(&body)["type"]), (400, &json!("error")));
    assert_eq!(agent.call(CHAT, " ".repeat((16 << 20) + 1)).await.0, 413);
    assert!(provider.received().iter().all(|it| it.head.starts_with("GET /v1/models ")));
}

#[tokio::test]
async fn each_format_gets_its_own_path_and_key_headers() {
    for (provider_line, format, path, has_bearer, has_key_header) in [
        ("", CHAT, "/api/chat/completions", true, false),
        ("", RESPONSES, "/api/responses", true, false),
        ("", MESSAGES, "/api/v1/messages", false, true),
        ("provider = 'openrouter'", MESSAGES, "/api/v1/messages", true, false),
        ("provider = 'anthropic'", CHAT, "/api/chat/completions", true, false),
        ("provider = 'anthropic'", MESSAGES, "/api/v1/messages", false, true),
    ] {
        let mut provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
        provider.url += "/api";
        provider.agent(provider_line).await.call(format, "{}").await;
        let head = &provider.received()[0].head;
        assert!(head.starts_with(&format!("POST {path} ")), "{head}");
        assert_eq!(head.contains(&format!("authorization: Bearer {KEY}")), has_bearer, "{head}");
        assert_eq!(head.contains(&format!("x-api-key: {KEY}")), has_key_header, "{head}");
        assert_eq!(head.contains("anthropic-version: 2023-06-01"), format == MESSAGES, "{head}");
    }
}

#[tokio::test]
async fn an_unknown_path_is_answered_with_the_known_ones() {
    let agent = Provider::start(|_| Vec::new()).await.agent("").await;
    let body = agent.post("/v1/embeddings", "{}").send().await.unwrap().text().await.unwrap();
    assert_eq!(
        parse(&body)["error"]["message"],
        "drydock: POST /v1/embeddings is not forwarded: it changes the price, or uses another model. \
         The model answers POST /v1/chat/completions, /v1/responses, /v1/messages and \
         /v1beta/models/{model}:generateContent"
    );
}

#[tokio::test]
async fn a_server_that_takes_only_a_bearer_token_gets_one_and_never_two_headers() {
    let provider = Provider::start(|received| match received.head.contains("Bearer") {
        true => reply(200, SAMPLES[2].1),
        false => error(401, "Unauthorized"),
    })
    .await;
    let agent = provider.agent("").await;
    for _ in 0..2 {
        assert_eq!(agent.call(MESSAGES, "{}").await.0, 200);
    }
    let headers = |it: &Received| (it.head.contains("x-api-key"), it.head.contains("Bearer"));
    let sent = Vec::from_iter(provider.received().iter().map(headers));
    assert_eq!(sent, [(true, false), (false, true), (false, true)]);
    assert_eq!(agent.stop().await.call_failures, Default::default());
}

#[tokio::test]
async fn a_wait_keeps_its_fraction_of_a_second() {
    for (header, seconds, milliseconds) in [
        ("retry-after: 0.25\r\n", "1", "250"),
        ("retry-after: 9\r\nretry-after-ms: 1500\r\n", "2", "1500"),
        ("retry-after: 3\r\nretry-after-ms: -1\r\n", "3", "3000"),
    ] {
        let provider = Provider::start(move |received| match received.is_control() {
            true => reply(200, CHAT_BODY),
            false => reply_with(400, header, "{}"),
        })
        .await;
        let response =
            provider.agent("").await.post("/v1/chat/completions", "{}").send().await.unwrap();
        assert_eq!(response.headers()["retry-after"], seconds);
        assert_eq!(response.headers()["retry-after-ms"], milliseconds);
    }
}

#[tokio::test]
async fn the_server_gets_the_whole_name_and_a_refusal_mentions_the_prefix() {
    let provider = Provider::start(|_| error(404, "The model does not exist.")).await;
    let agent = provider.hosted_agent(&format!("openai/qwen {}", provider.url), "").await;
    agent.chat("hi").await;
    assert_eq!(parse(&provider.received()[0].body)["model"], "openai/qwen");
    let message = agent.stop().await.failure.unwrap().message;
    assert!(message.ends_with("would drop `openai/`, so try -m qwen"), "{message}");
}

#[tokio::test]
async fn a_model_that_takes_tools_only_in_responses_stops_the_job_only_for_an_agent_told_to_chat() {
    let provider = Provider::start(|received| {
        let is_chat = received.target().ends_with("/completions");
        match is_chat && received.body.contains("tools") || received.body.contains("bad") {
            true => error(400, "not supported"),
            false => reply(200, CHAT_BODY),
        }
    })
    .await;
    for (format, lines, stops) in
        [(CHAT, "", true), (RESPONSES, "", false), (CHAT, "api_format = 'openai_responses'", false)]
    {
        let agent = provider.hosted_agent("openai/new", lines).await;
        agent.call(format, json!({"user": "bad", "tools": [format.codec.sample_tool()]})).await;
        let failure = agent.stop().await.failure;
        assert_eq!(failure.is_some(), stops, "{failure:?}");
        assert!(failure.is_none_or(|it| it.message.contains("--api-format openai_responses")));
    }
}
