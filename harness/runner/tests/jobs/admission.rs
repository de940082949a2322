//! How many trials run at once. Each takes 10 s, so the times at which they finish show that.

use std::time::Duration;

use drydock_sandbox::Machine;

use crate::support::{Fixture, TASK, Task};

const MACHINE: Machine = Machine { cpus: 4, memory_mb: 8192 };

/// When `attempts` trials of `task` finish on [`MACHINE`], with no fixed concurrency.
async fn finish_times(task: Task<'_>, attempts: u32) -> Vec<u64> {
    let fixture = Fixture::new(Some(MACHINE), None);
    let job = fixture.run(fixture.request(task, attempts)).await;
    assert_eq!(job.results.score(), Some(1.0));
    fixture.finish_times()
}

#[tokio::test(start_paused = true)]
async fn a_fixed_concurrency_overrides_the_size_of_the_machine() {
    let fixture = Fixture::with_concurrency(3);
    fixture.engine.update(|state| state.start_time = Duration::from_secs(2));
    fixture.run(fixture.request(TASK, 7)).await;

    assert_eq!(fixture.finish_times(), [12, 12, 12, 24, 24, 24, 36]);
    assert_eq!(fixture.engine.state().most_in_use, 3);
}

#[tokio::test(start_paused = true)]
async fn trials_share_the_cpus() {
    assert_eq!(finish_times(Task { cpus: 1.5, ..TASK }, 3).await, [10, 10, 20]);
}

#[tokio::test(start_paused = true)]
async fn trials_share_the_memory() {
    assert_eq!(finish_times(Task { memory_mb: 2500, ..TASK }, 4).await, [10, 10, 10, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_separate_verifier_counts_against_the_memory() {
    let task = Task { memory_mb: 2048, separate_verifier: true, ..TASK };
    assert_eq!(finish_times(task, 3).await, [10, 10, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_trial_larger_than_the_machine_runs_alone() {
    assert_eq!(finish_times(Task { cpus: 16.0, ..TASK }, 2).await, [10, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_runs_32_trials_at_once() {
    let fixture = Fixture::new(None, None);
    fixture.run(fixture.request(TASK, 33)).await;
    assert_eq!(fixture.engine.state().most_in_use, 32);
}

#[tokio::test(start_paused = true)]
async fn two_jobs_on_one_harness_share_its_limit() {
    let fixture = Fixture::with_concurrency(2);
    let first = fixture.run(fixture.request(Task { name: "first", ..TASK }, 3));
    let second = fixture.run(fixture.request(Task { name: "second", ..TASK }, 3));
    let (first, second) = tokio::join!(first, second);

    assert_eq!([first.results.score(), second.results.score()], [Some(1.0); 2]);
    assert_eq!(fixture.finish_times(), [10, 10, 20, 20, 30, 30]);
    assert_eq!(fixture.engine.state().most_in_use, 2);
}
