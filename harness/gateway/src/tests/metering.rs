use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::support::{CHAT, MESSAGES, RESPONSES, SAMPLES, USED, seeded};
use crate::answer::{Answer, Progress};
use crate::format::Format;
use crate::sse::EventBuffer;
use drydock_core::Usage;

/// Reads `stream` in chunks of the given sizes, and also returns what the agent would get.
fn read(format: &Format, mut stream: &[u8], sizes: &[usize]) -> (Answer, String) {
    let (mut answer, mut events, mut passed) =
        (Answer::default(), EventBuffer::default(), String::new());
    for size in sizes.iter().cycle() {
        let Some(chunk) = stream.split_off(..stream.len().min(*size)).filter(|it| !it.is_empty())
        else {
            break;
        };
        events.push(chunk);
        while let Some(event) = events.pop() {
            format.read_event(&mut answer, &event);
            passed += &event;
        }
    }
    (answer, passed)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn chunks_and_line_ends_change_nothing(
        sample in 0..SAMPLES.len(),
        line_end in select(&["\n", "\r\n", "\r"][..]),
        sizes in prop::collection::vec(1..300usize, 1..8),
    ) {
        let (format, whole, stream) = SAMPLES[sample];
        let stream = format!(": ping é\n\n{stream}").replace('\n', line_end);
        let (answer, passed) = read(format, stream.as_bytes(), &sizes);
        prop_assert_eq!(passed, stream);
        prop_assert_eq!((answer.usage(0), answer.is_estimated()), (USED, false));
        for answer in [answer, format.read_body(whole)] {
            let call = &answer.tool_calls[&0];
            prop_assert_eq!(&call.name, "get_weather");
            prop_assert_eq!(call.arguments.replace(' ', ""), r#"{"city":"Paris"}"#);
        }
    }

    #[test]
    fn a_stream_cut_anywhere_is_exact_or_marked_as_estimated(
        sample in 0..SAMPLES.len(),
        cut in any::<prop::sample::Index>(),
    ) {
        let (format, _, stream) = SAMPLES[sample];
        let (answer, _) = read(format, &stream.as_bytes()[..cut.index(stream.len())], &[64]);
        prop_assert_ne!(answer.progress, Progress::Done);
        prop_assert!(answer.is_estimated() || answer.usage(400) == USED);
        prop_assert!(answer.usage(400).input_tokens >= 100);
    }

    #[test]
    fn nothing_that_the_model_writes_is_taken_for_usage(
        sample in 0..SAMPLES.len(),
        text in r#"(\PC|\n\ndata: |\[DONE\]|\{"usage":\{"output_tokens":9\}\})*"#,
    ) {
        let events = [
            (CHAT, json!({"choices": [{"delta": {"content": text}}]})),
            (RESPONSES, json!({"type": "response.output_text.delta", "delta": text})),
            (MESSAGES, json!({"type": "content_block_delta", "delta": {"text": text}})),
        ];
        let (format, event) = &events[sample];
        let (answer, _) = read(format, format!("data: {event}\n\n").as_bytes(), &[3]);
        prop_assert_eq!(answer.usage(0).output_tokens, text.len().div_ceil(4) as u64);
        prop_assert_eq!((answer.text, answer.progress), (text, Progress::Writing));
    }
}

#[test]
fn input_includes_the_cached_tokens_however_usage_is_reported() {
    let anthropic = json!({
        "input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30,
    });
    let proxied = json!({
        "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60},
        "cache_read_input_tokens": 60,
    });
    let deepseek = json!({"prompt_tokens": 100.0, "prompt_cache_hit_tokens": 60});
    for mut usage in [anthropic, proxied, deepseek] {
        usage["output_tokens"] = 5.into();
        let used = CHAT.read_body(&json!({"usage": usage}).to_string()).usage(0);
        let expected = Usage { input_tokens: 100, cached_tokens: 60, output_tokens: 5, ..USED };
        assert_eq!(used, expected);
        assert_eq!(used.priced("2,1,4".parse().unwrap()).cost_usd, Some(160e-6));
    }
}

#[test]
fn absurd_counts_neither_overflow_nor_refund() {
    let usage = json!({"input_tokens": 1e30, "cache_read_input_tokens": 9, "output_tokens": -5});
    let mut used = MESSAGES.read_body(&json!({"usage": usage}).to_string()).usage(0);
    used += used;
    assert_eq!((used.input_tokens, used.output_tokens), (u64::MAX, 0));
}

#[test]
fn json_that_the_agent_chose_does_not_hide_the_usage() {
    let deep = "[".repeat(200) + &"]".repeat(200);
    let long = format!("[{}0]", "0,".repeat(250_000));
    let (reserved, twice) = (r#"{"$serde_json::private::RawValue": 1}"#, r#"{"a": 1, "a": 2}"#);
    let both = format!("{reserved}, {deep}");
    let scalars = ["1e999", r#""\ud800""#, r#"{"\ud800": 1}"#];
    for chosen in [&deep, &long, reserved, twice, &both].into_iter().chain(scalars) {
        let usage = r#"{"input_tokens": 7, "output_tokens": 9}"#;
        let output = r#"[{"type": "message", "content": [{"text": "hi"}]}]"#;
        let body = format!(r#"{{"tools": [{chosen}], "output": {output}, "usage": {usage}}}"#);
        let event = format!(r#"{{"type": "response.completed", "response": {body}}}"#);
        let streamed = RESPONSES.read_stream(&format!("data: {event}\n\n"));
        for answer in [RESPONSES.read_body(&body), streamed] {
            let Usage { input_tokens, output_tokens, .. } = answer.usage(0);
            let read = (answer.progress, answer.text.as_str(), input_tokens, output_tokens);
            assert_eq!(read, (Progress::Done, "hi", 7, 9), "{chosen:.50}");
        }
    }
}
