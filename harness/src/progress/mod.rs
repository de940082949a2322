//! Follows a request for the user: shows its events, and cancels it on Ctrl-C.
//!
//! A terminal gets a live bar. Anything else gets plain lines.

mod running;

use std::io::IsTerminal;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use drydock_core::{OrLog, TrialRecord, list_rewards, text};
use drydock_runner::{CancellationToken, Event, Events, RunOptions};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use self::running::RunningTrials;
use crate::flags::JobFlags;
use crate::output::{Exit, say};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const STOPPING: &str =
    "stopping, and removing containers. Finished trials are kept. Ctrl-C again leaves at once.";

/// Set by `-v`, since the log would break up the bar.
pub static HIDE_BAR: AtomicBool = AtomicBool::new(false);
/// Cancelled by the first Ctrl-C, TERM or HUP.
static INTERRUPT: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// The exit code of a request that left work undone.
pub fn unfinished() -> Exit {
    if INTERRUPT.is_cancelled() { Exit::INTERRUPTED } else { Exit::INCOMPLETE }
}

/// Starts to listen for Ctrl-C, TERM and HUP. The first cancels what this returns.
pub fn stop_signal() -> std::io::Result<CancellationToken> {
    listen_for_signals()?;
    Ok(INTERRUPT.clone())
}

/// Runs `request`, and shows its progress.
pub async fn with_progress<F: Future>(
    flags: &JobFlags,
    request: impl FnOnce(RunOptions) -> F,
) -> F::Output {
    // Events go through a channel, so that a blocked terminal holds up no trial.
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();

    let events = Events::to(move |event| match event {
        // Until now there was nothing to clean up, so Ctrl-C simply ended the process.
        Event::Connected => _ = listen_for_signals().or_log("listening for Ctrl-C"),
        event => _ = sender.send(event),
    });
    let options = RunOptions { events, cancel: INTERRUPT.clone(), ..flags.options() };
    let mut work = Box::pin(request(options));

    let bar = ProgressBar::hidden();
    let mut progress =
        Progress { bar, total: None, quiet: flags.quiet, running: RunningTrials::default() };
    let mut redraws = tokio::time::interval(REDRAW_INTERVAL);
    redraws.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    let mut interrupted = false;
    let result = loop {
        tokio::select! {
            biased;
            () = INTERRUPT.cancelled(), if !interrupted => {
                interrupted = true;
                progress.show(Event::Warning { message: STOPPING.to_owned() });
            }
            _ = redraws.tick(), if !progress.bar.is_hidden() => progress.list_running(),
            Some(event) = received.recv() => progress.show(event),
            result = &mut work => break result,
        }
    };
    while let Ok(event) = received.try_recv() {
        progress.show(event);
    }
    progress.bar.finish_and_clear();
    result
}

/// The first Ctrl-C, TERM or HUP cancels the request. A Ctrl-C or TERM after that exits at once.
fn listen_for_signals() -> std::io::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = (!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose()?;
    tokio::spawn(async move {
        let hung_up = async { hangup.as_mut()?.recv().await };
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, Some(()) = hung_up => {} }
        INTERRUPT.cancel();
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        std::process::exit(Exit::INTERRUPTED.0.into());
    });
    Ok(())
}

/// Whether drydock was started to outlive its terminal, as by `nohup`.
#[allow(unsafe_code)]
fn ignores_hangup() -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// A trial that has ended, in one line.
pub fn describe_trial(record: &TrialRecord) -> String {
    let TrialRecord { agent, task, attempt, status, .. } = record;
    let outcome = match record.reward {
        Some(reward) => format!("reward {reward:.2}"),
        None if record.lacks_single_reward() => {
            format!("rewards {}", list_rewards(&record.rewards))
        }
        None => status.to_string(),
    };
    let time = text::duration(record.time.seconds());
    format!("{agent} on {task} #{attempt}: {outcome} in {time}")
}

struct Progress {
    bar: ProgressBar,
    total: Option<usize>,
    quiet: bool,
    running: RunningTrials,
}

impl Progress {
    fn show(&mut self, event: Event) {
        match event {
            Event::Connected => {}
            Event::TrialsPlanned { count } => self.start_bar(count),
            Event::Warning { message } => self.bar.suspend(|| say(format!("warning: {message}"))),
            Event::Preparing { message } => self.line(&message),
            Event::Phase { trial, phase } => self.running.enter(trial, phase),
            Event::Command { trial, command } => self.running.start_command(&trial, command),
            Event::Usage { trial, usage } => self.running.update_usage(&trial, usage),
            Event::Retrying { trial, cause } => {
                self.line(&format!("{trial}: trying again after: {cause}"))
            }
            Event::Finished { record } => self.finished(&record),
        }
    }

    fn list_running(&self) {
        if self.bar.is_hidden() {
            return;
        }
        let (height, width) = console::Term::stderr().size();
        self.bar.set_message(self.running.lines(width.into(), height.into()));
    }

    fn start_bar(&mut self, total: Option<usize>) {
        self.bar.finish_and_clear();
        self.bar = ProgressBar::hidden();
        self.total = total;
        let has_terminal = std::io::stderr().is_terminal() && !HIDE_BAR.load(Relaxed);
        if self.quiet || total == Some(0) || !has_terminal {
            return;
        }
        self.bar = ProgressBar::new(total.unwrap_or(0) as u64);
        let count = if total.is_some() { "{bar:30.cyan/dim} {pos}/{len}" } else { "{pos}" };
        let template = format!("{{spinner}} {count} trials, {{elapsed}}{{msg:.dim}}");
        if let Ok(style) = ProgressStyle::with_template(&template) {
            self.bar.set_style(style.progress_chars("━╸─"));
        }
        self.bar.enable_steady_tick(REDRAW_INTERVAL);
    }

    fn finished(&mut self, record: &TrialRecord) {
        self.running.remove(&record.name);
        self.list_running();
        self.bar.inc(1);
        let done = self.bar.position();
        let total = self.total.map(|total| format!("/{total}")).unwrap_or_default();
        self.line(&format!("[{done}{total}] {}", describe_trial(record)));
    }

    fn line(&self, line: &str) {
        if !self.quiet {
            self.bar.suspend(|| say(line));
        }
    }
}
