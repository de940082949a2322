//! Finds the web pages that came in place of files. A network's login page or a server's maintenance
//! page may have the status 200, and must not be pinned as if it were the file.

use std::collections::BTreeSet;

use anyhow::Result;
use reqwest::Url;

use super::record::Answer;
use super::request::Key;
use super::store::Store;

/// How the names of files that are never web pages end. `Release` is apt's signed list.
const FILE_ENDINGS: [&str; 18] = [
    "Release", ".bz2", ".conda", ".crate", ".csv", ".deb", ".gz", ".jar", ".json", ".py", ".sh",
    ".tar", ".tgz", ".txt", ".whl", ".xz", ".zip", ".zst",
];
/// A larger body is not looked at.
const MAX_PAGE_BYTES: u64 = 1 << 20;

/// The URLs that gave a web page for a file. `answers` must be in the order of their requests.
pub fn in_place_of_files(answers: &[(Key, Answer)], store: &Store) -> Result<BTreeSet<String>> {
    let mut redirected_to = BTreeSet::new();
    let mut pages = BTreeSet::new();
    for (key, answer) in answers {
        let url = Url::parse(&key.url)?;
        let names_file = FILE_ENDINGS.iter().any(|ending| url.path().ends_with(ending));
        if !names_file && !redirected_to.contains(&url) {
            continue;
        }
        redirected_to.extend(answer.head.location().and_then(|to| url.join(to).ok()));
        if answer.head.status == 200
            && answer.bytes <= MAX_PAGE_BYTES
            && is_page(&fs_err::read(store.file_path(&answer.sha256))?)
        {
            pages.insert(key.url.clone());
        }
    }
    Ok(pages)
}

fn is_page(body: &[u8]) -> bool {
    let body = body.trim_ascii_start();
    let starts_with = |start: &str| {
        body.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()))
    };
    starts_with("<!doctype html") || starts_with("<html")
}
