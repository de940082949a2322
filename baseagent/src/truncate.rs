//! Keeps the head and the tail of a long text.

/// The space reserved for the note that replaces the middle.
const NOTE_BYTES: usize = 160;

/// Cuts the middle out of `text` so that it has at most `limit` bytes, which must be more than
/// [`NOTE_BYTES`]. The note's count includes `omitted_bytes`, which were removed earlier.
pub(crate) fn truncate(text: &mut String, limit: usize, omitted_bytes: u64) {
    if text.len() <= limit {
        return;
    }
    let half = limit.saturating_sub(NOTE_BYTES) / 2;
    let boundary = |index: &usize| text.is_char_boundary(*index);
    let mut start = (0..=half).rev().find(boundary).unwrap_or(0);
    let mut end = (text.len() - half..text.len()).find(boundary).unwrap_or(text.len());
    // Cut at a line break if that gives up less than an eighth of the head or the tail.
    if let Some(newline) = text[..start].rfind('\n').filter(|at| start - at < half / 8) {
        start = newline;
    }
    if let Some(newline) = text[end..].find('\n').filter(|at| *at < half / 8) {
        end += newline + 1;
    }
    let missing = (end - start) as u64 + omitted_bytes;
    let note = format!(
        "\n[... {missing} bytes left out. Narrow the call, or send the output to a file and use \
         grep_files or read_file on it ...]\n"
    );
    text.replace_range(start..end, &note);
    text.shrink_to_fit();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn keeps_the_limit_both_ends_and_a_true_count(
            original in "[aé\n€😀]{0,600}",
            limit in 300..900usize,
            omitted_bytes in prop_oneof![Just(0), Just(u64::MAX / 2)],
        ) {
            let mut text = original.clone();
            truncate(&mut text, limit, omitted_bytes);
            prop_assert!(text.len() <= limit);
            if original.len() <= limit {
                prop_assert_eq!(text, original);
            } else {
                let (head, rest) = text.split_once("\n[... ").unwrap();
                let (note, tail) = rest.split_once(" ...]\n").unwrap();
                let missing: u64 = note.split(' ').next().unwrap().parse().unwrap();
                prop_assert!(original.starts_with(head) && original.ends_with(tail));
                prop_assert!(head.len().min(tail.len()) > (limit - NOTE_BYTES) / 3);
                prop_assert_eq!(head.len() + (missing - omitted_bytes) as usize + tail.len(), original.len());
            }
        }
    }
}
