use drydock_bridge::Kill;

use super::shell_command::command_output;
use crate::tool::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KillShellCommand {}

/// Ends a background command and all that it started, and gives its last output.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    /// The handle from shell_command.
    handle: usize,
}

impl Tool for KillShellCommand {
    type Args = Args;

    const NAME: &str = "kill_shell_command";
    const EFFECT: Effect = Effect::Changes;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let handle = context.workspace.background_handle(args.handle)?;
        let output = context.workspace.environment.call(Kill { handle }).await?;
        context.workspace.remove_background(args.handle);
        Ok(command_output(&output, None))
    }
}
