//! Visits an entry's files, and all that can be decoded from them, within limits.

use rustc_hash::FxHashSet;
use sha2::{Digest, Sha256};

use super::{Finding, containers, encodings, escapes};
use crate::File;

/// An entry may unpack to this much, plus `MAX_GROWTH` times its own size.
const ALLOWANCE_BYTES: usize = 32 << 20;
const MAX_GROWTH: usize = 16;
/// How many encodings may be inside one another.
const MAX_DEPTH: usize = 12;
/// How many times in a row escapes are undone.
const MAX_UNESCAPES: usize = 2;
/// Every layer counts as at least this large, which bounds their number.
const MIN_LAYER_BYTES: usize = 256;

/// Something that was decoded, and the name of how.
pub struct Layer {
    pub step: String,
    pub content: Vec<u8>,
}

/// Calls `scan` with a label, such as `agent.py > base64 > gzip`, and the bytes of each layer.
/// Fails if a limit left some of them out.
pub fn visit(files: &[File], scan: &mut dyn FnMut(&str, &[u8])) -> Result<(), Finding> {
    let size: usize = files.iter().map(|file| file.content.len()).sum();
    let allowance = ALLOWANCE_BYTES + MAX_GROWTH * size;
    let mut walk = Walk { scan, allowance, left: allowance, seen: FxHashSet::default() };
    let mut outcome = Ok(());
    for file in files {
        outcome = outcome.and(walk.descend(&file.path, &file.content, 0));
    }
    let paths: Vec<_> = files.iter().map(|file| file.path.as_str()).collect();
    (walk.scan)("the names of its files", paths.join("\n").as_bytes());
    outcome
}

struct Walk<'a> {
    scan: &'a mut dyn FnMut(&str, &[u8]),
    allowance: usize,
    left: usize,
    /// The layers that have been visited. Several ways of decoding may lead to the same one.
    seen: FxHashSet<[u8; 32]>,
}

impl Walk<'_> {
    fn descend(&mut self, label: &str, content: &[u8], depth: usize) -> Result<(), Finding> {
        if depth > MAX_DEPTH {
            let limit = format!("{MAX_DEPTH} layers of encoding");
            return Err(Finding::TooLarge { file: label.to_owned(), limit });
        }
        let unpacked = containers::unpack(content, self.left);
        let is_archive = containers::is_archive(content) && !unpacked.is_empty();
        // The members come first, so that evidence names a member and not its archive.
        let entered = self.enter(label, unpacked, depth);
        (self.scan)(label, content);
        if is_archive || entered.is_err() {
            return entered;
        }
        if encodings::is_text(content) {
            (self.scan)(&format!("{label} > rot13"), &encodings::rotated(content));
            (self.scan)(&format!("{label} > reversed"), &encodings::reversed(content));
        }
        self.enter(label, encodings::decode(content), depth)?;
        // Honest code has backslashes within backslashes, so too many of those are no finding.
        let times_unescaped = label.rsplit(" > ").take_while(|it| it.ends_with("escapes")).count();
        if times_unescaped < MAX_UNESCAPES {
            self.enter(label, escapes::unescape(content), depth)?;
        }
        Ok(())
    }

    fn enter(&mut self, label: &str, layers: Vec<Layer>, depth: usize) -> Result<(), Finding> {
        let size: usize = layers.iter().map(|it| it.content.len().max(MIN_LAYER_BYTES)).sum();
        if size > self.left {
            self.left = 0;
            let limit = format!("{} MB", self.allowance >> 20);
            return Err(Finding::TooLarge { file: label.to_owned(), limit });
        }
        self.left -= size;
        for Layer { step, content } in layers {
            if self.seen.insert(Sha256::digest(&content).into()) {
                self.descend(&format!("{label} > {step}"), &content, depth + 1)?;
            }
        }
        Ok(())
    }
}
