//! What a listener hears.

use serde_json::json;

use crate::support::{Fixture, TASK, only_record};

#[tokio::test(start_paused = true)]
async fn events_come_in_order_and_serialize() {
    let fixture = Fixture::with_concurrency(1);
    fixture.engine.update(|state| state.failing_starts = vec![1]);
    let job = fixture.run(fixture.request(TASK, 1)).await;

    let record = only_record(&job);
    let phase = |phase| json!({"event": "phase", "trial": record.name, "phase": phase});
    let cause = "start 1 failed, as the test asked";
    let expected = json!([
        {"event": "connected"},
        {"event": "trials_planned", "count": 1},
        phase("starting"),
        {"event": "retrying", "trial": record.name, "cause": cause},
        phase("starting"),
        phase("agent"),
        phase("grading"),
        {"event": "finished", "record": record},
    ]);
    assert_eq!(json!(fixture.events()), expected);
}
