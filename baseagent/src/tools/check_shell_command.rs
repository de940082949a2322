use drydock_bridge::Read;

use super::shell_command::command_output;
use crate::tool::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckShellCommand {}

/// Gives what a background command has printed since you last looked, and its exit code if it has
/// ended.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    /// The handle from shell_command.
    handle: usize,
    /// How long to wait for it to end. The default is 10000.
    timeout_ms: Option<u64>,
}

impl Tool for CheckShellCommand {
    type Args = Args;

    const NAME: &str = "check_shell_command";
    const EFFECT: Effect = Effect::Internal;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let read = Read {
            handle: context.workspace.background_handle(args.handle)?,
            timeout_ms: Some(context.cap_timeout_ms(args.timeout_ms.unwrap_or(10_000))),
            until_exit: true,
        };
        let output = context.workspace.environment.call(read).await?;
        if output.exit_code.is_some() {
            context.workspace.remove_background(args.handle);
        }
        Ok(command_output(&output, Some(args.handle)))
    }
}
