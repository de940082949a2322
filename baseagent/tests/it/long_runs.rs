//! Runs that outgrow the window.

use serde_json::json;

use crate::model_server::{Answer, ModelServer, Request};
use crate::rig::{FORMATS, Rig, Run};

fn is_for_summary(request: &Request) -> bool {
    request.body["tools"].is_null()
}

/// Calls for output of random sizes `steps` times, and refuses requests over `max_bytes`.
async fn busy_model(steps: usize, seed: u64, max_words: usize, max_bytes: usize) -> ModelServer {
    let (mut step, mut random) = (0, fastrand::Rng::with_seed(seed));
    ModelServer::start(move |request| {
        if request.text.len() > max_bytes {
            return Answer::Raw(400, "", "prompt is too long".into());
        } else if is_for_summary(request) {
            return Answer::Say("NOTES");
        } else if step == steps {
            return Answer::Say("ok");
        }
        step += 1;
        let call = |_| {
            let words = random.usize(1..max_words);
            let command = format!("printf 'step {step}:'; printf ' word%.0s' $(seq {words})");
            ("shell_command", json!({"command": command}))
        };
        Answer::Call((0..1 + step % 2).map(call).collect())
    })
    .await
}

fn compactions(run: &Run, kind: &str) -> usize {
    let steps = run.trajectory["steps"].as_array().unwrap().iter();
    steps.filter(|step| step["extra"]["context_management"]["type"] == kind).count()
}

fn tool_output(request: &Request) -> impl DoubleEndedIterator<Item = &str> {
    let results = request.messages().iter().filter(|message| message["role"] == "tool");
    results.map(|message| message["content"].as_str().unwrap())
}

/// With 16,000 usable tokens the latest 4,000 of output are protected. Each word is one token.
#[tokio::test]
async fn five_hundred_steps_stay_inside_the_window_and_lose_nothing_protected() {
    let rig = Rig::new(FORMATS[0])
        .setting("model = { context_window = 17000, max_output_tokens = 1000 }");
    let run = rig.run(busy_model(500, 1, 700, usize::MAX).await).await;
    let (cleared, summarised) = (compactions(&run, "pruning"), compactions(&run, "compaction"));
    run.assert_ended("done", 501 + summarised);
    assert!(cleared > 5 && summarised > 1 && cleared + summarised < 100, "{cleared} {summarised}");

    let requests: Vec<_> = run.requests.iter().filter(|request| !is_for_summary(request)).collect();
    let mut rewrites = 0;
    for pair in requests.windows(2) {
        let (before, after) = (pair[0], pair[1]);
        assert_eq!(before.messages()[..2], after.messages()[..2]);
        if after.messages().starts_with(before.messages()) {
            continue;
        }
        rewrites += 1;
        // A request is at its largest just before room is made. Its JSON counts for some tokens.
        let tokens = tiktoken_rs::cl100k_base_singleton().count_ordinary(&before.text);
        assert!((9_000..16_000).contains(&tokens), "{tokens}");
        let whole = tool_output(after).rev().take_while(|text| text.starts_with("step"));
        let protected: usize = whole.map(|text| text.matches(" word").count() + 20).sum();
        assert!(protected >= 4_000, "{protected}");
    }
    assert!(rewrites <= cleared + summarised);
    assert!(requests[500].text.contains("NOTES"));
}

#[tokio::test]
async fn a_provider_that_says_too_long_is_believed() {
    for (seed, format) in (0..).zip(FORMATS) {
        let run = Rig::new(format).run(busy_model(40, seed, 1500, 40_000).await).await;
        assert_eq!(run.finish.summary.as_deref(), Some("ok"), "{:?}", run.finish);
        let refused = run.requests.iter().filter(|request| request.text.len() > 40_000).count();
        assert!((1..8).contains(&refused), "{refused}");
    }
}

#[tokio::test]
async fn the_window_is_the_settings_or_the_servers_or_the_default() {
    let one = |entry| json!({"/v1/models/scripted": entry});
    let listed = |mut entry: serde_json::Value| {
        entry["id"] = "scripted".into();
        json!({"/v1/models": {"data": [{"id": "other", "context_window": 5_000}, entry]}})
    };
    let gateway = one(json!({"context_window": 20_000, "max_output_tokens": 1_500}));
    let openrouter =
        json!({"context_length": 20_000, "top_provider": {"max_completion_tokens": 900}});
    let llama = json!({"id": "a.gguf", "meta": {"n_ctx": 20_000, "n_ctx_train": 131_072}});
    for (pages, setting, max_tokens, is_small) in [
        (json!({}), "", 32_000, false),
        (gateway.clone(), "", 1_500, true),
        (gateway.clone(), "model.context_window = 900_000", 1_500, false),
        (gateway, "model.max_output_tokens = 32_000", 32_000, true),
        (one(json!({"max_input_tokens": 1_000_000, "max_tokens": 128_000})), "", 128_000, false),
        (one(json!({"max_input_tokens": 0, "max_tokens": "many"})), "", 32_000, false),
        (listed(openrouter), "", 900, true),
        (listed(json!({"max_model_len": 20_000})), "", 4_000, true),
        (json!({"/v1/models": {"data": [llama]}}), "", 4_000, true),
    ] {
        // Each step adds 2,000 tokens, in a format that shows the limit on output.
        let calls = (0..10).map(|n| Answer::shell(&format!("printf ' {n}%.0s' $(seq 1000)")));
        let server = ModelServer::scripted(calls.chain([Answer::Say("ok")]).collect()).await;
        *server.pages.lock().unwrap() = pages.clone();
        let run = Rig::new(FORMATS[1]).setting(setting).run(server).await;
        assert_eq!(run.requests[0].body["max_tokens"], max_tokens, "{pages} {setting}");
        assert_eq!(compactions(&run, "pruning") > 0, is_small, "{pages} {setting}");
    }
}

#[tokio::test]
async fn a_request_too_large_loses_old_pictures_and_keeps_its_window() {
    for format in FORMATS {
        let mut step = 0;
        let server = ModelServer::start(move |request| {
            if request.text.matches("iVBORw0KGgo").count() > 3 {
                return Answer::Raw(413, "", "request_too_large".into());
            }
            step += 1;
            let picture = json!({"file_path": step.to_string(), "content": "P1 1 1 0"});
            let view = json!({"file_path": step.to_string()});
            match step {
                1..=4 => Answer::Call(vec![("write_file", picture), ("view_image", view)]),
                5..=12 => Answer::shell(&format!("printf ' {step}%.0s' $(seq 1000)")),
                _ => Answer::Say("ok"),
            }
        });
        let run = Rig::new(format).run(server.await).await;
        run.assert_ended("done", 14);
        let last = &run.requests[13].text;
        let count = |text| last.matches(text).count();
        assert_eq!(
            (count("iVBORw0KGgo"), count("picture was removed"), count("cleared")),
            (2, 2, 0)
        );
    }
}
