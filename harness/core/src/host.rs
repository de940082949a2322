//! Runs the programs of this machine, such as git, pip and docker, with a deadline and bounded
//! output.
//!
//! Only the program's name is logged, since its arguments may hold a URL with a password.

use std::process::{ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
pub use tokio::process::Command;
use tokio::time::timeout;

use crate::log::OrLog;
use crate::{awake, text};

/// Standard output is closed after this many bytes, which ends a program that keeps writing.
const MAX_STDOUT_BYTES: u64 = 32 << 20;
/// Only the end of standard error is kept, since that is where a program says why it failed.
const MAX_STDERR_BYTES: usize = 256 << 10;
/// How long to keep reading after the exit. A child of the program may hold a stream open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A program ran past its deadline, and was killed.
#[derive(Debug, thiserror::Error)]
#[error("it timed out after {} s", .0.as_secs())]
pub struct TimedOut(Duration);

/// How a program ended, and what it printed.
pub struct Output {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// The end of its standard error.
    pub stderr: String,
}

/// Where a program's standard error goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Stderr {
    /// Into [`Output::stderr`], with each URL cut down by [`hosts_only`].
    Capture,
    /// Into [`Output::stderr`], and standard output goes there too, in the order of printing.
    Merge,
    /// To drydock's own standard error, so that the user sees the program's progress.
    Inherit,
}

/// Runs `command` with no input, and kills it after `limit`. A failing exit status is no error.
pub async fn output(command: &mut Command, stderr: Stderr, limit: Duration) -> Result<Output> {
    let program = name_of(command);
    let (stdout_reader, stdout_writer) = std::io::pipe()?;
    let (stderr_reader, stderr_writer) = std::io::pipe()?;
    command.stdout(stdout_writer).stderr(stderr_writer.try_clone()?);
    match stderr {
        Stderr::Capture => {}
        Stderr::Merge => _ = command.stdout(stderr_writer.try_clone()?),
        Stderr::Inherit => _ = command.stderr(Stdio::inherit()),
    }
    drop(stderr_writer);
    let spawned = command.stdin(Stdio::null()).kill_on_drop(true).spawn();
    // `command` holds the pipes' writing ends, and the readers see no end until those are closed.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child =
        spawned.with_context(|| format!("cannot start {program}; is it installed and on PATH?"))?;

    let mut out = Vec::new();
    let mut err = Vec::new();
    let read_stdout = async {
        let reader = pipe::Receiver::from_owned_fd(stdout_reader.into())?;
        reader.take(MAX_STDOUT_BYTES).read_to_end(&mut out).await
    };
    let read_stderr = async {
        let mut reader = pipe::Receiver::from_owned_fd(stderr_reader.into())?;
        while reader.read_buf(&mut err).await? > 0 {
            err.drain(..err.len().saturating_sub(MAX_STDERR_BYTES));
        }
        Ok(())
    };
    let status = {
        let mut read = std::pin::pin!(async { tokio::try_join!(read_stdout, read_stderr) });
        let exit = async {
            tokio::select! {
                read = &mut read => read.and(child.wait().await),
                status = child.wait() => {
                    timeout(DRAIN_TIMEOUT, read).await.or_log("reading a program's last output");
                    status
                }
            }
        };
        awake::timeout(limit, exit).await.ok_or(TimedOut(limit))??
    };
    tracing::debug!("{program} ended with {status}");
    let err = String::from_utf8_lossy(&err);
    Ok(Output {
        status,
        stdout: String::from_utf8_lossy(&out).into_owned(),
        stderr: if stderr == Stderr::Capture { hosts_only(&err) } else { err.into_owned() },
    })
}

/// [`output`], for code that is not async. It may be called from any thread.
pub fn output_blocking(command: &mut Command, stderr: Stderr, limit: Duration) -> Result<Output> {
    let program = name_of(command);
    let span = tracing::Span::current();
    // A thread that already drives a runtime cannot start another, so this takes a new thread.
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        span.in_scope(|| runtime.block_on(output(command, stderr, limit)))
    };
    let joined = std::thread::scope(|scope| scope.spawn(work).join());
    match joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
        Err(error) if error.is::<TimedOut>() => bail!("{program} took too long and was stopped"),
        finished => finished,
    }
}

/// Runs a program that must succeed. If it fails, the error is the end of what it printed.
pub async fn run(command: &mut Command, limit: Duration) -> Result<()> {
    // In a process group of its own, it is not killed by Ctrl-C before drydock decides to stop.
    command.process_group(0);
    let Output { status, stderr, .. } = output(command, Stderr::Merge, limit).await?;
    if status.success() {
        return Ok(());
    }
    let printed = text::last_lines(stderr.as_bytes(), 15);
    Err(anyhow!(printed.unwrap_or_else(|| format!("{}: {status}", name_of(command)))))
}

fn name_of(command: &Command) -> String {
    command.as_std().get_program().to_string_lossy().into_owned()
}

/// Whether `program` is on the `PATH`.
pub fn has(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// The words that start Docker Compose 2 or later: `docker compose` or `docker-compose`.
pub fn compose_command() -> Result<&'static [&'static str]> {
    static FOUND: OnceLock<Option<&[&str]>> = OnceLock::new();
    let is_current = |words: &&[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(["version", "--short"]);
        output_blocking(&mut command, Stderr::Capture, Duration::from_secs(120))
            .or_log("looking for Docker Compose")
            .is_some_and(|version| version.status.success() && !version.stdout.starts_with("1."))
    };
    let candidates = [["docker", "compose"].as_slice(), &["docker-compose"]];
    FOUND.get_or_init(|| candidates.into_iter().find(is_current)).context(
        "multi-container tasks need Docker Compose 2 or later: https://docs.docker.com/compose/install/",
    )
}

/// Cuts every URL in `text` down to its scheme and host.
pub fn hosts_only(text: &str) -> String {
    let shorten = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let url = rest.trim_end_matches(|c: char| c.is_whitespace() || "'\"):,".contains(c));
        let authority = url.split(['/', '?', '#']).next().unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default();
        format!("{scheme}://{host}/…{}", &rest[url.len()..])
    };
    text.split_inclusive(char::is_whitespace).map(shorten).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_stopped_at_the_deadline() {
        let started = std::time::Instant::now();
        let limit = Duration::from_millis(50);
        let result = output_blocking(Command::new("sleep").arg("30"), Stderr::Capture, limit);
        assert_eq!(result.err().unwrap().to_string(), "sleep took too long and was stopped");
        assert!(started.elapsed() < Duration::from_secs(10));
    }

    #[test]
    fn urls_lose_their_passwords_paths_and_queries() {
        assert_eq!(
            hosts_only("see 'https://me:p@ss@index.example:8/token/x?key=1': no\n"),
            "see 'https://index.example:8/…': no\n"
        );
    }
}
