//! A cancelled job stops at once, leaves no container and can be resumed.

use std::time::Duration;

use drydock_core::Status;
use drydock_runner::{Request, RunOptions};

use crate::support::{Fixture, TASK, Task, count, only_record};

#[tokio::test(start_paused = true)]
async fn cancelling_removes_every_container_and_resume_runs_only_the_rest() {
    let fixture = Fixture::with_concurrency(2);
    let job = fixture.run_and(fixture.request(TASK, 6), 15, || fixture.options.cancel.cancel());
    let job = job.await;

    assert_eq!(fixture.engine.state().existing, 0);
    assert_eq!(fixture.finish_times(), [10, 10, 15, 15]);
    assert_eq!((count(&job, Status::Graded), count(&job, Status::Cancelled)), (2, 2));
    assert_eq!(job.stop_reason, None);

    fixture.engine.update(|state| state.starts = 0);
    assert_eq!(count(&fixture.resume(&job).await, Status::Graded), 6);
    assert_eq!(fixture.engine.state().starts, 4);
}

#[tokio::test(start_paused = true)]
async fn cancelling_does_not_wait_for_a_container_to_start() {
    let fixture = Fixture::with_concurrency(1);
    fixture.engine.update(|state| state.start_time = Duration::from_secs(60));
    let job = fixture.run_and(fixture.request(TASK, 1), 5, || fixture.options.cancel.cancel());

    assert_eq!(only_record(&job.await).status, Status::Cancelled);
    assert_eq!(fixture.finish_times(), [5]);
}

#[tokio::test(start_paused = true)]
async fn cancelling_does_not_wait_for_a_retry() {
    let fixture = Fixture::with_concurrency(1);
    fixture.engine.update(|state| state.failing_starts = vec![1, 2]);
    fixture.run_and(fixture.request(TASK, 1), 2, || fixture.options.cancel.cancel()).await;

    assert_eq!(fixture.finish_times(), [2]);
    assert_eq!(fixture.engine.state().starts, 2);
}

#[tokio::test(start_paused = true)]
async fn cancelling_one_job_leaves_another_running() {
    let fixture = Fixture::with_concurrency(2);
    let other = Request::Run(fixture.request(Task { name: "other", ..TASK }, 1));
    let (cancelled, other) = tokio::join!(
        fixture.run_and(fixture.request(TASK, 1), 5, || fixture.options.cancel.cancel()),
        fixture.run_with(other, RunOptions::default()),
    );

    assert_eq!(only_record(&cancelled).status, Status::Cancelled);
    assert_eq!(only_record(&other).reward, Some(1.0));
}
