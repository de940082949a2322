//! Runs a program of the host, such as git or pip, with a deadline and bounded output.

use std::{
    io::Read,
    process::{Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};

/// A stream is closed after this many bytes, which ends a program that writes on.
const MAX_OUTPUT: u64 = 32 << 20;

/// How long output is awaited after the exit. A helper that lives on may hold a stream open.
const LINGER: Duration = Duration::from_secs(2);

/// What a program left behind.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    /// With every URL cut down to its scheme and host, since the rest may hold a credential.
    pub stderr: String,
}

/// Runs `command` with no input, and kills it at `deadline`.
pub fn run(command: &mut Command, deadline: Instant) -> Result<Finished> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot start {program}; is it installed and on PATH?"))?;
    let streams = [child.stdout.take().map(collect), child.stderr.take().map(collect)];
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if Instant::now() >= deadline {
            child.kill()?;
            child.wait()?;
            bail!("{program} took too long and was stopped");
        }
        thread::sleep(Duration::from_millis(5));
    };
    let [stdout, stderr] =
        streams.map(|stream| stream.and_then(|s| s.recv_timeout(LINGER).ok()).unwrap_or_default());
    Ok(Finished { status, stdout, stderr: hosts_only(&stderr) })
}

fn collect(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        // What arrived before a broken read is still worth having.
        let _ = stream.take(MAX_OUTPUT).read_to_end(&mut bytes);
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    });
    receiver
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
        let started = Instant::now();
        let result = run(Command::new("sleep").arg("30"), started + Duration::from_millis(50));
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
