//! How a command ends, and where it writes. Data goes to standard output, and all else to standard
//! error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use drydock_core::{secret, text};
use drydock_runner::NoEngine;

/// The process's exit code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const DONE: Self = Self(0);
    pub const CHECK_FAILED: Self = Self(1);
    pub const BAD_INPUT: Self = Self(2);
    pub const INCOMPLETE: Self = Self(3);
    pub const INTERRUPTED: Self = Self(130);

    pub fn of_check(passed: bool) -> Self {
        if passed { Self::DONE } else { Self::CHECK_FAILED }
    }

    /// Prints the error, and chooses its code.
    pub fn of_error(error: anyhow::Error) -> Self {
        say(format!("error: {error:#}"));
        let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        let disk_is_full = io_errors
            .any(|it| matches!(it.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded));
        if disk_is_full || error.is::<NoEngine>() { Self::INCOMPLETE } else { Self::BAD_INPUT }
    }
}

/// Ends the process as clap would. Its message may quote an argument, so that is redacted first.
pub fn exit_with_usage(error: clap::Error) -> ! {
    if let Some(refusal) = crate::run::harbor::refusal(&error) {
        say(format!("error: {refusal}"));
        std::process::exit(Exit::BAD_INPUT.0.into());
    }
    let mut previous = String::new();
    for argument in std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()) {
        // `--ae TOKEN value` is a common slip for `--ae TOKEN=value`.
        let is_name = previous.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        let name = if is_name && !argument.starts_with('-') { &previous } else { "" };
        // So is `--ae TOKEN:value`, where the name is a part of the argument.
        let is_pair = ["--ae", "--ve", "--ak", "--agent-env", "--verifier-env", "--agent-kwarg"]
            .contains(&&*previous);
        if secret::is_secret(name, &argument) || is_pair && secret::is_secret(&argument, &argument)
        {
            secret::remember("ARGUMENT", &argument);
        }
        previous = argument;
    }
    let message = error.to_string();
    if secret::redact(&message) == message {
        error.exit();
    }
    say(message.trim_end());
    std::process::exit(error.exit_code())
}

/// Writes data to standard output. A job does not fail because its reader has gone.
///
/// Data has scores, hashes and names, which must stay as they are. So it is not redacted here, but
/// where its free text was recorded.
pub fn print(data: impl Display) {
    _ = writeln!(io::stdout(), "{data}");
}

/// Writes a message to standard error, redacted, and with any control characters spelled out.
pub fn say(message: impl Display) {
    _ = writeln!(io::stderr(), "{}", text::printable(&secret::redact(&message.to_string())));
}

/// `path` as it is typed in a shell. The `./` keeps it apart from a built-in agent's name.
pub fn shell_word(path: &std::path::Path) -> String {
    let path = path.to_string_lossy();
    let path = if path.starts_with(['.', '/']) { path.into() } else { format!("./{path}") };
    if path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        return path;
    }
    format!("'{}'", path.replace('\'', r"'\''"))
}
