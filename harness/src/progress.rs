//! Follows a request for the user: shows its events, and cancels it on Ctrl-C.
//!
//! A terminal gets a live bar. Anything else gets plain lines.

use std::{
    collections::BTreeMap,
    io::IsTerminal,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use drydock_core::{OrLog, Phase, TrialRecord, text};
use drydock_runner::{CancellationToken, Event, Events, RunOptions};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    flags::JobFlags,
    output::{Exit, say},
};

/// The most running trials that are listed under the bar.
const MAX_LISTED: usize = 8;
const STOPPING: &str =
    "stopping, and removing containers. Finished trials are kept. Ctrl-C again leaves at once.";

static BAR_IS_HIDDEN: AtomicBool = AtomicBool::new(false);

/// Leaves the terminal to the log, which would otherwise break up the bar.
pub fn hide_bar() {
    BAR_IS_HIDDEN.store(true, Relaxed);
}

/// Runs `request`, and shows its progress. Returns its result, and the exit code to use if it left
/// work undone.
pub async fn with_progress<F: Future>(
    flags: &JobFlags,
    request: impl FnOnce(RunOptions) -> F,
) -> (F::Output, Exit) {
    let cancel = CancellationToken::new();
    // Events go through a channel, so that a blocked terminal holds up no trial.
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let token = cancel.clone();
    let events = Events::to(move |event| match event {
        // Until now there was nothing to clean up, so Ctrl-C simply ended the process.
        Event::Connected => _ = cancel_on_signal(token.clone()).or_log("listening for Ctrl-C"),
        event => _ = sender.send(event),
    });
    let mut work =
        Box::pin(request(RunOptions { events, cancel: cancel.clone(), ..flags.options() }));

    let mut progress = Progress {
        bar: ProgressBar::hidden(),
        total: None,
        quiet: flags.quiet,
        running: BTreeMap::new(),
    };
    let mut interrupted = false;
    let result = loop {
        tokio::select! {
            biased;
            () = cancel.cancelled(), if !interrupted => {
                interrupted = true;
                progress.show(Event::Warning { message: STOPPING.to_owned() });
            }
            Some(event) = received.recv() => progress.show(event),
            result = &mut work => break result,
        }
    };
    while let Ok(event) = received.try_recv() {
        progress.show(event);
    }
    progress.bar.finish_and_clear();
    (result, if cancel.is_cancelled() { Exit::INTERRUPTED } else { Exit::INCOMPLETE })
}

/// The first Ctrl-C or TERM cancels the token. A second exits at once.
fn cancel_on_signal(cancel: CancellationToken) -> std::io::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        cancel.cancel();
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        std::process::exit(Exit::INTERRUPTED.0.into());
    });
    Ok(())
}

struct Progress {
    bar: ProgressBar,
    total: Option<usize>,
    quiet: bool,
    running: BTreeMap<String, Phase>,
}

impl Progress {
    fn show(&mut self, event: Event) {
        match event {
            Event::Connected => {}
            Event::TrialsPlanned { count } => self.start_bar(count),
            Event::Warning { message } => self.bar.suspend(|| say(format!("warning: {message}"))),
            Event::Preparing { message } => self.line(&message),
            Event::Phase { trial, phase } => _ = self.running.insert(trial, phase),
            Event::Retrying { trial, cause } => {
                self.line(&format!("{trial}: trying again after: {cause}"))
            }
            Event::Finished { record } => self.finished(&record),
        }
        let listed = self.running.iter().take(MAX_LISTED);
        let mut list: String =
            listed.map(|(trial, phase)| format!("\n  {phase:<9}{trial}")).collect();
        if self.running.len() > MAX_LISTED {
            list += &format!("\n  and {} more", self.running.len() - MAX_LISTED);
        }
        self.bar.set_message(text::printable(&list));
    }

    fn start_bar(&mut self, total: Option<usize>) {
        self.bar.finish_and_clear();
        self.bar = ProgressBar::hidden();
        self.total = total;
        if self.quiet
            || total == Some(0)
            || BAR_IS_HIDDEN.load(Relaxed)
            || !std::io::stderr().is_terminal()
        {
            return;
        }
        self.bar = ProgressBar::new(total.unwrap_or(0) as u64);
        let count = if total.is_some() { "{bar:30.cyan/dim} {pos}/{len}" } else { "{pos}" };
        let template = format!("{{spinner}} {count} trials, {{elapsed}}{{msg:.dim}}");
        if let Ok(style) = ProgressStyle::with_template(&template) {
            self.bar.set_style(style.progress_chars("━╸─"));
        }
        self.bar.enable_steady_tick(Duration::from_millis(200));
    }

    fn finished(&mut self, record: &TrialRecord) {
        self.running.remove(&record.name);
        self.bar.inc(1);
        let done = self.bar.position();
        let total = self.total.map(|total| format!("/{total}")).unwrap_or_default();
        let TrialRecord { agent, task, attempt, status, .. } = record;
        let outcome =
            record.reward.map_or(status.to_string(), |reward| format!("reward {reward:.2}"));
        let time = drydock_report::duration(record.time.seconds());
        self.line(&format!("[{done}{total}] {agent} on {task} #{attempt}: {outcome} in {time}"));
    }

    fn line(&self, line: &str) {
        if !self.quiet {
            self.bar.suspend(|| say(line));
        }
    }
}
