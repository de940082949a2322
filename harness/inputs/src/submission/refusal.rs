//! Why a submission was not loaded.

use std::io;

use drydock_core::text;
use serde::Serialize;

/// A submission broke a rule, or could not be read.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The submission's fault. Trying again gives the same answer.
    #[error(transparent)]
    Refused(Refusal),
    /// It could not be checked, for example because of a wrong path, an unreachable repository or a
    /// full disk.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

impl From<io::Error> for LoadError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}

/// The first rule that a submission broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    /// The rule.
    pub code: Code,
    /// For the participant: one line, safe to print, with no path of the host in it.
    pub message: String,
}

/// A rule for submissions. The names are stable, and docs/submissions.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    /// The ZIP is empty, or holds no files.
    EmptyZip,
    /// The file is not a ZIP, is damaged, or uses a compression other than Deflate.
    InvalidZip,
    /// The file is not a tarball, is damaged, or uses a compression other than gzip.
    InvalidTarball,
    /// A git URL that is handed in does not end in a commit's full hash.
    UnpinnedCommit,
    /// A git URL that is handed in holds a password or a token.
    LoginInUrl,
    /// Other code in the challenge has a hash that begins with the same 16 digits.
    HashCollision,
    /// The ZIP or the tarball is over `max_zip_bytes`.
    ZipTooLarge,
    /// A file in the ZIP has a password.
    EncryptedEntry,
    /// A file in the ZIP is over `max_ratio`.
    CompressionRatioTooHigh,
    /// The files are over `max_unpacked_bytes` in total.
    UncompressedSizeTooLarge,
    /// There are more than `max_files`.
    TooManyFiles,
    /// A path is over `max_depth`.
    PathTooDeep,
    /// A name is over `max_name_length`, or a path is too long for a file system.
    FilenameTooLong,
    /// A path starts with `/` or a drive letter.
    AbsolutePath,
    /// A path has `..` in it.
    ParentPath,
    /// A path is empty, is not UTF-8, or has a control character or a backslash.
    UnsafePath,
    /// Two entries have the same path.
    DuplicatePath,
    /// An entry is a symbolic link.
    SymlinkEntry,
    /// An entry is a pipe, a socket or a device.
    SpecialFile,
    /// A file is an archive, and `allow_nested_archives` is off.
    NestedArchive,
    /// There is no `agent.py`, `pyproject.toml` or `agent.toml` at the top level.
    MissingEntrypoint,
    /// The agent's module is not text, or its program is built for another system.
    InvalidEntrypoint,
    /// The agent's module does not define its class.
    MissingAgentClass,
    /// A requirement cannot be parsed, or there are too many.
    InvalidRequirements,
    /// A requirement has an option of pip, or comes from a URL or from outside the submission.
    UnsafeRequirement,
    /// `pyproject.toml` is malformed, or does not say in full what to install.
    InvalidProject,
    /// `uv.lock` is malformed, or lacks a hash.
    InvalidLock,
    /// The project's dependencies have changed since `uv.lock` was made.
    StaleLock,
    /// `agent.toml` is wrong.
    InvalidManifest,
    /// The program that `agent.toml` starts is not there.
    MissingProgram,
    /// The Dockerfile cannot be parsed, or uses something that is not allowed.
    InvalidDockerfile,
    /// The submission names an image that the rules do not list.
    ImageNotAllowed,
    /// A `.gitignore` that applies to a folder is not text, or is too large.
    InvalidGitignore,
}

impl Code {
    /// A refusal under this rule. `message` may quote the submission.
    pub(super) fn because(self, message: impl AsRef<str>) -> LoadError {
        let message = text::printable(&text::shorten(message.as_ref(), 600)).replace('\n', "\\n");
        LoadError::Refused(Refusal { code: self, message })
    }
}

/// Returns early with a refusal. It takes a variant of [`Code`], and the arguments of `format!`.
macro_rules! refuse {
    ($code:ident, $($message:tt)*) => {
        return Err($crate::submission::refusal::Code::$code.because(format!($($message)*)))
    };
}
pub(super) use refuse;

/// A name or a line from a submission, short enough to leave room for the rest of a message.
pub(super) fn excerpt(text: &str) -> String {
    text::shorten(text, 100)
}

/// A size such as "1 MiB" or, if it is not a whole number of MiB, "1500 bytes".
pub(super) fn size(bytes: u64) -> String {
    match bytes {
        1.. if bytes.is_multiple_of(1 << 20) => format!("{} MiB", bytes >> 20),
        _ => format!("{bytes} bytes"),
    }
}
