//! What an organizer may allow and fix.

use serde_json::json;

use super::support::*;

async fn provider() -> Provider {
    Provider::start(|_| reply(200, CHAT_BODY)).await
}

#[tokio::test]
async fn more_fields_tools_and_betas_can_be_allowed() {
    let provider = provider().await;
    let image = json!([{"role": "user", "content": [{"source": {"url": "https://a.invalid"}}]}]);
    let body = json!({
        "model": "m", "speed": "fast", "service_tier": "auto", "messages": image,
        "tools": [{"type": "web_search_20260318"}],
    });
    let lines = "allow_fields = ['speed', 'service_tier', 'url', 'model']\n\
                 allow_tools = ['web_search']\nallow_betas = ['fast-mode']";
    let agent = provider.agent(lines).await;
    let mut sent = body.clone();
    sent["model"] = "dearer".into();
    let betas = "fast-mode-2026-02-01,mcp-client-2025-11-20";
    agent.post("/v1/messages", sent).header("anthropic-beta", betas).send().await.unwrap();
    let received = &provider.received()[0];
    assert_eq!(parse(&received.body), body);
    assert!(received.head.contains("anthropic-beta: fast-mode-2026-02-01\r\n"));
    assert_eq!(agent.call(MESSAGES, json!({"tools": [{"type": "web_fetch"}]})).await.0, 400);

    agent.session.close().await;
    let removed = &parse(agent.record().lines().next().unwrap())["removed"];
    let why = "the beta `mcp-client-2025-11-20` is not forwarded: it reaches outside";
    assert!(removed[0].as_str().unwrap().starts_with(why), "{removed}");
}

#[tokio::test]
async fn fixed_fields_and_headers_replace_the_agents_and_their_secrets_are_hidden() {
    let echo = |received: &Received| reply(200, &json!({"saw": received.head}).to_string());
    let provider = Provider::start(echo).await;
    let lines = "headers = {X-Title = 'cup', X-Proxy-Auth = 'Token ${PROXY}', anthropic-beta = 'ours'}\n\
                 fields = {provider = {only = ['groq']}, disable_search = true}";
    let agent = provider.hosted_agent(&format!("m {}", provider.url), lines).await;
    let body =
        json!({"provider": {"only": ["dear"]}, "disable_search": 0, "Disable_Search": false});
    let request = agent.post("/v1/messages", body).header("anthropic-beta", "effort");
    let answer = request.header("x-title", "mine").send().await.unwrap().text().await.unwrap();

    let Received { head, body } = &provider.received()[0];
    assert_eq!(
        parse(body),
        json!({"model": "m", "provider": {"only": ["groq"]}, "disable_search": true})
    );
    for line in
        ["x-title: cup", &format!("x-proxy-auth: Token {KEY}"), "anthropic-beta: ours,effort"]
    {
        assert!(head.contains(&format!("{line}\r\n")), "{head}");
    }
    agent.session.close().await;
    assert!(answer.contains("Token [redacted]") && !agent.record().contains(KEY), "{answer}");
}

#[tokio::test]
async fn the_effort_is_set_in_each_formats_own_way_and_the_agent_cannot_raise_it() {
    let provider = provider().await;
    let said =
        |effort| json!([user("hi"), {"role": "system", "output_config": {"effort": effort}}]);
    let update =
        |effort| json!([{"type": "configuration_update", "reasoning": {"effort": effort}}]);
    let thinking = |settings| json!({"generationConfig": {"thinkingConfig": settings}});
    #[rustfmt::skip]
    let cases = [
        ("openai/new", "low", CHAT, json!({"reasoning_effort": "max"}), json!({"reasoning_effort": "low"})),
        ("deepseek/new", "none", CHAT,
            json!({"thinking_budget": 9, "chat_template_kwargs": {"enable_thinking": true, "a": 1}}),
            json!({"reasoning_effort": "none", "chat_template_kwargs": {"a": 1}})),
        ("openrouter/new", "low", CHAT,
            json!({"reasoning_effort": "max", "reasoning": {"max_tokens": 9, "exclude": true}}),
            json!({"reasoning": {"effort": "low", "exclude": true}})),
        ("openai/new", "low", RESPONSES,
            json!({"input": update("max"), "reasoning": {"summary": "auto", "mode": "pro"}}),
            json!({"input": update("low"), "reasoning": {"effort": "low", "summary": "auto"}})),
        ("anthropic/new", "xhigh", MESSAGES,
            json!({"messages": said("max")}),
            json!({"messages": said("xhigh"), "output_config": {"effort": "xhigh"}})),
        ("anthropic/new", "none", MESSAGES,
            json!({"thinking": {"type": "adaptive"}}),
            json!({"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}})),
        ("gemini/new", "low", GEMINI,
            json!({"generation_config": {"thinking_config": {"thinking_budget": 9, "include_thoughts": true}}}),
            thinking(json!({"thinkingLevel": "LOW", "includeThoughts": true}))),
        ("gemini/gemini-2.5-pro", "medium", GEMINI, json!({}), thinking(json!({"thinkingBudget": 8192}))),
    ];
    for (model, effort, format, sent, expected) in cases {
        let agent = provider.hosted_agent(model, &format!("effort = '{effort}'")).await;
        let mut forwarded = agent.forwarded(&provider, format, sent).await;
        forwarded.as_object_mut().unwrap().remove("model");
        assert_eq!(forwarded, expected, "{model}");
    }
}

#[tokio::test]
async fn setting_the_effort_keeps_the_bytes_of_a_schema_beside_it() {
    let provider = provider().await;
    let schema = r#"{"z": 1.50, "a": 2}"#;
    let body = format!(r#"{{"output_config": {{"format": {schema}}}}}"#);
    provider.agent("effort = 'high'").await.call(MESSAGES, body).await;
    let expected = format!(r#""output_config":{{"effort":"high","format":{schema}}}"#);
    assert!(provider.received()[0].body.contains(&expected));
}
