//! The flags that choose a model, which `run` and `doctor` share.

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use drydock_core::{Effort, ModelConfig, Price};
use drydock_runner::inputs::job_file::ModelChoice;
use drydock_runner::{api_formats, check_model};

use crate::flags::{one_of, pair};

/// The model, and how it is called.
#[derive(Default, PartialEq, clap::Args)]
pub struct ModelFlags {
    /// The model, as PROVIDER/NAME (openai, anthropic, gemini, openrouter, deepseek); with
    /// --base-url, its name alone (may be repeated)
    #[arg(short, long)]
    model: Vec<String>,
    /// The address of another provider or a local server, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The variable that holds the provider's key [default: the provider's usual one; with
    /// --base-url, no key]
    #[arg(long, value_name = "NAME")]
    api_key_name: Option<String>,
    /// The API that agents are told to use [default: those that the provider speaks; with
    /// --base-url, chat completions]
    #[arg(long, value_name = "FORMAT", value_parser = one_of(api_formats()))]
    api_format: Option<String>,
    /// How hard the model reasons, whatever the agent asks for [default: the agent's choice]
    #[arg(long, value_name = "LEVEL", value_parser = effort())]
    effort: Option<Effort>,
    /// US dollars for a million input, cached and output tokens; once, or once for each -m [default:
    /// the provider's own figure, or else the price table's]
    #[arg(long, value_name = "IN,CACHED,OUT")]
    price: Vec<Price>,
    /// A header for every request; write a secret as ${VARIABLE} (may be repeated)
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    model_header: Vec<(String, String)>,
    /// A field for every call, in place of the agent's; null removes it (may be repeated)
    #[arg(long, value_name = "NAME=JSON", value_parser = pair)]
    model_field: Vec<(String, String)>,
}

/// What an agent may do with the model.
#[derive(Default, PartialEq, clap::Args)]
pub struct ModelLimitFlags {
    /// Refuse a trial's model calls once they have cost this much
    #[arg(long, value_name = "USD")]
    cost_limit: Option<f64>,
    /// Stop the job once its model calls have cost this much
    #[arg(long, value_name = "USD")]
    job_cost_limit: Option<f64>,
    /// Refuse a trial's model calls after this many
    #[arg(long, value_name = "CALLS")]
    call_limit: Option<u64>,
    /// Forward a request field that the gateway would refuse or remove (may be repeated)
    #[arg(long, value_name = "NAME")]
    allow_field: Vec<String>,
    /// Forward a type of tool that the provider runs, such as web_search (may be repeated)
    #[arg(long, value_name = "TYPE")]
    allow_tool: Vec<String>,
    /// Forward a beta that the gateway would remove (may be repeated)
    #[arg(long, value_name = "NAME")]
    allow_beta: Vec<String>,
}

fn effort() -> impl TypedValueParser<Value = Effort> {
    let names = Effort::ALL.iter().map(<&'static str>::from);
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Effort>())
}

impl ModelFlags {
    /// The values of `-m`.
    pub fn names(&self) -> &[String] {
        &self.model
    }

    pub fn has_base_url(&self) -> bool {
        self.base_url.is_some()
    }

    /// For a job with no model: fails if a flag for one is given.
    pub fn check_unused(&self, limits: &ModelLimitFlags) -> Result<()> {
        let is_unset = *self == Self::default() && *limits == ModelLimitFlags::default();
        ensure!(is_unset, "a model's address, price or limits need -m MODEL");
        Ok(())
    }

    /// The checked settings of each model that the flags name, or else of a job file's `choice`.
    pub fn configs(
        &self,
        choice: &ModelChoice,
        limits: &ModelLimitFlags,
    ) -> Result<Vec<ModelConfig>> {
        ensure!(
            self.price.len() <= 1 || self.price.len() == self.model.len(),
            "give --price once, or once for each -m"
        );
        let names = if self.model.is_empty() { choice.name.as_slice() } else { &self.model };
        let config = |(index, name): (usize, &String)| {
            let price = self.price.get(index).or(self.price.first()).copied();
            self.config(name, price, choice, limits)
        };
        names.iter().enumerate().map(config).collect()
    }

    fn config(
        &self,
        name: &str,
        price: Option<Price>,
        choice: &ModelChoice,
        limits: &ModelLimitFlags,
    ) -> Result<ModelConfig> {
        let field = |(name, text): (String, String)| {
            // A mistyped object would otherwise be sent as a string.
            let value = serde_json::from_str(&text);
            let is_broken = value.is_err() && text.starts_with(['{', '[']);
            ensure!(!is_broken, "the value of --model-field {name} is not valid JSON");
            Ok((name, value.unwrap_or(text.into())))
        };
        let (name, api_format) = choice.name_and_format(name);
        let config = ModelConfig {
            api_key_name: self.api_key_name.clone().or(choice.api_key_name.clone()),
            api_format: self.api_format.clone().or(api_format.map(str::to_owned)),
            effort: self.effort,
            input_usd_per_mtok: price.map(|price| price.input),
            cached_usd_per_mtok: price.map(|price| price.cached),
            output_usd_per_mtok: price.map(|price| price.output),
            headers: self.model_header.iter().cloned().collect(),
            fields: self.model_field.iter().cloned().map(field).collect::<Result<_>>()?,
            cost_limit_usd: limits.cost_limit,
            job_cost_limit_usd: limits.job_cost_limit,
            call_limit: limits.call_limit,
            allow_fields: limits.allow_field.clone(),
            allow_tools: limits.allow_tool.clone(),
            allow_betas: limits.allow_beta.clone(),
            ..ModelConfig::named(name, self.base_url.clone().or(choice.base_url.clone()))?
        };
        check_model(&config)?;
        Ok(config)
    }
}
