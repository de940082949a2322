use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::rig::{SAMPLES, USED};
use crate::{
    answer::{Answer, Progress},
    format::Format,
    sse::Events,
};
use drydock_core::usage::Usage;

/// Reads `stream` in chunks of the given sizes, and returns also what would be passed on.
fn read(format: Format, mut stream: &[u8], sizes: &[usize]) -> (Answer, String) {
    let (mut answer, mut events, mut passed) =
        (Answer::default(), Events::default(), String::new());
    for size in sizes.iter().cycle() {
        let Some(chunk) = stream.split_off(..stream.len().min(*size)).filter(|it| !it.is_empty())
        else {
            break;
        };
        events.push(chunk);
        while let Some(event) = events.pop() {
            answer.read_event(format, &event);
            passed += &event;
        }
    }
    (answer, passed)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn chunks_and_line_ends_change_nothing(
        (format, whole, stream) in select(&SAMPLES[..]),
        line_end in select(&["\n", "\r\n", "\r"][..]),
        sizes in prop::collection::vec(1..300usize, 1..8),
    ) {
        let stream = format!(": ping é\n\n{stream}").replace('\n', line_end);
        let (answer, passed) = read(format, stream.as_bytes(), &sizes);
        prop_assert_eq!(passed, stream);
        prop_assert_eq!((answer.usage(0), answer.is_estimated()), (USED, false));
        for answer in [answer, Answer::whole(format, whole)] {
            let call = &answer.tool_calls[&0];
            prop_assert_eq!(&call.name, "get_weather");
            prop_assert_eq!(call.arguments.replace(' ', ""), r#"{"city":"Paris"}"#);
        }
    }

    #[test]
    fn a_stream_cut_anywhere_is_exact_or_marked_as_estimated(
        (format, _, stream) in select(&SAMPLES[..]),
        cut in any::<prop::sample::Index>(),
    ) {
        let (answer, _) = read(format, &stream.as_bytes()[..cut.index(stream.len())], &[64]);
        prop_assert_ne!(answer.progress, Progress::Done);
        prop_assert!(answer.is_estimated() || answer.usage(400) == USED);
        prop_assert!(answer.usage(400).input_tokens >= 100);
    }

    #[test]
    fn nothing_that_the_model_writes_is_taken_for_usage(
        format in select(&SAMPLES[..]).prop_map(|sample| sample.0),
        text in r#"(\PC|\n\ndata: |\[DONE\]|\{"usage":\{"output_tokens":9\}\})*"#,
    ) {
        let event = match format {
            Format::Chat => json!({"choices": [{"delta": {"content": text}}]}),
            Format::Responses => json!({"type": "response.output_text.delta", "delta": text}),
            Format::Messages => json!({"type": "content_block_delta", "delta": {"text": text}}),
        };
        let (answer, _) = read(format, format!("data: {event}\n\n").as_bytes(), &[3]);
        prop_assert_eq!(answer.usage(0).output_tokens, text.len().div_ceil(4) as u64);
        prop_assert_eq!((answer.text, answer.progress), (text, Progress::Writing));
    }
}

#[test]
fn every_spelling_of_usage_gives_input_with_the_cached_tokens_in_it() {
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
        let used = Answer::whole(Format::Chat, &json!({"usage": usage}).to_string()).usage(0);
        let expected = Usage { input_tokens: 100, cached_tokens: 60, output_tokens: 5, ..USED };
        assert_eq!(used, expected);
        assert_eq!(used.priced("2,1,4".parse().ok()).cost_usd, Some(160e-6));
    }
}

#[test]
fn absurd_counts_neither_overflow_nor_refund() {
    let usage = json!({"input_tokens": 1e30, "cache_read_input_tokens": 9, "output_tokens": -5});
    let mut used = Answer::whole(Format::Messages, &json!({"usage": usage}).to_string()).usage(0);
    used += used;
    assert_eq!((used.input_tokens, used.output_tokens), (u64::MAX, 0));
}
