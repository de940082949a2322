use crate::tool::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteFile {}

/// Writes a whole file, replacing any that is there and making its folders.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    file_path: String,
    content: String,
}

impl Tool for WriteFile {
    type Args = Args;

    const NAME: &str = "write_file";
    const EFFECT: Effect = Effect::Changes;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let path = context.workspace.resolve(&args.file_path).await?;
        context.workspace.write(&path, args.content.as_bytes(), None).await?;
        Ok(Output::new(format!("Wrote {} bytes to {}", args.content.len(), args.file_path)))
    }
}
