//! The server's figures, for Prometheus.

use std::sync::atomic::AtomicU64;

use anyhow::Result;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::api::ScoringState;
use super::overview::overview;
use super::state::Shared;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// One label. Its value is never a team's text.
type Label = [(&'static str, String); 1];
type Figure = Gauge<f64, AtomicU64>;

/// What has happened since the server started.
#[derive(Default)]
pub struct Counters {
    responses: Family<Label, Counter>,
    uploads: Family<Label, Counter>,
}

impl Counters {
    pub fn count_response(&self, status: u16) {
        self.responses.get_or_create(&[("code", status.to_string())]).inc();
    }

    /// `outcome` is `entered`, `repeated`, or the code of a refusal.
    pub fn count_upload(&self, outcome: &str) {
        self.uploads.get_or_create(&[("outcome", outcome.to_owned())]).inc();
    }
}

pub fn render(shared: &Shared) -> Result<String> {
    let mut registry = Registry::with_prefix("drydock");
    let Counters { responses, uploads } = &shared.counters;
    registry.register("http_responses", "Answers, by status", responses.clone());
    registry.register("uploads", "Uploads, by what became of them", uploads.clone());

    let overview = overview(shared)?;
    let waiting = overview.queue.iter().flat_map(|entry| entry.trials_left).sum();
    let counts = [
        ("entries", "Entries in the ledger", shared.shown().teams.ledger.entries.len()),
        ("entries_queued", "Entries that have trials to run", overview.queue.len()),
        ("entries_held", "Entries that await a ruling", overview.held.len()),
        ("trials_left", "Planned trials that have no result", waiting),
        ("trials_running", "Trials that are running", overview.running.len()),
        ("connections", "Open connections", shared.limits.connections.total()),
        ("streams", "Open status streams", shared.limits.streams.total()),
    ];
    for (name, help, count) in counts {
        let gauge = Figure::default();
        gauge.set(count as f64);
        registry.register(name, help, gauge);
    }

    let [states, spent] = [(); 2].map(|()| Family::<Label, Figure>::default());
    for state in ScoringState::VARIANTS {
        let is_current = f64::from(u8::from(*state == overview.scoring));
        states.get_or_create(&[("state", state.to_string())]).set(is_current);
    }
    for phase in overview.spending {
        let label = [("phase", phase.phase.unwrap_or_default())];
        spent.get_or_create(&label).set(phase.spent_usd.unwrap_or(0.0));
    }
    registry.register("scoring", "1 for what the loop that runs batches is doing", states);
    registry.register("spent_usd", "What each phase has spent on the model", spent);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}
