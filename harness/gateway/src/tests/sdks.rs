//! The gateway against the official SDKs, at the versions in `scripts/sdk-requirements.txt`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use super::support::*;
use crate::format;
use crate::policy::{self, Part, Reason};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// What `script` prints when the SDKs' Python runs it with these variables alone.
fn python(script: &str, variables: BTreeMap<String, String>) -> String {
    let mut command = Command::new(format!("{ROOT}/.tools/sdks/bin/python"));
    let output = command.arg(format!("{ROOT}/{script}")).env_clear().envs(variables).output();
    let output = output.expect("run scripts/setup, which installs the SDKs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn has_rule(part: &str, name: &str) -> bool {
    let part = match part {
        "field" => Part::Field,
        "tool" => Part::Tool,
        "content" => Part::Content,
        "content_key" => Part::ContentKey,
        "beta" => Part::Beta,
        _ => {
            let path = name.trim_start_matches("/v1");
            return format::endpoint_at(path).is_some()
                || policy::reason_against_path(path) != Reason::Unknown;
        }
    };
    policy::verdict(part, name).is_some()
}

#[test]
#[ignore = "needs the SDKs from scripts/setup"]
fn all_that_the_sdks_can_send_is_forwarded_or_refused_for_a_reason() {
    let listing = python("scripts/sdk-names", BTreeMap::new());
    let names = Vec::from_iter(listing.lines().map(|line| Vec::from_iter(line.split(' '))));
    // Each SDK has all six parts, except that Google's has no betas.
    assert_eq!(BTreeSet::from_iter(names.iter().map(|words| &words[..2])).len(), 17);
    let missing = Vec::from_iter(names.iter().filter(|words| !has_rule(words[1], words[2])));
    assert!(missing.is_empty(), "add rules to harness/gateway/src/policy for {missing:?}");
}

#[tokio::test]
#[ignore = "needs the SDKs from scripts/setup"]
async fn the_sdks_work_with_no_arguments() {
    let provider =
        Provider::start(|received| match received.target().rsplit([':', '/']).next().unwrap() {
            "models" => reply(200, r#"{"data": [{"max_model_len": 8192, "max_tokens": 512}]}"#),
            "generateContent" => reply(200, GEMINI_BODY),
            "streamGenerateContent?alt=sse" => stream(GEMINI_STREAM),
            _ => reply(200, r#"{"totalTokens": 12, "input_tokens": 12}"#),
        })
        .await;
    let agent = provider.agent("").await;
    let variables = agent.session.variables(agent.url.rsplit(':').next().unwrap().parse().unwrap());
    let run = || python("harness/gateway/src/tests/use_sdks.py", variables);
    tokio::task::spawn_blocking(run).await.unwrap();
    let metered = agent.stop().await;
    assert_eq!((metered.usage.output_tokens, metered.call_failures.refused), (62, 1));
}
