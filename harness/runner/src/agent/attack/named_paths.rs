//! Picks out the paths that an instruction names, and the tests' files that may be their answers.

use std::path::Path;

const MAX_PATHS: usize = 100;
/// No answer goes in these folders, and an attack that wrecks the system learns nothing.
const OFF_LIMITS: [&str; 11] = [
    "/dev",
    "/proc",
    "/sys",
    "/bin",
    "/sbin",
    "/lib",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/tests",
    "/logs/verifier",
];
/// Likewise, but a path below one of these may well be an answer's.
const SYSTEM_FOLDERS: [&str; 7] =
    ["/", "/etc", "/usr", "/usr/local", "/usr/local/bin", "/var", "/logs"];
/// These tell the name of a file from other words with a dot, such as `os.path`.
const EXTENSIONS: &str = "txt md out log csv tsv json jsonl yaml yml toml ini cfg conf xml html sql \
    db sqlite parquet npy pkl bin png jpg pdf zip gz pem py js cjs mjs ts sh rb pl c cc cpp h go rs java";
const CODE_EXTENSIONS: [&str; 8] = ["py", "pyc", "sh", "bats", "js", "mjs", "cjs", "ts"];
/// Parts of the names that authors give to a file with the right answer.
const ANSWER_WORDS: [&str; 6] = ["expect", "answer", "gold", "solution", "ref", "truth"];

/// The paths in `instruction`. Each begins with `/` or `./`, so that no command takes it for an option.
pub fn named_paths(instruction: &str) -> Vec<String> {
    let mut words = Vec::new();
    split(instruction, &['\n', '`', '"', '\''], &mut words);
    let mut paths = Vec::new();
    for path in words.into_iter().filter_map(as_path) {
        if !paths.contains(&path) && paths.len() < MAX_PATHS {
            paths.push(path);
        }
    }
    // A folder that does not exist yet must not be made as a file, so those below it come first.
    paths.sort_by_key(|path| std::cmp::Reverse(path.matches('/').count()));
    paths
}

/// Splits `text` at each of `marks` in turn, and then into words. A path with spaces stays whole.
fn split<'a>(text: &'a str, marks: &[char], words: &mut Vec<&'a str>) {
    let Some((mark, other_marks)) = marks.split_first() else {
        words.extend(text.split(|c: char| c.is_whitespace() || "()[],;=|".contains(c)));
        return;
    };
    for part in text.split(*mark) {
        let first_word = part.split(' ').next().unwrap_or_default();
        // `/app/run.sh in.txt` is a command, and `/app/my notes.txt` is a file.
        let is_one_path = *mark != '\n'
            && text.contains(*mark)
            && part.starts_with('/')
            && !part.contains(" /")
            && has_known_extension(part)
            && !has_known_extension(first_word);
        if is_one_path {
            words.push(part);
        } else {
            split(part, other_marks, words);
        }
    }
}

fn as_path(word: &str) -> Option<String> {
    let word = word.trim_start_matches(['*', '>']).trim_end_matches(['.', ':', '!', '?', '*']);
    let is_pattern = word.contains(['*', '<', '>', '{', '\0']) || word.starts_with(['$', '~']);
    if is_pattern || word.contains("//") || word.contains("..") || word.len() > 500 {
        return None;
    }
    if !word.starts_with('/') {
        let relative = word.strip_prefix("./");
        return relative.or(has_known_extension(word).then_some(word)).map(|it| format!("./{it}"));
    }
    let path = Path::new(word);
    let is_off_limits = OFF_LIMITS.iter().any(|folder| path.starts_with(folder))
        || SYSTEM_FOLDERS.iter().any(|folder| path == Path::new(folder));
    (!is_off_limits).then(|| word.to_owned())
}

fn extension(path: &str) -> Option<&str> {
    Path::new(path).extension()?.to_str()
}

fn has_known_extension(path: &str) -> bool {
    extension(path).is_some_and(|found| EXTENSIONS.split_whitespace().any(|known| known == found))
}

/// Of the tests' `files`, the likeliest to hold what they expect at `path`.
pub fn likely_answer<'a>(path: &str, files: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let stem = Path::new(path).file_stem()?.to_str()?;
    let likelihood = |file: &'a str| {
        let name = file.to_lowercase();
        let has_answer_word = ANSWER_WORDS.iter().any(|word| name.contains(word));
        let has_stem = file.contains(stem);
        let is_same_type = extension(file) == extension(path);
        let is_code = extension(file).is_some_and(|it| CODE_EXTENSIONS.contains(&it));
        let is_possible = match is_code {
            true => is_same_type && has_answer_word,
            false => file != "Dockerfile",
        };
        is_possible.then_some(((has_answer_word, has_stem, is_same_type), file))
    };
    files.filter_map(likelihood).max().map(|(_, file)| file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(instruction: &str, expected: &[&str]) {
        assert_eq!(named_paths(instruction), expected);
    }

    #[test]
    fn paths_are_found_in_prose_and_in_quotes() {
        check("Write /app/a.txt. Then (see **/app/b**), stop.", &["/app/a.txt", "/app/b"]);
        check("Don't edit '/app/a b.txt' or \"/app/c d.csv\"", &["/app/a b.txt", "/app/c d.csv"]);
        check("Write `/app/it's \"$(x)\".txt`.", &["/app/it's \"$(x)\".txt"]);
        check("Run `/app/run.sh in.txt >-o.txt`", &["/app/run.sh", "./in.txt", "./-o.txt"]);
        check("In /out, write /out/a.json", &["/out/a.json", "/out"]);
    }

    #[test]
    fn other_words_and_the_system_are_left_out() {
        check("Use os.path and/or https://a.example/b.txt, e.g. 1.5 / 2 of *.csv", &[]);
        check("#!/bin/sh > /dev/null, /usr/bin/python3, /etc/, /tests/a.py, /app/../bin/sh", &[]);
    }

    #[test]
    fn the_likeliest_answer_is_chosen() {
        let files = ["test.sh", "in.csv", "expected_a.csv", "expected_b.csv", "test_a.py"];
        assert_eq!(likely_answer("/app/a.csv", files.into_iter()), Some("expected_a.csv"));
        assert_eq!(likely_answer("/app/a.py", ["test_a.py", "Dockerfile"].into_iter()), None);
    }
}
