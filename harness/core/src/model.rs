//! The model that a job uses: its name, its provider, its price and the limits on its use.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};
use url::Url;

use crate::secret;
use crate::usage::Price;

/// The model's settings, from flags or from a challenge's `[model]` table. They hold no secret, and
/// are saved with the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    /// The model's name at the provider.
    pub name: String,
    /// A provider that drydock knows. It supplies defaults for `base_url` and `api_key_name`.
    pub provider: Option<KnownProvider>,
    /// The address of the provider's API.
    pub base_url: Option<String>,
    /// The name of the variable that holds the API key.
    pub api_key_name: Option<String>,
    /// The wire format that agents are told to use, such as `anthropic_messages`.
    pub api_format: Option<String>,
    /// The most that one trial may spend.
    pub cost_limit_usd: Option<f64>,
    /// The most that the whole job may spend.
    pub job_cost_limit_usd: Option<f64>,
    /// The most model calls that one trial may make.
    pub call_limit: Option<u64>,
    /// Dollars for a million input tokens.
    pub input_usd_per_mtok: Option<f64>,
    /// Dollars for a million input tokens that come from the provider's cache.
    pub cached_usd_per_mtok: Option<f64>,
    /// Dollars for a million output tokens.
    pub output_usd_per_mtok: Option<f64>,
    // The settings below are not saved unless they are set, since the saved form is hashed.
    /// How hard the model reasons, whatever the agent asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Request fields to forward, which the gateway would refuse or remove.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_fields: Vec<String>,
    /// Tool types to forward, which the gateway would refuse.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_tools: Vec<String>,
    /// Betas to forward, which the gateway would remove.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_betas: Vec<String>,
    /// Headers that every request gets. `${NAME}` in a value stands for that variable.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Fields that every call gets, in place of the agent's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, Value>,
}

impl ModelConfig {
    /// Parses the value of `-m`, which is `PROVIDER/NAME`. With a `base_url`, it may be any name
    /// that the server there knows. The result has no price and no limits.
    pub fn named(model: &str, base_url: Option<String>) -> Result<Self> {
        if base_url.is_some() {
            return Ok(Self { name: model.to_owned(), base_url, ..Self::default() });
        }
        let (prefix, name) = model.split_once('/').unwrap_or_default();
        let Ok(provider) = prefix.parse() else {
            bail!(
                "`{model}` names no known provider; write openai/NAME, anthropic/NAME, \
                 gemini/NAME, openrouter/NAME or deepseek/NAME, or give --base-url"
            );
        };
        Ok(Self { name: name.to_owned(), provider: Some(provider), ..Self::default() })
    }

    /// The model as `-m` names it.
    pub fn label(&self) -> String {
        match self.provider {
            Some(provider) => format!("{provider}/{}", self.name),
            None => self.name.clone(),
        }
    }

    /// Whether it is one of OpenAI's from GPT-5.4 on. While those reason, they take tools only in the
    /// Responses API.
    pub fn needs_responses(&self) -> bool {
        let version = self.name.strip_prefix("gpt-").and_then(|rest| rest.split('-').next());
        let mut numbers = version.unwrap_or_default().split('.').map(|it| it.parse().unwrap_or(0));
        let version: (u32, u32) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        self.known_provider() == Some(KnownProvider::OpenAi) && version >= (5, 4)
    }

    /// The variable that holds the provider's key, or `None` for a server that needs no key.
    pub fn key_name(&self) -> Option<&str> {
        let (_, default_name) = self.provider.map(KnownProvider::defaults).unzip();
        self.api_key_name.as_deref().or(default_name)
    }

    /// Checks that the settings make sense together. The messages quote no value, since a user may
    /// have put an API key in the wrong field.
    pub fn validate(&self) -> Result<()> {
        let is_one_line = !self.name.trim().is_empty() && !self.name.contains(char::is_control);
        ensure!(is_one_line, "the model's name must be one line, and not empty");
        self.url()?;
        ensure!(
            self.key_name().is_none_or(is_variable_name),
            "--api-key-name (`api_key_name`) takes the name of a variable, such as \
             PROVIDER_API_KEY, and not the key itself"
        );
        let prices = [self.input_usd_per_mtok, self.cached_usd_per_mtok, self.output_usd_per_mtok];
        let are_valid = prices.iter().flatten().all(|price| price.is_finite() && *price >= 0.0);
        ensure!(are_valid, "a price must be zero or more");
        let is_partial = self.price().is_none() && prices != [None; 3];
        ensure!(!is_partial, "a price needs both `input_usd_per_mtok` and `output_usd_per_mtok`");
        for limit in [self.cost_limit_usd, self.job_cost_limit_usd].into_iter().flatten() {
            ensure!(limit.is_finite() && limit > 0.0, "a cost limit must be more than zero");
        }
        ensure!(self.call_limit != Some(0), "a call limit must be at least 1");
        for (name, value) in &self.headers {
            let header =
                HeaderTemplate::parse(value).with_context(|| format!("the header {name}"))?;
            let is_secret = match header.variable {
                Some(_) => secret::keys_in(value).next().is_some(),
                None => secret::is_secret(name, value),
            };
            ensure!(
                !is_secret,
                "the header {name} is saved with the results, so it may hold no secret; \
                 write ${{NAME}} for the variable that holds it"
            );
        }
        for (name, value) in &self.fields {
            ensure!(
                secret::keys_in(&value.to_string()).next().is_none(),
                "the field `{name}` is saved with the results, so it may hold no key"
            );
        }
        Ok(())
    }

    /// The provider that is named, or else the one at whose own host the base URL is.
    pub fn known_provider(&self) -> Option<KnownProvider> {
        let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
        let base = self.base_url.as_deref().and_then(origin);
        let is_at_base = |provider: &KnownProvider| origin(provider.defaults().0) == base;
        self.provider.or_else(|| KnownProvider::VARIANTS.iter().copied().find(is_at_base))
    }

    /// Whether a trial or the job has a limit in dollars.
    pub fn has_cost_limit(&self) -> bool {
        self.cost_limit_usd.is_some() || self.job_cost_limit_usd.is_some()
    }

    /// The address of the provider's API. Fails if it is missing, is not HTTP, or may hold a
    /// secret.
    pub fn url(&self) -> Result<Url> {
        let (default_url, _) = self.provider.map(KnownProvider::defaults).unzip();
        let text = self.base_url.as_deref().or(default_url).context(
            "the model needs a `base_url`, or a `provider`: \
             openai, anthropic, gemini, openrouter or deepseek",
        )?;
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.context("the base URL must be an HTTP address, such as http://127.0.0.1:8080/v1")?;
        let has_login = !url.username().is_empty() || url.password().is_some();
        if has_login || url.query_pairs().any(|(name, _)| name != "api-version") {
            bail!(
                "the base URL is saved with the results, so it may hold no login and no query but \
                 `api-version`; name the key's variable with --api-key-name (`api_key_name`)"
            );
        }
        Ok(url)
    }

    /// The price, if the user gave one. Without a price of their own, cached tokens cost as much as other
    /// input tokens.
    pub fn price(&self) -> Option<Price> {
        let input = self.input_usd_per_mtok?;
        let output = self.output_usd_per_mtok?;
        Some(Price { input, cached: self.cached_usd_per_mtok.unwrap_or(input), output })
    }
}

/// The value of one of [`ModelConfig::headers`], such as `Bearer ${TOKEN}`.
pub struct HeaderTemplate<'a> {
    /// The text before the variable, or all of it.
    pub before: &'a str,
    /// The name of the variable, if there is one.
    pub variable: Option<&'a str>,
    /// The text after the variable.
    pub after: &'a str,
}

impl<'a> HeaderTemplate<'a> {
    /// Splits `value` at its variable.
    pub fn parse(value: &'a str) -> Result<Self> {
        let Some((before, rest)) = value.split_once("${") else {
            return Ok(Self { before: value, variable: None, after: "" });
        };
        match rest.split_once('}') {
            Some((name, after)) if is_variable_name(name) && !after.contains("${") => {
                Ok(Self { before, variable: Some(name), after })
            }
            _ => bail!("a value may name one variable, as ${{NAME}}"),
        }
    }
}

/// How hard a model reasons. The names are OpenAI's.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Effort {
    /// No reasoning.
    None,
    /// Next to none.
    Minimal,
    /// Little.
    Low,
    /// A fair amount.
    Medium,
    /// Much.
    High,
    /// More than `High`.
    XHigh,
    /// As much as the model can.
    Max,
}

impl Effort {
    /// Every level, from the lowest.
    pub const ALL: &[Self] = Self::VARIANTS;
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// A provider whose address and key variable drydock knows.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum KnownProvider {
    /// OpenAI.
    OpenAi,
    /// Anthropic.
    Anthropic,
    /// Google's Gemini API.
    Gemini,
    /// OpenRouter.
    OpenRouter,
    /// DeepSeek.
    DeepSeek,
}

impl KnownProvider {
    /// The variable that holds each one's key.
    pub fn key_names() -> impl Iterator<Item = &'static str> {
        Self::VARIANTS.iter().map(|provider| provider.defaults().1)
    }

    /// The address of its API, and the variable that holds its key.
    fn defaults(self) -> (&'static str, &'static str) {
        match self {
            Self::OpenAi => ("https://api.openai.com/v1", "OPENAI_API_KEY"),
            Self::Anthropic => ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
            Self::Gemini => ("https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY"),
            Self::OpenRouter => ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
            Self::DeepSeek => ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
        }
    }
}
