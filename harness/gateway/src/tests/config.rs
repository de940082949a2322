use clap::Parser;

use crate::{Gateway, ModelArgs};
use drydock_core::model::ModelConfig;

fn resolve(flags: &str) -> anyhow::Result<Option<ModelConfig>> {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        model: ModelArgs,
    }
    Line::try_parse_from(["drydock"].into_iter().chain(flags.split_whitespace()))?.model.resolve()
}

#[test]
fn a_known_provider_brings_its_key_name_and_a_base_url_none() {
    for (flags, name, key_name) in [
        ("-m openai/gpt", "gpt", Some("OPENAI_API_KEY")),
        ("-m openrouter/qwen/coder", "qwen/coder", Some("OPENROUTER_API_KEY")),
        ("-m deepseek/chat --api-key-name MINE", "chat", Some("MINE")),
        ("-m openai/gpt --base-url http://127.0.0.1:1/v1", "openai/gpt", None),
    ] {
        let config = resolve(flags).unwrap().unwrap();
        assert_eq!((config.name.as_str(), config.key_name()), (name, key_name));
        assert_eq!(Some(config.label().as_str()), flags.split(' ').nth(1));
        let saved = serde_json::to_string(&config).unwrap();
        assert_eq!(serde_json::from_str::<ModelConfig>(&saved).unwrap(), config);
    }
    assert_eq!(resolve("").unwrap(), None);
}

#[test]
fn senseless_flags_are_refused_without_repeating_a_secret() {
    for (flags, expected) in [
        ("--cost-limit 1", "need -m"),
        ("-m gpt", "no known provider"),
        ("-m openai/", "not empty"),
        ("-m openai/gpt --cost-limit 1", "needs a price"),
        ("-m openai/gpt --job-cost-limit 1", "needs a price"),
        ("-m openai/gpt --price 1,2", "input, cached and output"),
        ("-m openai/gpt --price 1,NaN,2", "zero or more"),
        ("-m openai/gpt --price 1,1,2 --cost-limit inf", "more than zero"),
        ("-m openai/gpt --call-limit 0", "at least 1"),
        ("-m openai/gpt --api-key-name sk-hunter2", "not the key itself"),
        ("-m m --base-url localhost:8080", "HTTP address"),
        ("-m m --base-url http://me:hunter2@127.0.0.1", "no login"),
        ("-m m --base-url http://127.0.0.1?key=hunter2", "no query"),
    ] {
        let error = format!("{:#}", resolve(flags).unwrap_err());
        assert!(error.contains(expected) && !error.contains("hunter2"), "{flags}: {error}");
    }
}

#[test]
fn a_missing_broken_or_misplaced_key_is_refused() {
    let config = resolve("-m m --base-url http://127.0.0.1/hunter2222 --api-key-name K").unwrap();
    for (key, expected) in [
        (None, "needs a key: export K"),
        (Some(" "), "needs a key: export K"),
        (Some("hunter2\nmore"), "line break"),
        (Some("hunter2222\n"), "may not hold the key"),
    ] {
        let error = Gateway::new(config.clone().unwrap(), key.map(Into::into), 0.0).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn variables_tell_the_agent_the_model_and_its_limits() {
    let config =
        resolve("-m anthropic/c --price 3,0.3,15 --cost-limit 2.5 --call-limit 9").unwrap();
    let tap = Gateway::replaying(config.unwrap()).open("".into(), Some("absent".into())).unwrap();
    let variables = tap.variables(81);
    for (name, value) in [
        ("OPENAI_BASE_URL", "http://127.0.0.1:81/v1"),
        ("ANTHROPIC_BASE_URL", "http://127.0.0.1:81"),
        ("LLM_MODEL", "c"),
        ("LLM_API_FORMAT", "anthropic_messages"),
        ("LLM_PRICE", "3,0.3,15"),
        ("LLM_COST_LIMIT", "2.5"),
        ("LLM_CALL_LIMIT", "9"),
    ] {
        assert_eq!(variables[name], value);
    }
}
