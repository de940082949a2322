//! What providers send, and what must go back to them.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use drydock_bridge::Ending;
use serde_json::{Value, json};

use crate::model_server::Answer::{self, Call, Raw, Say};
use crate::model_server::ModelServer;
use crate::rig::{FORMATS, Rig};

const RETRY_AT_ONCE: &str = "retry-after: 0\r\n";

fn choice(message: Value, finish_reason: &str) -> Answer {
    Answer::json(json!({"choices": [{"message": message, "finish_reason": finish_reason}]}))
}

#[tokio::test]
async fn unknown_fields_go_back_unchanged() {
    let function = json!({"name": "list_dir", "arguments": "{ }"});
    let signature = json!({"google": {"thought_signature": "c2ln"}});
    let call =
        json!({"id": "a", "type": "function", "function": function, "extra_content": signature});
    let message = json!({"role": "assistant", "content": null, "reasoning_content": "hm", "tool_calls": [call]});
    let rig = Rig::new(FORMATS[0]).setting("model.extra = { temperature = 0.5 }");
    let run = rig.script(vec![choice(message.clone(), "tool_calls"), Say("ok")]).await;
    assert_eq!(run.requests[1].body["messages"][2], message);
    assert_eq!(run.requests[1].body["temperature"], 0.5);
    assert_eq!(run.trajectory["steps"][2]["reasoning_content"], "hm");
    assert!(run.requests[0].head.starts_with("POST /v1/chat/completions "));
    assert!(run.requests[0].head.contains("authorization: Bearer secret"));
}

#[tokio::test]
async fn anthropic_gets_its_thinking_headers_and_breakpoints() {
    let content = json!([
        {"type": "thinking", "thinking": "hm", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "eA"},
        {"type": "tool_use", "id": "a", "name": "nonsense", "input": {}},
    ]);
    let script = vec![Answer::json(json!({"content": content})), Answer::shell("true"), Say("ok")];
    let run = Rig::new(FORMATS[1]).setting("model.betas = ['x', 'y']").script(script.clone()).await;
    let request = &run.requests[2];
    let messages = &request.body["messages"];
    assert_eq!(
        (&messages[1]["content"], &messages[2]["content"][0]["is_error"]),
        (&content, &json!(true))
    );
    let marked = [0, 2, 4].map(|index| messages[index].to_string().contains("cache_control"));
    assert_eq!((marked, request.text.matches("cache_control").count()), ([false, true, true], 3));
    for line in
        ["POST /v1/messages ", "x-api-key: secret", "anthropic-beta: x,y", "anthropic-version"]
    {
        assert!(request.head.contains(line), "{line}");
    }
    let run = Rig::new(FORMATS[1]).setting("model.cache_breakpoints = false").script(script).await;
    assert!(
        !run.requests[2].text.contains("cache_control") && !run.requests[2].head.contains("beta")
    );
}

#[tokio::test]
async fn sloppy_calls_are_mended_or_explained() {
    let calls = json!([
        {"function": {"name": "list_dir", "arguments": {"depth": 1}}},
        {"id": "x", "function": {"name": "read_file", "arguments": "{\"file_path\": "}},
        {"id": "x", "function": {"name": "list_dir"}},
    ]);
    let run = Rig::new(FORMATS[0])
        .script(vec![choice(json!({"tool_calls": calls}), "stop"), Say("ok")])
        .await;
    run.assert_ended("done", 2);
    let messages = &run.requests[1].body["messages"];
    assert_eq!(
        [3, 4, 5].map(|n| messages[n]["tool_call_id"].clone()),
        ["call_0_0", "x", "call_0_2"]
    );
    assert_eq!(messages[2]["tool_calls"][1]["function"]["arguments"], "{}");
    assert!(messages[4]["content"].as_str().unwrap().contains("not valid JSON"));
}

#[tokio::test]
async fn a_failure_is_never_taken_for_done() {
    for format in FORMATS {
        let bodies = [
            r#"{"error": {"code": 502, "message": "upstream"}}"#,
            r#"{"type": "error", "error": {"type": "overloaded_error"}}"#,
            r#"{"choices": []}"#,
            r#"{"choices": [{"message": {"content": "half"}, "finish_reason": "error"}]}"#,
            r#"{"choices": [{"message": {"content": "ha"#,
            "[]",
        ];
        let mut script = Vec::from(bodies.map(|body| Raw(200, RETRY_AT_ONCE, body.into())));
        script.extend([Say(" "), Say("ok")]);
        let run = Rig::new(format).script(script).await;
        run.assert_ended("done", 8);
        assert_eq!(run.finish.summary.as_deref(), Some("ok"));
        assert!(run.last_message(7).contains("was empty"));
        Rig::new(format).script(vec![Say("")]).await.assert_ended("stuck", 4);
    }
}

#[tokio::test]
async fn a_cut_reply_is_not_run() {
    let input = json!({"file_path": "f", "content": "half"});
    let call =
        json!({"id": "a", "function": {"name": "write_file", "arguments": input.to_string()}});
    let block = json!({"type": "tool_use", "id": "a", "name": "write_file", "input": input});
    let item =
        json!({"type": "function_call", "name": "write_file", "arguments": input.to_string()});
    let cut = [
        choice(json!({"tool_calls": [call]}), "length"),
        Answer::json(json!({"content": [block], "stop_reason": "max_tokens"})),
        Answer::json(json!({"output": [item], "status": "incomplete"})),
    ];
    for (format, cut) in FORMATS.into_iter().zip(cut) {
        let rig = Rig::new(format);
        let run = rig.script(vec![cut, Say("ok")]).await;
        run.assert_ended("done", 2);
        assert!(
            run.last_message(1).contains("cut off") && !rig.folder.path().join("work/f").exists()
        );
    }
    let refusal = choice(json!({"content": null, "refusal": "No."}), "stop");
    Rig::new(FORMATS[0]).script(vec![refusal]).await.assert_ended("refused", 1);
}

#[tokio::test]
async fn only_transient_failures_are_retried() {
    let script = vec![
        Raw(429, "retry-after: 1.2\r\n", "slow".into()),
        Raw(500, "", "oops".into()),
        Say("ok"),
    ];
    let run = Rig::new(FORMATS[0]).script(script).await;
    let gap = |n: usize| run.requests[n].arrived - run.requests[n - 1].answered;
    assert!(gap(1) >= Duration::from_millis(1200) && gap(2) >= Duration::from_millis(500));

    let given_up = Raw(503, "x-should-retry: false\r\n", String::new());
    Rig::new(FORMATS[0]).script(vec![given_up, Say("ok")]).await.assert_ended("model_failed", 1);

    for (status, kind, stop, requests) in [
        (402, "budget_exceeded", "out_of_budget", 1),
        (409, "replay_mismatch", "model_failed", 1),
        (401, "authentication_error", "model_failed", 1),
        (400, "context_length_exceeded", "model_failed", 1),
        (503, "unavailable", "model_failed", 9),
    ] {
        let body = json!({"error": {"type": kind}}).to_string();
        let run = Rig::new(FORMATS[0]).script(vec![Raw(status, RETRY_AT_ONCE, body)]).await;
        run.assert_ended(stop, requests);
        assert_eq!(
            run.finish.ending == Ending::Crashed,
            run.finish.summary.unwrap().contains(kind)
        );
    }
}

#[tokio::test]
async fn a_model_without_vision_continues() {
    let write = ("write_file", json!({"file_path": "p", "content": "P1 1 1 0"}));
    let view = Call(vec![write, ("view_image", json!({"file_path": "p"}))]);
    let refusal = Raw(400, "", "unknown variant `image_url`".into());
    let run = Rig::new(FORMATS[0]).script(vec![view.clone(), refusal, view, Say("ok")]).await;
    run.assert_ended("done", 4);
    let last = &run.requests[3].text;
    assert!(!last.contains("image_url") && last.matches("cannot see pictures").count() == 2);
}

#[tokio::test]
async fn an_error_in_a_stream_is_handled_like_any_other() {
    let stream = |events: &[Value]| {
        Raw(200, RETRY_AT_ONCE, events.iter().map(|event| format!("data: {event}\n\n")).collect())
    };
    let starts = [
        json!({"choices": [{"delta": {"content": "half"}}]}),
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": "half"}}),
        json!({"type": "response.output_text.delta", "delta": "half"}),
    ];
    for (format, start) in FORMATS.into_iter().zip(starts) {
        let ended_by = |event| stream(&[start.clone(), event]);
        let script = vec![
            stream(std::slice::from_ref(&start)),
            ended_by(json!({"error": {"type": "api_error", "message": "it broke off"}})),
            ended_by(json!({"type": "error", "code": "server_error", "message": "it broke off"})),
            Say("ok"),
        ];
        let run = Rig::new(format).script(script).await;
        run.assert_ended("done", 4);
        assert_eq!(run.finish.summary.as_deref(), Some("ok"));
        let refusal = ended_by(json!({"error": {"type": "invalid_request_error"}}));
        Rig::new(format).script(vec![refusal]).await.assert_ended("model_failed", 1);
    }
    let error = json!({"status": "failed", "error": {"code": "insufficient_quota"}});
    let failed = stream(&[json!({"type": "response.failed", "response": error})]);
    Rig::new(FORMATS[2]).script(vec![failed]).await.assert_ended("model_failed", 1);
}

#[tokio::test]
async fn a_reply_may_take_longer_than_the_timeout_while_it_keeps_coming() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let root = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        _ = stream.read(&mut [0]);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        for _ in 0..12 {
            std::thread::sleep(Duration::from_millis(200));
            stream.write_all(b"data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n").unwrap();
        }
        stream.write_all(b"data: [DONE]").unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        _ = stream.read_to_end(&mut Vec::new());
    });
    let limits = "context_window = 99000, max_output_tokens = 9";
    let rig = Rig::new(FORMATS[0])
        .setting(&format!("model = {{ timeout_sec = 2, retries = 0, {limits} }}"));
    let run = rig.run(ModelServer { root, requests: Arc::default(), pages: Arc::default() }).await;
    assert_eq!(run.finish.summary, Some("a".repeat(12)));
}

#[tokio::test]
async fn a_refused_optional_field_is_left_out_from_then_on() {
    for (format, field, refusal) in [
        (FORMATS[0], "stream_options", "Extra inputs are not permitted: stream_options"),
        (FORMATS[2], "include", "Encrypted content is not supported with this model."),
    ] {
        let refusal = Raw(400, "", refusal.into());
        let run =
            Rig::new(format).script(vec![refusal.clone(), Answer::shell("true"), refusal]).await;
        run.assert_ended("model_failed", 3);
        assert_eq!([0, 1, 2].map(|n| run.requests[n].body[field].is_null()), [false, true, true]);
    }
    let run = Rig::new(FORMATS[0]).setting("model.stream = false").script(vec![Say("ok")]).await;
    assert!(
        run.requests[0].body["stream"].is_null() && !run.requests[0].text.contains("stream_op")
    );
}

#[tokio::test]
async fn reasoning_that_cannot_go_back_is_left_out() {
    let call = json!({"type": "function_call", "id": "fc", "call_id": "a", "name": "list_dir"});
    let sealed = json!({"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "eA"});
    let only_an_id = json!({"type": "reasoning", "id": "rs", "summary": []});
    for (output, ids) in [
        (json!([sealed, call]), json!(["rs", "fc", null])),
        (json!([call, sealed]), json!([null, null])),
        (json!([only_an_id, call]), json!([null, null])),
    ] {
        let script = vec![Answer::json(json!({"output": output})), Say("ok")];
        let run = Rig::new(FORMATS[2]).script(script).await;
        let sent = run.requests[1].messages()[1..].iter().map(|item| item["id"].clone());
        assert_eq!(sent.collect::<Value>(), ids);
    }
}

#[tokio::test]
async fn reasoning_tokens_that_only_the_total_has_are_counted() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 106});
    let body = json!({"choices": [{"message": {"content": "ok"}}], "usage": usage});
    let run = Rig::new(FORMATS[0]).script(vec![Answer::json(body)]).await;
    assert_eq!(run.finish.output_tokens, Some(96));
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_server() {
    let within = Raw(307, "location: /v2/messages\r\n", String::new());
    let run = Rig::new(FORMATS[1]).script(vec![within.clone(), Say("ok")]).await;
    run.assert_ended("done", 2);
    Rig::new(FORMATS[1]).script(vec![within]).await.assert_ended("model_failed", 4);

    let other = ModelServer::scripted(vec![Say("ok")]).await;
    let location = format!("location: {}/v1/messages\r\n", other.root).leak();
    let run = Rig::new(FORMATS[1]).script(vec![Raw(307, location, String::new())]).await;
    run.assert_ended("model_failed", 1);
    assert!(other.requests.lock().unwrap().is_empty());
}
