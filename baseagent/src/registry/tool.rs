//! What a tool is, and what it gives back.

use std::fmt;

use drydock_bridge::ErrorKind;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Context, schema};
use crate::picture::Picture;

/// Something that the model can call. The implementing type holds the tool's settings and state.
pub trait Tool: Send + Sync + 'static {
    /// The arguments. This type gives the schema and the validation, and its doc comments are the
    /// descriptions that the model reads.
    type Args: DeserializeOwned + JsonSchema + Send;

    /// What the model calls it.
    const NAME: &str;
    /// What a call can do.
    const EFFECT: Effect;

    /// Carries out one call.
    fn run(
        &self,
        args: Self::Args,
        context: Context<'_>,
    ) -> impl Future<Output = Result<Output, ToolError>> + Send;

    /// The one file that the result depends on, if so. It is then cached while that is unchanged.
    fn source(_args: Self::Args) -> Option<String> {
        None
    }

    /// Whether the tool can work in this run. One that cannot is not offered.
    fn is_available(&self, _context: Context<'_>) -> impl Future<Output = bool> + Send {
        async { true }
    }
}

/// What a call can do, which decides whether it needs permission and may overlap others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It only reads. It needs no permission, and runs alongside its neighbours that only read.
    Reads,
    /// It changes only the agent's own state. It needs no permission, and runs in order.
    Internal,
    /// It may change the environment. It needs permission, and runs in order.
    Changes,
}

/// What a call gives the model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    /// The result. Its middle is cut if it is too long.
    pub text: String,
    /// A short last line that is never cut, such as an exit code.
    pub footer: String,
    /// The call failed, and `text` says why.
    pub failed: bool,
    /// A command's exit code, for scripts.
    pub(crate) exit_code: Option<i32>,
    /// How many bytes the environment already left out of the middle of `text`.
    pub(crate) omitted: u64,
    pub(crate) pictures: Vec<Picture>,
}

impl Output {
    /// A result that is just `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The same with `footer` as its last line.
    pub fn with_footer(self, footer: impl Into<String>) -> Self {
        Self { footer: footer.into(), ..self }
    }

    pub(crate) fn failure(message: impl fmt::Display) -> Self {
        Self { failed: true, ..Self::new(format!("Error: {message}")) }
    }
}

/// The text that the model reads, which is never empty: some providers refuse that.
impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.text.as_str(), self.footer.as_str()) {
            (text, "") if text.trim().is_empty() => f.write_str("[no output]"),
            (text, "") => f.write_str(text),
            ("", footer) => write!(f, "[{footer}]"),
            (text, footer) => write!(f, "{}\n[{footer}]", text.strip_suffix('\n').unwrap_or(text)),
        }
    }
}

/// A call that failed. The model reads the message and carries on, unless the environment is gone.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    message: String,
    pub(crate) fatal: bool,
}

impl ToolError {
    /// An error for the model. Say what to do instead.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), fatal: false }
    }
}

impl From<drydock_bridge::Error> for ToolError {
    fn from(error: drydock_bridge::Error) -> Self {
        Self { fatal: error.kind == ErrorKind::Closed, message: error.message }
    }
}

/// How a tool is presented to the model.
#[derive(Clone)]
pub(crate) struct Spec {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    pub effect: Effect,
}

/// A [`Tool`] with its types erased, or a tool that is only known at run time.
pub(crate) trait AnyTool: Send + Sync {
    fn spec(&self) -> Spec;

    /// Says what is wrong with the arguments, or else gives [`Tool::source`].
    fn check(&self, arguments: &Value) -> Result<Option<String>, String>;

    fn invoke<'a>(
        &'a self,
        arguments: &'a Value,
        context: Context<'a>,
    ) -> BoxFuture<'a, Result<Output, ToolError>>;

    fn can_work<'a>(&'a self, _context: Context<'a>) -> BoxFuture<'a, bool> {
        Box::pin(async { true })
    }
}

impl<T: Tool> AnyTool for T {
    fn spec(&self) -> Spec {
        let (description, parameters) = schema::describe::<T::Args>();
        Spec { name: T::NAME.into(), description, parameters, effect: T::EFFECT }
    }

    fn check(&self, arguments: &Value) -> Result<Option<String>, String> {
        schema::read(arguments).map(T::source)
    }

    fn invoke<'a>(
        &'a self,
        arguments: &'a Value,
        context: Context<'a>,
    ) -> BoxFuture<'a, Result<Output, ToolError>> {
        Box::pin(async move {
            let args = schema::read(arguments).map_err(ToolError::new)?;
            self.run(args, context).await
        })
    }

    fn can_work<'a>(&'a self, context: Context<'a>) -> BoxFuture<'a, bool> {
        Box::pin(self.is_available(context))
    }
}
