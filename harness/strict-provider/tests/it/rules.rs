//! Each rule refuses a conversation that was correct before one change.

use drydock_strict_provider::ChatDialect::{self, *};
use drydock_strict_provider::Format::{self, *};
use serde_json::{Value, json};

use crate::client::{Client, FORMATS, WINDOW};

/// The request holds the task and three steps. In the Responses API, a step is three items, and
/// otherwise it is two messages.
#[track_caller]
fn check_in(format: Format, dialect: ChatDialect, error: &str, change: impl Fn(&mut Client)) {
    let mut client = Client::new(format, dialect).after(3);
    change(&mut client);
    let (status, text) = client.post();
    let violations = client.provider.violations();
    if error.is_empty() {
        assert_eq!((status, violations.len()), (200, 0), "{format:?}: {text}");
    } else {
        assert!((400..500).contains(&status) && text.contains(error), "{format:?}: {text}");
        assert!(violations.len() == 1 && violations[0].contains(error), "{violations:?}");
    }
}

#[track_caller]
fn refuses(format: Format, error: &str, change: impl Fn(&mut Client)) {
    check_in(format, Common, error, change);
}

#[track_caller]
fn accepts(format: Format, change: impl Fn(&mut Client)) {
    check_in(format, Common, "", change);
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn remove(object: &mut Value, field: &str) {
    object.as_object_mut().unwrap().remove(field).unwrap();
}

#[test]
fn a_request_needs_the_key_in_the_right_header() {
    for format in FORMATS {
        refuses(format, "API key", |c| c.headers = c.headers.replace(" key", " other"));
        refuses(format, "API key", |c| c.headers.clear());
    }
    refuses(Chat, "API key", |c| c.headers = "x-api-key: key\r\n".into());
    refuses(Anthropic, "not both", |c| c.headers += "authorization: Bearer key\r\n");
    refuses(Anthropic, "anthropic-version", |c| c.headers = "x-api-key: key\r\n".into());
    accepts(Anthropic, |c| c.headers = c.headers.replace("x-api-key:", "authorization: Bearer"));
}

#[test]
fn a_request_needs_its_fields() {
    for format in FORMATS {
        refuses(format, "model", |c| remove(&mut c.body, "model"));
        refuses(format, "JSON object", |c| c.body = json!([]));
        refuses(format, "maximum allowed", |c| c.body["max_tokens"] = 128_001.into());
        refuses(format, "role", |c| c.messages()[0]["role"] = "human".into());
    }
    refuses(Anthropic, "max_tokens", |c| remove(&mut c.body, "max_tokens"));
    refuses(Anthropic, "at least one", |c| c.messages().clear());
    refuses(Chat, "empty array", |c| c.messages().clear());
    refuses(Responses, "'input'", |c| c.messages().clear());
    refuses(Chat, "stream_options", |c| c.body["stream_options"] = json!({}));
}

#[test]
fn every_call_is_answered_in_place_and_every_result_has_a_call() {
    for (format, unanswered, orphan) in [
        (Chat, "did not have response", "must be a response"),
        (Responses, "No tool output", "No tool call"),
        (Anthropic, "without `tool_result`", "unexpected `tool_use_id`"),
    ] {
        refuses(format, unanswered, |c| _ = c.messages().pop());
        refuses(format, unanswered, |c| {
            let last = c.messages().len() - 1;
            c.messages().insert(last, user("Wait."));
        });
        refuses(format, orphan, |c| {
            let result = c.messages().last().unwrap().clone();
            c.messages().push(result);
        });
        accepts(format, |c| c.messages().push(user("Go on.")));
    }
    let text = json!({"type": "text", "text": "Here:"});
    refuses(Anthropic, "without `tool_result`", |c| c.blocks(6).insert(0, text.clone()));
    accepts(Anthropic, |c| c.blocks(6).push(text.clone()));
    refuses(Anthropic, "unique", |c| c.blocks(5)[1]["id"] = "toolu_0_0".into());
}

#[test]
fn content_is_not_empty_and_has_the_formats_shape() {
    for (format, error) in [(Chat, "empty"), (Responses, "empty"), (Anthropic, "non-")] {
        refuses(format, error, |c| c.messages().push(user(" ")));
        refuses(format, error, |c| c.messages().push(json!({"role": "user", "content": []})));
    }
    let blank = json!([{"type": "text", "text": ""}]);
    refuses(Anthropic, "non-whitespace", |c| c.blocks(6)[0]["content"] = blank.clone());
    refuses(Anthropic, "system", |c| c.body["system"] = blank.clone());
    refuses(Anthropic, "dictionary", |c| c.blocks(5)[1]["input"] = "text".into());
    let prefill = json!({"role": "assistant", "content": "So"});
    refuses(Anthropic, "prefill", |c| c.messages().push(prefill.clone()));
    check_in(Chat, Mistral, "Expected last role", |c| c.messages().push(prefill.clone()));
    refuses(Chat, "empty array", |c| c.messages()[5]["tool_calls"] = json!([]));
    refuses(Chat, "a call needs", |c| remove(&mut c.messages()[5]["tool_calls"][0], "type"));
    refuses(Chat, "only text", |c| c.messages()[6]["content"] = json!([{"type": "image_url"}]));
    let chat_part = json!([{"type": "text", "text": "Go."}]);
    refuses(Responses, "Supported values", |c| c.messages()[0]["content"] = chat_part.clone());
}

#[test]
fn tools_have_plain_unique_names_and_object_schemas() {
    for (format, tool, schema) in [
        (Chat, "/tools/0/function", "parameters"),
        (Responses, "/tools/0", "parameters"),
        (Anthropic, "/tools/0", "input_schema"),
    ] {
        let set = |client: &mut Client, field: &str, value: Value| {
            client.body.pointer_mut(tool).unwrap()[field] = value;
        };
        refuses(format, "must match", |c| set(c, "name", "a.b".into()));
        refuses(format, "must match", |c| set(c, "name", "a".repeat(129).into()));
        refuses(format, "top level", |c| set(c, schema, json!({"type": "object", "anyOf": []})));
        refuses(format, "unique", |c| {
            c.body["tools"] = json!([c.body["tools"][0], c.body["tools"][0]])
        });
    }
    refuses(Chat, "tools[0].function", |c| remove(&mut c.body["tools"][0], "function"));
    refuses(Responses, "tools[0].name", |c| remove(&mut c.body["tools"][0], "name"));
    refuses(Anthropic, "tools[0].input_schema", |c| {
        remove(&mut c.body["tools"][0], "input_schema")
    });
}

#[test]
fn claude_takes_four_cache_markers() {
    let mark = |client: &mut Client, count: usize| {
        for message in 1..=count {
            client.blocks(message).last_mut().unwrap()["cache_control"] =
                json!({"type": "ephemeral"});
        }
    };
    accepts(Anthropic, |c| mark(c, 4));
    refuses(Anthropic, "Found 5", |c| mark(c, 5));
    refuses(Anthropic, "Found 5", |c| {
        mark(c, 4);
        c.body["cache_control"] = json!({"type": "ephemeral"});
    });
    refuses(Anthropic, "thinking.cache_control", |c| c.blocks(1)[0]["cache_control"] = json!({}));
    let marked = json!({"type": "text", "text": "Go on.", "cache_control": {}});
    let message = json!({"role": "user", "content": vec![marked; 5]});
    check_in(Chat, OpenRouterClaude, "Found 5", |c| c.messages().push(message.clone()));
}

#[test]
fn claudes_thinking_is_bound_to_all_that_precedes_it() {
    let bound = "bound to a different conversation";
    refuses(Anthropic, bound, |c| c.body["system"] = "New.".into());
    refuses(Anthropic, bound, |c| c.body["tools"][0]["description"] = "New.".into());
    refuses(Anthropic, bound, |c| c.blocks(2)[0]["content"] = "cleared".into());
    refuses(Anthropic, bound, |c| _ = c.messages().drain(1..3));
    refuses(Anthropic, bound, |c| _ = c.blocks(3).remove(0));
    refuses(Anthropic, "Invalid `signature`", |c| c.blocks(5)[0]["thinking"] = "Other.".into());
    check_in(Chat, OpenRouterClaude, bound, |c| c.messages()[2]["content"] = "cleared".into());

    accepts(Anthropic, |c| _ = c.blocks(1).remove(0));
    accepts(Anthropic, |c| c.messages()[0]["content"] = json!([{"type": "text", "text": "Go."}]));
    accepts(Anthropic, |c| {
        c.blocks(2)[0]["content"] = "cleared".into();
        c.blocks(3).remove(0);
        c.blocks(5).remove(0);
    });
    accepts(Anthropic, |c| {
        c.body["system"] = "New.".into();
        c.body["thinking"] = json!({"block_binding": {"prefix_mismatch_behavior": "drop_block"}});
        c.headers += "anthropic-beta: other, thinking-binding-controls-2026-08-01\r\n";
    });
}

#[test]
fn a_beta_field_needs_its_beta() {
    refuses(Anthropic, "context_management: Extra", |c| c.body["context_management"] = json!({}));
    refuses(Anthropic, "thinking.block_binding: Extra", |c| {
        c.body["thinking"] = json!({"block_binding": {}});
        c.headers += "anthropic-beta: context-management-2025-06-27\r\n";
    });
    accepts(Anthropic, |c| {
        c.body["context_management"] = json!({});
        c.headers += "anthropic-beta: context-management-2025-06-27\r\n";
    });
}

#[test]
fn responses_reasoning_comes_back_encrypted_and_with_its_item() {
    refuses(Responses, "not persisted", |c| remove(&mut c.messages()[1], "encrypted_content"));
    let reference = json!({"type": "item_reference", "id": "rs_9_0"});
    refuses(Responses, "not persisted", |c| c.messages().push(reference.clone()));
    refuses(Responses, "Previous response", |c| c.body["previous_response_id"] = "resp_0_0".into());
    refuses(Responses, "verified", |c| c.messages()[1]["encrypted_content"] = "gAAAAA_0_x".into());
    refuses(Responses, "summary", |c| remove(&mut c.messages()[1], "summary"));
    refuses(Responses, "required following item", |c| _ = c.messages().drain(2..4));
    refuses(Responses, "required 'reasoning' item", |c| _ = c.messages().remove(4));
    refuses(Responses, "Duplicate item", |c| c.messages()[4]["id"] = "rs_0_0".into());

    accepts(Responses, |c| _ = c.messages().drain(1..4));
    accepts(Responses, |c| remove(&mut c.messages()[1], "id"));
    accepts(Responses, |c| {
        c.body["store"] = true.into();
        remove(&mut c.messages()[1], "encrypted_content");
    });
}

#[test]
fn each_chat_dialect_has_its_own_rules() {
    type Change = fn(&mut Client);
    let cases: [(ChatDialect, &str, Change); 5] = [
        (OpenAi, "use /v1/responses", |c| c.body["reasoning_effort"] = Value::Null),
        (OpenAi, "max_completion_tokens", |c| c.body["max_tokens"] = 10.into()),
        (Mistral, "role 'user' after role 'tool'", |c| c.messages().push(user("Go on."))),
        (DeepSeek, "passed back", |c| remove(&mut c.messages()[1], "reasoning_content")),
        (Gemini, "thought_signature", |c| {
            c.messages()[3]["tool_calls"][0]["extra_content"] = json!({})
        }),
    ];
    for (dialect, error, change) in cases {
        check_in(Chat, dialect, error, change);
        accepts(Chat, change);
    }
}

#[test]
fn a_prompt_over_the_window_gets_the_formats_own_error() {
    for (format, error) in [
        (Chat, "maximum context length is 1000"),
        (Responses, "context_length_exceeded"),
        (Anthropic, "prompt is too long"),
    ] {
        let mut client = Client::new(format, Common);
        client.messages().push(user(&"four".repeat(WINDOW as usize)));
        let (status, text) = client.post();
        assert!(status == 400 && text.contains(error), "{text}");
        assert_eq!((client.provider.overflows(), client.provider.violations().len()), (1, 0));
    }
}
