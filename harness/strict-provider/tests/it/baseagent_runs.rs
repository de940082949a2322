//! baseagent keeps every provider's rules through a long run.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use baseagent::Config;
use drydock_bridge::{Assignment, Defaults, Environment, Finish, Handshake, Local};
use drydock_strict_provider::{ChatDialect, Format, Options, Reply, StrictProvider};
use serde_json::{Value, json};

const CHAT: &str = "openai_chat_completions";
const WINDOW: u64 = 20_000;

struct Run {
    provider: StrictProvider,
    finish: Finish,
    prunings: usize,
    summaries: usize,
}

/// One step of a model that reasons, and now and then does each thing that changes a turn's shape.
fn step(number: usize) -> Reply {
    let read = json!({"file_path": "log", "offset": number, "limit": 1 + number * 37 % 90});
    let reply = match number % 10 {
        3 => Reply::call("view_image", json!({"file_path": "picture"})),
        // An empty reply is answered with a note, straight after the last tool result.
        5 => Reply::default(),
        7 => Reply::text("Two at once.")
            .with_call("read_file", read)
            .with_call("list_dir", json!({})),
        _ => Reply::call("read_file", read),
    };
    reply.with_reasoning(format!("Step {number}. ").repeat(20))
}

async fn run(
    steps: usize,
    model: &str,
    formats: &str,
    dialect: ChatDialect,
    settings: &str,
) -> Run {
    let options = Options {
        model: model.into(),
        max_output_tokens: 2_000,
        chat_dialect: dialect,
        ..Options::new("key", WINDOW)
    };
    let taken = AtomicUsize::new(1);
    let provider = StrictProvider::start(options, move |request| {
        if request.tools.is_empty() {
            return Reply::text("Notes.").with_reasoning("A summary.");
        }
        match taken.fetch_add(1, Ordering::Relaxed) {
            number if number <= steps => step(number),
            _ => Reply::text("Done.").with_reasoning("All done."),
        }
    });

    let folder = tempfile::tempdir().unwrap();
    let workdir = folder.path().to_str().unwrap().to_owned();
    fs::write(folder.path().join("log"), "the worker finished its batch\n".repeat(600)).unwrap();
    fs::write(folder.path().join("picture"), "P1 1 1 0").unwrap();
    fs::write(folder.path().join("baseagent.toml"), settings).unwrap();
    let env = [
        ("LLM_MODEL", model),
        ("LLM_API_FORMATS", formats),
        ("OPENAI_BASE_URL", &format!("{}/v1", provider.url())),
        ("OPENAI_API_KEY", "key"),
        ("ANTHROPIC_BASE_URL", &provider.url()),
        ("ANTHROPIC_API_KEY", "key"),
    ];
    let env = env.map(|(name, value)| (name.into(), value.into())).into();
    let logs_dir = format!("{workdir}/logs");
    let handshake = Handshake { workdir: workdir.clone(), logs_dir, env, ..Handshake::default() };
    let local = Environment::new(Local::new(Defaults { workdir, ..Defaults::default() }).unwrap());
    let assignment = Assignment { instruction: "Read the log.".into(), deadline: f64::INFINITY };
    let config = Config::discover(folder.path()).unwrap();
    let finish = baseagent::solve(local, &handshake, assignment, config).await;
    assert_eq!(finish.summary.as_deref(), Some("Done."), "{:?}", provider.violations());

    let trajectory = fs::read(folder.path().join("logs/trajectory.json")).unwrap();
    let trajectory: Value = serde_json::from_slice(&trajectory).unwrap();
    let count = |kind: &str| {
        let steps = trajectory["steps"].as_array().unwrap().iter();
        steps.filter(|step| step["extra"]["context_management"]["type"] == kind).count()
    };
    Run { provider, finish, prunings: count("pruning"), summaries: count("compaction") }
}

/// Checks all that must hold of any run with a model whose name says what it is.
async fn check(steps: usize, model: &str, formats: &str, dialect: ChatDialect) -> Run {
    let run = run(steps, model, formats, dialect, "").await;
    let Run { provider, finish, prunings, summaries } = &run;
    assert_eq!((provider.violations(), provider.overflows()), (vec![], 0));
    assert!(*prunings > steps / 100 && *summaries > steps / 200, "{prunings} {summaries}");

    let calls = provider.calls();
    let usage = provider.usage();
    assert_eq!(calls.len(), steps + 2 + summaries);
    assert!(calls.iter().all(|call| call.request.body["stream"] == true));
    let reported = [finish.input_tokens, finish.cached_tokens, finish.output_tokens];
    assert_eq!(reported, [usage.input, usage.cached, usage.output].map(Some));
    assert!(usage.cached > usage.input * 7 / 10, "{usage:?}");
    run
}

impl Run {
    /// The share of the requests with tools that hold `text`.
    fn share_with(&self, text: &str) -> f64 {
        let mut calls = self.provider.calls();
        calls.retain(|call| !call.request.tools.is_empty());
        let holding = calls.iter().filter(|call| call.request.body.to_string().contains(text));
        holding.count() as f64 / calls.len() as f64
    }
}

#[tokio::test]
async fn five_hundred_steps_of_chat_completions() {
    check(500, "deepseek-chat", CHAT, ChatDialect::DeepSeek).await;
}

#[tokio::test]
async fn five_hundred_steps_of_responses() {
    let formats = "gemini,openai_responses,openai_chat_completions";
    let run = check(500, "gpt", formats, ChatDialect::OpenAi).await;
    assert!(run.provider.calls().iter().all(|call| call.request.body["store"] == false));
    assert!(run.share_with("gAAAAA") > 0.99);
}

#[tokio::test]
async fn five_hundred_steps_of_anthropic_messages() {
    let run = check(500, "claude-opus", "anthropic_messages", ChatDialect::Common).await;
    assert!(run.share_with("signature") > 0.8);
}

#[tokio::test]
async fn the_other_dialects_of_chat_completions() {
    check(150, "devstral", CHAT, ChatDialect::Mistral).await;
    check(150, "gemini", CHAT, ChatDialect::Gemini).await;
    let run = check(150, "anthropic/claude-opus", CHAT, ChatDialect::OpenRouterClaude).await;
    assert!(run.share_with("signature") > 0.8);
}

#[tokio::test]
async fn a_rule_that_the_models_name_hides_is_learnt_from_one_refusal() {
    for (formats, dialect, refusal, last_format) in [
        (CHAT, ChatDialect::OpenAi, "use /v1/responses", Format::Responses),
        (CHAT, ChatDialect::Mistral, "after role 'tool'", Format::Chat),
        (CHAT, ChatDialect::OpenRouterClaude, "different conversation", Format::Chat),
        ("anthropic_messages", ChatDialect::Common, "different conversation", Format::Anthropic),
    ] {
        let provider = run(60, "alias", formats, dialect, "").await.provider;
        let violations = provider.violations();
        assert!(violations.len() == 1 && violations[0].contains(refusal), "{violations:?}");
        assert_eq!(provider.calls().last().unwrap().request.format, last_format);
    }
}

#[tokio::test]
async fn each_formats_overflow_error_corrects_a_window_that_is_too_large() {
    for formats in [CHAT, "openai_responses", "anthropic_messages"] {
        let settings = "model = { context_window = 200_000, stream = false }";
        let provider = run(60, "claude", formats, ChatDialect::Common, settings).await.provider;
        assert_eq!(provider.violations(), [""; 0]);
        assert!((1..=3).contains(&provider.overflows()), "{formats}: {}", provider.overflows());
    }
}
