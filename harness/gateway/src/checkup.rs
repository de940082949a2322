//! Tries the model with one call that has a tool, and says what is wrong if that fails.

use std::time::Duration;

use drydock_core::{Events, Usage};

use crate::answer::Answer;
use crate::control::Shape;
use crate::format::{FORMATS, Format};
use crate::listing::ModelLimits;
use crate::provider::Provider;
use crate::provider_error::{Kind, ProviderError, Suspect};

const PROMPT: &str = "This is a test of the connection. Call the tool `note` with the text OK.";
/// A model on a laptop's CPU, or one at a high effort, may need this long.
const TIMEOUT: Duration = Duration::from_secs(180);
const KEY_TIMEOUT: Duration = Duration::from_secs(10);

/// A call that was answered.
#[derive(Debug)]
pub struct Checkup {
    /// The name of the format that the call used.
    pub format: &'static str,
    /// The model called the tool, as it was told to.
    pub called_tool: bool,
    /// What the call used and cost.
    pub usage: Usage,
    /// The provider did not report the usage.
    pub is_estimated: bool,
    /// The model's limits, as agents are told them.
    pub limits: ModelLimits,
}

impl Provider {
    /// Makes the call. Only if it fails are there further calls, to find the cause.
    pub async fn check_up(&self) -> Result<Checkup, String> {
        let format = self.formats[0];
        let checkup = match self.try_call(Shape::with_tool(format)).await {
            Ok(checkup) => checkup,
            Err(error) => {
                return Err(format!("{} ({})", self.diagnose(format, &error).await, error.message));
            }
        };
        Ok(Checkup { limits: self.model_limits().await, ..checkup })
    }

    /// Asks for the list of models, which is free. A good key may lack the right to that list, so a
    /// refusal is confirmed with the smallest call.
    pub async fn check_key(&self, events: &Events) -> Result<(), String> {
        let format = self.formats[0];
        let headers = format.fixed_headers.iter().copied();
        let asked = self.exchange(format, self.url(format, "/models"), headers, None);
        let Ok(Ok(response)) = tokio::time::timeout(KEY_TIMEOUT, asked).await else {
            events.warn(format!(
                "the key could not be checked, since nothing answers at {}",
                self.base
            ));
            return Ok(());
        };
        if matches!(response.status().as_u16(), 400 | 401 | 403)
            && let Err(error) = self.try_call(Shape::smallest(format)).await
            && error.suspect == Some(Suspect::Key)
        {
            return Err(self.diagnose(format, &error).await);
        }
        Ok(())
    }

    async fn try_call(&self, shape: Shape) -> Result<Checkup, ProviderError> {
        let request = self.own_request(shape, PROMPT)?;
        let format = request.format;
        let reply = self.send_own(&request, TIMEOUT).await?;
        let read = if reply.streamed { Format::read_stream } else { Format::read_body };
        let Answer { text, reasoning, tool_calls, .. } = read(format, &reply.body);
        if text.is_empty() && reasoning.is_empty() && tool_calls.is_empty() {
            let error = ProviderError::new(Kind::Refusal, "the reply holds no answer");
            return Err(ProviderError { suspect: Some(Suspect::Address), ..error });
        }
        Ok(Checkup {
            format: format.name,
            called_tool: !tool_calls.is_empty(),
            usage: reply.usage,
            is_estimated: reply.estimated,
            limits: ModelLimits::default(),
        })
    }

    async fn diagnose(&self, format: &'static Format, error: &ProviderError) -> String {
        let (name, base) = (&self.config.name, &self.base);
        // OpenRouter refuses tools with 404, and llama.cpp with 500.
        let is_plain_refusal = error.kind == Kind::Refusal && error.suspect.is_none();
        let may_lack_tools = is_plain_refusal || error.message.to_lowercase().contains("tool");
        if may_lack_tools && self.try_call(Shape::smallest(format)).await.is_ok() {
            let advice = self.advice_on_tools(format);
            return format!(
                "no tool support: {name} answers only if it is offered no tool; {advice}"
            );
        }
        match (error.suspect, error.kind, self.config.key_name()) {
            (Some(Suspect::Key), _, Some(key)) => {
                format!("bad key: {base} refuses the key in {key}")
            }
            (Some(Suspect::Key), _, None) => {
                format!("no key: {base} wants one; name its variable with --api-key-name")
            }
            (Some(Suspect::Credit), ..) => format!("no credit: the account at {base} needs more"),
            (Some(Suspect::Model), ..) => {
                format!("no such model: {base} has no `{name}`{}", self.remark_on_name())
            }
            (Some(Suspect::Address), ..) => self.find_format(format).await,
            (None, Kind::Unreachable, _) => format!("unreachable: nothing answers at {base}"),
            (None, Kind::RateLimit, _) => format!("rate limit: {base} takes no more calls for now"),
            (None, Kind::Transient, _) => format!("unavailable: {base} fails, which may pass"),
            (None, Kind::Refusal, _) if self.config.effort.is_some() => {
                format!("refused: {name} takes no request of drydock's; it may lack this --effort")
            }
            (None, Kind::Refusal, _) => {
                format!("refused: {name} takes no request of drydock's{}", self.remark_on_name())
            }
        }
    }

    /// Looks for a format that the server speaks, given that it lacks `tried`.
    async fn find_format(&self, tried: &Format) -> String {
        let base = &self.base;
        for format in FORMATS.iter().filter(|format| **format != tried) {
            if self.try_call(Shape::smallest(format)).await.is_ok() {
                return format!(
                    "wrong format: {base} does not speak {}; give --api-format {}",
                    tried.name, format.name
                );
            }
        }
        format!("wrong address: no model answers at {base} in any format; check --base-url")
    }
}
