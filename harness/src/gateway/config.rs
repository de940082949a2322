//! Which model, at which provider, at what price and within what limits.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::{format::Format, usage::Price};

/// The flags that choose a model.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct ModelArgs {
    /// The model, as PROVIDER/NAME (openai, anthropic, openrouter, deepseek); with --base-url,
    /// its name alone
    #[arg(short, long)]
    model: Option<String>,
    /// The address of another provider or a local server, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The variable that holds the provider's key [default: the provider's usual one; with
    /// --base-url, no key]
    #[arg(long, value_name = "NAME")]
    api_key_name: Option<String>,
    /// The API that agents are told to use [default: the provider's own; with --base-url, chat
    /// completions]
    #[arg(long, value_name = "FORMAT")]
    api_format: Option<Format>,
    /// US dollars for a million input, cached and output tokens
    #[arg(long, value_name = "IN,CACHED,OUT")]
    price: Option<Price>,
    /// Refuse a trial's model calls once they have cost this much; needs --price
    #[arg(long, value_name = "USD")]
    cost_limit: Option<f64>,
    /// Stop the job once its model calls have cost this much; needs --price
    #[arg(long, value_name = "USD")]
    job_cost_limit: Option<f64>,
    /// Refuse a trial's model calls after this many
    #[arg(long, value_name = "CALLS")]
    call_limit: Option<u64>,
}

impl ModelArgs {
    /// The model that the flags describe, or `None` if none was given.
    pub fn resolve(&self) -> Result<Option<ModelConfig>> {
        let Some(model) = &self.model else {
            ensure!(*self == Self::default(), "a model's address, price or limits need -m MODEL");
            return Ok(None);
        };
        let known = model.split_once('/').filter(|_| self.base_url.is_none());
        let known = known
            .and_then(|(prefix, name)| Some((KnownProvider::from_str(prefix, false).ok()?, name)));
        ensure!(
            known.is_some() || self.base_url.is_some(),
            "`{model}` names no known provider; write openai/NAME, anthropic/NAME, \
             openrouter/NAME or deepseek/NAME, or give --base-url"
        );
        let config = ModelConfig {
            name: known.map_or(model.as_str(), |(_, name)| name).to_owned(),
            provider: known.map(|(provider, _)| provider),
            base_url: self.base_url.clone(),
            api_key_name: self.api_key_name.clone(),
            api_format: self.api_format,
            cost_limit_usd: self.cost_limit,
            job_cost_limit_usd: self.job_cost_limit,
            call_limit: self.call_limit,
            input_usd_per_mtok: self.price.map(|price| price.input),
            cached_usd_per_mtok: self.price.map(|price| price.cached),
            output_usd_per_mtok: self.price.map(|price| price.output),
        };
        config.validate()?;
        Ok(Some(config))
    }
}

/// A challenge's `[model]` table. It holds no secret, and is saved with the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    /// The model's name at the provider.
    pub name: String,
    pub(super) provider: Option<KnownProvider>,
    base_url: Option<String>,
    api_key_name: Option<String>,
    api_format: Option<Format>,
    pub(super) cost_limit_usd: Option<f64>,
    pub job_cost_limit_usd: Option<f64>,
    pub(super) call_limit: Option<u64>,
    input_usd_per_mtok: Option<f64>,
    cached_usd_per_mtok: Option<f64>,
    output_usd_per_mtok: Option<f64>,
}

impl ModelConfig {
    /// The model as `-m` names it.
    pub fn label(&self) -> String {
        match self.provider.and_then(|provider| provider.to_possible_value()) {
            Some(provider) => format!("{}/{}", provider.get_name(), self.name),
            None => self.name.clone(),
        }
    }

    /// The variable that holds the provider's key, or `None` for a server that needs no key.
    pub fn key_name(&self) -> Option<&str> {
        self.api_key_name.as_deref().or(self.provider.map(KnownProvider::key_name))
    }

    /// Checks that the settings make sense together. No message repeats a value that could be a
    /// key put in the wrong place.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            !self.name.trim().is_empty() && !self.name.contains(char::is_control),
            "the model's name must be one line, and not empty"
        );
        self.url()?;
        ensure!(
            self.key_name().is_none_or(is_variable_name),
            "--api-key-name (`api_key_name`) takes the name of a variable, such as \
             PROVIDER_API_KEY, and not the key itself"
        );
        let prices = [self.input_usd_per_mtok, self.cached_usd_per_mtok, self.output_usd_per_mtok];
        ensure!(
            prices.iter().flatten().all(|price| price.is_finite() && *price >= 0.0),
            "a price must be zero or more"
        );
        ensure!(
            self.price().is_some() || prices == [None; 3],
            "a price needs both `input_usd_per_mtok` and `output_usd_per_mtok`"
        );
        for limit in [self.cost_limit_usd, self.job_cost_limit_usd].into_iter().flatten() {
            ensure!(limit.is_finite() && limit > 0.0, "a cost limit must be more than zero");
            ensure!(
                self.price().is_some(),
                "a cost limit needs a price; give --price IN,CACHED,OUT \
                 (`input_usd_per_mtok` and `output_usd_per_mtok` in a challenge)"
            );
        }
        ensure!(self.call_limit != Some(0), "a call limit must be at least 1");
        Ok(())
    }

    pub(super) fn url(&self) -> Result<Url> {
        let text = self.base_url.as_deref().or(self.provider.map(KnownProvider::url)).context(
            "the model needs a `base_url`, or a `provider`: openai, anthropic, openrouter or deepseek",
        )?;
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            anyhow!("the base URL must be an HTTP address, such as http://127.0.0.1:8080/v1")
        })?;
        let has_login = !url.username().is_empty() || url.password().is_some();
        if has_login || url.query_pairs().any(|(name, _)| name != "api-version") {
            bail!(
                "the base URL is saved with the results, so it may hold no login and no query but \
                 `api-version`; name the key's variable with --api-key-name (`api_key_name`)"
            );
        }
        Ok(url)
    }

    pub(super) fn format(&self) -> Format {
        self.api_format.unwrap_or(match self.provider {
            Some(KnownProvider::Anthropic) => Format::Messages,
            _ => Format::Chat,
        })
    }

    /// Cached tokens with no price of their own cost as much as other input.
    pub(super) fn price(&self) -> Option<Price> {
        let (input, output) = self.input_usd_per_mtok.zip(self.output_usd_per_mtok)?;
        Some(Price { input, cached: self.cached_usd_per_mtok.unwrap_or(input), output })
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// A provider whose address and key name need not be given.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub(super) enum KnownProvider {
    OpenAi,
    Anthropic,
    OpenRouter,
    DeepSeek,
}

impl KnownProvider {
    fn url(self) -> &'static str {
        match self {
            Self::OpenAi => "https://api.openai.com/v1",
            Self::Anthropic => "https://api.anthropic.com/v1",
            Self::OpenRouter => "https://openrouter.ai/api/v1",
            Self::DeepSeek => "https://api.deepseek.com/v1",
        }
    }

    fn key_name(self) -> &'static str {
        match self {
            Self::OpenAi => "OPENAI_API_KEY",
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::OpenRouter => "OPENROUTER_API_KEY",
            Self::DeepSeek => "DEEPSEEK_API_KEY",
        }
    }
}
