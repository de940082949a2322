//! Usage in the shapes that providers document, and what it costs at their published prices.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use drydock_core::CostSource::{self, GivenPrice, Mixed, PriceTable};
use drydock_core::{Cause, Spending, Usage};
use futures_util::future::join_all;
use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::support::*;
use crate::Pricing;

/// Noon UTC on 1 December 2026. Prices change with the date, and DeepSeek's with the hour.
fn noon() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_796_126_400)
}

fn charge(model: &str, body: &Value, at: SystemTime) -> Usage {
    let pricing = Pricing::of(&resolve(model, "").unwrap());
    pricing.charge(&CHAT.read_body(&body.to_string()).bill(0), at)
}

/// `tokens` are the input, the cached and the output. `millionths` is in millionths of a dollar,
/// so each of its terms is a count times a price for a million tokens.
#[track_caller]
fn check(model: &str, usage: Value, tokens: [u64; 3], millionths: f64, source: CostSource) {
    let is_body = usage.get("usage").or(usage.get("usageMetadata")).is_some();
    let used = charge(model, &if is_body { usage } else { json!({"usage": usage}) }, noon());
    assert_eq!([used.input_tokens, used.cached_tokens, used.output_tokens], tokens);
    assert!((used.cost_usd.unwrap() * 1e6 - millionths).abs() < 1e-6, "{used:?}");
    assert_eq!(used.cost_source, Some(source));
}

#[test]
fn openai() {
    let chat = json!({
        "prompt_tokens": 10_000, "completion_tokens": 1000, "total_tokens": 11_000,
        "prompt_tokens_details": {"cached_tokens": 8000},
        "completion_tokens_details": {"reasoning_tokens": 600},
    });
    let dollars = 2000.0 * 2.5 + 8000.0 * 0.25 + 1000.0 * 15.0;
    check("openai/gpt-5.4", chat, [10_000, 8000, 1000], dollars, PriceTable);
    let flex =
        json!({"service_tier": "flex", "usage": {"input_tokens": 2000, "output_tokens": 100}});
    check("openai/gpt-5.4", flex, [2000, 0, 100], 2000.0 * 1.25 + 100.0 * 7.5, PriceTable);

    // Over 272,000 input tokens, the whole call is dearer.
    let long = json!({"input_tokens": 300_000, "output_tokens": 1000, "input_tokens_details": {"cached_tokens": 200_000}});
    let dollars = 100_000.0 * 5.0 + 200_000.0 * 0.5 + 1000.0 * 22.5;
    check("openai/gpt-5.4", long, [300_000, 200_000, 1000], dollars, PriceTable);

    let lengths = json!({"ttl_30m_tokens": 3000, "ttl_12h_tokens": 2000});
    let details = json!({"cached_tokens": 4000, "cache_write_tokens": 5000, "cache_write_tokens_details": lengths});
    let writes =
        json!({"input_tokens": 10_000, "output_tokens": 200, "input_tokens_details": details});
    let dollars = 1000.0 * 0.1 + 4000.0 * 0.01 + 3000.0 * 0.125 + 2000.0 * 0.2 + 200.0 * 0.5;
    check("openai/gpt-6-luna", writes, [10_000, 4000, 200], dollars, PriceTable);
}

#[test]
fn anthropic() {
    let model = "anthropic/claude-sonnet-4-5-20250929";
    let usage = |read: u64| {
        json!({
            "input_tokens": 50, "output_tokens": 400,
            "cache_read_input_tokens": read, "cache_creation_input_tokens": 3000,
            "cache_creation": {"ephemeral_5m_input_tokens": 2000, "ephemeral_1h_input_tokens": 1000},
        })
    };
    let dollars = 50.0 * 3.0 + 20_000.0 * 0.3 + 2000.0 * 3.75 + 1000.0 * 6.0 + 400.0 * 15.0;
    check(model, usage(20_000), [23_050, 20_000, 400], dollars, PriceTable);
    // The tier goes by all of the input, though `input_tokens` is only 50.
    let dollars = 50.0 * 6.0 + 199_000.0 * 0.6 + 2000.0 * 7.5 + 1000.0 * 12.0 + 400.0 * 22.5;
    check(model, usage(199_000), [202_050, 199_000, 400], dollars, PriceTable);

    // Neither run reaches the tier, though their sum does.
    let runs = json!([
        {"type": "compaction", "input_tokens": 190_000, "output_tokens": 3000},
        {"type": "message", "input_tokens": 20_000, "output_tokens": 500},
    ]);
    let compacted = json!({"input_tokens": 20_000, "output_tokens": 500, "iterations": runs});
    check(model, compacted, [210_000, 0, 3500], 210_000.0 * 3.0 + 3500.0 * 15.0, PriceTable);
}

#[test]
fn gemini() {
    let model = "gemini/gemini-2.5-pro";
    let own = |input: u64| {
        json!({"usageMetadata": {
            "promptTokenCount": input, "cachedContentTokenCount": 4000, "candidatesTokenCount": 3,
            "thoughtsTokenCount": 93, "totalTokenCount": input + 96,
        }})
    };
    let dollars = 1000.0 * 1.25 + 4000.0 * 0.125 + 96.0 * 10.0;
    check(model, own(5000), [5000, 4000, 96], dollars, PriceTable);
    let dollars = 246_000.0 * 2.5 + 4000.0 * 0.25 + 96.0 * 15.0;
    check(model, own(250_000), [250_000, 4000, 96], dollars, PriceTable);
    let chat = json!({"prompt_tokens": 20, "completion_tokens": 3, "total_tokens": 116});
    check(model, chat, [20, 0, 96], 20.0 * 1.25 + 96.0 * 10.0, PriceTable);
}

#[test]
fn openrouter() {
    let model = "openrouter/openai/gpt-6-luna";
    let mut usage = json!({"prompt_tokens": 1000, "completion_tokens": 100});
    check(model, usage.clone(), [1000, 0, 100], 1000.0 * 0.1 + 100.0 * 0.5, PriceTable);
    usage["cost"] = 0.0002.into();
    usage["cost_details"] = json!({"upstream_inference_cost": 0.004});
    check(model, usage.clone(), [1000, 0, 100], 200.0, CostSource::Provider);
    usage["is_byok"] = true.into();
    check(model, usage, [1000, 0, 100], 4200.0, CostSource::Provider);
}

#[test]
fn deepseek() {
    let model = "deepseek/deepseek-flash";
    let usage = json!({
        "prompt_tokens": 10_000, "prompt_cache_hit_tokens": 9000, "prompt_cache_miss_tokens": 1000,
        "completion_tokens": 500, "total_tokens": 10_500,
    });
    let dollars = 1000.0 * 0.15 + 9000.0 * 0.003 + 500.0 * 0.6;
    check(model, usage.clone(), [10_000, 9000, 500], dollars, PriceTable);
    // At 07:00 UTC, everything costs twice as much.
    let peak = charge(model, &json!({"usage": usage}), noon() - Duration::from_secs(5 * 3600));
    assert!((peak.cost_usd.unwrap() * 1e6 - dollars * 2.0).abs() < 1e-6);
}

#[test]
fn xai() {
    let model = "grok-4.3 https://api.x.ai/v1";
    let mut usage = json!({
        "prompt_tokens": 400, "completion_tokens": 3, "total_tokens": 496,
        "prompt_tokens_details": {"cached_tokens": 100},
        "completion_tokens_details": {"reasoning_tokens": 93},
    });
    let dollars = 300.0 * 1.25 + 100.0 * 0.2 + 96.0 * 2.5;
    check(model, usage.clone(), [400, 100, 96], dollars, PriceTable);
    usage["cost_in_usd_ticks"] = 7_000_000.into();
    check(model, usage, [400, 100, 96], 700.0, CostSource::Provider);
}

#[test]
fn a_server_that_is_not_at_a_providers_own_host_has_no_price() {
    let body = json!({"usage": {"prompt_tokens": 10, "completion_tokens": 1}});
    for (url, is_priced) in [
        ("https://api.openai.com/v1", true),
        ("https://team.openai.azure.com/openai/v1", true),
        ("http://127.0.0.1:8080/v1", false),
        ("https://llm.example.org/v1", false),
        ("https://api.openai.com.example.org/v1", false),
        ("https://api.openai.community/v1", false),
        ("https://example.org/https://api.openai.com/v1", false),
    ] {
        let used = charge(&format!("gpt-4o {url}"), &body, noon());
        assert_eq!(
            (used.cost_usd.is_some(), used.cost_source.is_some()),
            (is_priced, is_priced),
            "{url}"
        );
    }
    assert_eq!(charge("openai/unheard-of", &body, noon()).cost_usd, None);
}

/// Answers with the cost that the request names as its `user`, if it names one.
async fn stating_provider() -> Provider {
    Provider::start(|received| {
        let usage = json!({"prompt_tokens": 1000, "completion_tokens": 100, "cost": parse(&received.body)["user"]});
        reply(200, &json!({"usage": usage}).to_string())
    })
    .await
}

#[tokio::test]
async fn a_trial_says_where_its_cost_comes_from_and_a_replay_keeps_that() {
    let provider = stating_provider().await;
    let given = "input_usd_per_mtok = 1000\noutput_usd_per_mtok = 0";
    for (model, lines, costs, usd, source) in [
        ("m http://127.0.0.1:1", "", [None, None], None, None),
        (
            "m http://127.0.0.1:1",
            "",
            [Some(0.25), Some(0.5)],
            Some(0.75),
            Some(CostSource::Provider),
        ),
        ("openai/gpt-5.4", "", [None, None], Some(0.008), Some(PriceTable)),
        ("openai/gpt-5.4", "", [None, Some(0.5)], Some(0.504), Some(Mixed)),
        ("openai/gpt-5.4", given, [None, Some(0.5)], Some(2.0), Some(GivenPrice)),
    ] {
        let (job, gateway) =
            (TempDir::new().unwrap(), provider.standing_in_for(resolve(model, lines).unwrap()));
        gateway.record_spending_in(job.path()).unwrap();
        let run = async |agent: &Agent| {
            for cost in costs {
                agent.call(CHAT, json!({"user": cost})).await;
            }
            agent.stop().await.usage
        };
        let agent = Agent::start(&gateway, None).await;
        let usage = run(&agent).await;
        assert_eq!((usage.cost_usd, usage.cost_source), (usd, source), "{model} {costs:?}");
        assert_eq!(Spending::read(job.path()).unwrap().map(|it| it.spent_usd), usd);
        assert_eq!(run(&replay_of(&provider, &agent).await).await, usage);
    }
}

#[tokio::test]
async fn limits_hold_with_no_price_given_under_concurrent_calls() {
    for (model, cost) in [("openai/gpt-5.4", None), ("openrouter/unheard/of", Some(0.004))] {
        for limit in ["cost_limit_usd = 0.01", "job_cost_limit_usd = 0.01"] {
            let provider = stating_provider().await;
            let agent = provider.hosted_agent(model, limit).await;
            join_all((0..12).map(|_| agent.call(CHAT, json!({"user": cost})))).await;
            assert_eq!(provider.received().len(), 3, "{model} {limit}");
        }
    }
}

#[tokio::test]
async fn an_unknown_cost_stays_unknown_beside_a_failed_call_and_in_a_replay() {
    let provider = Provider::start(|received| match received.body.contains("bad") {
        true => error(400, "no"),
        false => reply(200, CHAT_BODY),
    })
    .await;
    let run = async |agent: &Agent| {
        agent.chat("bad").await;
        agent.chat("good").await;
        agent.stop().await.usage
    };
    let agent = provider.hosted_agent("openrouter/unheard/of", "").await;
    assert_eq!(run(&agent).await, USED);
    let priced = crate::Gateway::replaying(resolve("openai/gpt-5.4", "").unwrap());
    assert_eq!(run(&Agent::start(&priced, Some(agent.record_path())).await).await, USED);
}

#[tokio::test]
async fn a_limit_that_cannot_hold_stops_the_job() {
    let provider = stating_provider().await;
    let agent = provider.hosted_agent("openrouter/unheard/of", "cost_limit_usd = 5").await;
    agent.chat("one").await;
    agent.chat("two").await;
    let failure = agent.stop().await.failure.unwrap();
    assert_eq!((failure.cause, provider.received().len()), (Cause::JobBudget, 1));
    assert!(failure.message.contains("cannot hold; give --price"), "{failure}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn counts_that_contradict_each_other_still_have_a_price(
        counts in prop::array::uniform6(prop_oneof![0..400_000u64, any::<u64>()]),
        input_key in "input_tokens|prompt_tokens",
    ) {
        let [input, read, written, hour, long, output] = counts;
        let usage = json!({
            input_key: input, "output_tokens": output, "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written, "cache_creation": {"ephemeral_1h_input_tokens": hour},
            "input_tokens_details": {"cache_write_tokens_details": {"ttl_12h_tokens": long}},
        });
        let used = charge("anthropic/claude-sonnet-4-5", &json!({"usage": usage}), noon());
        let least = output.min(1 << 48) as f64 * 15e-6 * 0.999;
        prop_assert!(used.cost_usd.is_some_and(|usd| usd.is_finite() && usd >= least), "{used:?}");
    }
}

#[test]
fn the_demos_models_have_prices_since_it_sets_a_cost_limit() {
    let lines = include_str!("../../../../scripts/demo").lines();
    let models =
        lines.filter_map(|line| line.trim().strip_prefix("echo ")).filter(|it| !it.contains(' '));
    let configs = Vec::from_iter(models.map(|model| resolve(model, "cost_limit_usd = 1").unwrap()));
    assert_eq!(configs.len(), 5);
}
