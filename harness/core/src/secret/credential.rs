//! One known credential, and the fingerprint that a job stores in its place.

use std::num::NonZeroU32;
use std::sync::OnceLock;

use ring::pbkdf2;

use super::Secret;
use crate::digest;

/// How every fingerprint begins.
pub const WITHHELD: &str = "withheld:";
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("it is not zero");

/// A value that this process redacts.
pub struct Credential {
    /// The variable that a user exports to give it again.
    pub name: String,
    /// The value.
    pub value: Secret<String>,
    /// What its markers call it: its name, with a number if another value has that name too.
    pub(super) label: String,
    fingerprint: OnceLock<String>,
}

impl Credential {
    pub(super) fn new(name: &str, label: &str, value: &str) -> Self {
        Self {
            name: name.to_owned(),
            value: Secret::new(value.to_owned()),
            label: label.to_owned(),
            fingerprint: OnceLock::new(),
        }
    }

    /// Its [`fingerprint`], which is computed once.
    pub fn fingerprint(&self) -> &str {
        self.fingerprint.get_or_init(|| fingerprint(&self.name, self.value.expose()))
    }
}

/// What a job stores in place of a secret, so that `resume` notices if it is given another value.
///
/// It is slow to compute and has only 16 bits. So guessing is costly, and one in 65,536 wrong
/// guesses fits too. It has no random salt, because it is part of the hash of a job's settings.
pub fn fingerprint(name: &str, value: &str) -> String {
    let salt = format!("drydock:{}", variable_name(name));
    let mut hash = [0; 2];
    let algorithm = pbkdf2::PBKDF2_HMAC_SHA256;
    pbkdf2::derive(algorithm, ROUNDS, salt.as_bytes(), value.as_bytes(), &mut hash);
    format!("{WITHHELD}pbkdf2:{:04x}", u16::from_be_bytes(hash))
}

/// Whether `stored` is the fingerprint of `value`. A stored job may have a plain SHA-256 prefix.
pub fn has_fingerprint(name: &str, value: &str, stored: &str) -> bool {
    if stored.contains(":pbkdf2:") {
        return stored == fingerprint(name, value);
    }
    stored == format!("{WITHHELD}{:.8}", digest::of_bytes([name, value].join("=")))
}

/// `name` as a shell can export it: `x-api-key` becomes `x_api_key`.
pub fn variable_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let name: String = name.chars().map(plain).collect();
    if name.starts_with(|c: char| !c.is_ascii_digit()) { name } else { format!("_{name}") }
}
