//! Streams as providers send them, and as nobody should.

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::anthropic::Anthropic;
use crate::model::chat::Chat;
use crate::model::message::{CallIds, Reply};
use crate::model::responses::Responses;

fn read(api: &dyn Api, events: &[Value]) -> Result<Reply, ModelError> {
    let text = events.iter().map(|event| format!(": ping\r\n\r\ndata: {event}\r\n\r\n")).collect();
    api.reply(&assemble(api, text).now_or_never().unwrap()?, CallIds::new(0))
}

fn chunks(deltas: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let chunks = deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    chunks.chain([json!({"choices": [{"finish_reason": "stop"}]})]).collect()
}

/// A reply in each format whose text, and whose one call's arguments, arrive in `pieces`.
fn streams(pieces: &[String]) -> [(&'static dyn Api, Vec<Value>); 3] {
    let start = json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "f"}}]});
    let chat = pieces.iter().map(|piece| {
        json!({"content": piece, "tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    });

    let blocks = [json!({"type": "text", "text": ""}), json!({"type": "tool_use", "input": {}})];
    let mut anthropic = Vec::new();
    for (index, (block, field)) in blocks.into_iter().zip(["text", "partial_json"]).enumerate() {
        anthropic.push(json!({"type": "content_block_start", "content_block": block}));
        anthropic.extend(pieces.iter().map(
            |piece| json!({"type": "content_block_delta", "index": index, "delta": {field: piece}}),
        ));
    }
    anthropic.push(json!({"type": "message_stop"}));

    let message = json!({"type": "message", "content": [{"text": pieces.concat()}]});
    let call = json!({"type": "function_call", "arguments": pieces.concat()});
    let responses = vec![
        json!({"type": "response.output_item.done", "item": message}),
        json!({"type": "response.output_item.done", "item": call}),
        json!({"type": "response.completed", "response": {"output": []}}),
    ];
    [
        (&Chat, chunks([start].into_iter().chain(chat))),
        (&Anthropic, anthropic),
        (&Responses, responses),
    ]
}

/// Every place in `value`, as a JSON pointer.
fn places(value: &Value) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Array(items) => items.iter().zip(0..).map(|(v, n)| (n.to_string(), v)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, v)| (name.clone(), v)).collect(),
        _ => Vec::new(),
    };
    let inner = children.into_iter().flat_map(|(name, child)| {
        places(child).into_iter().map(move |place| format!("/{name}{place}"))
    });
    inner.chain([String::new()]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn pieces_are_joined_and_a_cut_stream_is_an_error(
        mut pieces in prop::collection::vec("[a {}\"\n:é😀]{0,4}", 0..8),
        cut: prop::sample::Index,
    ) {
        pieces.push("x".into());
        for (api, events) in streams(&pieces) {
            let reply = read(api, &events).unwrap();
            prop_assert_eq!(&reply.text, &pieces.concat());
            prop_assert_eq!(&reply.calls[0].arguments, &pieces.concat());
            prop_assert!(read(api, &events[..cut.index(events.len())]).is_err());
        }
    }
}

#[test]
fn no_value_in_the_wrong_place_panics() {
    for (api, events) in streams(&["{".into(), "}".into()]) {
        let events = Value::from(events);
        for place in places(&events).iter().filter(|place| !place.is_empty()) {
            for wrong in [json!(null), json!(u64::MAX), json!("x"), json!([7]), json!({})] {
                let mut events = events.clone();
                *events.pointer_mut(place).unwrap() = wrong;
                _ = read(api, events.as_array().unwrap());
            }
        }
    }
}

#[test]
fn calls_are_told_apart_however_they_are_numbered() {
    let whole = |name: &str| json!({"name": name, "arguments": "{}"});
    let half = |name: &str, text: &str| json!({"name": name, "arguments": text});
    for pieces in [
        json!([{"function": whole("f")}, {"function": whole("g")}]),
        json!([
            {"index": 0, "id": "a", "function": whole("f")},
            {"index": 0, "id": "b", "function": whole("g")},
        ]),
        json!([
            {"index": 0, "id": "a", "function": half("f", "{")},
            {"index": 1, "id": "b", "function": half("g", "{")},
            {"index": 0, "id": "", "function": half("", "}")},
            {"index": 1, "id": "b", "function": half("g", "}")},
        ]),
    ] {
        let deltas = pieces.as_array().unwrap().iter().map(|piece| json!({"tool_calls": [piece]}));
        let reply = read(&Chat, &chunks(deltas)).unwrap();
        let calls: Vec<_> = reply.calls.iter().map(|c| c.name.clone() + &c.arguments).collect();
        assert_eq!(calls, ["f{}", "g{}"], "{pieces}");
        assert!(!reply.raw[0].to_string().contains("index"));
    }
}

#[test]
fn mistrals_blocks_and_plain_text_make_one_message() {
    let text = |text: &str| json!({"type": "text", "text": text});
    let thinking = |inner: &str| json!({"type": "thinking", "thinking": [text(inner)]});
    let pieces =
        [json!(""), json!([thinking("h")]), json!([thinking("m")]), json!("o"), json!("k")];
    let reply = read(&Chat, &chunks(pieces.map(|piece| json!({"content": piece})))).unwrap();
    assert_eq!(reply.raw[0]["content"], json!([thinking("hm"), text("ok")]));
}
