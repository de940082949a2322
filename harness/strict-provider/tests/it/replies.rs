//! What the server sends, and what it tells the test.

use drydock_strict_provider::ChatDialect::Common;
use drydock_strict_provider::{Format, Options, Reply, StrictProvider, Usage};
use serde_json::{Value, json};

use crate::client::{Client, FORMATS, WINDOW};

fn parse((status, text): (u16, String)) -> Value {
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap()
}

fn scripted(format: Format, reply: fn() -> Reply) -> Client {
    let provider = StrictProvider::start(Options::new("key", WINDOW), move |_| reply());
    Client { provider, ..Client::new(format, Common) }
}

#[test]
fn the_script_sees_the_same_conversation_in_every_format() {
    for format in FORMATS {
        let calls = Client::new(format, Common).after(3).provider.calls();
        let request = &calls[2].request;
        assert_eq!(request.format, format);
        assert_eq!(request.tools, ["run"]);
        assert_eq!(request.tool_results, ["out", "out"]);
        assert_eq!(request.user_texts, ["Go."]);
    }
}

#[test]
fn the_recorded_tokens_are_those_in_the_reply() {
    for format in FORMATS {
        let mut client = Client::new(format, Common);
        client.body["cache_control"] = json!({"type": "ephemeral"});
        let client = client.after(1);
        let reply = parse(client.post());
        let count = |path: &str| reply["usage"].pointer(path).unwrap().as_u64().unwrap();
        let [input, cached, cache_written, output] = match format {
            Format::Chat => [
                "/prompt_tokens",
                "/prompt_tokens_details/cached_tokens",
                "/prompt_tokens_details/cache_write_tokens",
                "/completion_tokens",
            ],
            Format::Responses => [
                "/input_tokens",
                "/input_tokens_details/cached_tokens",
                "/input_tokens_details/cache_write_tokens",
                "/output_tokens",
            ],
            Format::Anthropic => [
                "/input_tokens",
                "/cache_read_input_tokens",
                "/cache_creation_input_tokens",
                "/output_tokens",
            ],
        }
        .map(count);
        let input =
            if format == Format::Anthropic { input + cached + cache_written } else { input };
        let calls = client.provider.calls();
        assert_eq!(calls[1].usage, Usage { input, cached, cache_written, output });
        assert!(cached > 0 && cached == calls[0].usage.cache_written && cache_written > 0);
        assert_eq!(client.provider.usage().input, calls[0].usage.input + input);
    }
}

#[test]
fn claude_caches_nothing_without_a_marker() {
    let usage = Client::new(Format::Anthropic, Common).after(3).provider.usage();
    assert_eq!((usage.cached, usage.cache_written), (0, 0));
}

#[test]
fn streams_have_their_events_in_order() {
    let anthropic = "message_start ping content_block_start content_block_delta content_block_stop \
                     content_block_start content_block_delta content_block_stop message_delta \
                     message_stop";
    let responses = "created in_progress output_item.added reasoning_summary_part.added \
                     reasoning_summary_text.delta reasoning_summary_text.done \
                     reasoning_summary_part.done output_item.done output_item.added \
                     function_call_arguments.delta function_call_arguments.done output_item.done \
                     completed";
    for (format, expected) in [(Format::Anthropic, anthropic), (Format::Responses, responses)] {
        let mut client = Client::new(format, Common);
        client.body["stream"] = true.into();
        let (_, text) = client.post();
        let mut names: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix("event: ")).collect();
        names.dedup();
        assert_eq!(names.join(" ").replace("response.", ""), expected);
    }
    let mut client = Client::new(Format::Chat, Common);
    client.body["stream"] = true.into();
    assert!(!client.post().1.contains("usage"));
    client.body["stream_options"] = json!({"include_usage": true});
    let (_, text) = client.post();
    assert!(text.contains("usage") && text.ends_with("data: [DONE]\n\n"), "{text}");
}

#[test]
fn a_custom_call_has_free_text_and_its_tools_namespace() {
    let mut client = scripted(Format::Responses, || Reply::custom_call("patch", "+ text"));
    let tools = json!([{"type": "custom", "name": "patch"}]);
    client.body["tools"] = json!([{"type": "namespace", "name": "files", "tools": tools}]);
    let item = &parse(client.post())["output"][0];
    let fields = ["type", "input", "namespace"].map(|field| item[field].as_str().unwrap());
    assert_eq!(fields, ["custom_tool_call", "+ text", "files"]);
}

#[test]
fn a_scripted_error_is_no_violation_and_a_panic_is_one() {
    let client = scripted(Format::Anthropic, || Reply::error(529, "Overloaded"));
    let (status, text) = client.post();
    assert!(status == 529 && text.contains("overloaded_error"), "{text}");
    assert_eq!((client.provider.calls()[0].status, client.provider.violations().len()), (529, 0));

    let client = scripted(Format::Chat, || panic!("on purpose"));
    assert_eq!((client.post().0, client.provider.violations().len()), (400, 1));
}

#[test]
fn tokens_can_be_counted_and_the_model_looked_up() {
    let mut client = Client::new(Format::Anthropic, Common).after(1);
    client.post();
    client.body["max_tokens"] = Value::Null;
    let counted = parse(client.send("POST", "/v1/messages/count_tokens?beta=true"));
    let calls = client.provider.calls();
    assert_eq!((calls.len(), counted["input_tokens"].as_u64()), (2, Some(calls[1].usage.input)));

    assert_eq!(parse(client.send("GET", "/v1/models/scripted"))["max_input_tokens"], WINDOW);
    assert_eq!(client.send("GET", "/v1/models/other").0, 404);
    let client = Client::new(Format::Chat, Common);
    assert_eq!(parse(client.send("GET", "/models"))["data"][0]["context_length"], WINDOW);
}
