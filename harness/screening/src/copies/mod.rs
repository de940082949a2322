//! Finds entries whose code or prompts are close to an earlier entry's.
//!
//! 1. `language` and `lexer` turn a file into statements and strings, without comments or layout.
//!    `annotations` finds Python's type annotations, which are left out too.
//! 2. `features` hashes small pieces of those, in ways that renaming does not change.
//! 3. `fingerprint` collects an entry's features, less those of the templates. `borrowed` says
//!    which of its files are not its own work.
//! 4. `field` weighs each feature by how rare it is, and compares each entry with the few earlier
//!    ones in which its features first appeared. `overlap` measures each such pair.
//! 5. `evidence` finds the matching passages of two entries.

mod annotations;
mod borrowed;
mod evidence;
mod features;
mod field;
mod fingerprint;
mod language;
mod lexer;
mod overlap;
#[cfg(test)]
mod tests;

pub use evidence::passages;
pub use field::{DEFAULT_THRESHOLD, Entry, Field, NearCopy, Subject};
pub use fingerprint::{Fingerprint, Templates};
