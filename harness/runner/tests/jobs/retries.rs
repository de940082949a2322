//! Engine faults: a trial is tried again, but not for ever.

use std::time::Duration;

use drydock_core::Status;
use drydock_runner::{Event, Request, Resume, RunOptions};
use drydock_sandbox::engine_timeout;
use tokio::time::sleep;

use crate::support::{Fixture, TASK, Task, count, only_record};

#[tokio::test(start_paused = true)]
async fn a_trial_is_retried_after_an_engine_fault_and_keeps_the_failed_try() {
    let fixture = Fixture::with_concurrency(1);
    fixture.engine.update(|state| state.failing_starts = vec![1]);
    let job = fixture.run(fixture.request(TASK, 1)).await;

    let record = only_record(&job);
    assert_eq!((record.reward, record.retries), (Some(1.0), 1));
    let failed_tries = job.results.path.join(&record.name).join("failed-tries");
    assert_eq!(failed_tries.read_dir().unwrap().count(), 1);
    let failed = std::fs::read_to_string(failed_tries.join("1/failure.json")).unwrap();
    assert!(failed.contains("start 1 failed"), "{failed}");
}

#[tokio::test(start_paused = true)]
async fn a_trial_gets_three_tries_with_pauses_between_them() {
    let fixture = Fixture::with_concurrency(1);
    fixture.engine.update(|state| state.failing_starts = vec![1, 2, 3]);
    let job = fixture.run(fixture.request(TASK, 1)).await;

    let record = only_record(&job);
    assert_eq!((record.status, record.retries), (Status::InfraError, 2));
    assert_eq!(fixture.times_of(|event| matches!(event, Event::Phase { .. })), [0, 1, 5]);
    assert_eq!(job.results.score(), None);
    assert_eq!(job.stop_reason, None);
}

#[tokio::test(start_paused = true)]
async fn a_container_that_the_agent_wrecks_earns_no_retry() {
    let fixture = Fixture::with_concurrency(1);
    let job = fixture.run(fixture.request(Task { solution: "freeze", ..TASK }, 1)).await;

    assert_eq!(only_record(&job).status, Status::SandboxLost);
    assert_eq!(job.results.score(), Some(0.0));
    // The second container is the control.
    assert_eq!((only_record(&job).retries, fixture.engine.state().starts), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_wrecked_container_is_not_the_agent_s_while_no_fresh_one_starts() {
    let fixture = Fixture::with_concurrency(1);
    fixture.engine.update(|state| state.failing_starts = vec![2, 4, 6]);
    let job = fixture.run(fixture.request(Task { solution: "freeze", ..TASK }, 1)).await;

    assert_eq!((only_record(&job).status, job.results.score()), (Status::InfraError, None));
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_costs_only_one_try() {
    let fixture = Fixture::with_concurrency(1);
    let outage = async {
        sleep(Duration::from_secs(5)).await;
        fixture.engine.update(|state| state.is_down = true);
        sleep(engine_timeout() / 2).await;
        fixture.engine.update(|state| state.is_down = false);
    };
    let (job, ()) = tokio::join!(fixture.run(fixture.request(TASK, 1)), outage);

    let record = only_record(&job);
    assert_eq!((record.reward, record.retries), (Some(1.0), 1));
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_stops_the_job_and_resume_finishes_it() {
    let fixture = Fixture::with_concurrency(1);
    let take_down = || fixture.engine.update(|state| state.is_down = true);
    let job = fixture.run_and(fixture.request(TASK, 4), 15, take_down).await;

    let reason = job.stop_reason.as_deref().unwrap();
    assert!(reason.starts_with("the engine has not answered"), "{reason}");
    assert_eq!((count(&job, Status::Graded), count(&job, Status::InfraError)), (1, 1));
    assert_eq!(fixture.finish_times(), [10, 16 + engine_timeout().as_secs()]);
    assert!(!fixture.options.cancel.is_cancelled(), "the caller's other jobs would stop too");

    fixture.engine.update(|state| state.is_down = false);
    assert_eq!(count(&fixture.resume(&job).await, Status::Graded), 4);
}

#[tokio::test(start_paused = true)]
async fn the_tries_of_a_killed_job_are_kept_even_if_its_resume_is_interrupted() {
    let fixture = Fixture::with_concurrency(1);
    let job = fixture.run_and(fixture.request(TASK, 2), 5, || fixture.options.cancel.cancel());
    let job = job.await;
    let running = job.results.path.join(".running");
    for (folder, calls) in [("task__2.old", "failed"), ("task__2", "killed")] {
        std::fs::create_dir_all(running.join(folder)).unwrap();
        std::fs::write(running.join(folder).join("model-calls.jsonl"), calls).unwrap();
    }
    std::fs::write(running.join("task__2/result.partial"), "{").unwrap();

    let options = RunOptions::default();
    let resume = Resume { job: job.results.path.clone(), job_cost_limit_usd: None };
    let interrupt = async {
        sleep(Duration::from_secs(5)).await;
        options.cancel.cancel();
    };
    tokio::join!(fixture.run_with(Request::Resume(resume), options.clone()), interrupt);
    assert!(!job.results.path.join("task__2").exists());
    assert_eq!(count(&fixture.resume(&job).await, Status::Graded), 2);

    let tries = job.results.path.join("task__2/failed-tries");
    let calls = |number| std::fs::read_to_string(tries.join(number).join("model-calls.jsonl"));
    assert_eq!(["1", "2"].map(|number| calls(number).unwrap()), ["failed", "killed"]);
    assert!(!tries.join("2/result.partial").exists() && !running.exists());
}
