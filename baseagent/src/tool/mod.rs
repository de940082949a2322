//! What a tool is, and what it is given to work with.

pub(crate) mod schema;

use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::clock::Clock;
use crate::{Output, Person, ToolError, Workspace};

/// What the file of a built-in tool imports.
pub(crate) mod prelude {
    pub(crate) use schemars::JsonSchema;
    pub(crate) use serde::Deserialize;
    pub(crate) use smart_default::SmartDefault;

    pub(crate) use super::{Context, Effect, Tool};
    pub(crate) use crate::error::bail;
    pub(crate) use crate::{Output, ToolError};
}

pub(crate) type OutputFuture<'a> = BoxFuture<'a, Result<Output, ToolError>>;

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

    /// If the result depends on one file alone, returns that file's path. The result is then cached
    /// for as long as the file is unchanged.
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
    /// It only reads. It needs no permission, and runs concurrently with adjacent calls that only
    /// read.
    Reads,
    /// It changes only the agent's own state. It needs no permission, and runs in order.
    Internal,
    /// It may change the environment. It needs permission, and runs in order.
    Changes,
}

/// What a tool or a hook works with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The task's environment.
    pub workspace: &'a Workspace,
    /// Output of more bytes than this is truncated.
    pub output_limit: usize,
    pub(crate) clock: &'a Clock,
    pub(crate) person: Option<&'a dyn Person>,
    pub(crate) tools: &'a dyn ToolSet,
}

impl Context<'_> {
    /// Caps a timeout at half of the time that the run has left, so that the model gets another
    /// turn. With 60 s left, a timeout of 120 s becomes 30 s.
    pub fn cap_timeout_ms(&self, wanted_ms: u64) -> u64 {
        Duration::from_millis(wanted_ms).min(self.clock.left() / 2).as_millis() as u64
    }
}

/// The tools of the run, as `run_script` calls them. The registry implements this.
pub(crate) trait ToolSet: Sync {
    fn specs(&self) -> Vec<&ToolSpec>;

    /// Sends one call through the whole pipeline. `json` is the text of its arguments.
    fn dispatch<'a>(&'a self, name: &'a str, json: &'a str, ctx: Context<'a>) -> OutputFuture<'a>;
}

/// How a tool is presented to the model.
#[derive(Clone)]
pub(crate) struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    pub effect: Effect,
}

/// A [`Tool`] with its types erased, or an MCP tool, which is only known at run time.
pub(crate) trait DynTool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    /// Validates the arguments. If they are valid, returns [`Tool::source`].
    fn validate(&self, arguments: &Value) -> Result<Option<String>, String>;

    fn invoke<'a>(&'a self, arguments: &'a Value, context: Context<'a>) -> OutputFuture<'a>;

    fn is_usable<'a>(&'a self, _context: Context<'a>) -> BoxFuture<'a, bool> {
        Box::pin(async { true })
    }
}

impl<T: Tool> DynTool for T {
    fn spec(&self) -> ToolSpec {
        let (description, parameters) = schema::describe::<T::Args>();
        ToolSpec { name: T::NAME.into(), description, parameters, effect: T::EFFECT }
    }

    fn validate(&self, arguments: &Value) -> Result<Option<String>, String> {
        schema::read(arguments).map(T::source)
    }

    fn invoke<'a>(&'a self, arguments: &'a Value, context: Context<'a>) -> OutputFuture<'a> {
        Box::pin(async move { self.run(schema::read(arguments)?, context).await })
    }

    fn is_usable<'a>(&'a self, context: Context<'a>) -> BoxFuture<'a, bool> {
        Box::pin(self.is_available(context))
    }
}
