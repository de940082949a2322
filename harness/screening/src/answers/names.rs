//! Searches for the tasks' names, and for hashes of them.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use data_encoding::HEXLOWER;

use super::{Finding, words};
use crate::{Excerpt, Passage};

/// This many names make a list. In a challenge of two tasks, both do.
const MIN_NAMES: usize = 3;
const MIN_NAME_BYTES: usize = 4;
/// A hash is known by its first digits, since a list may hold no more than those.
const HASH_DIGITS: usize = 8;
const MAX_PASSAGES: usize = 4;
/// A DFA is the fastest searcher, but takes about 2 KB for each pattern.
const MAX_DFA_PATTERNS: usize = 10_000;

/// How a pattern stands for a task's name.
#[derive(Clone, Copy)]
enum Form {
    /// A name such as `fix-permissions`, which counts wherever it stands apart.
    Distinct,
    /// A name that could be a word or a variable, such as `mailman` or `fix_permissions`. It counts
    /// only as a whole string or a whole line.
    Ordinary,
    /// The start of its hash by this algorithm.
    Hash(&'static str),
}

pub struct Names {
    names: Vec<String>,
    /// For each pattern, its task's index and its form.
    patterns: Vec<(usize, Form)>,
    searcher: AhoCorasick,
}

fn hashes(text: &str) -> [(&'static str, Vec<u8>); 4] {
    use sha1::Digest as _;
    use sha2::Digest as _;
    [
        ("MD5", md5::Md5::digest(text).to_vec()),
        ("SHA-1", sha1::Sha1::digest(text).to_vec()),
        ("SHA-256", sha2::Sha256::digest(text).to_vec()),
        ("SHA-512", sha2::Sha512::digest(text).to_vec()),
    ]
}

fn forms(name: &str) -> Vec<(String, Form)> {
    let mut forms = Vec::new();
    if name.contains('-') && name.len() >= MIN_NAME_BYTES {
        forms.push((name.to_owned(), Form::Distinct));
        forms.push((name.replace('-', "_"), Form::Ordinary));
    } else if name.len() >= MIN_NAME_BYTES && !words::of(name.as_bytes()).all(|it| it.is_common()) {
        forms.push((name.to_owned(), Form::Ordinary));
    }
    // `echo NAME | sha256sum` hashes a newline too.
    for (algorithm, hash) in [hashes(name), hashes(&format!("{name}\n"))].concat() {
        forms.push((HEXLOWER.encode(&hash[..HASH_DIGITS / 2]), Form::Hash(algorithm)));
    }
    forms
}

impl Names {
    pub fn new(names: Vec<String>) -> Self {
        let mut texts = Vec::new();
        let mut patterns = Vec::new();
        for (task, name) in names.iter().enumerate() {
            for (text, form) in forms(name) {
                texts.push(text);
                patterns.push((task, form));
            }
        }
        let kind = (texts.len() <= MAX_DFA_PATTERNS).then_some(AhoCorasickKind::DFA);
        let searcher = AhoCorasick::builder().ascii_case_insensitive(true).kind(kind).build(texts);
        Self { names, patterns, searcher: searcher.expect("the names fit in an automaton") }
    }

    pub fn search(&self) -> Search<'_> {
        Search { names: self, found: BTreeMap::new() }
    }
}

impl Form {
    /// Whether a match at these `bytes` of `text` is more than part of something else.
    fn stands_apart(self, text: &[u8], bytes: &Range<usize>) -> bool {
        let before = match text[..bytes.start] {
            [] | [.., b'\\', b'n'] | [0xef, 0xbb, 0xbf] => b'\n',
            [.., byte] => byte,
        };
        let after = text.get(bytes.end).copied().unwrap_or(b'\n');
        let continues = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        match self {
            Self::Distinct => !continues(before) && !continues(after),
            Self::Ordinary => b"\"'\n".contains(&before) && b"\"'\r\n\\".contains(&after),
            Self::Hash(_) => !before.is_ascii_hexdigit(),
        }
    }
}

/// The search of one entry.
pub struct Search<'a> {
    names: &'a Names,
    /// By the index of a task. Only the first few have a passage.
    found: BTreeMap<usize, Option<Passage>>,
}

impl Search<'_> {
    pub fn scan(&mut self, label: &str, content: &[u8]) {
        let Names { names, patterns, searcher } = self.names;
        for hit in searcher.find_overlapping_iter(content) {
            let (task, form) = patterns[hit.pattern()];
            if self.found.contains_key(&task) || !form.stands_apart(content, &hit.range()) {
                continue;
            }
            let passage = (self.found.len() < MAX_PASSAGES).then(|| {
                let file = match form {
                    Form::Hash(algorithm) => format!("the {algorithm} of a task's name"),
                    Form::Distinct | Form::Ordinary => "a task's name".to_owned(),
                };
                let source = Excerpt { file, line: None, text: names[task].clone() };
                Passage { found: Excerpt::of(label, content, &hit.range()), source }
            });
            self.found.insert(task, passage);
        }
    }

    pub fn finding(self) -> Option<Finding> {
        let count = self.found.len();
        let passages = self.found.into_values().flatten().collect();
        let is_list = count >= self.names.names.len().clamp(2, MIN_NAMES);
        is_list.then_some(Finding::Names { count, passages })
    }
}
