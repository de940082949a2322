//! Reads any bytes as words. Case, punctuation, quoting and layout are left out, so a script reads
//! the same in a file, in a string and in a list of lines.

use std::ops::Range;
use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use crate::hash;

/// Words of the lines that anyone would write. A phrase of only these is no evidence.
const COMMON: &str = "\
    a abspath add all an and any app append apt argparse args argv as assert async at await awk \
    bash be bin bool break build by cache capture case cat cd chdir check chmod chown class clean \
    clone close cmd code collections command commit config const content continue counter cp csv \
    curl cut cwd data dataclass dataclasses date datetime debian decode def default defaultdict \
    delete dev dict dir dirname do done dump dumps echo elif else encode encoding end endswith \
    enumerate env environ eof errno error esac euo eux euxo except exception exec exist exists \
    exit export failed false fi file filename files finally find float fn for format found from \
    frontend fssl functools future annotations gcc get git glob grep h hashlib head home http \
    https if import in include indent index info init input install int io is isinstance item \
    items itertools join json key keys lambda len let lib line lines list lists ln load loads \
    local log logging logs lower ls lssf main make makedirs map math max message min mkdir mode \
    mv name new newline no none noninteractive not np null numpy of ok on open optional or os out \
    output pandas parent parents parse parser pass path pathlib pd pip pip3 pipe pipefail popen \
    print printf pwd py pytest python python3 qq quiet raise random range rb re read readlines \
    recommends replace requests result results return returncode rf rm root run sed self set sh \
    shell shutil sleep sort sorted source split splitlines src start startswith status std stderr \
    stdin stdio stdlib stdout str string strip subprocess sudo sum sys tail tar tempfile test \
    tests text that the then this time timeout tmp to touch tr true try tuple txt type typing \
    uniq unittest update upgrade usr utf uv value values var venv version void wb wc wget while \
    with write xargs yield zip";

pub struct Word {
    pub hash: u64,
    pub bytes: Range<usize>,
}

impl Word {
    /// Whether anyone might write it.
    pub fn is_common(&self) -> bool {
        static HASHES: LazyLock<FxHashSet<u64>> = LazyLock::new(|| {
            COMMON.split(' ').map(|word| hash::of_word(word.as_bytes())).collect()
        });
        self.bytes.len() == 1 || HASHES.contains(&self.hash)
    }
}

pub fn of(text: &[u8]) -> impl Iterator<Item = Word> {
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || byte >= 0x80;
    let mut at = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    std::iter::from_fn(move || {
        while !is_in_word(*text.get(at)?) {
            at += if matches!(text[at..], [b'\\', b'n' | b'r' | b't', ..]) { 2 } else { 1 };
        }
        let start = at;
        while text.get(at).is_some_and(|byte| is_in_word(*byte)) {
            at += 1;
        }
        Some(Word { hash: hash::of_word(&text[start..at]), bytes: start..at })
    })
}
