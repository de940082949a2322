use tempfile::NamedTempFile;
use tracing::{Instrument, Level, info_span};

use super::support::*;
use crate::Gateway;

/// The subscriber is global, so this test tells its own lines from other tests' by their span.
#[tokio::test]
async fn calls_and_failures_are_logged_without_prompts_or_keys() {
    let file = NamedTempFile::new().unwrap();
    let writer = std::sync::Mutex::new(file.reopen().unwrap());
    tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_ansi(false)
        .with_writer(writer)
        .init();

    let trials = async {
        let provider = Provider::start(|request| match request.body.contains("private one") {
            true => reply(200, CHAT_BODY),
            false => reply_with(429, "retry-after: 0\r\n", KEY),
        })
        .await;
        let agent = provider.agent("").await;
        agent.chat("private one").await;
        agent.chat("private two").await;
        agent.stop().await;
        let gateway = Gateway::replaying(provider.config(""));
        let replayed = Agent::start(&gateway, Some(agent.record_path())).await;
        replayed.chat("private three").await;
        agent.token
    };
    let token = trials.instrument(info_span!("logged_trial")).await;

    let log = String::from_utf8_lossy(&fs_err::read(file.path()).unwrap()).into_owned();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("logged_trial")).collect();
    for parts in [
        ["WARN", "request to the provider failed", "status=429"],
        ["WARN", "halts the trial", "[redacted]"],
        ["WARN", "not in the record", "replayed"],
    ] {
        let matching = lines.iter().filter(|line| parts.iter().all(|part| line.contains(part)));
        assert_ne!(matching.count(), 0, "{parts:?} in {lines:#?}");
    }
    for secret in ["private", KEY, &token] {
        assert!(lines.iter().all(|line| !line.contains(secret)), "{secret} in {lines:#?}");
    }
}
