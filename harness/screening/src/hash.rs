//! A quick hash of words and of sequences. It is the same on every machine, so a verdict is too.

/// Adds `value` to the hash of a sequence.
pub fn mix(hash: u64, value: u64) -> u64 {
    let mixed = (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 32)
}

/// The hash of a sequence. Each kind of sequence has its own `seed`.
pub fn of_all(seed: u64, values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(seed, mix)
}

/// The FNV-1a hash of a word, in whatever case it is written.
pub fn of_word(word: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| {
        (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x0100_0000_01b3)
    };
    word.iter().fold(0xcbf2_9ce4_8422_2325, step)
}
