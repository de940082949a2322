//! Errors that pass: the gateway waits them out, off the agent's clock and within bounds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use drydock_core::Cause;
use drydock_core::transcript::Handling;
use futures_util::future::join_all;
use serde_json::json;

use super::support::*;
use crate::read_exchanges;

/// A provider that gives `failure` for the agent's first `times` requests, and then answers.
async fn failing_at_first(times: usize, failure: fn() -> Vec<Step>) -> Provider {
    let count = AtomicUsize::new(0);
    Provider::start(move |received| {
        if !received.is_control() && count.fetch_add(1, Ordering::Relaxed) < times {
            failure()
        } else if parse(&received.body)["stream"] == true {
            stream(CHAT_STREAM)
        } else {
            reply(200, CHAT_BODY)
        }
    })
    .await
}

#[tokio::test]
async fn the_agent_never_sees_an_error_that_passes() {
    let failures: [fn() -> Vec<Step>; 8] = [
        || reply(200, r#"{"choices": [{"finish_reason": "error", "error": {"code": 502}}]}"#),
        || reply(200, r#"{"choices": [{"finish_reason": "insufficient_system_resource"}]}"#),
        || error(429, "slow down"),
        || error(503, "busy"),
        || error(529, "overloaded"),
        || error(200, "upstream failed"),
        || stream(split_stream(1).0),
        Vec::new,
    ];
    for failure in failures {
        let agent = failing_at_first(2, failure).await.agent("call_limit = 1").await;
        assert_eq!(agent.open_stream().await.text().await.unwrap(), CHAT_STREAM);
        let metered = agent.stop().await;
        assert_eq!((cause(&metered), metered.usage), (None, USED));
        let failures = metered.call_failures;
        assert_eq!((failures.retried, failures.failed, failures.last_error), (2, 0, None));
        assert!(failures.waited_seconds > 0.0);
        let errors = read_exchanges(&agent.record_path()).unwrap().remove(0).errors;
        assert_eq!(Vec::from_iter(errors.iter().map(|it| it.handling)), [Handling::Retried; 2]);
    }
}

#[tokio::test]
async fn a_rate_limit_that_one_trial_meets_holds_back_another_off_its_clock() {
    let provider = failing_at_first(1, || reply_with(429, "retry-after: 0.5\r\n", "{}")).await;
    let gateway = provider.gateway("");
    let [first, second] = [Agent::start(&gateway, None).await, Agent::start(&gateway, None).await];
    let later = async {
        first.session.time_added().wait_for(|added| *added >= RETRY_TIMEOUT).await.unwrap();
        second.chat("hi").await
    };
    let (one, other) = tokio::join!(first.chat("hi"), later);
    assert_eq!((one.0, other.0), (200, 200));
    let failures = second.stop().await.call_failures;
    assert!(failures.retried == 0 && failures.waited_seconds > 0.0, "{failures:?}");
}

/// Makes calls that each meet one `status` first, until more than the allowance has gone to them.
async fn wait_past_the_allowance(status: u16) -> Option<Cause> {
    let count = AtomicUsize::new(0);
    let provider = Provider::start(move |_| match count.fetch_add(1, Ordering::Relaxed) % 2 {
        0 => reply_with(status, "retry-after: 0.5\r\n", "{}"),
        _ => reply(200, CHAT_BODY),
    })
    .await;
    let agent = provider.agent("").await;
    agent.session.begin_turn(RETRY_TIMEOUT);
    for _ in 0..5 {
        assert_eq!(agent.chat("hi").await.0, 200);
    }
    let metered = agent.stop().await;
    assert_eq!(metered.call_failures.waited_seconds, (RETRY_TIMEOUT * 3).as_secs_f64());
    cause(&metered)
}

#[tokio::test]
async fn waiting_is_bounded_and_then_earns_a_retry_unless_the_agent_used_up_the_rate_limit() {
    let causes = tokio::join!(wait_past_the_allowance(503), wait_past_the_allowance(429));
    assert_eq!(causes, (Some(Cause::ProviderOverloaded), None));
}

#[tokio::test]
async fn a_cut_stream_is_the_provider_s_unless_the_same_request_is_always_cut() {
    fn cut() -> Vec<Step> {
        let (whole_events, rest) = split_stream(4);
        stream(&[whole_events, &rest[..20]].concat())
    }
    for (times, expected) in
        [(1, Some(Cause::ProviderDropped)), (3, Some(Cause::ProviderDropped)), (usize::MAX, None)]
    {
        let provider = failing_at_first(times, cut).await;
        let agent = provider.agent("").await;
        let events = agent.open_stream().await.text().await.unwrap();
        assert!(
            events.starts_with(&format!("{}event: error\ndata: {{", split_stream(4).0)),
            "{events}"
        );
        let metered = agent.stop().await;
        assert_eq!((cause(&metered), metered.usage.calls), (expected, 1));
        assert_eq!(parse(&agent.record())["reply"]["estimated"], true);
        assert!(provider.received().len() <= 9, "each of these costs money");
    }
}

#[tokio::test]
async fn an_agent_that_recovers_from_a_cut_stream_is_not_run_again() {
    let provider = failing_at_first(1, || stream(split_stream(4).0)).await;
    let agent = provider.agent("").await;
    for _ in 0..2 {
        agent.open_stream().await.text().await.unwrap();
    }
    assert_eq!((cause(&agent.stop().await), provider.received().len()), (None, 2));
}

#[tokio::test]
async fn a_call_that_hangs_is_overtaken_and_one_that_is_only_slow_gains_no_time() {
    let hanging = async {
        let agent = failing_at_first(1, || vec![Step::Wait]).await.agent("").await;
        agent.session.begin_turn(Duration::from_secs(6));
        assert_eq!(agent.chat("hi").await.0, 200);
        let metered = agent.stop().await;
        assert_eq!((cause(&metered), metered.usage), (None, USED));
        assert_eq!(metered.call_failures.waited_seconds, (RETRY_TIMEOUT * 3).as_secs_f64());
    };
    let slow = async {
        let provider = failing_at_first(usize::MAX, || vec![Step::Wait]).await;
        let agent = provider.agent("").await;
        agent.session.begin_turn(Duration::from_secs(6));
        tokio::select! { _ = agent.chat("think hard") => panic!(), () = provider.until_received(2) => {} }
        let metered = agent.stop().await;
        assert_eq!((cause(&metered), metered.call_failures.waited_seconds), (None, 0.0));
    };
    tokio::join!(hanging, slow);
}

#[tokio::test]
async fn an_agent_whose_own_timeout_ends_a_long_wait_is_run_again_but_not_one_that_leaves_at_once()
{
    let check = async |own_timeout: Duration, expected| {
        let began = Instant::now();
        let provider = Provider::start(move |_| match began.elapsed() < own_timeout {
            true => error(503, "busy"),
            false => reply(200, CHAT_BODY),
        })
        .await;
        let config = provider.config("");
        let agent =
            Agent::start(&crate::Gateway::new(config, &|_| Some(KEY.into()), 0.0).unwrap(), None)
                .await;
        let request = agent.post("/v1/chat/completions", json!({})).timeout(own_timeout / 10 * 9);
        assert!(request.send().await.is_err());
        assert_eq!(cause(&agent.stop().await), expected, "{own_timeout:?}");
    };
    join_all([
        check(Duration::from_secs(3), Some(Cause::ProviderDropped)),
        check(Duration::from_millis(400), None),
    ])
    .await;
}

#[tokio::test]
async fn a_key_that_is_refused_only_once_gets_a_second_try() {
    let agent = failing_at_first(1, || error(403, "blocked by a proxy")).await.agent("").await;
    assert_eq!(agent.chat("hi").await.0, 200);
}

#[tokio::test]
async fn a_call_that_still_runs_when_a_turn_ends_is_judged_and_the_next_turn_goes_on() {
    let provider = Provider::start(|received| match received.body.contains("second turn") {
        true => reply(200, CHAT_BODY),
        false => vec![Step::Wait],
    })
    .await;
    let agent = provider.agent("").await;
    tokio::select! { _ = agent.chat("first turn") => panic!(), () = provider.until_received(1) => {} }
    assert_eq!(cause(&agent.session.judge().await), Some(Cause::ProviderDown));
    assert_eq!(agent.chat("second turn").await.0, 200);
}

#[tokio::test]
async fn hanging_up_on_a_request_that_always_fails_gains_no_time_while_other_calls_are_answered() {
    let provider = Provider::start(|received| match received.body.contains("poison") {
        true => reply_with(500, "retry-after: 0.5\r\n", "{}"),
        false => reply(200, CHAT_BODY),
    })
    .await;
    let agent = provider.agent("").await;
    let work = async {
        agent.session.time_added().wait_for(|added| *added >= RETRY_TIMEOUT).await.unwrap();
        agent.chat("real work").await
    };
    tokio::select! { _ = agent.chat("poison") => panic!(), _ = work => {} }
    assert_eq!(agent.stop().await.call_failures.waited_seconds, 0.0);
}

#[tokio::test]
async fn waiting_for_another_trial_s_share_of_the_job_s_limit_is_no_score_but_for_one_s_own_is() {
    let provider = failing_at_first(usize::MAX, || vec![Step::Wait]).await;
    let gateway = provider
        .gateway("input_usd_per_mtok = 0\noutput_usd_per_mtok = 1000\njob_cost_limit_usd = 1");
    let [first, second] = [Agent::start(&gateway, None).await, Agent::start(&gateway, None).await];
    let later = async {
        provider.until_received(1).await;
        tokio::select! {
            _ = first.chat("behind its own call") => panic!(),
            _ = second.chat("behind the other's") => panic!(),
            () = tokio::time::sleep(Duration::from_secs(4)) => {}
        }
    };
    tokio::select! { _ = first.chat("reserves it all") => panic!(), () = later => {} }
    let (other, own) = (second.stop().await, first.stop().await);
    assert_eq!(
        (cause(&other), other.call_failures.waited_seconds),
        (Some(Cause::ProviderOverloaded), 1.5)
    );
    assert_eq!((cause(&own), own.call_failures.waited_seconds), (None, 0.0));
}

#[tokio::test]
async fn a_rate_limit_that_the_agent_used_up_is_waited_out_though_its_window_is_long() {
    let first_call = std::sync::OnceLock::new();
    let provider = Provider::start(move |_| {
        let is_limited =
            first_call.get().is_some_and(|at: &Instant| at.elapsed() < RETRY_TIMEOUT * 2);
        first_call.get_or_init(Instant::now);
        if is_limited { error(429, "slow down") } else { reply(200, CHAT_BODY) }
    })
    .await;
    let agent = provider.agent("").await;
    agent.chat("uses up the limit").await;
    tokio::select! { _ = agent.chat("left behind") => panic!(), () = provider.until_received(2) => {} }
    assert_eq!(cause(&agent.stop().await), None);
}
