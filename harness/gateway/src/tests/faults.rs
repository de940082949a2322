//! Whose fault a failed call is. Each failure is tried as the provider's, and as an imitation: a
//! request of the agent's that fails while drydock's own is answered.

use drydock_core::Cause;
use serde_json::json;

use super::support::*;

/// A provider that fails every request, or with `is_imitation` only the agent's.
async fn failing(failure: fn() -> Vec<Step>, is_imitation: bool) -> Provider {
    Provider::start(move |received| match received.is_control() && is_imitation {
        true => reply(200, CHAT_BODY),
        false => failure(),
    })
    .await
}

#[tokio::test]
async fn a_lasting_error_is_the_provider_s_only_if_the_control_fails_too() {
    let failures: [fn() -> Vec<Step>; 8] = [
        || reply(500, "{}"),
        || reply_with(429, "retry-after: 0\r\n", "{}"),
        || {
            error(
                429,
                "You exceeded your current quota, please check your plan and billing details",
            )
        },
        || reply(200, "<html>"),
        || error(200, "overloaded"),
        || reply_with(200, "content-length: 99\r\n", "{"),
        || stream("data: {\"type\": \"error\", \"error\": {\"type\": \"overloaded_error\"}}\n\n"),
        Vec::new,
    ];
    let check = async |failure, is_imitation| {
        let agent = failing(failure, is_imitation).await.agent("").await;
        let (_, body) = agent.chat("hi").await;
        let metered = agent.stop().await;
        assert_eq!(cause(&metered), (!is_imitation).then_some(Cause::ProviderDown), "{body}");
        assert_eq!(metered.call_failures.failed, 1, "{body}");
        assert_eq!(metered.call_failures.waited_seconds == 0.0, is_imitation, "{body}");
    };
    let cases = failures.into_iter().flat_map(|it| [check(it, true), check(it, false)]);
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_dead_account_stops_the_job_whatever_the_status_and_an_imitation_does_not() {
    let refusals: [fn() -> Vec<Step>; 9] = [
        || error(400, "Your credit balance is too low to access the Anthropic API."),
        || error(400, "Model Not Exist"),
        || reply(400, r#"[{"error": {"code": 400, "message": "API key not valid."}}]"#),
        || error(400, "words that nobody has seen before"),
        || error(402, "Insufficient Balance"),
        || error(404, "The model `m` does not exist"),
        || reply(429, r#"{"error": {"message": "over quota", "code": "insufficient_quota"}}"#),
        || error(500, "model not found"),
        || reply(200, r#"{"error": {"code": 401, "message": "No auth credentials found"}}"#),
    ];
    let check = async |refusal, is_imitation| {
        let provider = failing(refusal, is_imitation).await;
        let agent = provider.agent("").await;
        let (_, body) = agent.chat("hi").await;
        let metered = agent.stop().await;
        assert_eq!(cause(&metered), (!is_imitation).then_some(Cause::ProviderRefused), "{body}");
        assert!(is_imitation || provider.received().len() == 2, "{body}");
    };
    let cases = refusals.into_iter().flat_map(|it| [check(it, true), check(it, false)]);
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn low_credit_is_found_though_a_tiny_request_is_answered_but_not_by_an_absurd_request() {
    let provider = Provider::start(|received| {
        let asked = parse(&received.body)["max_tokens"].as_u64().unwrap_or(0);
        match received.body.len() as u64 / 4 + asked {
            ..10_000 => reply(200, CHAT_BODY),
            _ => error(402, "This request requires more credits, or fewer max_tokens"),
        }
    })
    .await;
    for (bytes, max_tokens, expected) in [
        (100_000, 100, Some(Cause::ProviderRefused)),
        (10, 32_000, Some(Cause::ProviderRefused)),
        (10, 1_000_000_000, None),
        (2 << 20, 100, None),
    ] {
        let agent = provider.agent("").await;
        let body = json!({"messages": [user(&"x".repeat(bytes))], "max_tokens": max_tokens});
        assert_eq!(agent.call(CHAT, body).await.0, 402);
        assert_eq!(cause(&agent.stop().await), expected, "{bytes} {max_tokens}");
    }
}

#[tokio::test]
async fn a_rate_limit_on_ordinary_prompts_is_the_provider_s_and_one_on_a_huge_prompt_is_not() {
    for (limit, expected) in [(1000, Some(Cause::ProviderDown)), (50_000, None)] {
        let provider = Provider::start(move |received| match received.body.len() < limit {
            true => reply(200, CHAT_BODY),
            false => error(429, "too many tokens a minute"),
        })
        .await;
        let agent = provider.agent("").await;
        assert_eq!(agent.chat(&"x".repeat(60_000)).await.0, 429);
        assert_eq!(cause(&agent.stop().await), expected);
    }
}

#[tokio::test]
async fn a_model_that_refuses_the_control_s_length_limit_is_not_taken_for_dead() {
    let provider = Provider::start(|received| match received.is_control() {
        true if received.body.contains("max_tokens") => error(400, "use max_completion_tokens"),
        true => reply(200, CHAT_BODY),
        false => error(402, "no"),
    })
    .await;
    let agent = provider.agent("").await;
    agent.call(CHAT, json!({"max_tokens": 16})).await;
    assert_eq!(cause(&agent.stop().await), None);
}

#[tokio::test]
async fn a_control_names_its_length_limit_as_the_provider_expects() {
    for (lines, field) in [
        ("", "max_tokens"),
        ("provider = 'openai'", "max_completion_tokens"),
        ("provider = 'anthropic'", "max_tokens"),
        ("api_format = 'openai_responses'", "max_output_tokens"),
    ] {
        let provider = Provider::start(|_| error(402, "no")).await;
        let agent = provider.agent(lines).await;
        agent.call(CHAT, json!({"max_tokens": 500, "messages": [user("private")]})).await;
        let control = &provider.controls()[0].body;
        assert!(parse(control)[field] == 500 && !control.contains("private"), "{control}");
    }
}

#[tokio::test]
async fn an_agent_that_recovers_from_its_bad_request_causes_no_control() {
    let status = |received: &Received| if received.body.contains("too long") { 400 } else { 200 };
    let provider = Provider::start(move |received| reply(status(received), CHAT_BODY)).await;
    let agent = provider.agent("").await;
    for (text, status) in [("hi", 200), ("too long", 400), ("shorter", 200)] {
        assert_eq!(agent.chat(text).await.0, status);
    }
    let metered = agent.stop().await;
    assert_eq!((cause(&metered), provider.received().len()), (None, 3));
    assert_eq!((metered.call_failures.failed, metered.call_failures.last_error), (1, None));
}

#[tokio::test]
async fn a_wrong_key_halts_the_trial_and_is_never_shown() {
    let escaped = KEY.replace('/', r"\/");
    let error =
        format!(r#"{{"error":{{"message":"{KEY} {escaped} sk-real%2Fkey%2B0123456789"}}}}"#);
    let agent = Provider::start(move |_| reply(401, &error)).await.agent("").await;
    let (status, body) = agent.chat("hi").await;
    agent.session.halted().await;
    let message = agent.stop().await.failure.unwrap().message;
    assert!(status == 401 && message.contains("refused the key in K"), "{message}");
    for text in [body, message, agent.record()] {
        assert!(text.contains("[redacted]") && !text.contains("0123456789"), "{text}");
    }
}

#[tokio::test]
async fn a_key_cut_in_two_in_a_stream_is_hidden_too() {
    let (start, end) = KEY.split_at(9);
    let (first, rest) = split_stream(2);
    let provider = Provider::start(move |_| {
        let rest = [Step::Wait, Step::Write(format!("{end}\n\n{rest}"))];
        stream(&format!("{first}: {start}")).into_iter().chain(rest).collect()
    })
    .await;
    let response = provider.agent("").await.open_stream().await;
    provider.proceed();
    assert_eq!(response.text().await.unwrap(), format!("{first}: [redacted]\n\n{rest}"));
}

#[tokio::test]
async fn an_agent_cannot_cause_a_control_for_each_of_its_refusals() {
    let provider = failing(|| error(403, "flagged"), true).await;
    let agent = provider.agent("").await;
    for _ in 0..5 {
        assert_eq!(agent.chat("hi").await.0, 403);
    }
    assert_eq!((cause(&agent.stop().await), provider.controls().len()), (None, 3));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let location = format!("location: {}\r\n", elsewhere.url);
    let agent = Provider::start(move |_| reply_with(307, &location, "")).await.agent("").await;
    assert_eq!(agent.chat("hi").await.0, 502);
    assert_eq!(cause(&agent.stop().await), Some(Cause::ProviderRefused));
    assert!(elsewhere.received().is_empty());
}

#[tokio::test]
async fn closing_ends_a_stalled_call_and_meters_it() {
    let agent = failing(|| paused_stream(4), true).await.agent("").await;
    let _response = agent.open_stream().await;
    let metered = agent.stop().await;
    assert!(metered.failure.is_none() && metered.usage.output_tokens > 0);
    assert_eq!(parse(&agent.record())["reply"]["ending"], "abandoned");
}

#[tokio::test]
async fn a_stream_left_open_after_its_last_event_is_complete() {
    let script = |_: &Received| stream(CHAT_STREAM).into_iter().chain([Step::Wait]).collect();
    let agent = Provider::start(script).await.agent("").await;
    assert_eq!(agent.open_stream().await.text().await.unwrap(), CHAT_STREAM);
    let metered = agent.stop().await;
    assert_eq!((metered.usage, metered.failure), (USED, None));
}

#[tokio::test]
async fn a_record_that_cannot_be_written_is_a_fault() {
    let agent = Provider::start(|_| reply(200, CHAT_BODY)).await.agent("").await;
    fs_err::create_dir(agent.record_path()).unwrap();
    agent.chat("hi").await;
    let metered = agent.stop().await;
    assert_eq!((cause(&metered), metered.usage), (Some(Cause::Unclassified), USED));
}

#[tokio::test]
async fn a_model_without_tools_or_streaming_stops_the_job_unless_the_agent_could_do_without() {
    let provider = Provider::start(|received| match parse(&received.body) {
        body if body["tools"].is_array() => error(404, "No endpoints found that support tool use"),
        body if body["stream"] == true => {
            error(400, "Your organization must be verified to stream")
        }
        _ => reply(200, CHAT_BODY),
    })
    .await;
    for body in [json!({"tools": [{"type": "function"}]}), json!({"stream": true})] {
        for (had_answer, expected) in [(false, Some(Cause::ProviderRefused)), (true, None)] {
            let agent = provider.agent("").await;
            if had_answer {
                agent.chat("hi").await;
            }
            agent.call(CHAT, &body).await;
            assert_eq!(cause(&agent.stop().await), expected, "{body}");
        }
    }
}
