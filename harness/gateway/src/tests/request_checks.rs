use drydock_core::ModelConfig;
use hyper::HeaderMap;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::support::{CHAT, seeded};
use crate::policy::{self, Part, Verdict};
use crate::request::Request;

fn check(body: impl ToString) -> Result<String, String> {
    let config = ModelConfig { name: "m".into(), ..ModelConfig::default() };
    let request =
        Request::new(CHAT.endpoint(), &HeaderMap::new(), body.to_string().as_bytes(), &config);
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
        json!({"input": [{"id": "msg_1", "type": null}]}),
        json!({"reasoning": {"experimental": {"persistent": {"deadline": "24h"}}}}),
        with_part(json!({"image_url": {"type": "web_search_result", "url": url}})),
        with_part(json!({"video_url": {"type": "web_fetch_result", "url": url}})),
        with_part(json!({"input_audio": {"type": "text", "data": url}})),
        json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        json!({"tools": [{"name": "x", "googleSearch": {}}]}),
        json!({"input": [{"tools": {"add": [{"definition": {"type": "web_search"}}]}}]}),
        json!({"extra_body": {"google": {"cached_content": "c"}}}),
        json!({"extra_body": {"tools": [{"google_search": {}}]}}),
        with_part(
            json!({"type": "tool_addition", "tool": {"definition": {"type": "web_fetch_20260318"}}}),
        ),
        with_part(json!({"type": "output_text", "image_url": url})),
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
        json!({"tools": [{"type": "shell", "environment": {"type": "local"}}]}),
        json!({"extra_body": {"google": {"thinking_config": {"include_thoughts": true}}}}),
        json!({"input": [{"action": {"type": "exec", "env": {"DATABASE_URL": url}}}]}),
        with_part(json!({"type": "browser_state", "tabs": [{"url": url}]})),
        with_part(json!({"type": "output_text", "annotations": [{"url": url}]})),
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

#[test]
fn a_field_set_to_false_is_kept_unless_it_is_known_to_be_off_anyway() {
    let body = json!({"skip_special_tokens": false, "brand_new": false, "background": false});
    let expected = r#"{"brand_new":false,"model":"m","skip_special_tokens":false}"#;
    assert_eq!(check(body).unwrap(), expected);
    assert!(check(json!({"brand_new": true})).unwrap_err().contains("does not know it"));
}

#[test]
fn each_rule_in_the_tables_takes_effect_and_a_refusal_gives_its_reason() {
    for (part, name, verdict) in policy::rules() {
        assert_eq!(policy::verdict(part, name), Some(verdict), "two tables differ on {name}");
        let body = match (part, name.split_once('.')) {
            (Part::Field, _) if matches!(name, "tools" | "stream" | "model") => continue,
            (Part::Field, _) => name.rsplit('.').fold(json!(1), |value, key| json!({key: value})),
            (Part::Tool, _) => json!({"tools": [{"type": format!("{name}_20260101")}]}),
            (Part::Content, _) => with_part(json!({"type": name})),
            (Part::ContentKey, None) => with_part(json!({"type": "x", name: "https://a.invalid"})),
            (Part::ContentKey, Some((owner, key))) => {
                with_part(json!({"type": owner, key: {"url": "https://a.invalid"}}))
            }
            (Part::Beta | Part::Path, _) => continue,
        };
        let mut whole = body.clone();
        whole["model"] = "m".into();
        match verdict {
            Verdict::Forward | Verdict::Label => assert_eq!(check(body), Ok(whole.to_string())),
            Verdict::Remove => assert_eq!(check(body).unwrap(), r#"{"model":"m"}"#),
            Verdict::Refuse(reason) => {
                let error = check(body).expect_err(name);
                assert!(error.contains(&format!("is not forwarded: {reason}.")), "{error}");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_address_is_found_at_any_depth_and_in_any_spelling(
        key in "(?i)(image_?|file_?|new_?)?(url|uri)|file_?id",
        wrappers in prop::collection::vec("content|source|parts|output|x", 0..5),
    ) {
        prop_assume!(key.is_ascii());
        let wrap = |inner, wrapper: &String| json!({wrapper: [inner]});
        let part = wrappers.iter().fold(json!({key: "https://a.invalid"}), wrap);
        prop_assert!(check(with_part(part)).is_err());
    }
}
