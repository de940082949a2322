use hyper::HeaderMap;
use serde_json::{Value, json};

use super::support::CHAT;
use crate::request::Request;

fn check(body: impl ToString) -> Result<String, String> {
    let request = Request::new(CHAT, &HeaderMap::new(), body.to_string().as_bytes(), "m");
    request.map(|it| String::from_utf8_lossy(&it.body).into()).map_err(|it| it.to_string())
}

fn with_part(part: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [part]}]})
}

#[test]
fn the_model_is_replaced_and_values_keep_their_bytes() {
    let schema = r#"{"z": 1.50, "a": 12345678901234567890123}"#;
    let body = format!(
        r#"{{"mod\u0065l":"dear:online","provider":{{}},"background":false,"text":{schema}}}"#
    );
    assert_eq!(check(body).unwrap(), format!(r#"{{"model":"m","text":{schema}}}"#));
}

#[test]
fn requests_that_bypass_the_model_the_sandbox_or_the_meter_are_refused() {
    let url = "https://example.invalid/a";
    for body in [
        json!({"models": ["dear"]}),
        json!({"Model": "dear"}),
        json!({"route": "fallback"}),
        json!({"plugins": [{"id": "web"}]}),
        json!({"web_search_options": {}}),
        json!({"mcp_servers": [{"url": url}]}),
        json!({"background": true}),
        json!({"previous_response_id": "resp_1"}),
        json!({"prompt": {"id": "pmpt_1"}}),
        json!({"stream": "true"}),
        json!({"n": 1000}),
        json!({"tools": {"type": "web_search"}}),
        json!({"tools": ["web_search"]}),
        json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        json!({"tools": [{"type": "function", "TYPE": "mcp"}]}),
        json!({"tools": [{"type": "bash_code_execution"}]}),
        json!({"tools": [{"google_search": {}}]}),
        json!({"input": [{"tools": [{"type": "code_interpreter"}]}]}),
        json!({"input": [{"type": "item_reference", "id": "msg_1"}]}),
        json!({"input": [{"id": "msg_1"}]}),
        with_part(json!({"image_url": {"url": url}})),
        with_part(json!({"Image_URL": url})),
        with_part(json!({"video": [url]})),
        with_part(json!({"file": {"file_data": url}})),
        with_part(json!({"file": {"file_id": "file-1"}})),
        with_part(json!({"type": "tool_result", "content": [{"source": {"url": url}}]})),
    ] {
        assert!(check(&body).is_err(), "{body}");
    }
}

#[test]
fn local_tools_and_urls_that_are_only_text_are_forwarded() {
    let url = "https://example.invalid/a";
    let schema = json!({"properties": {"url": {"type": "string"}, "type": {"type": "string"}}});
    for body in [
        json!({"tools": [{"name": "get", "input_schema": schema}, {"type": "bash_20250124"}]}),
        json!({"tools": null, "n": null, "stream": null, "plugins": []}),
        with_part(json!({"type": "text", "text": url})),
        with_part(json!({"type": "tool_use", "input": {"url": url}})),
        with_part(json!({"image_url": {"url": "data:image/png;base64,AAAA"}})),
        with_part(json!({"source": {"type": "base64", "data": "AA//"}})),
        with_part(json!({"source": {"type": "text", "data": url}})),
    ] {
        assert_eq!(check(&body).err(), None, "{body}");
    }
}

#[test]
fn json_that_is_broken_ambiguous_or_too_large_is_refused() {
    for (body, expected) in [
        (String::new(), "not valid JSON"),
        ("{} {}".into(), "trailing"),
        ("[]".into(), "must be a JSON object"),
        (r#"{"tools":[{"type":"web_search","typ\u0065":"function"}]}"#.into(), "appears twice"),
        ("[".repeat(100_000), "recursion"),
        (format!(r#"{{"stop":[{}0]}}"#, "0,".repeat(250_000)), "more than 250000 values"),
    ] {
        let error = check(body).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
