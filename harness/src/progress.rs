//! Shows a job's events: live on a terminal, as plain lines anywhere else.

use std::{collections::BTreeMap, io::IsTerminal, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::CancellationToken;

use super::say;
use drydock_core::{event::Event, results::TrialRecord, text};
use drydock_report;

/// The most running trials listed under the bar.
const LISTED: usize = 8;
const STOPPING: &str =
    "stopping, and removing containers. Finished trials are kept. Ctrl-C again leaves at once.";

pub struct Progress {
    bar: ProgressBar,
    total: Option<usize>,
    quiet: bool,
    running: BTreeMap<String, &'static str>,
}

impl Progress {
    pub fn new(total: Option<usize>, quiet: bool) -> Self {
        let live = !quiet && total != Some(0) && std::io::stderr().is_terminal();
        let bar =
            if live { ProgressBar::new(total.unwrap_or(0) as u64) } else { ProgressBar::hidden() };
        let count = if total.is_some() { "{bar:30.cyan/dim} {pos}/{len}" } else { "{pos}" };
        if let Ok(style) = ProgressStyle::with_template(&format!(
            "{{spinner}} {count} trials, {{elapsed}}{{msg:.dim}}"
        )) {
            bar.set_style(style.progress_chars("━╸─"));
        }
        if live {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { bar, total, quiet, running: BTreeMap::new() }
    }

    pub async fn show(mut self, mut events: UnboundedReceiver<Event>, cancel: &CancellationToken) {
        let mut told = cancel.is_cancelled();
        loop {
            let event = tokio::select! {
                biased;
                () = cancel.cancelled(), if !told => {
                    told = true;
                    Some(Event::Warning(STOPPING.to_owned()))
                }
                event = events.recv() => event,
            };
            let Some(event) = event else { break };
            match event {
                Event::Warning(warning) => self.bar.suspend(|| say(format!("warning: {warning}"))),
                Event::Preparing(what) => self.line(&what),
                Event::Phase { trial, phase } => drop(self.running.insert(trial, phase)),
                Event::Retrying { trial, cause } => {
                    self.line(&format!("{trial}: trying again after: {cause}"))
                }
                Event::Finished(record) => self.finished(&record),
            }
            let listed = self
                .running
                .iter()
                .take(LISTED)
                .map(|(trial, phase)| format!("\n  {phase:<9}{trial}"));
            let more = (self.running.len() > LISTED)
                .then(|| format!("\n  and {} more", self.running.len() - LISTED));
            self.bar.set_message(text::printable(&listed.chain(more).collect::<String>()));
        }
        self.bar.finish_and_clear();
    }

    fn finished(&mut self, record: &TrialRecord) {
        self.running.remove(&record.name);
        self.bar.inc(1);
        let outcome = record
            .reward
            .map_or(report::word(record.status), |reward| format!("reward {reward:.2}"));
        let time = report::duration(record.time.seconds());
        let place = format!(
            "{}{}",
            self.bar.position(),
            self.total.map(|total| format!("/{total}")).unwrap_or_default()
        );
        self.line(&format!(
            "[{place}] {} on {} #{}: {outcome} in {time}",
            record.agent, record.task, record.attempt
        ));
    }

    fn line(&self, line: &str) {
        if !self.quiet {
            self.bar.suspend(|| say(line));
        }
    }
}
