use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// The space reserved for the `[... N bytes omitted ...]` line.
const NOTE_BYTES: usize = 48;

/// Keeps the head and the tail of a stream within a limit, and counts all of it.
#[derive(Default)]
pub(super) struct Capture {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// How many bytes were pushed since the last `take`, including those that were not kept.
    pub(super) total: u64,
}

impl Capture {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.total > self.limit as u64
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let tail_limit = self.limit - self.limit / 2;
        let (head, rest) = bytes.split_at(bytes.len().min(self.limit / 2 - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(tail_limit)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(tail_limit));
        self.tail.extend(rest);
    }

    /// Pushes a file's content, without reading the part that would not be kept.
    pub(super) fn push_file(&mut self, file: &File) {
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let kept = self.limit as u64;
        let mut buffer = vec![0; 64 << 10];
        let mut offset = 0;
        while offset < size {
            if offset >= kept && size - offset > kept {
                self.total += size - kept - offset;
                offset = size - kept;
            }
            let Ok(length @ 1..) = file.read_at(&mut buffer, offset) else { return };
            self.push(&buffer[..length]);
            offset += length as u64;
        }
    }

    /// Empties the capture and returns what it kept, which is never more than the limit.
    pub(super) fn take(&mut self) -> Vec<u8> {
        let truncated = self.is_truncated();
        let Self { mut head, mut tail, total, .. } = std::mem::replace(self, Self::new(self.limit));
        if truncated && tail.len() > NOTE_BYTES {
            tail.drain(..NOTE_BYTES);
            let missing = total - (head.len() + tail.len()) as u64;
            head.extend(format!("\n[... {missing} bytes omitted ...]\n").bytes());
        }
        let (first, second) = tail.as_slices();
        head.reserve_exact(tail.len());
        head.extend_from_slice(first);
        head.extend_from_slice(second);
        head
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_file_is_captured_as_its_stream_would_be() {
        for size in [0, 999, 70_000, 500_000] {
            let content = Vec::from_iter((0..size).map(|index| (index % 251) as u8));
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(&content, 0).unwrap();
            let (mut of_file, mut of_stream) = (Capture::new(1000), Capture::new(1000));
            of_file.push_file(&file);
            of_stream.push(&content);
            assert_eq!((of_file.total, of_file.take()), (of_stream.total, of_stream.take()));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn keeps_head_and_tail_however_the_stream_is_split(
            chunks in vec(vec(any::<u8>(), 0..300), 0..6),
            limit in 100..600usize,
        ) {
            let mut capture = Capture::new(limit);
            chunks.iter().for_each(|chunk| capture.push(chunk));
            let all = chunks.concat();
            prop_assert_eq!(capture.total, all.len() as u64);
            let kept = capture.take();
            prop_assert!(kept.len() <= limit);
            if all.len() <= limit {
                prop_assert_eq!(kept, all);
            } else {
                let (head, tail) = (limit / 2, limit - limit / 2 - NOTE_BYTES);
                let note = format!("\n[... {} bytes omitted ...]\n", all.len() - head - tail);
                prop_assert_eq!(kept, [&all[..head], note.as_bytes(), &all[all.len() - tail..]].concat());
            }
        }
    }
}
