//! Paths as JSON strings, which must be valid UTF-8 although file names need not be.
//!
//! An invalid byte is written as one of the last 128 private-use characters: 0xE9 becomes U+10FFE9.
//! Every name in a listing can therefore be sent back and opened.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const ESCAPE_BASE: u32 = 0x10_FF00;

/// The byte that `character` stands for, if it is one of the escape characters.
fn escaped_byte(character: char) -> Option<u8> {
    let byte = u32::from(character).checked_sub(ESCAPE_BASE)?;
    u8::try_from(byte).ok().filter(|byte| !byte.is_ascii())
}

/// The text that stands for a path of this machine.
pub fn encode(path: &Path) -> String {
    let escape = |byte: &u8| char::from_u32(ESCAPE_BASE + u32::from(*byte));
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match escaped_byte(character) {
                // The name really contains an escape character, so its bytes are escaped too.
                Some(_) => text.extend(character.to_string().as_bytes().iter().filter_map(escape)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(escape));
    }
    text
}

/// The path on this machine that a path in an operation or an [`Entry`](crate::Entry) stands for.
pub fn decode(text: &str) -> PathBuf {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match escaped_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_name_round_trips(raw: Vec<u8>, text in "[a\u{e9}\u{10FF41}\u{10FFC3}]{0,4}") {
            let path = PathBuf::from(OsString::from_vec([raw, text.into_bytes()].concat()));
            prop_assert_eq!(decode(&encode(&path)).into_os_string(), path.into_os_string());
        }
    }
}
