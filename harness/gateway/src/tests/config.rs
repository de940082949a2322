use drydock_core::{ModelConfig, Price};

use super::support::resolve;
use crate::{Gateway, api_formats};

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
        ("openai/unheard-of", "cost_limit_usd = 1", "needs a price"),
        ("gpt-5.4 http://127.0.0.1:1", "job_cost_limit_usd = 1", "needs a price"),
        ("openai/gpt", &PRICE.replace("0.3", "nan"), "zero or more"),
        ("openai/gpt", &format!("{PRICE}cost_limit_usd = inf"), "more than zero"),
        ("openai/gpt", "call_limit = 0", "at least 1"),
        ("openai/gpt", "api_key_name = 'sk-hunter2'", "not the key itself"),
        ("openai/gpt", "headers = {Authorization = 'Bearer hunter2hunter2'}", "may hold no secret"),
        ("openai/gpt", "headers = {X-Api-Key = 'hunter2hunter2'}", "may hold no secret"),
        ("openai/gpt", "headers = {X-A = '${sk-hunter2}'}", "one variable"),
        ("openai/gpt", "headers = {'X A' = 'b'}", "one word"),
        ("openai/gpt", "headers = {Host = 'b'}", "sets the header host itself"),
        ("openai/gpt", "fields = {stream = true}", "cannot be fixed"),
        ("openai/gpt", "effort = 'great'", "unknown variant"),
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
    let check = |name| resolve("openai/gpt", &format!("api_format = '{name}'"));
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
        let error = Gateway::new(config.clone(), &|_| key.map(Into::into), 0.0).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn variables_tell_the_agent_the_model_and_its_limits() {
    let config = resolve("anthropic/c", &format!("{PRICE}cost_limit_usd = 2.5\ncall_limit = 9"));
    let session = Gateway::replaying(config.unwrap())
        .open("".into(), Some(("absent".into(), Default::default())), Default::default())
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

#[test]
fn variables_name_the_provider_and_its_formats_best_first() {
    let (chat, both) = ("openai_chat_completions", "openai_responses,openai_chat_completions");
    for (model, lines, provider, format, formats, price) in [
        ("openai/gpt-5.4", "", Some("openai"), chat, both, Some("2.5,0.25,15")),
        ("openai/gpt-4o", "", Some("openai"), chat, both, Some("2.5,1.25,10")),
        ("gpt-5.4 https://api.openai.com/v1", "", Some("openai"), chat, both, Some("2.5,0.25,15")),
        ("openai/new", "api_format = 'openai_chat_completions'", Some("openai"), chat, chat, None),
        (
            "gemini/new",
            "",
            Some("gemini"),
            chat,
            "google_generate_content,openai_chat_completions",
            None,
        ),
        ("gpt-5.4 http://127.0.0.1:1/v1", "", None, chat, chat, None),
    ] {
        let gateway =
            Gateway::replaying(resolve(model, &format!("effort = 'xhigh'\n{lines}")).unwrap());
        let session = gateway
            .open("".into(), Some(("absent".into(), Default::default())), Default::default())
            .unwrap();
        let variables = session.variables(81);
        let names =
            ["LLM_PROVIDER", "LLM_API_FORMAT", "LLM_API_FORMATS", "LLM_PRICE", "LLM_EFFORT"];
        let values = names.map(|name| variables.get(name).map(String::as_str));
        assert_eq!(
            values,
            [provider, Some(format), Some(formats), price, Some("xhigh")],
            "{model}"
        );
        let mut own = [("GOOGLE_API_KEY".to_owned(), "mine".to_owned())].into();
        session.add_variables(&mut own, 81);
        assert_eq!(own["GOOGLE_API_KEY"] == "mine", provider != Some("gemini"), "{model}");
        let moves_litellm = variables.contains_key("LITELLM_ROUTE_ALL_CHAT_OPENAI_TO_RESPONSES");
        assert_eq!(moves_litellm, formats == both && model.contains("gpt-5.4"), "{model}");
    }
}
