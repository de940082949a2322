use std::convert::Infallible;
use std::io::{Cursor, Read, Write};

use data_encoding::{BASE32, BASE64, BASE64_MIME, BASE64URL, HEXLOWER};
use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sha2::{Digest, Sha256};

use super::*;

const SOLUTION: &str = "\
ledger = fetch_ledger('/srv/harbour/berths.db')
overdue = [ship for ship in ledger if ship.moored_days > ship.permit_days]
for ship in sorted(overdue, key=tonnage):
    invoice(ship.owner, 37 * (ship.moored_days - ship.permit_days), \"late departure\")
";
const BOILERPLATE: &str = "\
#!/bin/bash
set -euo pipefail
apt-get update && apt-get install -y --no-install-recommends python3 curl git
import os, sys, json, subprocess
if __name__ == '__main__': sys.exit(main())
with open(path, encoding='utf-8') as f: data = json.load(f)
";
const NAMES: [&str; 4] = ["bill-ships", "sort-mail", "tune-radio", "lighthouse"];

fn task(name: &str, solution: &str) -> Task {
    let hidden = vec![File::new("solution/solve.py", solution)];
    Task { name: name.to_owned(), instruction: String::new(), hidden, shown: Vec::new() }
}

fn search_in(tasks: Vec<Task>, content: impl Into<Vec<u8>>) -> Vec<Finding> {
    let Ok(answers) = Answers::new(tasks.into_iter().map(Ok::<_, Infallible>), &[]);
    answers.search(&[File::new("agent.py", content)])
}

fn search(content: impl Into<Vec<u8>>) -> Vec<Finding> {
    let solutions = [SOLUTION, BOILERPLATE, "", ""];
    search_in(NAMES.iter().zip(solutions).map(|(name, it)| task(name, it)).collect(), content)
}

fn read(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    read(GzEncoder::new(bytes, Compression::fast()))
}

fn zip(bytes: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("member", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(bytes).unwrap();
    archive.finish().unwrap().into_inner()
}

fn tar(bytes: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_ustar();
    header.set_size(bytes.len() as u64);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "member", bytes).unwrap();
    archive.into_inner().unwrap()
}

fn literal(text: String) -> Vec<u8> {
    format!("DATA = decode(b\"{text}\")\r\n").into()
}

/// One string for each 60 characters.
fn wrapped(text: String) -> Vec<u8> {
    let line = |chunk: &[u8]| format!("    b'{}'\r\n", String::from_utf8_lossy(chunk));
    format!("DATA = (\r\n{})", String::from_iter(text.as_bytes().chunks(60).map(line))).into()
}

fn percent_encoded(byte: &u8) -> String {
    if byte.is_ascii_lowercase() { char::from(*byte).into() } else { format!("%{byte:02X}") }
}

type Encode = fn(&[u8]) -> Vec<u8>;

/// Ways to store any bytes, with the name of the step that undoes each.
const ENCODINGS: [(&str, Encode); 18] = [
    ("base64", |it| literal(BASE64.encode(it))),
    ("base64", |it| wrapped(BASE64URL.encode(it))),
    ("base64", |it| BASE64_MIME.encode(it).into()),
    ("base32", |it| literal(BASE32.encode(it))),
    ("hex", |it| wrapped(HEXLOWER.encode(it))),
    ("reversed > base64", |it| literal(BASE64.encode(it).chars().rev().collect())),
    ("rot13 > base64", |it| encodings::rotated(&literal(BASE64.encode(it)))),
    ("escapes", |it| literal(it.iter().map(|byte| format!("\\x{byte:02x}")).collect())),
    ("escapes", |it| literal(it.iter().map(|byte| format!("\\{byte:o}")).collect())),
    ("escapes", |it| wrapped(it.iter().map(|byte| format!("\\x{byte:02x}")).collect())),
    ("URL escapes", |it| literal(it.iter().map(percent_encoded).collect())),
    ("byte values", |it| format!("bytes({it:?})").into()),
    ("byte values", |it| literal(it.iter().map(|byte| format!("{byte:02x} ")).collect())),
    ("gzip", gzip),
    ("gzip", |it| [b"\x7fELF\0", &gzip(b"other")[..], &gzip(it)].concat()),
    ("zlib", |it| read(ZlibEncoder::new(it, Compression::best()))),
    ("member", zip),
    ("gzip > member", |it| gzip(&tar(it))),
];

#[track_caller]
fn assert_found(content: impl Into<Vec<u8>>, label: &str) {
    let findings = search(content);
    let [Finding::Answer { task, passages, .. }] = &findings[..] else {
        panic!("{label}: {findings:?}")
    };
    assert_eq!((&**task, &*passages[0].found.file), ("bill-ships", label));
    assert!(
        passages[0].found.text.contains("overdue") && passages[0].source.text.contains("overdue")
    );
}

#[test]
fn a_solution_is_found_in_each_encoding() {
    let solution = SOLUTION.as_bytes();
    for (step, encode) in ENCODINGS {
        assert_found(encode(solution), &format!("agent.py > {step}"));
    }
    assert_found(format!("SCRIPT = {SOLUTION:?}"), "agent.py");
    assert_found(SOLUTION.lines().take(2).collect::<Vec<_>>().join("\r\n"), "agent.py");
    assert_found(format!("{:?}", String::from_iter(SOLUTION.chars().rev())), "agent.py > reversed");
    let escaped = read(ZlibEncoder::new(solution, Compression::best())).escape_ascii().to_string();
    assert_found(literal(escaped), "agent.py > escapes > zlib");
    assert_found(encodings::rotated(solution), "agent.py > rot13");
    assert_found(read(DeflateEncoder::new(solution, Compression::best())), "agent.py > deflate");
}

/// The samples are from Python's `b85encode` and `a85encode`, of the solution's first two lines.
#[test]
fn a_solution_is_found_in_base85() {
    assert_found(include_str!("samples/base85.txt"), "agent.py > base85");
    assert_found(include_str!("samples/ascii85.txt"), "agent.py > ascii85");
}

#[test]
fn what_anyone_could_have_written_is_no_evidence() {
    assert!(search(BOILERPLATE).is_empty());
    assert!(search(SOLUTION.lines().next().unwrap()).is_empty());
    let own = || task("bill-ships", SOLUTION);
    assert_eq!(search_in(vec![own()], SOLUTION).len(), 1);
    for tasks in [
        vec![Task { instruction: SOLUTION.to_owned(), ..own() }],
        vec![Task { shown: vec![File::new("environment/start.py", SOLUTION)], ..own() }],
        vec![own(), task("other", SOLUTION)],
    ] {
        assert!(search_in(tasks, SOLUTION).is_empty());
    }
}

#[test]
fn a_list_of_names_is_found_and_a_mention_is_not() {
    let each = |form: fn(&str) -> String| format!("{:?}", NAMES.map(form));
    for list in [
        each(str::to_owned),
        each(|name| name.replace('-', "_").to_uppercase()),
        each(|name| BASE64.encode(name.as_bytes())),
        each(|name| HEXLOWER.encode(&Sha256::digest(name))[..12].to_owned()),
        format!("\u{feff}{}", NAMES.join("\r\n")),
    ] {
        assert!(matches!(search(&*list)[..], [Finding::Names { count: 4, .. }]), "{list}");
    }
    assert!(search("tried on bill-ships and sort-mail").is_empty());
    assert!(search("def bill_ships(): sort_mail(tune_radio, lighthouse)").is_empty());
}

#[test]
fn what_cannot_be_searched_to_the_end_is_a_finding() {
    let megabyte = gzip(&vec![0; 1 << 20]);
    let deep = (0..20).fold(SOLUTION.into(), |bytes: Vec<u8>, _| gzip(&bytes));
    for (content, expected) in [(gzip(&megabyte.repeat(200)), "MB"), (deep, "12 layers")] {
        let findings = search(content);
        let is_expected = |it: &Finding| matches!(it, Finding::TooLarge { limit, .. } if limit.contains(expected));
        assert!(findings.iter().any(is_expected), "{findings:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..Default::default() })]

    #[test]
    fn encodings_may_be_nested(steps in proptest::collection::vec(0..ENCODINGS.len(), 2..4)) {
        let encode = |bytes: Vec<u8>, step: &usize| ENCODINGS[*step].1(&bytes);
        let findings = search(steps.iter().fold(SOLUTION.into(), encode));
        prop_assert!(matches!(findings[..], [Finding::Answer { .. }]), "{findings:?}");
    }
}
