//! Code that runs around every call, and can change it, refuse it or log it.

use drydock_bridge::Exec;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, Output, ToolError, schema};

const COMMAND_TIMEOUT_MS: u64 = 30_000;

/// One call of a tool.
#[derive(Clone, Debug)]
pub struct Call {
    /// The tool.
    pub name: String,
    /// Its arguments, as a JSON object.
    pub arguments: Value,
}

/// Runs around every call, a script's included. An error goes to the model in place of the result.
pub trait Hook: Send + Sync + 'static {
    /// Runs once the arguments are valid and before permission is sought. It may change them, or
    /// refuse the call with an error.
    fn before<'a>(
        &'a self,
        _name: &'a str,
        _arguments: &'a mut Value,
        _context: Context<'a>,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async { Ok(()) })
    }

    /// Runs after the tool, whether or not that failed, and before its output is cut.
    fn after<'a>(
        &'a self,
        _call: &'a Call,
        _output: &'a mut Output,
        _context: Context<'a>,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async { Ok(()) })
    }
}

/// A `[[hooks]]` table: a shell command in the environment that gets the call as JSON on its input.
/// If it fails it refuses the call; what it prints replaces the arguments or the output.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CommandHook {
    when: When,
    command: String,
    /// Without any, every tool.
    #[serde(default)]
    tools: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum When {
    Before,
    After,
}

impl CommandHook {
    pub(crate) fn tools(&self) -> &[String] {
        &self.tools
    }

    fn applies(&self, when: When, name: &str) -> bool {
        self.when == when && (self.tools.is_empty() || self.tools.iter().any(|tool| tool == name))
    }

    /// What the command printed, if anything.
    async fn run(&self, input: Value, context: Context<'_>) -> Result<Option<String>, ToolError> {
        let exec = Exec {
            stdin: format!("{input}\n").into(),
            timeout_ms: Some(COMMAND_TIMEOUT_MS),
            ..Exec::new(&self.command)
        };
        let output = context.workspace.environment.call(exec).await?;
        let printed = output.stdout.text();
        match output.exit_code {
            _ if output.timed_out => Err(ToolError::new("refused, because a hook timed out")),
            Some(0) => Ok((!printed.trim().is_empty()).then(|| printed.into_owned())),
            _ => {
                let reason = format!("{}{printed}", output.stderr.text());
                Err(ToolError::new(format!("refused by a hook: {}", reason.trim())))
            }
        }
    }
}

impl Hook for CommandHook {
    fn before<'a>(
        &'a self,
        name: &'a str,
        arguments: &'a mut Value,
        context: Context<'a>,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async move {
            if self.applies(When::Before, name)
                && let input = json!({"name": name, "arguments": arguments})
                && let Some(printed) = self.run(input, context).await?
            {
                let broken = |cause| ToolError::new(format!("a hook broke this call: {cause}"));
                *arguments = schema::parse(&printed).map_err(broken)?;
            }
            Ok(())
        })
    }

    fn after<'a>(
        &'a self,
        Call { name, arguments }: &'a Call,
        output: &'a mut Output,
        context: Context<'a>,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async move {
            if !self.applies(When::After, name) {
                return Ok(());
            }
            let Output { text, failed, .. } = &*output;
            let input =
                json!({"name": name, "arguments": arguments, "output": text, "failed": failed});
            if let Some(printed) = self.run(input, context).await? {
                output.text = printed;
            }
            Ok(())
        })
    }
}
