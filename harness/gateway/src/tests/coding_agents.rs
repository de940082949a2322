//! Requests in the shapes that Codex 0.173 and Claude Code 2.1 send.

use serde_json::json;

use super::support::*;

#[tokio::test]
async fn codex_is_turned_away_from_its_websocket_and_its_request_arrives_whole() {
    let provider = Provider::start(|_| stream(SAMPLES[1].2)).await;
    let agent = provider.agent("").await;
    let upgrade = agent.client.get(format!("{}/v1/responses", agent.url)).bearer_auth(&agent.token);
    assert_eq!(upgrade.header("upgrade", "websocket").send().await.unwrap().status(), 426);

    let namespace =
        json!({"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "exec"}]});
    let body = json!({
        "model": "m", "stream": true, "store": false, "parallel_tool_calls": false,
        "input": [{"type": "additional_tools", "id": "at_1", "role": "developer", "tools": [namespace]}],
        "tools": [namespace, {"type": "tool_search", "execution": "client"}],
        "reasoning": {"effort": "low", "context": "all_turns"}, "text": {"verbosity": "low"},
        "include": ["reasoning.encrypted_content"], "client_metadata": {"turn_id": "1"},
    });
    let lite = "x-openai-internal-codex-responses-lite";
    let response = agent.post("/v1/responses", &body).header(lite, "true").send().await.unwrap();
    assert_eq!(response.status(), 200);
    let received = &provider.received()[0];
    assert_eq!(parse(&received.body), body);
    assert!(received.head.contains(&format!("{lite}: true")));
    assert_eq!(agent.stop().await.call_failures.refused, 0);
    assert!(crate::read_exchanges(&agent.record_path()).unwrap()[0].prompts.is_empty());

    let hidden = json!({"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]});
    assert_eq!(provider.agent("").await.call(RESPONSES, hidden).await.0, 400);
}

#[tokio::test]
async fn claude_codes_request_and_betas_arrive_whole() {
    let provider = Provider::start(|_| stream(SAMPLES[2].2)).await;
    let agent = provider.agent("").await;
    let betas = "claude-code-20250219,interleaved-thinking-2025-05-14,context-management-2025-06-27,\
        per-turn-control-2026-07-01,mid-conversation-tool-changes-2026-07-01,\
        thinking-token-count-2026-05-13,advanced-tool-use-2025-11-20,effort-2025-11-24,\
        thinking-display-updates-2026-08-18,thinking-binding-controls-2026-08-01";
    let body = json!({
        "model": "m", "stream": true, "max_tokens": 64000, "metadata": {"user_id": "1"},
        "messages": [user("hi"), {"role": "system", "content": "x", "output_config": {"effort": "high"}}],
        "tools": [{"name": "WebSearch", "input_schema": {"type": "object"}, "defer_loading": true}],
        "thinking": {"type": "adaptive", "display": "updates"}, "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    });
    let request = agent.post("/v1/messages?beta=true", &body).header("anthropic-beta", betas);
    assert_eq!(request.send().await.unwrap().status(), 200);
    let received = &provider.received()[0];
    assert_eq!(parse(&received.body), body);
    assert!(received.head.contains(&format!("anthropic-beta: {betas}\r\n")), "{}", received.head);
}
