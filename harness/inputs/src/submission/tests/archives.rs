use super::*;

/// Offsets in a record of the central directory.
const FLAGS: usize = 8;
const METHOD: usize = 10;
const CRC: usize = 16;
const SIZE: usize = 24;
const MODE: usize = 40;
const NAME: usize = 46;

/// An agent and one more file, with `value` written over a field of that file's record.
fn patched(name: &str, content: &str, field: usize, value: &[u8]) -> Vec<u8> {
    let mut zip = zip_of(&[AGENT, (name, content)]);
    let record = zip.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    zip[record + field..][..value.len()].copy_from_slice(value);
    zip
}

#[track_caller]
fn code(zip: &[u8]) -> Code {
    refusal(load_zip(zip)).code
}

#[test]
fn zips_from_finder_windows_and_github_are_the_folder_they_were_made_from() {
    let plain = load_folder(&[AGENT, ("lib/é.py", "x")]).unwrap();
    let source = AGENT.1;
    let finder = zip_of(&[
        ("my agent/", ""),
        ("my agent/agent.py", source),
        ("my agent/.DS_Store", "?"),
        ("my agent/lib/é.py", "x"),
        ("__MACOSX/my agent/._agent.py", "?"),
    ]);
    let windows = zip_of(&[
        ("agent\\agent.py", source),
        ("agent\\lib\\", ""),
        ("agent\\lib\\é.py", "x"),
        ("agent\\Thumbs.db", "?"),
    ]);
    let github =
        zip_of(&[("repo-main/", ""), ("repo-main/agent.py", source), ("repo-main/lib/é.py", "x")]);
    let dotted = zip_of(&[("./", ""), ("./agent.py", source), ("./lib//é.py", "x")]);
    let named_like_output = zip_of(&[("target/agent.py", source), ("target/lib/é.py", "x")]);
    let unflagged_utf8 = patched("lib/é.py", "x", FLAGS, &[0, 0]);
    let prefixed = [b"#!/bin/sh\n".as_slice(), &github].concat();
    for zip in [finder, windows, github, dotted, named_like_output, unflagged_utf8, prefixed] {
        let submission = load_zip(&zip).unwrap();
        assert_eq!(staged(&submission), ["agent.py", "lib/é.py"]);
        assert_eq!((submission.name.as_str(), &submission.hash), ("entry", &plain.hash));
    }
}

#[test]
fn an_agent_deeper_than_one_wrapper_is_pointed_out() {
    let refusal = refusal(load_zip(&zip_of(&[("a/b/agent.py", AGENT.1)])));
    assert_eq!(refusal.code, Code::MissingEntrypoint);
    assert!(refusal.message.ends_with("the nearest is a/b/agent.py"), "{refusal}");
}

#[test]
fn bad_names_are_refused() {
    for (name, expected) in [
        ("../x", Code::ParentPath),
        ("a\\..\\..\\x", Code::ParentPath),
        ("__MACOSX/../x", Code::ParentPath),
        ("/x", Code::AbsolutePath),
        ("\\\\host\\x", Code::AbsolutePath),
        ("C:\\x", Code::AbsolutePath),
        ("a\0b", Code::UnsafePath),
        (".", Code::UnsafePath),
        ("./agent.py", Code::DuplicatePath),
        ("agent.py/x", Code::DuplicatePath),
        ("vendor/x.WHL", Code::NestedArchive),
        (&("a/".repeat(12) + "x"), Code::PathTooDeep),
        (&"a".repeat(181), Code::FilenameTooLong),
        (&"語".repeat(100), Code::FilenameTooLong),
        (&vec!["a".repeat(180); 6].join("/"), Code::FilenameTooLong),
    ] {
        assert_eq!(code(&zip_of(&[AGENT, (name, "")])), expected, "{name}");
    }
    load_zip(&zip_of(&[AGENT, (&("a/".repeat(11) + &"x".repeat(180)), "")])).unwrap();
}

#[test]
fn entries_cannot_hide() {
    assert_eq!(code(&patched("agent.pz", "evil", NAME, b"agent.py")), Code::DuplicatePath);
    let mut undercounted = zip_of(&[AGENT, ("x", "")]);
    let end = undercounted.len() - 22;
    undercounted[end + 8..end + 12].copy_from_slice(&[1, 0, 1, 0]);
    assert_eq!(code(&undercounted), Code::InvalidZip);
}

#[test]
fn only_plain_files_are_unpacked() {
    let with_mode = |name, mode: u16| patched(name, "elsewhere", MODE, &mode.to_le_bytes());
    assert_eq!(code(&with_mode("x", 0o120_777)), Code::SymlinkEntry);
    assert_eq!(code(&with_mode("x", 0o010_644)), Code::SpecialFile);
    assert_eq!(code(&patched("x", "secret", FLAGS, &[1])), Code::EncryptedEntry);
    assert_eq!(code(&patched("x", "bzip2", METHOD, &[12])), Code::InvalidZip);
    assert_eq!(staged(&load_zip(&with_mode(".venv/python", 0o120_777)).unwrap()), ["agent.py"]);
    assert_eq!(mode(load_zip(&with_mode("x", 0o106_700)).unwrap().root().join("x")), 0o755);
    assert_eq!(mode(load_zip(&with_mode("x", 0o000_600)).unwrap().root().join("x")), 0o644);
}

#[test]
fn sizes_are_limited() {
    let many = |count| {
        let names = (1..count).map(|number| format!("{number}.py")).chain([AGENT.0.to_owned()]);
        zip_of(&names.map(|name| (name, AGENT.1)).collect::<Vec<_>>())
    };
    load_zip(&many(200)).unwrap();
    assert_eq!(code(&many(201)), Code::TooManyFiles);
    let zeros = "0".repeat(100_000);
    assert_eq!(code(&zip_of(&[AGENT, ("zeros", &zeros)])), Code::CompressionRatioTooHigh);
    let huge = patched("x", "small", SIZE, &(20u32 << 20).to_le_bytes());
    assert_eq!(code(&huge), Code::UncompressedSizeTooLarge);
}

#[test]
fn a_program_may_be_larger_than_a_python_agent() {
    let data = noise(2_200_000);
    assert_eq!(code(&zip_of(&[AGENT, ("data", &data)])), Code::ZipTooLarge);
    load_zip(&zip_of(&[("agent.toml", "command = ['java']"), ("agent.jar", &data)])).unwrap();
}

#[test]
fn headers_that_lie_are_found_out() {
    let bomb = "0".repeat(1 << 20);
    for zip in [
        patched("x", &bomb, SIZE, &100u32.to_le_bytes()),
        patched("x", &bomb, SIZE, &0u32.to_le_bytes()),
        patched("x", "short", SIZE, &100u32.to_le_bytes()),
        patched("x", "changed", CRC, &[1, 2, 3, 4]),
    ] {
        assert_eq!(code(&zip), Code::InvalidZip);
    }
}

#[test]
fn what_is_no_zip_is_refused() {
    let whole = zip_of(&[AGENT]);
    assert_eq!(code(b""), Code::EmptyZip);
    assert_eq!(code(&zip_of(&[("folder/", "")])), Code::EmptyZip);
    assert_eq!(code(b"<html>Not found</html>"), Code::InvalidZip);
    assert_eq!(code(&whole[..whole.len() - 10]), Code::InvalidZip);
}

#[test]
fn false_directories_do_not_take_forever() {
    let end_of_directory = b"PK\x05\x06\0\0\0\0\x01\0\x01\0\x2e\0\0\0\0\0\0\0\0\0";
    assert_eq!(code(&end_of_directory.repeat(200_000)), Code::InvalidZip);
}
