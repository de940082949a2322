use crate::patch;
use crate::tool::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ApplyPatch {}

/// Adds, changes, renames and deletes files with one patch, which applies whole or not at all.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    /// A unified diff, as `git diff` or `diff -u` prints; its line numbers may be off. Or the lines
    /// `*** Begin Patch` and `*** End Patch` around sections headed `*** Add File: path`,
    /// `*** Delete File: path` or `*** Update File: path`. An update may go on with
    /// `*** Move to: path`, and has hunks that start with `@@` and whose lines start with a space,
    /// `-` or `+`.
    patch: String,
}

impl Tool for ApplyPatch {
    type Args = Args;

    const NAME: &str = "apply_patch";
    const EFFECT: Effect = Effect::Changes;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        patch::apply(&args.patch, context.workspace).await.map(Output::new)
    }
}
