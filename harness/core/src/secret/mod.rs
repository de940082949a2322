//! Keeps credentials out of everything that drydock writes or prints.
//!
//! Code that reads a value from a user calls [`note`]. If the value may be a credential, the whole
//! process knows it from then on. Code that writes or prints text calls [`redact`], or one of its
//! siblings, which puts a marker such as `[redacted:PGPASSWORD]` in its place. While no credential
//! is known, they return their input without reading it.
//!
//! | to write | use |
//! | --- | --- |
//! | a message | [`redact`] |
//! | what a command printed, which may have lost its middle | [`redact_output`] |
//! | a log, piece by piece | [`LogRedactor`] |
//! | JSON | [`redact_json`], [`redact_value`] |
//! | a model's reply, which a replay needs back | [`seal_reply`], [`unseal_reply`] |
//! | files whose true bytes are needed again | [`Sealer`], [`Redactions`] |

mod credential;
mod detect;
mod forms;
mod json;
mod log;
mod record;
mod redactor;
mod registry;
mod replacer;
mod sealed;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use self::credential::{Credential, WITHHELD, fingerprint, has_fingerprint, variable_name};
pub use self::detect::{is_secret, keys_in, without_login};
pub use self::json::{comparable_json, redact_json, redact_value, seal_reply, unseal_reply};
pub use self::log::LogRedactor;
pub use self::registry::{any_known, find, note, note_all, remember};
pub use self::replacer::Stream;
pub use self::sealed::{Redactions, Sealer, Unsealer};

/// A provider's key that is shorter is a placeholder, such as `EMPTY`. Hiding it would garble text.
pub const MIN_KEY_BYTES: usize = 8;

/// A value that is, or may hold, a credential. It cannot be serialized or printed:
///
/// ```compile_fail
/// serde_json::to_string(&drydock_core::secret::Secret::new("hunter2"));
/// ```
/// ```compile_fail
/// format!("{:?}", drydock_core::secret::Secret::new("hunter2"));
/// ```
#[derive(Clone, Default)]
pub struct Secret<T>(T);

impl<T> Secret<T> {
    /// Wraps `value`. To have a credential redacted as well, [`note`] it.
    pub fn new(value: T) -> Self {
        Self(value)
    }

    /// The value, to hand to the program that needs it.
    pub fn expose(&self) -> &T {
        &self.0
    }
}

/// `text` with a marker in place of each known credential.
pub fn redact(text: &str) -> Cow<'_, str> {
    match registry::redactor() {
        Some(redactor) => redactor.hide.replace_text(text),
        None => text.into(),
    }
}

/// Like [`redact`], for what a command printed. It also hides the halves of a credential that were
/// left on either side of a `[... N bytes omitted ...]` line.
pub fn redact_output(output: &[u8]) -> Cow<'_, [u8]> {
    match registry::redactor() {
        Some(redactor) => redactor.redact_output(output).into(),
        None => output.into(),
    }
}
