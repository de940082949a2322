//! The HTML report in headless Chromium, from disk.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::fixture::batch;
use super::report;
use crate::support::Project;

/// Uses the page as a reader would, and leaves what it saw in the document.
const READER: &str = include_str!("reader.js");

/// What the script `reader` saw in this page, once saved in `folder`.
pub fn read_in_browser(project: &Project, folder: &str, page: &str, reader: &str) -> Value {
    let nonce = page.split("<script nonce=\"").nth(1).unwrap().split('"').next().unwrap();
    let scripts = format!(
        "<script>document.title = 'run'</script><script nonce=\"{nonce}\">{reader}</script>"
    );
    let file = format!("{folder}/read.html");
    project.write(&file, page.replace("</body>", &scripts));
    let dump = |browser| {
        Command::new(browser)
            .args([
                "--headless",
                "--no-sandbox",
                "--disable-gpu",
                "--disable-dev-shm-usage",
                "--no-first-run",
            ])
            .args(["--disable-background-networking", "--disable-component-update"])
            .args([
                "--host-resolver-rules=MAP * ~NOTFOUND",
                "--virtual-time-budget=600000",
                "--dump-dom",
            ])
            .arg(format!("--user-data-dir={}", project.path("profile").display()))
            .arg(project.path(&file))
            .stdin(Stdio::null())
            .output()
            .ok()
    };
    let output = ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(dump);
    let output = output.expect("Chromium is not on the PATH");
    let dom = String::from_utf8_lossy(&output.stdout);
    let seen = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    let (seen, _) = seen.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    serde_json::from_str(&seen.replace("&lt;", "<").replace("&gt;", ">")).unwrap()
}

#[test]
#[ignore = "needs Chromium"]
fn every_form_of_the_page_sorts_filters_and_shows_hostile_text_as_text() {
    let project = batch();
    let alone = report(&project, "job --format html --refresh");
    let public = report(&project, "job --format html --public");
    for (folder, page, has_details) in [
        ("job", project.read("job/report.html"), true),
        ("alone", alone, true),
        ("public", public, false),
    ] {
        let mut seen = read_in_browser(&project, folder, &page, READER);
        for key in ["title", "second"] {
            let text = seen[key].take().to_string();
            assert!(
                text.contains("=SUM(A1) </script><script>") && text.contains("u{1b}[31m"),
                "{text}"
            );
        }
        let expected = json!({
            "title": null, "second": null, "images": 0, "bars": 3, "cells": 8,
            // The public form has no costs to plot.
            "points": if has_details { 2 } else { 0 },
            "bestScore": "held", "crashed": 3, "searched": 4,
            "steps": if has_details { json!(["user", "model", "failed_command"]) } else { json!([]) },
            "log": has_details.then_some("assert s3cret"),
        });
        assert_eq!(seen, expected, "{folder}");
    }
}
