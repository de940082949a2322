//! The log: each job's `drydock.log`, and what `-v` prints.
//!
//! drydock's crates log with `tracing`, inside spans named `job`, `trial` and `phase`. The [`layer`]
//! here turns each event into one line, and writes it to the log of the job that it happened in.
//! The first job installs the layer, unless the program has a subscriber of its own. Such a program
//! adds [`layer`] to its subscriber.

use std::fmt::{Debug, Write as _};
use std::io::Write;
use std::path::Path;
use std::sync::Once;
use std::sync::mpsc::Sender;

use anyhow::{Context as _, Result};
use drydock_core::{secret, text};
use tracing::field::Field;
use tracing::{Event, Instrument, Level, Span, Subscriber, span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

const FILE: &str = "drydock.log";
const MAX_LINE_CHARS: usize = 2_000;
/// An agent can cause lines, for example by making bad model calls, so each trial has a limit.
const MAX_TRIAL_BYTES: usize = 1 << 20;
/// The most that is held for a job that has no folder yet.
const MAX_PENDING_BYTES: usize = 1 << 20;

/// Installs [`layer`] for the whole process, unless it has a subscriber already.
pub fn install(echo: Option<Sender<String>>) {
    _ = tracing::subscriber::set_global_default(Registry::default().with(layer(echo)));
}

/// The layer that writes each job's log. Every line, of any job or of none, is also sent to `echo`.
/// That is a channel so that a slow reader cannot use up an agent's time.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(
    echo: Option<Sender<String>>,
) -> impl Layer<S> {
    // Other crates are left out, since an HTTP client may log a key.
    LogLayer { echo }.with_filter(Targets::new().with_target("drydock", Level::DEBUG))
}

/// Runs `work` in a new `job` span. Its lines are held until it calls [`write_to`].
pub(crate) async fn in_job<T>(work: impl Future<Output = T>) -> T {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| install(None));
    Box::pin(work).instrument(tracing::info_span!("job")).await
}

/// Appends the current job's lines, past and future, to the log in `folder`.
pub(crate) fn write_to(folder: &Path) -> Result<()> {
    let attach = |(id, subscriber): (&span::Id, &tracing::Dispatch)| {
        let span = subscriber.downcast_ref::<Registry>().and_then(|spans| spans.span(id))?;
        let mut extensions = span.extensions_mut();
        Some(extensions.get_mut::<SpanLog>()?.open(folder))
    };
    Span::current().with_subscriber(attach).flatten().context("the subscriber has no log layer")?
}

struct LogLayer {
    echo: Option<Sender<String>>,
}

/// What the layer knows of one span.
#[derive(Default)]
struct SpanLog {
    /// How a line names the span, such as " trial=hello-world__1".
    label: String,
    /// Of a trial: the size of its lines so far.
    bytes: usize,
    /// Of a job: its log, once it has a folder.
    file: Option<fs_err::File>,
    /// Of a job: its lines until then.
    pending: String,
}

impl SpanLog {
    fn open(&mut self, folder: &Path) -> Result<()> {
        let mut file =
            fs_err::OpenOptions::new().create(true).append(true).open(folder.join(FILE))?;
        file.write_all(std::mem::take(&mut self.pending).as_bytes())?;
        self.file = Some(file);
        self.label = format!(" job={}", folder.file_name().unwrap_or_default().display());
        Ok(())
    }

    fn append(&mut self, line: &str) {
        match &mut self.file {
            // There is nowhere to report this error. A full disk also fails the trial's result.
            Some(file) => _ = file.write_all(line.as_bytes()),
            None if self.pending.len() < MAX_PENDING_BYTES => self.pending += line,
            None => {}
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogLayer {
    fn on_new_span(&self, fields: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut log = SpanLog::default();
        fields.record(&mut |_: &Field, value: &dyn Debug| {
            log.label = format!(" {}={value:?}", span.name());
        });
        span.extensions_mut().insert(log);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let spans =
            Vec::from_iter(context.event_scope(event).into_iter().flat_map(|it| it.from_root()));
        let mut line = format!("{:.3} {:<5}", jiff::Timestamp::now(), event.metadata().level());
        for span in &spans {
            line.extend(span.extensions().get::<SpanLog>().map(|log| log.label.as_str()));
        }
        let mut fields = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => _ = write!(fields, " {value:?}"),
            name => _ = write!(fields, " {name}={value:?}"),
        });
        line += &secret::redact(&fields);
        // A message may quote an agent, which must not be able to forge a line.
        let line = text::printable(&line).replace('\n', "\\n");
        let line = text::abridge(&line, MAX_LINE_CHARS - 1);

        // The innermost span comes first, so that a trial's limit applies before a job's write.
        for span in spans.iter().rev() {
            let mut extensions = span.extensions_mut();
            let Some(log) = extensions.get_mut::<SpanLog>() else { continue };
            log.bytes += line.len();
            match span.name() {
                "trial" if log.bytes > MAX_TRIAL_BYTES => return,
                "job" => log.append(&format!("{line}\n")),
                _ => {}
            }
        }
        if let Some(echo) = &self.echo {
            _ = echo.send(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use tracing::{info, info_span};

    use super::*;

    /// Runs `work` in a job's span, with the job's folder, and returns its log.
    fn log_of(work: impl FnOnce(&Path)) -> String {
        let folder = tempfile::tempdir().unwrap();
        let subscriber = Registry::default().with(layer(None));
        tracing::subscriber::with_default(subscriber, || {
            info_span!("job").in_scope(|| work(folder.path()));
        });
        fs_err::read_to_string(folder.path().join(FILE)).unwrap()
    }

    #[test]
    fn a_job_gets_its_earlier_lines_and_none_from_elsewhere() {
        let log = log_of(|folder| {
            info!("before the folder");
            write_to(folder).unwrap();
            info!(target: "hyper", "from another crate");
            info_span!(parent: None, "job").in_scope(|| info!("from another job"));
            info!("after the folder");
        });
        let lines = Vec::from_iter(log.lines());
        assert_eq!(lines.len(), 2, "{log}");
        assert!(lines[0].ends_with("INFO  before the folder"), "{log}");
        assert!(lines[1].ends_with(" after the folder"), "{log}");
    }

    #[test]
    fn a_message_stays_one_printable_line_and_keeps_its_end() {
        let log = log_of(|folder| {
            write_to(folder).unwrap();
            info!("one\ntwo\u{1b}[2J{} the cause", "é".repeat(5_000));
        });
        assert_eq!(log.lines().count(), 1);
        assert_eq!(log.trim_end().chars().count(), MAX_LINE_CHARS);
        assert!(log.contains(r"one\ntwo\u{1b}[2J") && log.ends_with(" the cause\n"), "{log}");
    }

    #[test]
    fn a_noisy_trial_is_cut_off_and_others_are_not() {
        let log = log_of(|folder| {
            write_to(folder).unwrap();
            let noise = "x".repeat(1_000);
            info_span!("trial", name = %"noisy").in_scope(|| (0..2_000).for_each(|_| info!(noise)));
            info_span!("trial", name = %"quiet").in_scope(|| info!("heard"));
        });
        assert!(log.len().abs_diff(MAX_TRIAL_BYTES) < 2_000, "{}", log.len());
        assert!(log.ends_with(" trial=quiet heard\n"));
    }
}
