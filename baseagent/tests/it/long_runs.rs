//! Runs that outgrow the window.

use serde_json::{Value, json};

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

fn messages(request: &Request) -> &[Value] {
    request.body["messages"].as_array().unwrap()
}

fn tool_output(request: &Request) -> impl DoubleEndedIterator<Item = &str> {
    let results = messages(request).iter().filter(|message| message["role"] == "tool");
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
        assert_eq!(messages(before)[..2], messages(after)[..2]);
        if messages(after).starts_with(messages(before)) {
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
