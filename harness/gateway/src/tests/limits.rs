use drydock_core::Cause;
use futures_util::future::join_all;
use serde_json::json;

use super::support::*;
use crate::Gateway;

/// Makes each of the samples cost $0.031.
const PRICE: &str = "input_usd_per_mtok = 0\noutput_usd_per_mtok = 1000\n";

/// How many of 40 calls at once are answered. The others must be refused for a limit.
async fn answered(agent: &Agent, max_tokens: u64) -> usize {
    let calls = (0..40).map(|_| agent.call(CHAT, json!({"max_tokens": max_tokens})));
    let (answered, refused): (Vec<_>, Vec<_>) =
        join_all(calls).await.into_iter().partition(|(status, _)| *status == 200);
    for (status, body) in refused {
        assert_eq!((status, &parse(&body)["error"]["type"]), (402, &json!("budget_exceeded")));
    }
    answered.len()
}

#[tokio::test]
async fn a_trials_limits_hold_under_concurrent_calls() {
    for (limit, max_tokens) in [
        ("call_limit = 4", 31),
        ("cost_limit_usd = 0.1", 31),
        ("cost_limit_usd = 0.124", 100_000),
        // The provider bills for more than was asked for.
        ("cost_limit_usd = 0.1", 1),
    ] {
        let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
        let agent = provider.agent(&format!("{PRICE}{limit}")).await;
        assert_eq!(answered(&agent, max_tokens).await, 4, "{limit}");
        let metered = agent.session.close().await;
        assert_eq!((metered.limit_reached.is_some(), cause(&metered)), (true, None));
        assert_eq!((metered.usage.cost_usd, provider.received().len()), (Some(0.124), 4));
    }
}

#[tokio::test]
async fn calls_run_side_by_side_while_there_is_room() {
    let slow = |received: &Received| received.body.contains("max_tokens").then_some(Step::Wait);
    let provider = Provider::start(move |received| {
        slow(received).into_iter().chain(reply(200, CHAT_BODY)).collect()
    })
    .await;
    let agent = provider.agent(&format!("{PRICE}cost_limit_usd = 100")).await;
    agent.chat("first").await;
    let release = async {
        provider.until_received(1 + 16).await;
        provider.proceed();
    };
    assert_eq!(tokio::join!(answered(&agent, 31), release).0, 40);
    assert!(agent.session.close().await.limit_reached.is_none());
}

#[tokio::test]
async fn trials_share_the_jobs_limit_with_what_was_spent_before() {
    let provider = Provider::start(|_| reply(200, CHAT_BODY)).await;
    let config = provider.config(&format!("{PRICE}job_cost_limit_usd = 1.1"));
    let gateway = Gateway::new(config, &|_| Some(KEY.into()), 1.0).unwrap();
    let agents = join_all((0..3).map(|_| Agent::start(&gateway, None))).await;
    let counts = join_all(agents.iter().map(|agent| answered(agent, 31))).await;
    assert_eq!(counts.iter().sum::<usize>(), 4);
    for agent in agents {
        agent.session.halted().await;
        let metered = agent.session.close().await;
        assert_eq!((cause(&metered), metered.limit_reached), (Some(Cause::JobBudget), None));
    }
}

#[tokio::test]
async fn a_call_that_the_provider_refuses_uses_up_nothing() {
    let status = |received: &Received| if received.body.contains("unlucky") { 400 } else { 200 };
    let provider = Provider::start(move |received| reply(status(received), CHAT_BODY)).await;
    let agent = provider.agent("call_limit = 1").await;
    for (text, status) in [("unlucky", 400), ("unlucky", 400), ("hi", 200), ("hi", 402)] {
        assert_eq!(agent.chat(text).await.0, status);
    }
    assert_eq!(agent.session.close().await.usage, USED);
}
