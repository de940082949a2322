use crate::tool::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ViewImage {}

/// Shows you a PNG, JPEG, GIF, WebP, BMP or PNM picture, scaled down if it is large.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Args {
    file_path: String,
}

impl Tool for ViewImage {
    type Args = Args;

    const NAME: &str = "view_image";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, args: Args, context: Context<'_>) -> Result<Output, ToolError> {
        let path = context.workspace.resolve(&args.file_path).await?;
        Output::picture(&args.file_path, context.workspace.read(&path).await?).await
    }

    fn source(args: Args) -> Option<String> {
        Some(args.file_path)
    }
}
