//! The agent gets 100 s, and the verifier 50 s.

use drydock_core::{AgentStop, Status};

use crate::support::{Fixture, PASS, TASK, Task, only_record};

const INITIALIZE: &str = r#"echo {"id":1,"method":"initialize","params":{"protocol":1}}"#;
const START: &str = r#"echo {"id":2,"method":"start"}"#;

/// Runs an agent that must time out and still be graded. Returns when, and the reason given.
async fn time_out(script: &[&str]) -> (Vec<u64>, String) {
    let fixture = Fixture::with_concurrency(1);
    let mut run = fixture.request(TASK, 1);
    run.agent.source = fixture.program_agent(&script.join("\n"));
    let job = fixture.run(run).await;

    let record = only_record(&job);
    assert_eq!((record.agent_stop, record.reward), (Some(AgentStop::Timeout), Some(1.0)));
    assert_eq!(fixture.engine.state().existing, 0);
    (fixture.finish_times(), record.agent_message.clone().unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_clock_of_an_agent_starts_after_its_setup() {
    let stopped = time_out(&[INITIALIZE, "sleep 30", START, "sleep 3600"]).await;
    assert_eq!(stopped, (vec![130], "it was stopped after 100 s".into()));
}

#[tokio::test(start_paused = true)]
async fn starting_again_does_not_reset_the_clock() {
    let (finished, _) = time_out(&[INITIALIZE, START, "sleep 90", START, "sleep 3600"]).await;
    assert_eq!(finished, [100]);
}

#[tokio::test(start_paused = true)]
async fn setup_has_a_deadline_of_its_own() {
    let stopped = time_out(&[INITIALIZE, "sleep 3600"]).await;
    assert_eq!(stopped, (vec![100], "it was still setting up after 100 s".into()));
}

#[tokio::test(start_paused = true)]
async fn tests_that_time_out_give_no_reward_even_if_they_wrote_one() {
    let fixture = Fixture::with_concurrency(1);
    let tests = &format!("{PASS}\nsleep 3600");
    let job = fixture.run(fixture.request(Task { tests, ..TASK }, 1)).await;

    let record = only_record(&job);
    assert_eq!((record.status, record.reward), (Status::NoReward, None));
    let reason = record.reason.as_deref().unwrap();
    assert!(
        reason.starts_with("the tests were stopped after 50 s; raise the verifier's time limit"),
        "{reason}"
    );
    assert_eq!(fixture.finish_times(), [60]);
}

#[tokio::test(start_paused = true)]
async fn the_multiplier_scales_both_deadlines() {
    let fixture = Fixture::with_concurrency(1);
    let mut run = fixture.request(Task { solution: "sleep 3600", tests: "sleep 3600", ..TASK }, 1);
    run.settings.timeout_multiplier = 3.0;
    let job = fixture.run(run).await;

    assert_eq!(only_record(&job).agent_stop, Some(AgentStop::Timeout));
    assert_eq!(fixture.finish_times(), [300 + 150]);
}

#[tokio::test(start_paused = true)]
async fn a_container_that_stops_answering_gets_a_minute_past_the_deadline() {
    let fixture = Fixture::with_concurrency(1);
    let job = fixture.run(fixture.request(Task { tests: "freeze", ..TASK }, 1)).await;

    assert_eq!(only_record(&job).reason.as_deref(), Some("the container stopped answering"));
    assert_eq!(fixture.finish_times(), [10 + 50 + 60]);
}
