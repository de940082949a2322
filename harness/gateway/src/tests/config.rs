use drydock_core::{ModelConfig, Price};

use crate::{Gateway, api_formats, check_api_format};

/// The checked configuration for `-m MODEL`, given as `MODEL` or as `MODEL BASE_URL`, and for more
/// `lines` of a `[model]` table.
fn resolve(model: &str, lines: &str) -> anyhow::Result<ModelConfig> {
    let mut words = model.split(' ');
    let named = ModelConfig::named(words.next().unwrap(), words.next().map(Into::into))?;
    let config: ModelConfig = toml::from_str(&(toml::to_string(&named)? + lines))?;
    config.validate()?;
    Ok(config)
}

const PRICE: &str = "input_usd_per_mtok = 3\ncached_usd_per_mtok = 0.3\noutput_usd_per_mtok = 15\n";

#[test]
fn a_known_provider_has_a_default_key_name_and_a_base_url_has_none() {
    for (model, lines, name, key_name) in [
        ("openai/gpt", "", "gpt", Some("OPENAI_API_KEY")),
        ("openrouter/qwen/coder", "", "qwen/coder", Some("OPENROUTER_API_KEY")),
        ("deepseek/chat", "api_key_name = 'MINE'", "chat", Some("MINE")),
        ("openai/gpt http://127.0.0.1:1/v1", "", "openai/gpt", None),
    ] {
        let config = resolve(model, lines).unwrap();
        assert_eq!((config.name.as_str(), config.key_name()), (name, key_name));
        assert_eq!(Some(config.label().as_str()), model.split(' ').next());
        let saved = serde_json::to_string(&config).unwrap();
        assert_eq!(serde_json::from_str::<ModelConfig>(&saved).unwrap(), config);
    }
}

#[test]
fn invalid_settings_are_refused_without_repeating_a_secret() {
    for (model, lines, expected) in [
        ("gpt", "", "no known provider"),
        ("openai/", "", "not empty"),
        ("openai/gpt", "cost_limit_usd = 1", "needs a price"),
        ("openai/gpt", "job_cost_limit_usd = 1", "needs a price"),
        ("openai/gpt", &PRICE.replace("0.3", "nan"), "zero or more"),
        ("openai/gpt", &format!("{PRICE}cost_limit_usd = inf"), "more than zero"),
        ("openai/gpt", "call_limit = 0", "at least 1"),
        ("openai/gpt", "api_key_name = 'sk-hunter2'", "not the key itself"),
        ("m localhost:8080", "", "HTTP address"),
        ("m http://me:hunter2@127.0.0.1", "", "no login"),
        ("m http://127.0.0.1?key=hunter2", "", "no query"),
    ] {
        let error = format!("{:#}", resolve(model, lines).unwrap_err());
        assert!(error.contains(expected) && !error.contains("hunter2"), "{model} {lines}: {error}");
    }
    assert!("1,2".parse::<Price>().unwrap_err().contains("input, cached and output"));
}

#[test]
fn an_api_format_must_be_one_of_those_listed() {
    let check = |name| check_api_format(&resolve("openai/gpt", &format!("api_format = '{name}'"))?);
    for (name, _) in api_formats() {
        check(name).unwrap();
    }
    let error = check("chat").unwrap_err().to_string();
    assert!(error.starts_with("unknown variant `chat`, expected one of "), "{error}");
    assert!(api_formats().all(|(name, _)| error.contains(name)), "{error}");
}

#[test]
fn a_missing_broken_or_misplaced_key_is_refused() {
    let config = resolve("m http://127.0.0.1/hunter2222", "api_key_name = 'K'").unwrap();
    for (key, expected) in [
        (None, "needs a key: export K"),
        (Some(" "), "needs a key: export K"),
        (Some("hunter2\nmore"), "line break"),
        (Some("hunter2222\n"), "may not hold the key"),
    ] {
        let error = Gateway::new(config.clone(), key.map(Into::into), 0.0).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn variables_tell_the_agent_the_model_and_its_limits() {
    let config = resolve("anthropic/c", &format!("{PRICE}cost_limit_usd = 2.5\ncall_limit = 9"));
    let session = Gateway::replaying(config.unwrap())
        .open("".into(), Some("absent".into()), Default::default())
        .unwrap();
    let variables = session.variables(81);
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
