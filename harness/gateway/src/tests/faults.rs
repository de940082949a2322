use super::support::*;
use crate::Fault;

#[tokio::test]
async fn a_failure_is_a_fault_only_if_the_probe_fails_too() {
    let failures: [fn() -> Vec<Step>; 7] = [
        || reply(500, "{}"),
        || reply_with(429, "retry-after: 0\r\n", "{}"),
        || reply(404, "no such model"),
        || reply(200, "<html>"),
        || reply(200, r#"{"error": {"message": "overloaded"}}"#),
        || reply_with(200, "content-length: 99\r\n", "{"),
        Vec::new,
    ];
    for (failure, is_down) in failures.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let script = move |received: &Received| match received.is_probe() && !is_down {
            true => reply(200, CHAT_BODY),
            false => failure(),
        };
        let agent = Provider::start(script).await.agent("").await;
        let (_, body) = agent.chat("hi").await;
        let metered = agent.session.close().await;
        assert_eq!(matches!(metered.fault, Some(Fault::Outage(_))), is_down, "{body}");
        assert_eq!((metered.fault.is_some(), metered.usage.calls), (is_down, 0), "{body}");
    }
}

#[tokio::test]
async fn nothing_is_probed_after_a_recovery_or_a_bad_request() {
    let status = |received: &Received| {
        parse(&received.body)["messages"][0]["content"].as_str()?.parse().ok()
    };
    let provider =
        Provider::start(move |received| reply(status(received).unwrap_or(500), CHAT_BODY)).await;
    let agent = provider.agent("").await;
    for status in [503, 200, 400] {
        assert_eq!(agent.chat(&status.to_string()).await.0, status);
    }
    assert_eq!((agent.session.close().await.fault, provider.received().len()), (None, 3));
}

#[tokio::test]
async fn a_wrong_key_halts_the_trial_and_is_never_shown() {
    let escaped = KEY.replace('/', r"\/");
    let error =
        format!(r#"{{"error":{{"message":"{KEY} {escaped} sk-real%2Fkey%2B0123456789"}}}}"#);
    let agent = Provider::start(move |_| reply(401, &error)).await.agent("").await;
    let (status, body) = agent.chat("hi").await;
    agent.session.halted().await;
    let Some(Fault::WrongKey(message)) = agent.session.close().await.fault else { panic!() };
    assert!(status == 401 && message.contains("refused the key in K"), "{message}");
    for text in [body, message, agent.record()] {
        assert!(text.contains("[redacted]") && !text.contains("0123456789"), "{text}");
    }
}

#[tokio::test]
async fn a_key_cut_in_two_in_a_stream_is_hidden_too() {
    let (start, end) = KEY.split_at(9);
    let provider = Provider::start(move |_| {
        let rest = [Step::Wait, Step::Write(format!("{end}\n\n{CHAT_STREAM}"))];
        stream(&format!(": {start}")).into_iter().chain(rest).collect()
    })
    .await;
    let response = provider.agent("").await.open_stream().await;
    provider.proceed();
    assert_eq!(response.text().await.unwrap(), format!(": [redacted]\n\n{CHAT_STREAM}"));
}

#[tokio::test]
async fn a_403_that_the_agent_causes_is_not_taken_for_a_wrong_key() {
    let status = |received: &Received| if received.is_probe() { 200 } else { 403 };
    let provider = Provider::start(move |received| reply(status(received), CHAT_BODY)).await;
    let agent = provider.agent("").await;
    for _ in 0..5 {
        assert_eq!(agent.chat("flagged").await.0, 403);
    }
    assert_eq!(agent.session.close().await.fault, None);
    assert_eq!(provider.received().iter().filter(|received| received.is_probe()).count(), 2);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let location = format!("location: {}\r\n", elsewhere.url);
    let agent = Provider::start(move |_| reply_with(307, &location, "")).await.agent("").await;
    assert_eq!(agent.chat("hi").await.0, 502);
    assert!(matches!(agent.session.close().await.fault, Some(Fault::Outage(_))));
    assert!(elsewhere.received().is_empty());
}

#[tokio::test]
async fn a_cut_stream_ends_in_an_error_and_is_estimated() {
    let (whole_events, rest) = split_stream(4);
    let provider = Provider::start(move |_| stream(&[whole_events, &rest[..20]].concat())).await;
    let agent = provider.agent("").await;
    let events = agent.open_stream().await.text().await.unwrap();
    assert!(events.starts_with(&format!("{whole_events}event: error\ndata: {{")), "{events}");
    let usage = agent.session.close().await.usage;
    assert!(usage.calls == 1 && usage.input_tokens > 0 && usage.output_tokens > 0);
    assert_eq!(parse(&agent.record())["reply"]["estimated"], true);
}

#[tokio::test]
async fn closing_ends_a_stalled_call_and_meters_it() {
    let script = |received: &Received| {
        if received.is_probe() { reply(200, CHAT_BODY) } else { paused_stream(4) }
    };
    let agent = Provider::start(script).await.agent("").await;
    let _response = agent.open_stream().await;
    let metered = agent.session.close().await;
    assert!(metered.fault.is_none() && metered.usage.output_tokens > 0);
    assert_eq!(parse(&agent.record())["reply"]["ending"], "abandoned");
}

#[tokio::test]
async fn a_stream_left_open_after_its_last_event_is_complete() {
    let script = |_: &Received| stream(CHAT_STREAM).into_iter().chain([Step::Wait]).collect();
    let agent = Provider::start(script).await.agent("").await;
    assert_eq!(agent.open_stream().await.text().await.unwrap(), CHAT_STREAM);
    let metered = agent.session.close().await;
    assert_eq!((metered.usage, metered.fault), (USED, None));
}

#[tokio::test]
async fn a_record_that_cannot_be_written_is_a_fault() {
    let agent = Provider::start(|_| reply(200, CHAT_BODY)).await.agent("").await;
    fs_err::create_dir(agent.record_path()).unwrap();
    agent.chat("hi").await;
    let metered = agent.session.close().await;
    assert!(matches!(metered.fault, Some(Fault::Outage(_))) && metered.usage == USED);
}

#[tokio::test]
async fn a_probe_is_retried_once_and_only_after_a_429() {
    for (status, probes) in [(429, 2), (500, 1)] {
        let provider = Provider::start(move |_| reply_with(status, "retry-after: 0\r\n", "")).await;
        let agent = provider.agent("").await;
        agent.chat("hi").await;
        assert!(matches!(agent.session.close().await.fault, Some(Fault::Outage(_))));
        assert_eq!(provider.received().len(), 1 + probes);
    }
}

#[tokio::test]
async fn a_probe_names_its_length_limit_as_the_provider_expects() {
    for (lines, field) in [
        ("", "max_tokens"),
        ("provider = 'openai'", "max_completion_tokens"),
        ("provider = 'anthropic'", "max_tokens"),
        ("api_format = 'openai_responses'", "max_output_tokens"),
    ] {
        let provider = Provider::start(|_| reply(500, "")).await;
        let agent = provider.agent(lines).await;
        agent.chat("hi").await;
        agent.session.close().await;
        let probe = parse(&provider.received()[1].body);
        assert!(probe[field] == 16 && probe["model"] == "m", "{probe}");
    }
}
