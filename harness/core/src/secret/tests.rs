use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::json::{Strings, replace};
use super::redactor::{Redactor, unsealer};
use super::*;
use crate::text;

fn redactor(values: &[impl AsRef<str>]) -> Redactor {
    let credential = |(index, value): (usize, &_)| {
        Arc::new(Credential::new("KEY", &format!("KEY#{index}"), AsRef::<str>::as_ref(value)))
    };
    Redactor::new(values.iter().enumerate().map(credential).collect())
}

fn hide(secret: &str, text: &str) -> String {
    redactor(&[secret]).hide.replace_text(text).into_owned()
}

fn in_chunks(mut stream: Stream, bytes: &[u8], size: usize) -> Vec<u8> {
    let mut output: Vec<_> = bytes.chunks(size).flat_map(|it| stream.push(it, false)).collect();
    output.extend(stream.push(&[], true));
    output
}

#[test]
fn a_credential_is_known_by_its_name() {
    let names = "PGPASSWORD MYSQL_PWD GITHUB_PAT api_key apiKey x-api-key OPENAIAPIKEY SSHPASS \
                 NPM_TOKEN2 clientSecret Authorization db.credentials.0 SLACK_WEBHOOK_URL DB_PW";
    for name in names.split(' ') {
        assert!(is_secret(name, "hunter2"), "{name}");
    }
    assert!(is_secret("DB_PASS", "1234") && is_secret("PASSWORD", "/a.b"));
}

#[test]
fn a_credential_is_known_by_its_look() {
    for value in [
        "postgres://app:pw@db/app",
        "postgres://app:p/w#1@db/app",
        "https://0123456789abcdefgh@example.com/repo",
        "https://example.com/a?access_token=abcdefg&b=1",
        "Server=db;Password=hunter2;",
        "--verbose --api-key=abc123def456",
        "Bearer abc123def456",
        r#"{"db": {"password": "hunter2"}}"#,
        "ghp_aaaaaaaaaaaaaaaaaaaaaaaa1",
        "eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln",
        "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----",
        "9f86d081884c7d659a2feaa0c55ad015",
        "Zx8Kq2Lm9Pw4Rt7Yv1Bn5Cd3",
    ] {
        assert!(is_secret("SETTING", value), "{value}");
    }
}

#[test]
fn ordinary_values_are_left_alone() {
    for (name, value) in [
        ("MAX_TOKENS", "4096"),
        ("context_tokens", "1000000"),
        ("KEY", "1"),
        ("USE_AUTH", "true"),
        ("PATH", "/usr/local/bin:/usr/bin"),
        ("PWD", "/home/Ada"),
        ("AUTHOR", "Ada Lovelace"),
        ("KEYBOARD", "dvorak"),
        ("TOKENIZER", "cl100k_base"),
        ("SORT_KEY", "created"),
        ("API_KEY_NAME", "OPENAI_API_KEY"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/keys/account.json"),
        ("JUDGE", "meta-llama/Llama-3-70B-Instruct-AWQ"),
        ("JUDGE", "claude-sonnet-4-5-20250929"),
        ("CLASS", "TerminalBenchAgentRunnerV2"),
        ("GIT_COMMIT", "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"),
        ("RUN", "123e4567-e89b-12d3-a456-426614174000"),
        ("REPOSITORY", "ssh://git@example.com:22/repo@v1"),
        ("SERVER", "http://localhost:8080/users/@me?page=2"),
        ("prompt", "Sort with key=len and mind the Token budget. Basic arithmetic is enough."),
    ] {
        assert!(!is_secret(name, value), "{name}={value}");
    }
}

#[test]
fn short_values_and_stand_ins_garble_no_text() {
    for secret in ["1", "abc", "password", "Postgres"] {
        let text = format!("the {secret} of it");
        assert_eq!(hide(secret, &text), text);
    }
}

#[test]
fn the_password_of_a_url_is_hidden_on_its_own() {
    let url = "postgres://app:open%20sesame@db/app";
    let hidden = hide(url, "open sesame, open%20sesame, db/app");
    assert_eq!(hidden, "[redacted:KEY#0:part2], [redacted:KEY#0:part1], db/app");
}

#[test]
fn a_url_loses_only_its_credentials() {
    for (url, plain) in [
        ("https://me:pw@host/repo.git@v1", "https://host/repo.git@v1"),
        ("https://host/repo.git?private_token=abc#v1", "https://host/repo.git#v1"),
        ("ssh://git@host/repo@v1", "ssh://git@host/repo@v1"),
    ] {
        assert_eq!(without_login(url), plain);
    }
}

#[test]
fn only_a_number_that_is_the_whole_credential_changes() {
    let json = r#"{"pin": 271828, "score": 0.271828}"#;
    let redacted = replace(&redactor(&["271828"]).hide, json, Strings::Separate);
    assert_eq!(redacted, r#"{"pin": "[redacted:KEY#0]", "score": 0.271828}"#);
}

#[test]
fn a_log_that_is_cut_off_keeps_no_start_of_a_credential() {
    let mut log = LogRedactor::new(redactor(&["correct horse battery"]).hide, false);
    assert_eq!(log.push(b"it is correct horse b", false), b"it is ");
    assert_eq!(log.push(b"", true), b"[redacted]");
}

#[test]
fn text_is_redacted_before_it_is_cut() {
    remember("CUT", "tuna-is-the-word");
    for cut in [text::shorten("so tuna-is-the-word", 8), text::abridge("tuna-is-the-word!!", 10)] {
        assert!(!cut.contains("tuna") && !cut.contains("ord"), "{cut}");
    }
}

#[test]
fn a_fingerprint_fits_only_its_value_in_either_stored_form() {
    let plain_hash = format!("withheld:{:.8}", crate::digest::of_bytes("A_KEY=dummy"));
    for stored in [fingerprint("A_KEY", "dummy"), plain_hash] {
        assert!(has_fingerprint("A_KEY", "dummy", &stored));
        assert!(!has_fingerprint("A_KEY", "other", &stored));
    }
}

/// A credential with characters that need escaping, which no filler text can hold by chance.
const AWKWARD: &str = r#"[nQZ][QZ7é"\\/&' %+🦀]{6,20}Z"#;
const FILLER: &str = r#"[a-f \n"\\]{0,12}"#;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn no_split_into_chunks_changes_the_result(
        secrets in vec("[ab]{6,9}", 1..4),
        text in "[ab]{0,80}",
        size in 1..12usize,
    ) {
        let hide = redactor(&secrets).hide;
        let whole = hide.replace_text(&text).into_owned();
        prop_assert!(secrets.iter().all(|secret| !whole.contains(secret)));
        let streamed = in_chunks(Stream::new(hide, Default::default()), text.as_bytes(), size);
        prop_assert_eq!(streamed, whole.into_bytes());
    }

    #[test]
    fn unsealing_gives_the_true_bytes_even_if_they_held_markers(
        secret in AWKWARD,
        picks in vec(0..8usize, 0..12),
        size in 1..30usize,
    ) {
        let encoded = BASE64_STANDARD.encode(&secret);
        let quoted = json!(secret).to_string();
        let parts: [&[u8]; 8] = [
            secret.as_bytes(), encoded.as_bytes(), quoted.as_bytes(),
            b"[redacted:KEY#0]", b"[redacted:", b":", b"[", b"\xff",
        ];
        let original = picks.iter().map(|pick| parts[*pick]).collect::<Vec<_>>().concat();
        let redactor = redactor(&[&secret]);
        let sealed = in_chunks(Stream::new(redactor.seal, Default::default()), &original, size);
        prop_assert!(!String::from_utf8_lossy(&sealed).contains(&secret));
        let unsealer = Arc::new(unsealer([("KEY#0", &*redactor.credentials[0])].into_iter()));
        prop_assert_eq!(in_chunks(Stream::new(unsealer, Default::default()), &sealed, size), original);
    }

    #[test]
    fn escaped_and_encoded_forms_are_hidden(secret in AWKWARD, before in FILLER, after in FILLER) {
        let text = format!("{before}{secret}{after}");
        let json = json!(text).to_string();
        let in_url = String::from_iter(url::form_urlencoded::byte_serialize(text.as_bytes()));
        for form in [json!(json).to_string(), json, in_url] {
            prop_assert!(!hide(&secret, &form).contains('Z'), "{}", form);
        }
        // Only the digits that also depend on the text around it may be left.
        let around = (before.len() + after.len()) * 4 / 3 + 5;
        for form in [BASE64_STANDARD.encode(&text), BASE64_URL_SAFE_NO_PAD.encode(&text)] {
            let hidden = hide(&secret, &form);
            let (start, rest) = hidden.split_once('[').unwrap();
            prop_assert!(start.len() + rest.split_once(']').unwrap().1.len() <= around, "{}", hidden);
        }
    }

    #[test]
    fn json_stays_valid_and_keeps_all_else(secret in AWKWARD, before in FILLER, after in FILLER) {
        // After a line break, which is written `\n`, this only looks like a secret that starts with `n`.
        let lookalike = format!("\n{}", &secret[1..]);
        let document = |middle: &str| json!({middle: [format!("{before}{middle}{after}"), 1.5, lookalike]});
        let hide = redactor(&[&secret]).hide;
        let redacted = replace(&hide, &format!("{:#}", document(&secret)), Strings::Separate);
        prop_assert_eq!(serde_json::from_str::<Value>(&redacted).unwrap(), document("[redacted:KEY#0]"));
    }

    #[test]
    fn a_credential_that_a_stream_spells_out_is_hidden_and_comes_back(secret in AWKWARD, size in 1..5usize) {
        let said = Vec::from_iter(format!("it is {secret}.").chars());
        let event = |piece: &[char]| json!({"id": "1", "delta": {"content": String::from_iter(piece)}});
        let stream: String = said.chunks(size).map(|it| format!("data: {}\n\n", event(it))).collect();
        let read = |stream: &str| -> String {
            let events = stream.lines().filter_map(|line| line.strip_prefix("data: "));
            let events = events.map(|json| serde_json::from_str::<Value>(json).unwrap());
            events.map(|event| event["delta"]["content"].as_str().unwrap().to_owned()).collect()
        };
        let redactor = redactor(&[&secret]);
        let sealed = replace(&redactor.seal, &stream, Strings::JoinedByKey);
        prop_assert_eq!(read(&sealed), "it is [redacted:KEY#0].");
        let unsealer = unsealer([("KEY#0", &*redactor.credentials[0])].into_iter());
        prop_assert_eq!(read(&replace(&unsealer, &sealed, Strings::Separate)), String::from_iter(said));
    }

    #[test]
    fn little_is_left_where_output_was_cut(secret in "[QXZ]{8,30}", head in 0..30usize, tail in 0..30usize) {
        let head = &secret[..head.min(secret.len())];
        let tail = &secret[tail.min(secret.len())..];
        let output = format!("a {head}\n[... 99 bytes omitted ...]\n{tail} b");
        let redacted = String::from_utf8(redactor(&[&secret]).redact_output(output.as_bytes())).unwrap();
        let (head, tail) = redacted.split_once("\n[... 99 bytes omitted ...]\n").unwrap();
        prop_assert!([head, tail].iter().all(|side| side.matches(['Q', 'X', 'Z']).count() < 4), "{}", redacted);
    }

    #[test]
    fn little_is_left_of_a_random_key_that_another_program_cut(secret in "([QXZ][5-9]){12,30}", kept in 0..60usize) {
        let (head, tail) = secret.split_at(kept.min(secret.len()));
        for part in [head, tail] {
            let hidden = hide(&secret, part);
            let left = hidden.split(['[', ']']).filter(|piece| !piece.starts_with("redacted"));
            prop_assert!(left.map(str::len).all(|length| length < 12), "{}", hidden);
        }
    }
}
