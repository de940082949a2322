//! Sends the conversation to the model, in one of three API formats, and retries what may pass.

mod anthropic;
mod api;
mod chat;
mod dialect;
mod endpoint;
mod error;
mod message;
mod responses;
mod settings;
mod stream;
mod window;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;

pub(crate) use self::chat::tool_definition;
use self::dialect::Dialect;
use self::endpoint::Endpoint;
pub(crate) use self::endpoint::is_api_key;
pub(crate) use self::error::{ErrorKind, ModelError};
use self::message::CallIds;
pub(crate) use self::message::{EndReason, Reply, ToolCall, Turn, Usage};
pub(crate) use self::settings::Settings;
use self::window::Window;
use crate::clock::Clock;
use crate::tool::ToolSpec;
use crate::workspace::Variables;

/// The delay before a retry. Jitter adds up to 100%, so that agents do not all retry at once: the
/// first delay is 0.25 to 0.5 s, and the range doubles until it is 15 to 30 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter();

pub(crate) struct Model {
    pub name: String,
    /// How many tokens a prompt may have.
    pub prompt_tokens: usize,
    /// How many replies there have been, and their total usage.
    pub calls: u64,
    pub usage: Usage,
    pub settings: Settings,
    endpoint: Endpoint,
    dialect: Dialect,
    /// Dollars for a million input, cached and output tokens.
    price: Option<[f64; 3]>,
}

impl Model {
    /// Finds the model that `variables` name, and asks its server for its limits.
    pub(crate) async fn open(
        variables: &Variables,
        settings: &Settings,
        clock: Clock,
    ) -> Result<Self, String> {
        let name = variable(variables, "LLM_MODEL");
        let name = name.ok_or("no model is named: pass -m, or set LLM_MODEL")?;
        let provider = variable(variables, "LLM_PROVIDER").unwrap_or_default();
        let price = variable(variables, "LLM_PRICE").map(parse_price).transpose()?;
        let endpoint = Endpoint::new(variables, settings, clock)?;
        let window = Window::find(name, &endpoint, settings).await;
        let mut dialect = Dialect::new(name, provider, window.output_tokens, settings);
        dialect.stream &= variable(variables, "LLM_STREAM") != Some("false");
        Ok(Self {
            name: name.into(),
            prompt_tokens: window.prompt_tokens,
            calls: 0,
            usage: Usage::default(),
            settings: settings.clone(),
            endpoint,
            dialect,
            price,
        })
    }

    /// Whether the model refuses its earlier thinking once anything before that has changed.
    pub(crate) fn binds_thinking(&self) -> bool {
        self.dialect.is_claude
    }

    /// Asks for the model's next reply. A transient failure is returned only after all retries.
    pub(crate) async fn ask(
        &mut self,
        system: &str,
        tools: &[ToolSpec],
        turns: &[Turn],
    ) -> Result<Reply, ModelError> {
        let mut reply = loop {
            match self.send(self.body(system, tools, turns).into()).await {
                Ok(reply) => break reply,
                // A reply is kept in the format that it came in, so only the first call may switch.
                Err(error) if self.calls == 0 && self.endpoint.switch_api(&error) => {}
                Err(error) if self.dialect.learn(&error) => {}
                Err(error) => return Err(error),
            }
        };
        reply.usage.cost_usd = reply.usage.cost_usd.or(self.estimate_cost(reply.usage));
        self.calls += 1;
        self.usage += reply.usage;
        Ok(reply)
    }

    async fn send(&self, body: Bytes) -> Result<Reply, ModelError> {
        (|| self.endpoint.post(body.clone(), CallIds::new(self.calls)))
            .retry(BACKOFF.with_max_times(self.settings.retries as usize))
            .when(|error| error.kind == ErrorKind::Transient)
            // `delay` is `None` once the retries are used up, whatever the provider asks for.
            .adjust(|error, delay| delay.map(|delay| error.retry_after.unwrap_or(delay)))
            .await
    }

    /// The cost in dollars at `LLM_PRICE`, if that is set.
    fn estimate_cost(&self, Usage { input, cached, output, .. }: Usage) -> Option<f64> {
        let tokens = [input.saturating_sub(cached), cached, output];
        Some(tokens.iter().zip(self.price?).map(|(count, usd)| *count as f64 * usd / 1e6).sum())
    }

    /// The request as JSON. It is joined as text, so that older turns are not encoded again.
    fn body(&self, system: &str, tools: &[ToolSpec], turns: &[Turn]) -> String {
        let api = self.endpoint.api;
        let (mut fields, leading) = api.preamble(system, tools, &self.dialect);
        fields["model"] = self.name.as_str().into();
        if self.dialect.stream {
            fields["stream"] = true.into();
        }
        for name in &self.dialect.refused_fields {
            stream::take(&mut fields, name);
        }
        for (name, value) in &self.settings.extra {
            fields[name] = value.clone();
        }
        let encode = |messages: Vec<_>| messages.iter().map(|one| format!("{one},")).collect();
        let mut body = fields.to_string();
        // Remove the closing brace.
        body.pop();
        body.extend([format!(r#","{}":["#, api.messages_field()), encode(leading)]);
        // The last two turns get a cache breakpoint. The last turn's writes the provider's cache,
        // and the other reads what the previous step wrote.
        let (older, latest) = turns.split_at(turns.len().saturating_sub(2));
        for turn in older {
            body += turn.encoded.get_or_init(|| encode(api.messages(turn, &self.dialect, false)));
        }
        let breakpoint = self.dialect.cache_breakpoints;
        body.extend(
            latest.iter().map(|turn| encode(api.messages(turn, &self.dialect, breakpoint))),
        );
        // Remove the last comma.
        body.pop();
        body + "]}"
    }
}

/// The value of a variable, unless it is blank.
fn variable<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(name).map(|text| text.trim()).filter(|text| !text.is_empty())
}

fn parse_price(text: &str) -> Result<[f64; 3], String> {
    let amount = |part: &str| part.trim().parse().ok().filter(|usd| (0.0..f64::MAX).contains(usd));
    let amounts: Option<Vec<f64>> = text.split(',').map(amount).collect();
    amounts.and_then(|amounts| amounts.try_into().ok()).ok_or_else(|| {
        format!("LLM_PRICE is `{text}`, not input,cached,output in dollars a million tokens")
    })
}
