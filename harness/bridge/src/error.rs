use std::{fmt, io};

/// The result of a call to an environment.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that failed. A command that ran and exited non-zero is not an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The category of the failure, for a program to act on.
    pub kind: ErrorKind,
    /// The explanation, for a person to read.
    pub message: String,
}

/// Why a call failed. Each value is its JSON-RPC error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No such file, folder, program, user or handle.
    NotFound = 1,
    /// The user may not do this.
    PermissionDenied = 2,
    /// Any other refusal by the operating system.
    Io = 3,
    /// The environment is gone, and every later call fails too.
    Closed = 4,
    /// An upload or download failed on the caller's own machine, for example because its disk is
    /// full. This code is never sent over the bridge.
    Own = 5,
    /// The message was not JSON-RPC.
    Malformed = -32700,
    /// The method does not exist.
    UnknownMethod = -32601,
    /// The parameters are wrong or past a limit.
    Invalid = -32602,
}

impl Error {
    /// Makes an error from its kind and message.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// An operating system error about `subject`, usually a path.
    pub fn io(subject: impl fmt::Display, error: &io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::InvalidInput => ErrorKind::Invalid,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format_args!("{subject}: {error}"))
    }

    /// Rebuilds an error that a peer sent. Unknown codes become `Io`. So does the code of `Own`, so
    /// that a container cannot blame the caller's machine.
    pub(crate) fn from_code(code: i64, message: String) -> Self {
        use ErrorKind::*;
        let kind = [NotFound, PermissionDenied, Closed, Malformed, UnknownMethod, Invalid]
            .into_iter()
            .find(|kind| *kind as i64 == code);
        Self { kind: kind.unwrap_or(Io), message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
