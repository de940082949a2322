//! Why a submission was not loaded.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use drydock_core::text;

/// A submission broke a rule, or could not be looked at.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The submission's fault. Trying again gives the same answer.
    #[error(transparent)]
    Refused(Refusal),
    /// No verdict: a wrong path, an unreachable repository, a full disk.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

impl From<io::Error> for LoadError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}

/// The first rule that a submission broke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    pub code: Code,
    /// For the participant: one line, safe to print, with no path of the host in it.
    pub message: String,
}

/// A rule. The names are stable; docs/submissions.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    EmptyZip,
    InvalidZip,
    ZipTooLarge,
    EncryptedEntry,
    CompressionRatioTooHigh,
    UncompressedSizeTooLarge,
    TooManyFiles,
    PathTooDeep,
    FilenameTooLong,
    AbsolutePath,
    ParentPath,
    UnsafePath,
    DuplicatePath,
    SymlinkEntry,
    SpecialFile,
    NestedArchive,
    MissingEntrypoint,
    InvalidEntrypoint,
    MissingAgentClass,
    InvalidRequirements,
    UnsafeRequirement,
    InvalidManifest,
    MissingProgram,
    InvalidDockerfile,
    ImageNotAllowed,
}

impl Code {
    /// A refusal under this rule. `message` may quote the submission.
    pub(super) fn because(self, message: impl AsRef<str>) -> LoadError {
        let message = text::printable(&text::shorten(message.as_ref(), 600)).replace('\n', "\\n");
        LoadError::Refused(Refusal { code: self, message })
    }
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A name or a line from a submission, short enough to leave room for the rest of a message.
pub(super) fn excerpt(text: &str) -> String {
    text::shorten(text, 100)
}

/// A size as limits are usually written: "1 MiB", or else exactly.
pub(super) fn size(bytes: u64) -> String {
    match bytes {
        1.. if bytes.is_multiple_of(1 << 20) => format!("{} MiB", bytes >> 20),
        _ => format!("{bytes} bytes"),
    }
}
