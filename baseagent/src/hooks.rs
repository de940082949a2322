//! Code that runs around every call, and can change it, refuse it or log it.

use drydock_bridge::Exec;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::bail;
use crate::tool::schema;
use crate::{Context, Output, ToolError};

const COMMAND_TIMEOUT_MS: u64 = 30_000;

/// One call of a tool.
#[derive(Clone, Debug)]
pub struct Call {
    /// The tool.
    pub name: String,
    /// Its arguments, as a JSON object.
    pub arguments: Value,
}

/// Runs around every call, including the calls that a script makes. If a hook returns an error, the
/// model gets that error instead of the result.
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

    /// Runs after the tool, whether or not the tool failed, and before its output is truncated.
    fn after<'a>(
        &'a self,
        _call: &'a Call,
        _output: &'a mut Output,
        _context: Context<'a>,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async { Ok(()) })
    }
}

/// A `[[hooks]]` table: a shell command that runs in the environment, with the call as JSON on its
/// standard input. If the command fails, the call is refused. If it prints something, that replaces
/// the arguments or the output.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CommandHook {
    when: When,
    command: String,
    /// The tools that the hook applies to. An empty list means every tool.
    #[serde(default)]
    pub tools: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum When {
    Before,
    After,
}

impl CommandHook {
    fn applies(&self, when: When, name: &str) -> bool {
        self.when == when && (self.tools.is_empty() || self.tools.iter().any(|tool| tool == name))
    }

    /// Runs the command, and returns what it printed unless that is blank.
    async fn run(&self, input: Value, context: Context<'_>) -> Result<Option<String>, ToolError> {
        let exec = Exec {
            stdin: format!("{input}\n").into(),
            timeout_ms: Some(COMMAND_TIMEOUT_MS),
            ..Exec::new(&self.command)
        };
        let output = context.workspace.environment.call(exec).await?;
        let printed = output.stdout.text();
        if output.timed_out {
            bail!("refused, because a hook timed out");
        }
        if output.exit_code != Some(0) {
            bail!("refused by a hook: {}", format!("{}{printed}", output.stderr.text()).trim());
        }
        Ok((!printed.trim().is_empty()).then(|| printed.into_owned()))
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
                let broken = |cause| format!("a hook broke this call: {cause}");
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
