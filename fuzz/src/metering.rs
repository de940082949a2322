//! Fuzzes a provider's answers, from which the gateway meters a call.

use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use drydock_core::{ModelConfig, Price, Usage};
use drydock_gateway::format::{FORMATS, Format};
use drydock_gateway::{EventBuffer, Pricing, Progress, json};
use serde::de::IgnoredAny;
use serde_json::Value;

/// A model with every kind of price: cache reads, cache writes of two lengths, and tiers.
static TABLE: LazyLock<Pricing> = LazyLock::new(|| {
    Pricing::of(&ModelConfig::named("anthropic/claude-sonnet-4-5", None).expect("a known provider"))
});

/// Checks that chunk sizes and line endings do not change what is read, that no other JSON can hide
/// the usage, and that counts and costs stay in range. No counts may leave a listed model unpriced.
///
/// The input is a byte each for the format, the chunk size and the price, and then the body.
pub fn check(input: &[u8]) {
    let [format, size, price, body @ ..] = input else { return };
    let format = FORMATS[usize::from(*format) % FORMATS.len()];
    let dollars = [0.0, 0.05, 75.0, f64::MAX];
    let [input, cached, output] = [0, 2, 4].map(|shift| dollars[usize::from(price >> shift & 3)]);
    let text = String::from_utf8_lossy(body);

    let events = events_of(body.chunks(usize::from(*size) + 1));
    assert_eq!(events, events_of([body]), "chunk sizes must not change the events");
    let passed_on = events.concat();
    assert!(format!("{text}\n\n").starts_with(&passed_on), "events are passed on as written");
    let streamed = format.read_stream(&passed_on);
    if size % 4 == 0 && !passed_on.contains('\r') {
        let ending = if size % 8 == 0 { "\r\n" } else { "\r" };
        assert_eq!(format.read_stream(&passed_on.replace('\n', ending)), streamed);
    }

    let mut total = Usage::default();
    for answer in [streamed, format.read_body(&text)] {
        let usage = answer.usage(body.len()).priced(Price { input, cached, output });
        let by_table = TABLE.charge(&answer.bill(body.len()), UNIX_EPOCH);
        assert_eq!(by_table.output_tokens, usage.output_tokens);
        for _ in 0..2 {
            total += usage;
        }
        for usage in [usage, by_table, total] {
            assert!(usage.cached_tokens <= usage.input_tokens, "{usage:?}");
            assert!(usage.cost_usd.is_some_and(|it| it.is_finite() && it >= 0.0), "{usage:?}");
        }
    }
    let stored = serde_json::to_string(&total).expect("usage is JSON");
    assert_eq!(serde_json::from_str(&stored).ok(), Some(total));

    if serde_json::from_str::<IgnoredAny>(&text).is_ok() {
        does_not_hide_the_usage(format, &text.replace(['\r', '\n'], " "));
    }
    if let Ok(value) = json::parse(body) {
        let written = value.to_string();
        assert_eq!(json::parse(written.as_bytes()).ok().as_ref(), Some(&value));
        if !written.contains("$serde_json::") {
            assert_eq!(serde_json::from_slice::<Value>(body).ok(), Some(value));
        }
    }
}

fn events_of<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
    let mut events = EventBuffer::default();
    let mut whole = Vec::new();
    for chunk in chunks {
        events.push(chunk);
        whole.extend(std::iter::from_fn(|| events.pop()));
    }
    events.finish();
    whole.extend(std::iter::from_fn(|| events.pop()));
    whole
}

/// An answer repeats JSON that the agent chose, such as its tools' schemas or a call's arguments.
fn does_not_hide_the_usage(format: &Format, chosen: &str) {
    let body = format!(r#"{{"tools":[{chosen}],"usage":{{"input_tokens":7,"output_tokens":9}}}}"#);
    let event = format!("data: {{\"response\":{body}}}\n\ndata: [DONE]\n\n");
    for answer in [format.read_body(&body), format.read_stream(&event)] {
        let Usage { input_tokens, output_tokens, .. } = answer.usage(0);
        assert_eq!((answer.progress, input_tokens, output_tokens), (Progress::Done, 7, 9));
    }
}
