//! What is written to the job's folder, and when.

use drydock_core::Spending;
use tempfile::TempDir;

use super::support::*;

/// Makes each of the samples cost $0.031.
const PRICE: &str = "input_usd_per_mtok = 0\noutput_usd_per_mtok = 1000\n";

async fn agent_of(provider: &Provider, job: &TempDir) -> Agent {
    let gateway = provider.gateway(PRICE);
    gateway.record_spending_in(job.path()).unwrap();
    Agent::start(&gateway, None).await
}

fn spent(job: &TempDir) -> (f64, f64) {
    let Spending { spent_usd, estimated_usd } = Spending::read(job.path()).unwrap().unwrap();
    (spent_usd, estimated_usd)
}

#[tokio::test]
async fn a_call_in_flight_is_on_disk_as_an_estimate_until_its_cost_is_known() {
    let provider = Provider::start(|received| {
        let wait = received.body.contains("slow").then_some(Step::Wait);
        wait.into_iter().chain(reply(200, CHAT_BODY)).collect()
    })
    .await;
    let job = TempDir::new().unwrap();
    let agent = agent_of(&provider, &job).await;
    agent.chat("quick").await;
    let look = async {
        provider.until_received(2).await;
        assert_eq!(spent(&job), (0.062, 0.031));
        provider.proceed();
    };
    tokio::join!(agent.chat("slow"), look);
    agent.stop().await;
    assert_eq!(spent(&job), (0.062, 0.0));
}

#[tokio::test]
async fn controls_count_for_the_job_and_not_for_the_agent() {
    let provider = Provider::start(|received| match received.is_control() {
        true => reply(200, CHAT_BODY),
        false => error(403, "flagged"),
    })
    .await;
    let job = TempDir::new().unwrap();
    let agent = agent_of(&provider, &job).await;
    agent.chat("hi").await;
    assert_eq!(agent.stop().await.usage.cost_usd, Some(0.0));
    assert_eq!((provider.controls().len(), spent(&job)), (3, (0.093, 0.0)));
}
